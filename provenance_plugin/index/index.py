"""Writes the index. One thread calls it; any number use the readers that it publishes.

New rows wait in memory, as the tail. A commit makes a part of them, in one atomic write that
includes the journal position, so a crash loses nothing and repeats nothing.
"""

import itertools
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.records import Record
from provenance_plugin.index import expiry, migration, pages, recoveries, saving
from provenance_plugin.index.catalog import Catalog, Progress
from provenance_plugin.index.chunks import Chunk, Chunks
from provenance_plugin.index.columns import COLUMNS, OF_A_RUN
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.directories import Directory, directory_of
from provenance_plugin.index.ingest import ingest, sends_in
from provenance_plugin.index.intake import Intake
from provenance_plugin.index.pages import Store
from provenance_plugin.index.parts import Pages, Part, Pieces, Remote
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.saving import Changes, Saved, key
from provenance_plugin.index.sorting import table_of
from provenance_plugin.index.state import State
from provenance_plugin.index.summaries import Digest

PART_ROWS = 1_800_000  # of a chunk: 300,000 steps of a counter
PART_MS = 3_600_000  # a part expires whole, so its keys outlive the journal's by up to this


class Archived(NamedTuple):
    """A part of the archive, with this index's numbers for names."""

    digest: Digest
    pieces: Pieces
    place: dict[str, Any]  # for `Part.archived`
    replaces: Sequence[Part] = ()  # that have the same rows, so the digest is nothing new


