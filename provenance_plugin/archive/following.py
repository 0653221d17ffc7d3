"""Keeps an index level with the archive.

`look` and `list_parts` wait on the store and leave the index as it is, so they run beside its
thread. The rest runs in that thread. A part that cannot be had is passed over: to the index that is
a hole in the journal.
"""

import heapq
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.archive.checkpoints import put_directory
from provenance_plugin.archive.manifest import (
    Chain,
    DamagedError,
    Entry,
    Manifest,
    list_chains,
    read_manifest,
    standing,
)
from provenance_plugin.archive.names import Translation
from provenance_plugin.archive.remote import Place, RemotePages
from provenance_plugin.archive.writing import may_be_joined
from provenance_plugin.errors import FormatError
from provenance_plugin.index.index import Archived, Index
from provenance_plugin.index.parts import Part
from provenance_plugin.index.summaries import Digest

logger = logging.getLogger("faust_provenance")

_AHEAD = 4  # manifests of one chain that are fetched at once
_AT_ONCE = 16  # parts that the index takes in together
_DAY_MS = 86_400_000


class Damage(NamedTuple):
    """Offsets for which the archive has no part that can be read."""

    chain: Chain
    first: int
    end: int
    start: int | None = None  # of the part that is there, which only the same records can mend


class News(NamedTuple):
    place: Place
    begun_ms: int
    ended_ms: int
    manifest: bytes  # many wait at once, and each would take megabytes if it were parsed
    replaces: tuple[Part, ...] = ()


