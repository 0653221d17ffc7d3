"""A series: the rows of one kind that belong to one run, log, store or app.

Its rows lie in pieces, oldest first. A piece is its share of one page, sorted by the first column,
the key. Each piece's range of keys, and of column two, is known, so a lookup reads only the pages
that can match. The latest pieces are in memory, and of the rest an outline (directories.py).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from provenance_plugin import memory
from provenance_plugin.index.pages import Page
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, Mask, Rows, among, distinct, firsts

# What is known of each piece. `RANK` orders the parts, and the rows are START to STOP of its page.
LEAST, GREATEST, LOW, HIGH, PAGE, START, STOP, PART, RANK = range(9)
NO_PIECES = NO_INTS.reshape(9, 0)
_FIRST_KEY, _LAST_KEY = -NEVER * 2, NEVER * 2 - 1


@dataclass(frozen=True)
class Series:
    columns: tuple[str, ...]
    pieces: Ints
    read: Callable[[list[tuple[int, int]]], Iterator[Page]]  # takes parts and pages
    outline: Ints  # each column is like a piece, and stands for several of no higher rank
    listed: Callable[[Ints], Ints]  # gives those, for some of the outline

    def __bool__(self) -> bool:
        return bool(self.pieces.size or self.outline.size)

    def select(self, keys: Ints, low: int = -NEVER, high: int = NEVER) -> Rows:
        """Rows with one of these sorted, distinct keys and with low <= column two < high.

        Rows with equal keys come in the order in which they were added.
        """
        if not len(keys) or not self:
            return Rows.none(*self.columns)
        if len(keys) == 1:
            return self.between(int(keys[0]), int(keys[0]), low, high)
        near = self._overlapping(keys[0], keys[-1], low, high)
        return self._rows(self._with_any(0, keys, near), low, high)

    def select_by_second(self, values: Ints) -> Rows:
        """As `select`, by column two. It is quick where that grows much as the key does."""
        if not len(values) or not self:
            return Rows.none(*self.columns)
        near = self._overlapping(_FIRST_KEY, _LAST_KEY, values[0], values[-1] + 1)
        return self._rows(self._with_any(1, values, near), -NEVER, NEVER)

    def between(
        self, first: int = _FIRST_KEY, last: int = _LAST_KEY, low: int = -NEVER, high: int = NEVER
    ) -> Rows:
        """Rows with first <= key <= last and low <= column two < high."""
        if not self:
            return Rows.none(*self.columns)
        pieces = self._read(self._overlapping(first, last, low, high))
        tables = (page.table[:, page.span(first, last, *rows)] for page, rows in pieces)
        return self._rows(tables, low, high)

    def text(self, key: int, second: int) -> bytes | None:
        """The text beside a key, in the last piece that can have it and begins by `second`."""
        for page, rows in self._read(self._last(key, key, second + 1)):
            return next(iter((page.keys or [])[page.span(key, key, *rows)]), None)
        return None

    def coverage(self, first: int, last: int) -> tuple[Ints, Ints]:
        """Sorted, inclusive stretches of keys from around first to last, where no key repeats.

        A piece with as many rows as its keys span is whole, and need not be read.
        """
        near = self._overlapping(first, last, -NEVER, NEVER)
        is_whole = near[GREATEST] - near[LEAST] + 1 == near[STOP] - near[START]
        keys = [page.table[0, slice(*rows)].copy() for page, rows in self._read(near[:, ~is_whole])]
        starts = np.concatenate([near[LEAST, is_whole], *keys])
        order = np.argsort(starts, kind="stable")
        return starts[order], np.concatenate([near[GREATEST, is_whole], *keys])[order]

    def at_or_before(self, key: int) -> Rows:
        """The last row whose key is at most this, in a series whose keys only grow."""
        at = int(self.pieces[LEAST].searchsorted(key, "right"))
        last = self.pieces[:, max(0, at - 1) : at]
        for page, rows in self._read(self._last(_FIRST_KEY, key) if self.outline.size else last):
            end = page.span(key, key, *rows).stop
            return self._rows([page.table[:, end - 1 : end]], -NEVER, NEVER)
        return Rows.none(*self.columns)

    def newest_first(self) -> Iterator["Series"]:
        """A part at a time, for a search that can stop early."""
        for pieces in self._stretches():
            bounds = [*np.flatnonzero(firsts(pieces[PART])).tolist(), pieces.shape[1]]
            for end, start in pairwise(reversed(bounds)):
                yield self.only(pieces[:, start:end])

    def only(self, pieces: Ints, outline: Ints = NO_PIECES) -> "Series":
        return Series(self.columns, pieces, self.read, outline, self.listed)

    def within(
        self, first: int = _FIRST_KEY, last: int = _LAST_KEY, low: int = -NEVER, high: int = NEVER
    ) -> "Series":
        """The pieces that `between` may read. Nothing is read to tell."""
        pieces, outline = self.pieces, self.outline
        if outline.size:
            outline = outline[:, _overlaps(outline, first, last, low, high)]
        return self.only(pieces[:, _overlaps(pieces, first, last, low, high)], outline)

    def opened(self, which: Mask | None = None) -> "Series":
        """With the pieces at hand for some of the outline, or for all of it."""
        which = np.ones(self.outline.shape[1], bool) if which is None else which
        if not which.any():
            return self
        pieces = in_order(self.listed(self.outline[:, which]), self.pieces)
        return replace(self, pieces=pieces, outline=self.outline[:, ~which])

    def key_range(self) -> range:
        if not self:
            return range(0)
        both = np.concatenate([self.outline[:2], self.pieces[:2]], axis=1)
        return range(int(both[LEAST].min()), int(both[GREATEST].max()) + 1)

    def fence_keys(self) -> list[int]:
        """The keys with which the pieces at hand and the outline's begin and end, in order."""
        keys: list[int] = distinct(np.append(self.outline[:2], self.pieces[:2])).tolist()
        return keys

    def page_bounds(self) -> tuple[Ints, Ints]:
        """For each piece, its least key, and the greatest value of column two up to its end."""
        pieces = self.opened().pieces
        return pieces[LEAST], np.maximum.accumulate(pieces[HIGH])

    def _overlapping(self, first: int, last: int, low: int, high: int) -> Ints:
        pieces = (
            self.within(first, last, low, high).opened().pieces
            if self.outline.size
            else self.pieces
        )
        return pieces[:, _overlaps(pieces, first, last, low, high)]

    def _last(self, first: int, last: int, high: int = NEVER) -> Ints:
        """Of those that overlap, or else none."""
        for pieces in self.within(first, last, high=high)._stretches():  # noqa: SLF001
            if (found := pieces[:, _overlaps(pieces, first, last, -NEVER, high)]).size:
                return found[:, -1:]
        return NO_PIECES

    def _stretches(self) -> Iterator[Ints]:
        """All pieces, some whole parts at a time, newest first. Directories are read as needed."""
        pieces = self.pieces
        for at in reversed(range(self.outline.shape[1])):
            later = int(pieces[RANK].searchsorted(self.outline[RANK, at], "right"))
            yield pieces[:, later:]
            pieces = in_order(self.listed(self.outline[:, at : at + 1]), pieces[:, :later])
        yield pieces

    def _with_any(self, column: int, values: Ints, near: Ints) -> Iterator[Ints]:
        first = values.searchsorted(near[2 * column], "left")
        last = values.searchsorted(near[2 * column + 1], "right")
        wanted = first < last
        bounds = zip(first[wanted].tolist(), last[wanted].tolist(), strict=True)
        for (page, rows), (start, end) in zip(self._read(near[:, wanted]), bounds, strict=True):
            least, greatest = int(values[start]), int(values[end - 1])
            table = page.table[:, slice(*rows) if column else page.span(least, greatest, *rows)]
            if end - start == 1 and column:
                table = table[:, table[column] == least]
            elif column or greatest - least >= end - start:
                table = table[:, among(table[column], values[start:end])]
            yield table

    def _read(self, pieces: Ints) -> Iterator[tuple[Page, tuple[int, int]]]:
        page, start, stop, part = pieces[PAGE:RANK].tolist()
        pages = self.read(list(zip(part, page, strict=True)))
        return zip(pages, zip(start, stop, strict=True), strict=True)

    def _rows(self, found: Iterable[Ints], low: int, high: int) -> Rows:
        tables, size = list[Ints](), 0
        for table in found:
            # A few rows must not keep their whole page in memory until a long read is over.
            tables.append(table.copy() if tables and table.shape[1] < 1024 else table)
            size += table.nbytes
            memory.use(3 * size)  # a walk makes a few copies of what it reads
        if not tables:
            return Rows.none(*self.columns)
        table = np.concatenate(tables, axis=1)
        rows = Rows(**dict(zip(self.columns, table, strict=True)))
        if low == -NEVER and high == NEVER:
            return rows
        return rows[(table[1] >= low) & (table[1] < high)]


def in_order(*pieces: Ints) -> Ints:
    """As one array, oldest first."""
    joined = np.concatenate(pieces, axis=1)
    return joined.take(np.lexsort((joined[PAGE], joined[RANK])), axis=1)


def _overlaps(pieces: Ints, first: int, last: int, low: int, high: int) -> Mask:
    overlap: Mask = (pieces[GREATEST] >= first) & (pieces[LEAST] <= last)
    if low != -NEVER or high != NEVER:
        overlap &= (pieces[HIGH] >= low) & (pieces[LOW] < high)
    return overlap
