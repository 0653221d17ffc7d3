"""Adds to one chain of parts, and removes from it what is no longer needed. Every call blocks."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from provenance_plugin.archive.bucket import Bucket, Listed
from provenance_plugin.archive.draft import Draft
from provenance_plugin.archive.manifest import (
    Chain,
    DamagedError,
    Entry,
    Manifest,
    list_chains,
    read_manifest,
    standing,
    with_covers,
)
from provenance_plugin.index.index import PART_MS, PART_ROWS

_LEAST_JOINED = 4
_ROWS = re.compile(r"/(\d{20})-(\d{20})/\w+\.parquet$")


class Stretch(NamedTuple):
    first: int
    end: int
    start: int
    rows: int
    ended_ms: int


class ChainWriter:
    """It finds its place in the store, so any replica can go on from any other."""

    def __init__(self, bucket: Bucket, chain: Chain) -> None:
        self.chain, self._bucket = chain, bucket
        self.end = self.written_ms = 0
        self.wrote_last = False
        self._cursors: dict[str, list[Any]] = {}
        self._is_taken = False  # by a damaged manifest, which is then written over
        self._swept = 0  # below this offset, no rows are left without a manifest
        self.find_end()

    def find_end(self) -> None:
        self._is_taken = False
        if entries := self._standing():
            last = entries[-1]
            if manifest := self._read(last):
                self._follow(manifest)
            else:
                self._cursors = self.cursors_before(last.first)
                self.end, self._is_taken = last.end or last.first, last.end is None
        elif not self.end:
            # A run that outlived the last journal may repeat a batch in this one.
            for chain, others in list_chains(self._bucket).items():
                if chain.journal_id != self.chain.journal_id:
                    manifest = self._read(standing(others)[-1])
                    for run, cursor in manifest.cursors.items() if manifest else ():
                        self._cursors[run] = max(cursor, self._cursors.get(run, []), key=_number)

    def catch_up(self) -> None:
        """Passes the parts that others have added."""
        try:
            while found := read_manifest(self._bucket, self.chain.manifest(self.end)):
                self._follow(found[0])
        except DamagedError:
            self.find_end()

    def draft(self) -> Draft:
        return Draft(self.end, self._cursors)

    def append(self, draft: Draft, now_ms: int) -> None:
        """If another writer was first, its part stands, and these rows are deleted later."""
        manifest, name = self._upload(draft, now_ms), self.chain.manifest(draft.first)
        if self._is_taken:
            self._bucket.put(name, manifest.to_bytes())
        elif not self._bucket.create(name, manifest.to_bytes()):
            self.catch_up()
            return
        self._follow(manifest)
        self.wrote_last = True

    def rewrite(self, draft: Draft, now_ms: int) -> None:
        manifest = self._upload(draft, now_ms)
        self._bucket.put(self.chain.manifest(draft.first, draft.end), manifest.to_bytes())

    def cursors_before(self, first: int) -> dict[str, list[Any]]:
        earlier = [entry for entry in self._standing() if entry.first < first]
        manifest = self._read(earlier[-1]) if earlier else None
        return manifest.cursors if manifest and manifest.end <= first else {}

    def small_parts(self, since_ms: int) -> list[Stretch]:
        """Stretches of recent parts that one part could hold."""
        recent = (e for e in self._standing() if e.end is None and e.written_ms >= since_ms)
        groups: list[list[Stretch]] = []
        for part in filter(None, map(self._read, recent)):
            new = Stretch(part.first, part.end, part.start, part.rows, part.ended_ms)
            if not (groups and _can_join(groups[-1], new)):
                groups.append([])
            groups[-1].append(new)
        return [own[0]._replace(end=own[-1].end) for own in groups if len(own) >= _LEAST_JOINED]

    def tidy(self, expired_ms: int, settled_ms: int, is_current: bool) -> None:
        """Deletes parts that ended before one time, and what was left over before another.

        The journal's last manifest stays, since it says where the next part begins.
        """
        listed = with_covers(list_chains(self._bucket, self.chain).get(self.chain, []))
        for entry, cover in listed:
            if cover and cover.written_ms < settled_ms:
                self._bucket.delete(entry.name)
                self._swept = min(self._swept, entry.first)
        kept = [entry for entry, cover in listed if not cover or cover.written_ms >= settled_ms]
        while kept and (manifest := self._read(kept[0])) and manifest.ended_ms < expired_ms:
            entry = kept.pop(0)
            if kept or not is_current:
                self._bucket.delete(entry.name)
            for file in self._bucket.list(self.chain.rows(manifest.first, manifest.end)):
                self._bucket.delete(file.name)
        self._sweep(kept, settled_ms)

    def _sweep(self, kept: list[Entry], settled_ms: int) -> None:
        """Rows with no manifest are of a writer that died or lost, or of parts that were joined."""
        folder, found = self.chain.folder("rows"), defaultdict[int, dict[int, list[Listed]]](dict)
        for file in self._bucket.list(folder, f"{folder}/{self._swept:020}"):
            if match := _ROWS.search(file.name):
                found[int(match[1])].setdefault(int(match[2]), []).append(file)
        firsts, self._swept = [entry.first for entry in kept], kept[-1].first if kept else 0
        for first, by_end in found.items():
            own = kept[bisect_left(firsts, first) : bisect_right(firsts, first)]
            earlier = kept[bisect_left(firsts, first) - 1] if kept and first > firsts[0] else None
            if not own and earlier and not first < (earlier.end or 0):
                continue  # its manifest may yet be written, or restored
            if len(by_end) == 1 and own and not own[0].end:
                continue
            ends = {entry.end or ((part := self._read(entry)) and part.end) for entry in own}
            for end in () if None in ends else by_end.keys() - ends:
                if max(file.written_ms for file in by_end[end]) >= settled_ms:
                    self._swept = min(self._swept, first)
                    continue
                for file in by_end[end]:
                    self._bucket.delete(file.name)

    def _upload(self, draft: Draft, now_ms: int) -> Manifest:
        folder = self.chain.rows(draft.first, draft.end)
        for name, data in draft.files():
            self._bucket.put(f"{folder}/{name}", data)
        return draft.manifest(now_ms)

    def _follow(self, manifest: Manifest) -> None:
        self.end, self.written_ms, self._cursors = (
            manifest.end,
            manifest.written_ms,
            manifest.cursors,
        )
        self.wrote_last = self._is_taken = False

    def _standing(self) -> list[Entry]:
        return standing(list_chains(self._bucket, self.chain).get(self.chain, []))

    def _read(self, entry: Entry) -> Manifest | None:
        with suppress(DamagedError):
            return (found := read_manifest(self._bucket, entry.name)) and found[0]
        return None


def may_be_joined(rows: int, age_ms: int) -> bool:
    """Whether a part is likely to be replaced soon."""
    return rows * _LEAST_JOINED < PART_ROWS and age_ms < 3 * PART_MS


def _can_join(group: list[Stretch], new: Stretch) -> bool:
    is_next = new.first == group[-1].end and new.ended_ms - group[0].ended_ms < PART_MS
    return is_next and sum(part.rows for part in group) + new.rows <= PART_ROWS


def _number(cursor: list[Any]) -> int:
    return int(cursor[0]) if cursor else 0
