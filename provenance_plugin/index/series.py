"""Sorted, immutable blocks of rows in a key-value store.

A series is a list of segments, oldest first. A segment is sorted by its first column, the key,
and cut into pages. Each page's range of keys, and of its second column, is kept in memory, so a
lookup reads only pages that can match. Small segments are merged with their neighbours, which
keeps their number down however small the journal's batches are.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from provenance_plugin import memory
from provenance_plugin.index.pages import PAGE_ROWS, Page, Pages, gather, page_key
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, Rows, among

_FAN_IN = 8
_FINAL_ROWS = 65536  # a segment this large is not merged again, so expiry can drop it whole
_MAX_KEPT_PAGES = 300

SeriesName = tuple[str, int, int]  # the kind, and two numbers that say whose it is


@dataclass(eq=False)
class Segment:
    id: int
    name: SeriesName
    rows: int
    positions: dict[int, int]  # the last offset that it draws on, for each journal partition
    fences: Ints  # a row for each page: least and greatest key, then the same of column two

    def page_keys(self) -> list[bytes]:
        return [page_key(self.id, page) for page in range(len(self.fences))]

    def to_bytes(self) -> bytes:
        head = json.dumps([self.id, self.name, self.rows, list(self.positions.items())])
        return head.encode() + b"\n" + self.fences.astype("<i8").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Segment":
        head, _, fences = data.partition(b"\n")
        number, name, rows, positions = json.loads(head)
        return cls(
            number, tuple(name), rows, dict(positions), np.frombuffer(fences, "<i8").reshape(-1, 4)
        )


@dataclass(frozen=True)
class Series:
    columns: tuple[str, ...]
    pages: Pages
    segments: tuple[Segment, ...] = ()

    def select(self, keys: Ints, low: int = -NEVER, high: int = NEVER) -> Rows:
        """Rows with one of these sorted, distinct keys and with low <= column two < high.

        Rows with equal keys come in the order in which they were added.
        """
        if not len(keys) or not self.segments:
            return Rows.none(*self.columns)
        if len(keys) == 1:
            return self.between(int(keys[0]), int(keys[0]), low, high)
        if page := self._only_page():
            return self._rows([(page, among(page.keys(), keys).nonzero()[0])], low, high)
        near = self._overlapping(keys[0], keys[-1], low, high)
        first = np.searchsorted(keys, self._fences[0, near], "left")
        last = np.searchsorted(keys, self._fences[1, near], "right")
        wanted = first < last
        first, last = first[wanted], last[wanted]
        bounds = np.stack([first, last, keys[first], keys[last - 1]], axis=1).tolist()
        picks: list[tuple[Page, slice | Ints]] = []
        for page, (start, end, least, greatest) in zip(
            self._read(near[wanted]), bounds, strict=True
        ):
            if end - start == 1 or np.array_equal(
                keys[start:end], np.arange(least, least + end - start)
            ):
                picks.append((page, page.span(least, greatest)))
            else:
                picks.append((page, np.flatnonzero(among(page.keys(), keys[start:end]))))
        return self._rows(picks, low, high)

    def between(
        self,
        first: int = -NEVER * 2,
        last: int = NEVER * 2 - 1,
        low: int = -NEVER,
        high: int = NEVER,
    ) -> Rows:
        """Rows with first <= key <= last and low <= column two < high."""
        if not self.segments:
            return Rows.none(*self.columns)
        if len(self.segments) == 1 and len(self.segments[0].fences) == 1:
            least, greatest = self.segments[0].fences[0, :2].tolist()
            page = self._only_page() if first <= greatest and least <= last else None
            return self._rows([(page, page.span(first, last))] if page else [], low, high)
        pages = self._read(self._overlapping(first, last, low, high))
        return self._rows([(page, page.span(first, last)) for page in pages], low, high)

    def coverage(self, first: int, last: int) -> tuple[Ints, Ints]:
        """Sorted, inclusive stretches of keys from around first to last, where no key repeats.

        A page with as many rows as its fences span is whole, and need not be read.
        """
        fences = self._fences
        overlap = (fences[1] >= first) & (fences[0] <= last)
        whole = fences[1] - fences[0] + 1 == self._page_rows
        keys = [page.keys() for page in self._read(np.flatnonzero(overlap & ~whole))]
        starts = np.concatenate([fences[0, overlap & whole], *keys])
        order = np.argsort(starts, kind="stable")
        return starts[order], np.concatenate([fences[1, overlap & whole], *keys])[order]

    def at_or_before(self, key: int) -> Rows:
        """The last row whose key is at most this, in a series whose keys only grow."""
        page = int(np.searchsorted(self._fences[0], key, "right")) - 1
        if page < 0:
            return self._rows([], -NEVER, NEVER)
        return self.between(int(self._fences[0, page]), key)[-1:]

    def first_from(self, low: int) -> Rows:
        """The first row with column two at least this, in a series where both only grow."""
        pages = np.flatnonzero(self._fences[3] >= low)[:1]
        return self._rows([(page, slice(None)) for page in self._read(pages)], low, NEVER)[:1]

    def newest_first(self) -> Iterator["Series"]:
        """A segment at a time, for a search that can stop early."""
        if len(self.segments) == 1:
            yield self
        else:
            yield from (Series(self.columns, self.pages, (s,)) for s in reversed(self.segments))

    def key_range(self) -> range:
        fences = self._fences
        return range(int(fences[0].min()), int(fences[1].max()) + 1) if self.segments else range(0)

    def page_bounds(self) -> tuple[Ints, Ints]:
        """For each page, its least key, and the greatest value of column two up to its end."""
        return self._fences[0], np.maximum.accumulate(self._fences[3])

    def mergeable(self, new_rows: int) -> int:
        """How many of the newest segments to merge with this many new rows."""
        sizes = [segment.rows for segment in self.segments]
        kept, total = len(sizes), new_rows
        while total < _FINAL_ROWS:
            start = kept
            while start and sizes[start - 1] < min(_FINAL_ROWS, _tier_end(total)):
                start -= 1
            # A short tail is merged at once: it is cheap, and most queries are about it.
            if kept - start < _FAN_IN - 1 and not (start < kept and total < 64):
                break
            total += sum(sizes[start:kept])
            kept = start
        return len(sizes) - kept

    @cached_property
    def _fences(self) -> Ints:
        parts = [segment.fences for segment in self.segments] or [NO_INTS.reshape(0, 4)]
        return np.ascontiguousarray(np.concatenate(parts).T)

    @cached_property
    def _first_pages(self) -> Ints:
        return np.cumsum([0, *(len(segment.fences) for segment in self.segments)])

    @cached_property
    def _page_rows(self) -> Ints:
        rows = np.full(self._first_pages[-1], PAGE_ROWS)
        rows[self._first_pages[1:] - 1] = [(s.rows - 1) % PAGE_ROWS + 1 for s in self.segments]
        return rows

    def _only_page(self) -> Page | None:
        """Many series are this small, and need no search for their pages."""
        if len(self.segments) > 1 or len(self.segments[0].fences) > 1:
            return None
        return self.pages.read(self.segments[0].id, 0, len(self.columns), keep=True)

    def _overlapping(self, first: int, last: int, low: int, high: int) -> Ints:
        fences = self._fences
        overlap = (fences[1] >= first) & (fences[0] <= last)
        return np.flatnonzero(overlap & (fences[3] >= low) & (fences[2] < high))

    def _read(self, pages: Ints) -> Iterator[Page]:
        owners = np.searchsorted(self._first_pages, pages, "right") - 1
        within = pages - self._first_pages[owners]
        # A large read would only push out the pages that small queries keep warm.
        keep = len(pages) <= _MAX_KEPT_PAGES
        memory.use(0 if keep else len(pages) * PAGE_ROWS * 3 * len(self.columns))
        for owner, number in zip(owners.tolist(), within.tolist(), strict=True):
            yield self.pages.read(self.segments[owner].id, number, len(self.columns), keep=keep)

    def _rows(self, picks: list[tuple[Page, slice | Ints]], low: int, high: int) -> Rows:
        rows = gather(picks, self.columns)
        if not picks or (low == -NEVER and high == NEVER):
            return rows
        second = rows.columns[self.columns[1]]
        return rows[(second >= low) & (second < high)]


def _tier_end(rows: int) -> int:
    end = _FAN_IN
    while end <= rows:
        end *= _FAN_IN
    return end
