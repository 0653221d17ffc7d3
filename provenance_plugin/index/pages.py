"""Pages: a few thousand rows of a table, and how the local store holds them.

Each column is first made small: hashes are set apart and not repeated, and other values become
differences, from another column or from the row before. It is then split into byte planes for zstd.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from cramjam import DecompressionError, zstd

from provenance_plugin.errors import FormatError
from provenance_plugin.index.columns import COLUMNS, cell_ids
from provenance_plugin.index.rows import Ints, distinct, firsts

PAGE_ROWS = 2048

_WIDE = 1 << 36  # hashes and runs' numbers are beyond this, and offsets and seqs are within
_MAY_BE_WIDE = frozenset(("cell", "check", "b", "step"))
# These rise from row to row, as every key does.
_RISING = {
    "cells": ("seq", "offset"),
    "inputs": ("seq",),
    "batches": ("position", "time_ms", "appended_ms"),
    "beginnings": ("opened_ms", "after_ms"),
    "applied": ("seq",),
    "unstamped_copies": ("seq",),
    "taken": ("offset",),
    "shared_copies": ("seq",),
    "pieces": ("low", "page", "part"),
}
# These are near another column of their row.
_NEAR = {"step": "seq", "second": "first", "end": "seq"}
_NEAR |= {"greatest": "least", "high": "low", "stop": "start", "rank": "part"}
_BASE = struct.Struct("<qB")


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def items(self, prefix: bytes) -> Iterable[tuple[bytes, bytes]]:
        """In the order of their keys."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """All or nothing. None deletes."""


class Page(NamedTuple):
    table: Ints  # a row for each column
    keys: list[bytes] | None = None  # for the kind "keys"

    @property
    def size(self) -> int:
        """In memory."""
        return self.table.nbytes + 500 + sum(len(key) + 41 for key in self.keys or ())

    def span(self, first: int, last: int, start: int, stop: int) -> slice:
        """Within one series' rows, those whose keys are from first to last."""
        keys = self.table[0].data  # bisect is quicker than numpy for one key
        start = bisect_left(keys, first, start, stop)
        return slice(start, bisect_right(keys, last, start, stop))


def encode(kind: str, page: Page) -> bytes:
    columns = dict(zip(COLUMNS[kind], page.table, strict=True))
    if page.keys is not None:
        lengths = bytes(map(len, page.keys))
        streams = [_planes(columns["seq"]), lengths, b"".join(page.keys)]
    else:
        streams = [stream for name in columns for stream in _streams(kind, name, columns)]
    packed = [bytes(zstd.compress(stream, level=1)) if stream else b"" for stream in streams]
    sizes = [page.table.shape[1], len(packed), *map(len, packed)]
    return struct.pack(f"<{len(sizes)}I", *sizes) + b"".join(packed)


def decode(kind: str, data: bytes) -> Page:
    try:
        count, number = struct.unpack_from("<2I", data)
        ends = accumulate(struct.unpack_from(f"<{number}I", data, 8), initial=8 + 4 * number)
        streams = [bytes(zstd.decompress(data[a:b])) if a < b else b"" for a, b in pairwise(ends)]
        return _keys(count, *streams) if kind == "keys" else Page(_table(kind, count, streams))
    except (struct.error, DecompressionError, ValueError, IndexError) as error:
        raise FormatError("A page of the index is damaged.") from error


def _near(kind: str, name: str) -> str | None:
    if kind == "steps":
        return "step" if name == "seq" else None
    return _NEAR.get(name) if name != COLUMNS[kind][0] else None


def _is_rising(kind: str, name: str) -> bool:
    return name == COLUMNS[kind][0] != "cell" or name in _RISING.get(kind, ())


def _streams(kind: str, name: str, columns: dict[str, Ints]) -> tuple[bytes, bytes, bytes]:
    """The values that are set apart, which rows have those, and the other rows."""
    values = columns[name]
    if name == "run":
        choices = distinct(values)
        return choices.astype("<i8").tobytes(), b"", _planes(choices.searchsorted(values))
    near = columns[other] if (other := _near(kind, name)) else None
    apart = marks = b""
    if name in _MAY_BE_WIDE and not -_WIDE < values.min() <= values.max() < _WIDE:
        is_wide = (values >= _WIDE) | (values <= -_WIDE)
        wide, mark = values[is_wide], is_wide.astype(np.uint8)
        mark[is_wide] += (is_new := firsts(wide))
        apart, marks = wide[is_new].astype("<i8").tobytes(), mark.tobytes()
        values, near = values[~is_wide], None if near is None else near[~is_wide]
    if near is not None:
        values = values - near
    elif _is_rising(kind, name) and len(values):
        steps = values[1:] - values[:-1]
        return apart, marks, values[:1].astype("<i8").tobytes() + _planes(steps << 1 ^ steps >> 63)
    return apart, marks, _planes(values)


def _table(kind: str, count: int, streams: list[bytes]) -> Ints:
    names = COLUMNS[kind]
    table = np.empty((len(names), count), np.int64)
    for number, name in enumerate(names):  # a column comes after the one that it is near
        apart, marks, data = streams[3 * number : 3 * number + 3]
        column, set_apart = table[number], np.frombuffer(apart, "<i8")
        if name == "run":
            column[:] = set_apart[_values(data, count)]
            continue
        narrow: slice | Ints = slice(None)
        if marks:
            mark = np.frombuffer(marks, np.uint8)
            column[:] = set_apart[np.cumsum(mark >> 1) - 1]
            narrow = np.flatnonzero(mark == 0)
        size = count if isinstance(narrow, slice) else len(narrow)
        if other := _near(kind, name):
            column[narrow] = _values(data, size) + table[names.index(other), narrow]
        elif _is_rising(kind, name) and size:
            zigzag = _values(data[8:], size - 1)
            steps = (zigzag.view(np.uint64) >> 1).view(np.int64) ^ -(zigzag & 1)
            column[narrow] = np.cumsum(np.concatenate([np.frombuffer(data, "<i8", 1), steps]))
        else:
            column[narrow] = _values(data, size)
    return table


def _keys(count: int, seqs: bytes, lengths: bytes, text: bytes) -> Page:
    keys = [text[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
    return Page(np.stack([cell_ids(keys)[:, 0], _values(seqs, count)]), keys)


def _planes(values: Ints) -> bytes:
    if not len(values):
        return b""
    low = int(values.min())
    width = ((int(values.max()) - low).bit_length() + 7) // 8
    if not width:
        return _BASE.pack(low, 0)
    planes = (values - low).astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)[:, :width]
    return _BASE.pack(low, width) + planes.T.tobytes()


def _values(data: bytes, count: int) -> Ints:
    low, width = _BASE.unpack_from(data) if count else (0, 0)
    values = np.full(count, low)
    for plane in range(width):
        part = np.frombuffer(data, np.uint8, count, _BASE.size + plane * count)
        values += part.astype(np.int64) << 8 * plane if plane else part
    return values