class Index:
    def __init__(self, store: Store, journal_id: str = "", archive: str = "") -> None:
        """The two names are for an empty store."""
        self._store = store
        self._changes: Changes = {}
        # Keys of retired parts that no reader can reach any more.
        self._unreachable: deque[list[bytes]] = deque()
        self._is_fork = False
        self.committed: dict[int, int] = {}  # where its own latest part ends
        self._chunks, self._tail = Chunks(), Digest()  # its rows, and its offsets and times
        parts: list[tuple[Part, Pieces]] = []
        try:
            if store.get(b"v") is None and store.get(b"j") is None:
                state = State(Catalog(), Progress([journal_id], archive))
            else:
                migration.migrate(store)
                state, parts = saving.load(store)
            self._contents = Contents(Pages(store)).with_parts(parts)
        except (ValueError, TypeError, LookupError, zlib.error) as error:
            raise FormatError(f"The index is damaged: {error!r}.") from error
        self._state, self._saved = state, Saved(state)
        self._numbers = itertools.count(state.progress.next_part)
        self._publish()

    @property
    def parts(self) -> list[Part]:
        """Oldest first, without those that only support others."""
        found = (part for part in self._contents.parts.values() if part.ends)
        return sorted(found, key=lambda part: part.rank)

    @property
    def sizes(self) -> dict[Part, int]:
        """Of those in the local store: the bytes that each one's expiry would free."""
        return expiry.freed_by(self._contents)

    @property
    def has_directories(self) -> bool:
        return bool(self._contents.outlines)

    def add(
        self, records: Iterable[Record], on_part: Callable[[], object] = lambda: None
    ) -> list[FormatError]:
        """Indexes journal records, and returns what was wrong with those that it skipped.

        They can make any number of parts. `on_part` is called after each, and may expire some.
        """
        errors: list[FormatError] = []
        latest = self._tail.ended_ms // PART_MS

        def hour_of(record: Record) -> int:
            nonlocal latest
            return (latest := max(latest, record.timestamp_ms // PART_MS))

        for hour, waiting in itertools.groupby(records, hour_of):
            if self._tail.ends and hour > self._tail.ended_ms // PART_MS:
                self.commit()
                on_part()
            while (intake := Intake(waiting, self._state.cursor_of, digest := Digest())).count:
                self._take(intake, digest)
                errors += intake.errors
                if self._chunks.size >= PART_ROWS:
                    self.commit()
                    on_part()
        self._publish()
        return errors

    def commit(self) -> None:
        """Makes a part of the tail, and saves all."""
        if self._contents.tail:
            self._seal()
        self._chunks, self._tail = Chunks(), Digest()
        if not self._state.progress.archive and (directory := self.directory_of(self.parts)):
            self.add_directory(directory)
        self._publish()
        if not self._is_fork:
            self._shared.progress.next_part = next(self._numbers)
            self._changes |= self._saved.changes(self._shared)
        self._store.write(self._changes)
        self._changes = {}

    def checkpoint(self) -> dict[bytes, bytes]:
        """What an empty store needs to become this index, if the archive has all of its pages."""
        self.commit()
        return saving.without_pages(self._store)

    def restore(self, checkpoint: Mapping[bytes, bytes]) -> None:
        """Makes the store another index's. It must then be opened again."""
        saving.restore(self._store, checkpoint, self._state.progress.archive)

    def free(self) -> None:
        """Deletes the retired parts that no query can see any more."""
        while self._unreachable:
            self._store.write(dict.fromkeys(self._unreachable.popleft()))

    def expire(
        self, starts: Mapping[int, int], gone_by_ms: Mapping[int, int] | None = None
    ) -> None:
        """Drops what lies before these offsets. `gone_by_ms` has append times after all that."""
        if self._contents.tail:
            self.commit()
        self._retire(expiry.expire(self._state, self._contents, starts, gone_by_ms or {}))
        self.commit()

    def directory_of(self, parts: Iterable[Part]) -> Directory | None:
        """Of those of these parts that are in none, if it is time for one. It changes nothing."""
        return directory_of(self._contents, parts)

    def add_directory(self, directory: Directory, archived: dict[str, Any] | None = None) -> None:
        """Its pages go to the local store, unless the archive has them."""
        number, listed = next(self._numbers), directory.parts
        begun_ms = min(each.begun_ms for each in listed)
        part = Part(number, number, {}, begun_ms, 0, {}, archived=archived, lists=len(listed))
        for each in listed:
            each.needs.append(number)
        self._add(part, {} if archived else {"pieces": directory.pages}, directory.outline, listed)
        self._publish()

    def partition_of(self, journal_id: str, partition: int) -> int:
        is_new = journal_id not in self._state.progress.journal_ids
        number = self._state.progress.partition_of(journal_id, partition)
        if is_new:
            self._publish()
        return number

    def follow(self, remote: Remote) -> None:
        self._contents.pages.remote = remote

    def adopt(self, found: Iterable[Archived], partitions: int) -> None:
        """Takes in parts of the archive, in the order of their times. The tail must be empty."""
        added, replaced = [], []
        try:
            for digest, pieces, place, replaces in found:
                number, begun_ms = next(self._numbers), min(digest.begun_ms.values(), default=0)
                rank = min((part.rank for part in replaces), default=number)
                part = Part(number, rank, digest.ends, begun_ms, digest.ended_ms, {}, 0, place)
                if not replaces and (outdated := self._state.take(digest, partitions)):
                    pieces = _without_runs(pieces, outdated)
                added.append((part, pieces))
                replaced += [old.id for old in replaces]
                self._changes[key(b"d", number)] = part.to_bytes(pieces)
        finally:
            self._retire(replaced)
            self._contents = self._contents.with_parts(added)
            self._publish()

    def fork(self) -> "Index":
        """An index that goes on from here by itself, and of which nothing is kept."""
        return copy(self)._apart()  # noqa: SLF001

    def _apart(self) -> "Index":
        self._state, self._changes = self._state.shared(), {}
        self._chunks, self._tail = Chunks(), Digest()
        self._is_fork, self.committed = True, {}
        return self

    def _take(self, intake: Intake, digest: Digest) -> None:
        chunk, tail = ingest(self._state.catalog, intake, digest), self._tail
        digest.sends = sends_in(chunk)
        self._state.take(digest, len(digest.ends))
        self._chunks.append(chunk)
        self._contents = self._contents.with_tail(self._chunks)
        tail.begun_ms, tail.ends = digest.begun_ms | tail.begun_ms, tail.ends | digest.ends
        tail.ended_ms = max(tail.ended_ms, digest.ended_ms)

    def _seal(self) -> None:
        chunk, tail, needs = self._chunks.whole(), self._tail, list[int]()
        if not self._state.progress.archive:  # each part of an archive stands alone
            rank, sealed = next(self._numbers), replace(self._contents, tail=())
            chunk, values, needs = recoveries.split(chunk, sealed, rank)
            if values:
                self._add(Part(rank, rank, {}, 0, 0, {}), *_encoded(values))
        number, begun_ms = next(self._numbers), min(tail.begun_ms.values())
        part = Part(number, number, tail.ends, begun_ms, tail.ended_ms, {}, needs=needs)
        self._add(part, *_encoded(chunk))
        self._contents = replace(self._contents, tail=())
        self.committed = self.committed | part.ends

    def _add(
        self,
        part: Part,
        encoded: dict[str, list[bytes]],
        pieces: Pieces,
        listed: Sequence[Part] = (),
    ) -> None:
        """`listed` are the parts whose pieces it takes over."""
        part.pages = {kind: len(own) for kind, own in encoded.items()}
        part.size = sum(len(page) for own in encoded.values() for page in own)
        self._changes |= saving.page_changes(part, encoded)
        added = [(part, pieces), *((each, {}) for each in listed)]
        if self._is_fork:
            self._delete_when_unreachable(part)
        else:
            self._changes |= {key(b"d", each.id): each.to_bytes(own) for each, own in added}
        self._contents = self._contents.with_parts(added, {each.id for each in listed})

    def _retire(self, numbers: list[int]) -> None:
        """With whatever only they needed of supporting parts."""
        ranks = {rank for number in numbers for rank in self._contents.parts[number].needs}
        self._remove(numbers)
        contents, runs = self._contents, self._state.runs.values()
        needed = {rank for part in contents.parts.values() for rank in part.needs}
        supports = (contents.supports[rank] for rank in sorted(ranks & contents.supports.keys()))
        old = [part for part in supports if not (part.lists and part.rank in needed)]
        self._remove([part.id for part in old])
        for part in (part for part in old if part.rank in needed):
            if values := recoveries.still_copied(part, contents, runs):
                self._add(Part(next(self._numbers), part.rank, {}, 0, 0, {}), *_encoded(values))

    def _remove(self, numbers: list[int]) -> None:
        for part in (self._contents.parts[number] for number in numbers if not self._is_fork):
            self._changes[key(b"d", part.id)] = None
            if part.pages:
                self._delete_when_unreachable(part)
        if numbers:
            self._contents = self._contents.with_parts((), set(numbers))

    def _delete_when_unreachable(self, part: Part) -> None:
        """Its pages stay until the last query that can see them has ended, or the next start."""
        self._changes[name := key(b"x", part.id)] = part.to_bytes({})
        weakref.finalize(part, self._unreachable.append, [name, *part.page_keys()])

    def _publish(self) -> None:
        self._shared = state = self._state.shared()
        self.reader = IndexReader(
            state.catalog,
            state.progress,
            state.runs,
            state.generations,
            state.coverage,
            state.applied,
            self._contents,
        )


def _encoded(chunk: Chunk) -> tuple[dict[str, list[bytes]], Pieces]:
    encoded, pieces = {}, {}
    for kind in COLUMNS:
        if table := table_of(chunk, kind):
            encoded[kind] = [pages.encode(kind, page) for page in table.pages()]
            pieces[kind] = table.pieces
    return encoded, pieces


def _without_runs(pieces: Pieces, runs: set[int]) -> Pieces:
    """A run's series must be in its own order, so what comes too late stays a hole."""
    kept = {
        kind: own[:, ~np.isin(own[0], list(runs))] if kind in OF_A_RUN else own
        for kind, own in pieces.items()
    }
    return {kind: own for kind, own in kept.items() if own.size}