class Follower:
    def __init__(
        self,
        index: Index,
        bucket: Bucket,
        cache: DiskCache,
        threads: ThreadPoolExecutor,
        days: float,
    ) -> None:
        self.damage: set[Damage] = set()  # it lasts until a listing shows that it was mended
        self._index, self._bucket, self._cache, self._threads = index, bucket, cache, threads
        self._retention_ms = int(days * _DAY_MS)
        self._names = Translation(index.reader.catalog)
        self._passed: set[tuple[str, int]] = set()  # manifests that there is no use in reading
        self._oldest: dict[Chain, int] = {}  # the first offset that the last listing had
        index.follow(RemotePages(bucket, cache, self._names, threads, self._note_damage))

    def look(self, chains: list[Chain], *, everywhere: bool) -> Iterator[list[News]]:
        """What is new in these chains, or else all that has changed in any. Oldest first.

        Raises FormatError where only a new index can take the archive in.
        """
        if everywhere:
            held = defaultdict(list)
            for part in self._index.parts:
                held[Place.of(part).chain].append(part)
            listed = list_chains(self._bucket)
            found = [self._changes(c, listed.get(c, []), held[c]) for c in {*listed, *held}]
        else:
            found = [self._after(chain, self.position(chain)) for chain in chains]
        in_order = heapq.merge(*found, key=lambda news: news.begun_ms)
        while news := list(islice(in_order, _AT_ONCE)):
            yield news

    def apply(self, news: list[News], partitions: int) -> None:
        index = self._index
        for place, begun_ms, _, _, replaces in news:
            number = index.partition_of(*place.chain)
            is_oldest = not replaces and place.first == self._oldest.get(place.chain, 0)
            if is_oldest and place.start and number not in index.reader.progress.positions:
                index.expire({number: place.start}, {number: begun_ms})
        index.adopt(map(self._archived, news), partitions)
        for place, *_ in news:
            self.damage -= {
                each
                for each in list(self.damage)
                if each.chain == place.chain and place.first <= each.first < place.end
            }

    def expire(self, now_ms: int) -> bool:
        """Forgets the parts that are past their retention, and the oldest if they are gone."""
        starts, gone_by_ms, kept = {}, {}, set()
        for part in self._index.parts:
            place, (number,) = Place.of(part), part.ends
            is_gone = place.end <= self._oldest.get(place.chain, 0) and self._is_damaged(place)
            if number in kept or not (is_gone or part.ended_ms < now_ms - self._retention_ms):
                kept.add(number)
            else:
                starts[number], gone_by_ms[number] = place.end, part.ended_ms
        if starts:
            self._index.expire(starts, gone_by_ms)
        self._cache.drop_older_than(now_ms - min(self._retention_ms, _DAY_MS))
        return bool(starts)

    def list_parts(self, now_ms: int) -> Callable[[], None] | None:
        """Writes a directory, if it is time for one. Gives what makes the index use it."""
        parts = (part for part in self._index.parts if not part.needs)
        settled = (p for p in parts if not may_be_joined(Place.of(p).rows, now_ms - p.ended_ms))
        if not (directory := self._index.directory_of(settled)):
            return None
        files, count = [Place.of(part).files for part in directory.parts], len(directory.pages)
        slots = put_directory(self._bucket, directory, files)

        def take_in() -> None:
            for part, slot in zip(directory.parts, slots[count:], strict=True):
                part.archived = Place.of(part)._replace(files=list(slot))._asdict()
            bounds = [slot.start for slot in slots[: count + 1]]
            self._index.add_directory(directory, {"name": slots[0].name, "bounds": bounds})
            self._index.commit()

        return take_in

    def position(self, chain: Chain) -> int:
        return self._index.reader.progress.positions.get(self._number(chain), 0)

    def _number(self, chain: Chain) -> int:
        progress = self._index.reader.progress
        return progress.partition_of(*chain) if chain.journal_id in progress.journal_ids else -1

    def _after(self, chain: Chain, position: int) -> Iterator[News]:
        while news := self._read(chain, chain.manifest(position)):
            yield news
            position = news.place.end

    def _read(self, chain: Chain, name: str) -> News | None:
        if not (found := read_manifest(self._bucket, name)):
            return None
        own, data = found
        place = Place(*chain, own.first, own.end, own.start, name, len(data), own.files, own.rows)
        return News(place, own.begun_ms, own.ended_ms, data)

    def _changes(self, chain: Chain, entries: list[Entry], held: list[Part]) -> Iterator[News]:
        position, places = self.position(chain), {Place.of(part).first: part for part in held}
        start = self._index.reader.progress.starts.get(self._number(chain), 0)
        known = {(place.manifest, place.size) for place in map(Place.of, held)} | self._passed
        kept = standing(entries)
        self._oldest[chain] = kept[0].first if kept else position
        self._check_listed(chain, kept, held)
        wanted = [entry for entry in kept if entry[:2] not in known]
        # Small parts were joined while this index was among them.
        if any(entry.end and entry.first < position < entry.end for entry in wanted):
            for news in self._after(chain, position):
                yield news
                position = news.place.end
            wanted = [entry for entry in wanted if entry.first >= position]
            if any(entry.end and entry.first < position < entry.end for entry in kept):
                raise FormatError("The index is too far behind the archive.")
        reached, ends = (
            position,
            {entry.first: entry.end or later.first for entry, later in pairwise(kept)},
        )
        for entry, found in self._fetched(chain, wanted):
            if found is None:
                if end := entry.end or ends.get(entry.first):
                    self._report(Damage(chain, entry.first, end))
                continue
            place = found.place
            if place.first >= position:
                if place.first > position and (position or entry is not kept[0]):
                    self._report(Damage(chain, position, place.first))
                position = place.end
                yield found
            elif replaces := _tiling(places, place):
                yield found._replace(replaces=replaces)
            elif place.end <= start and found.ended_ms < time.time() * 1000 - self._retention_ms:
                self._passed.add(entry[:2])
            elif place.first >= reached or _is_within(held, place):
                self._passed.add(entry[:2])  # it overlaps another, as when an old one is restored
            else:
                raise FormatError("The archive has parts that the index had to do without.")
        if kept and kept[0].first:
            self.damage.add(Damage(chain, 0, kept[0].first))  # unless retention took them

    def _check_listed(self, chain: Chain, kept: list[Entry], held: list[Part]) -> None:
        """A part whose manifest has gone is used for as long as its rows can be read."""
        firsts = {entry.first for entry in kept}
        covered = [(entry.first, entry.end) for entry in kept if entry.end]
        for place in map(Place.of, held):
            if place.first in firsts or place.end <= self._oldest[chain]:
                continue
            if not any(first <= place.first < end for first, end in covered):
                if self._is_damaged(place):
                    raise FormatError("A damaged part was deleted from the archive.")
                self._report(Damage(chain, place.first, place.end))

    def _fetched(self, chain: Chain, entries: list[Entry]) -> Iterator[tuple[Entry, News | None]]:
        waiting: deque[tuple[Entry, Future[News | None]]] = deque()
        upcoming = iter(entries)
        while True:
            for entry in islice(upcoming, _AHEAD - len(waiting)):
                waiting.append((entry, self._threads.submit(self._read, chain, entry.name)))
            if not waiting:
                return
            entry, future = waiting.popleft()
            try:
                found = future.result()
            except DamagedError:
                found = None
            yield entry, found

    def _archived(self, news: News) -> Archived:
        place, manifest = news.place, Manifest.from_bytes(news.manifest)
        names = self._names.learn(manifest.names)
        digest = Digest.from_json(manifest.digest, names, self._index.partition_of(*place.chain))
        pieces = {kind: np.array(own, np.int64) for kind, own in manifest.pieces.items()}
        for own in pieces.values():
            self._names.apply(own[0])
            self._names.apply(own[1])
        return Archived(digest, pieces, place._asdict(), news.replaces)

    def _is_damaged(self, place: Place) -> bool:
        return Damage(place.chain, place.first, place.end, place.start) in self.damage

    def _note_damage(self, place: Place) -> None:
        self._report(Damage(place.chain, place.first, place.end, place.start))

    def _report(self, damage: Damage) -> None:
        if damage not in self.damage:
            self.damage.add(damage)
            logger.error(
                "The archive lacks offsets %d to %d, in %s/%s, or they are damaged.",
                *(damage.first, damage.end - 1, self._bucket.url, damage.chain.folder("parts")),
            )


def _tiling(by_first: dict[int, Part], place: Place) -> tuple[Part, ...]:
    """The parts that have the same offsets as another, between them. None, if that is not so."""
    found, at = [], place.first
    while at < place.end and (part := by_first.get(at)):
        found.append(part)
        at = Place.of(part).end
    return tuple(found) if at == place.end else ()


def _is_within(held: list[Part], place: Place) -> bool:
    return any(own.first < place.first < own.end for own in map(Place.of, held))
