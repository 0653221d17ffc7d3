"""A series: the rows of one kind that belong to one run, log, store or app.

Its rows lie in pieces, oldest first. A piece is its share of one page, sorted by the first column,
the key. Each piece's range of keys, and of column two, is in memory, so a lookup reads only the
pages that can match.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from provenance_plugin import memory
from provenance_plugin.index.pages import Page
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, Rows, among, distinct, firsts

# What is known of each piece. `RANK` orders the parts, and the rows are START to STOP of its page.
LEAST, GREATEST, LOW, HIGH, PAGE, START, STOP, PART, RANK = range(9)
NO_PIECES = NO_INTS.reshape(9, 0)


@dataclass(frozen=True)
class Series:
    columns: tuple[str, ...]
    pieces: Ints
    read: Callable[[list[tuple[int, int]]], Iterator[Page]]  # takes parts and pages

    def __bool__(self) -> bool:
        return bool(self.pieces.shape[1])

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
        near = self._overlapping(-NEVER * 2, NEVER * 2 - 1, values[0], values[-1] + 1)
        return self._rows(self._with_any(1, values, near), -NEVER, NEVER)

    def between(
        self,
        first: int = -NEVER * 2,
        last: int = NEVER * 2 - 1,
        low: int = -NEVER,
        high: int = NEVER,
    ) -> Rows:
        """Rows with first <= key <= last and low <= column two < high."""
        if not self:
            return Rows.none(*self.columns)
        pieces = self._read(self._overlapping(first, last, low, high))
        tables = (page.table[:, page.span(first, last, *rows)] for page, rows in pieces)
        return self._rows(tables, low, high)

    def text(self, key: int, second: int) -> bytes | None:
        """The text beside a key, in the last piece that can have it and begins by `second`."""
        for page, rows in self._read(self._overlapping(key, key, -NEVER, second + 1)[:, -1:]):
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
        for page, rows in self._read(self.pieces[:, max(0, at - 1) : at]):
            end = page.span(key, key, *rows).stop
            return self._rows([page.table[:, end - 1 : end]], -NEVER, NEVER)
        return Rows.none(*self.columns)

    def newest_first(self) -> Iterator["Series"]:
        """A part at a time, for a search that can stop early."""
        bounds = [*np.flatnonzero(firsts(self.pieces[PART])).tolist(), self.pieces.shape[1]]
        for end, start in pairwise(reversed(bounds)):
            yield self.only(slice(start, end))

    def only(self, pieces: slice) -> "Series":
        return Series(self.columns, self.pieces[:, pieces], self.read)

    def key_range(self) -> range:
        if not self:
            return range(0)
        return range(int(self.pieces[LEAST].min()), int(self.pieces[GREATEST].max()) + 1)

    def fence_keys(self) -> list[int]:
        """The keys with which pieces begin and end, in order."""
        keys: list[int] = distinct(self.pieces[:2].ravel()).tolist()
        return keys

    def page_bounds(self) -> tuple[Ints, Ints]:
        """For each piece, its least key, and the greatest value of column two up to its end."""
        return self.pieces[LEAST], np.maximum.accumulate(self.pieces[HIGH])

    def _overlapping(self, first: int, last: int, low: int, high: int) -> Ints:
        pieces = self.pieces
        overlap = (pieces[GREATEST] >= first) & (pieces[LEAST] <= last)
        if low != -NEVER or high != NEVER:
            overlap &= (pieces[HIGH] >= low) & (pieces[LOW] < high)
        return pieces[:, overlap]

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
