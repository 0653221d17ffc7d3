"""Sorted, immutable blocks of rows in a key-value store.

A series is a list of segments, oldest first. A segment is sorted by its first column, the key,
and cut into pages. Each page's range of keys, and of its second column, is kept in memory, so a
lookup reads only pages that can match. Small segments are merged with their neighbours, which
keeps their number down however small the journal's batches are.
"""

import json
import struct
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from provenance_plugin.core.errors import FormatError
from provenance_plugin.core.index.rows import NEVER, NO_INTS, Ints, Rows, among

PAGE_ROWS = 2048
_FAN_IN = 8
_FINAL_ROWS = 65536  # a segment this large is not merged again, so expiry can drop it whole
_CACHE_BYTES = 16 << 20
_TYPES = {1: "<u1", 2: "<u2", 4: "<u4", 8: "<i8"}

SeriesName = tuple[str, int, int]  # the kind, and two numbers that say whose it is


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def items(self, prefix: bytes) -> Iterable[tuple[bytes, bytes]]:
        """In the order of their keys."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """All or nothing. None deletes."""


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


def page_key(segment: int, page: int) -> bytes:
    return struct.pack(">cQI", b"p", segment, page)


def paginate(rows: Rows) -> tuple[list[bytes], Ints]:
    """Pages and their fences. A page stores each column in as few bytes as its range needs."""
    table = np.stack(list(rows.columns.values()))
    starts = np.arange(0, len(rows), PAGE_ROWS)
    lows = np.minimum.reduceat(table, starts, axis=1).T
    highs = np.maximum.reduceat(table, starts, axis=1).T
    pages = []
    for start, low, high in zip(starts.tolist(), lows.tolist(), highs.tolist(), strict=True):
        block = table[:, start : start + PAGE_ROWS]
        widths = [_width(top - base) for base, top in zip(low, high, strict=True)]
        bases = [0 if width == 8 else base for base, width in zip(low, widths, strict=True)]
        parts = [struct.pack(f"<I{len(low)}q{len(low)}B", block.shape[1], *bases, *widths)]
        for column, base, width in zip(block, bases, widths, strict=True):
            if width:
                parts.append((column - base).astype(_TYPES[width]).tobytes())
        pages.append(b"".join(parts))
    return pages, np.stack([lows[:, 0], highs[:, 0], lows[:, 1], highs[:, 1]], axis=1)


def _width(span: int) -> int:
    return next((width for width in (0, 1, 2, 4) if span < 1 << 8 * width), 8)


def _read_page(data: bytes, columns: int) -> Ints:
    head = struct.Struct(f"<I{columns}q{columns}B")
    count, *fields = head.unpack_from(data)
    table = np.empty((columns, count), np.int64)
    at = head.size
    for column, base, width in zip(table, fields[:columns], fields[columns:], strict=True):
        if width:
            column[:] = np.frombuffer(data, _TYPES[width], count, at)
            column += base
        else:
            column[:] = base
        at += width * count
    return table


class Pages:
    """Reads pages, and keeps the latest few. Safe across threads."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._cache: OrderedDict[tuple[int, int], Ints] = OrderedDict()
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def read(self, segment: int, page: int, columns: int, *, keep: bool) -> Ints:
        with self._lock:
            if (table := self._cache.get((segment, page))) is not None:
                self._cache.move_to_end((segment, page))
                return table
        data = self.store.get(page_key(segment, page))
        if data is None:
            raise FormatError("A page of the index is missing.")
        table = _read_page(data, columns)
        table.flags.writeable = False
        with self._lock:
            if keep and self._cache.setdefault((segment, page), table) is table:
                self._cached_bytes += table.nbytes + 500
                while self._cached_bytes > _CACHE_BYTES:
                    self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes + 500
        return table


@dataclass(frozen=True)
class Series:
    columns: tuple[str, ...]
    pages: Pages
    segments: tuple[Segment, ...] = ()

    def select(self, keys: Ints, low: int = -NEVER, high: int = NEVER) -> Rows:
        """Rows with one of these sorted keys and with low <= column two < high.

        Rows with equal keys come in the order in which they were added.
        """
        fences = self._fences
        first = np.searchsorted(keys, fences[0], "left")
        last = np.searchsorted(keys, fences[1], "right")
        wanted = np.flatnonzero((first < last) & (fences[3] >= low) & (fences[2] < high))
        parts = []
        for page, table in self._read(wanted):
            sought = keys[first[page] : last[page]]
            if len(sought) == 1:
                start, end = (
                    table[0].searchsorted(sought[0]),
                    table[0].searchsorted(sought[0], "right"),
                )
                table = table[:, start:end]
            else:
                table = table.compress(among(table[0], sought), axis=1)
            parts.append(table)
        return self._rows(parts, low, high)

    def between(
        self,
        first: int = -NEVER * 2,
        last: int = NEVER * 2 - 1,
        low: int = -NEVER,
        high: int = NEVER,
    ) -> Rows:
        """Rows with first <= key <= last and low <= column two < high."""
        fences = self._fences
        overlap = (fences[1] >= first) & (fences[0] <= last)
        wanted = np.flatnonzero(overlap & (fences[3] >= low) & (fences[2] < high))
        parts = [
            table[:, table[0].searchsorted(first) : table[0].searchsorted(last, "right")]
            for _, table in self._read(wanted)
        ]
        return self._rows(parts, low, high)

    def at_or_before(self, key: int) -> Rows:
        """The last row whose key is at most this, in a series whose keys only grow."""
        page = int(np.searchsorted(self._fences[0], key, "right")) - 1
        if page < 0:
            return self._rows([], -NEVER, NEVER)
        return self.between(int(self._fences[0, page]), key)[-1:]

    def first_from(self, low: int) -> Rows:
        """The first row with column two at least this, in a series where both only grow."""
        pages = np.flatnonzero(self._fences[3] >= low)[:1]
        return self._rows([table for _, table in self._read(pages)], low, NEVER)[:1]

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

    def _read(self, pages: Ints) -> Iterator[tuple[int, Ints]]:
        owners = np.searchsorted(self._first_pages, pages, "right") - 1
        within = pages - self._first_pages[owners]
        # A large read would only push out the pages that small queries keep warm.
        keep = len(pages) <= 64
        for page, owner, number in zip(
            pages.tolist(), owners.tolist(), within.tolist(), strict=True
        ):
            yield (
                page,
                self.pages.read(self.segments[owner].id, number, len(self.columns), keep=keep),
            )

    def _rows(self, parts: Sequence[Ints], low: int, high: int) -> Rows:
        table = np.concatenate([NO_INTS.reshape(len(self.columns), 0), *parts], axis=1)
        rows = Rows(**dict(zip(self.columns, table, strict=True)))
        if low == -NEVER and high == NEVER:
            return rows
        return rows[(table[1] >= low) & (table[1] < high)]


def _tier_end(rows: int) -> int:
    end = _FAN_IN
    while end <= rows:
        end *= _FAN_IN
    return end
