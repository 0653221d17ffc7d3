"""Pages: a few thousand rows as they are stored, each column in as few bytes as its range needs."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from provenance_plugin import memory
from provenance_plugin.errors import FormatError
from provenance_plugin.index.rows import NO_INTS, Ints, Rows
from provenance_plugin.lru import LruCache

PAGE_ROWS = 2048
_CACHE_BYTES = 24 << 20
_PAGE_OVERHEAD = 1500
_SMALL_ROWS = 256
_TYPES = {1: "<u1", 2: "<u2", 4: "<u4", 8: "<i8"}
_ZEROS = np.zeros(PAGE_ROWS, np.uint8)


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def items(self, prefix: bytes) -> Iterable[tuple[bytes, bytes]]:
        """In the order of their keys."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """All or nothing. None deletes."""


class Page(NamedTuple):
    """Columns stay narrow, so that a lookup widens only the rows that it finds."""

    bases: list[int]
    columns: list[NDArray[Any]]
    sorted_keys: Sequence[int]  # the first column again: bisect is quicker than numpy for one key
    size: int
    table: Ints | None  # all of a small page, widened once

    def span(self, first: int, last: int) -> slice:
        """The rows whose keys are from first to last."""
        keys, base = self.sorted_keys, self.bases[0]
        start = bisect_left(keys, first - base)
        return slice(start, bisect_right(keys, last - base, start))

    def keys(self) -> Ints:
        return self.columns[0].astype(np.int64) + self.bases[0]


def gather(picks: Sequence[tuple[Page, slice | Ints]], names: tuple[str, ...]) -> Rows:
    if not picks:
        return Rows(**dict.fromkeys(names, NO_INTS))
    tables = [page.table[:, which] for page, which in picks if page.table is not None]
    if len(tables) == len(picks):
        return Rows(**dict(zip(names, np.concatenate(tables, axis=1), strict=True)))
    columns: dict[str, Ints] = {}
    bases = np.array([page.bases for page, _ in picks])
    for number, name in enumerate(names):
        parts = [page.columns[number][which] for page, which in picks]
        if not number:  # a walk makes a few copies of what it reads
            memory.use(3 * 8 * len(names) * sum(map(len, parts)))
        column = columns[name] = np.concatenate(parts).astype(np.int64, copy=False)
        own = bases[:, number]
        column += own[0] if (own == own[0]).all() else np.repeat(own, list(map(len, parts)))
    return Rows(**columns)


def page_key(segment: int, page: int) -> bytes:
    return struct.pack(">cQI", b"p", segment, page)


def paginate(rows: Rows) -> tuple[list[bytes], Ints]:
    """Pages and their fences."""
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


def _open_page(data: bytes, columns: int) -> Page:
    head = struct.Struct(f"<I{columns}q{columns}B")
    count, *fields = head.unpack_from(data)
    at, arrays = head.size, []
    for width in fields[columns:]:
        arrays.append(np.frombuffer(data, _TYPES[width], count, at) if width else _ZEROS[:count])
        at += width * count
    keys = arrays[0].astype(arrays[0].dtype.type)  # aligned, and in this machine's byte order
    bases, size, table = fields[:columns], len(data) + keys.nbytes + _PAGE_OVERHEAD, None
    if count <= _SMALL_ROWS:
        table = np.array(arrays, np.int64) + np.array(bases)[:, None]
        size += table.nbytes
    return Page(bases, arrays, keys.data, size, table)


class Pages:
    """Reads pages, and keeps the latest few. Safe across threads."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._cache: LruCache[tuple[int, int], Page] = LruCache(_CACHE_BYTES)

    def read(self, segment: int, number: int, columns: int, *, keep: bool) -> Page:
        if (page := self._cache.get((segment, number))) is not None:
            return page
        data = self.store.get(page_key(segment, number))
        if data is None:
            raise FormatError("A page of the index is missing.")
        page = _open_page(data, columns)
        if keep:
            self._cache.put((segment, number), page, page.size)
        return page
