"""A large trace goes a piece at a time, so that it needs little memory beyond what it keeps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provenance_plugin import memory
from provenance_plugin.index.rows import Ints, Rows, distinct, firsts, ranges_of

PIECE_ROWS = 1 << 16
_FEW_ROWS = 4096
_STRETCH_BITS, _MOST_STRETCHES = 11, 1024
_ARRAY_BYTES = 150


def pieces(parts: Sequence[Rows]) -> Iterator[Rows]:
    """The same rows in the same order, with small parts joined and large ones cut."""
    if len(parts) == 1 and len(parts[0]) < _FEW_ROWS:
        yield parts[0]
        return
    waiting, count = list[Rows](), 0
    for part in parts:
        if waiting and count + len(part) > PIECE_ROWS:
            yield Rows.join(waiting)
            waiting, count = [], 0
        if len(part) > PIECE_ROWS:
            whole = Rows(**part.columns)
            yield from (whole[at : at + PIECE_ROWS] for at in range(0, len(part), PIECE_ROWS))
        else:
            waiting.append(Rows(**part.columns))
            count += len(part)
    if waiting:
        yield Rows.join(waiting)


def pieces_of_steps(parts: Sequence[Rows]) -> Iterator[Rows]:
    """Steps that lie far apart each take a page of the index, so fewer of those go together."""
    for piece in pieces(parts):
        if len(piece) <= _MOST_STRETCHES:
            yield piece
            continue
        piece = piece.sorted_by("step")
        starts = np.flatnonzero(firsts(piece.step >> _STRETCH_BITS))[::_MOST_STRETCHES].tolist()
        yield from (piece[first:end] for first, end in pairwise([*starts, len(piece)]))


class _Compact(Rows):
    """Holds each column as its differences, in as few bytes as those need. It gives int64 back."""

    __slots__ = ("_count", "_held")

    def __init__(self, rows: Rows) -> None:
        self._count = len(rows)
        self._held: dict[str, tuple[int, NDArray[Any] | None]] = {}
        for name, column in rows.columns.items():
            # What overflows here overflows back in the sum.
            changes = np.diff(column, prepend=column[0])
            reach = max(-int(changes.min()), int(changes.max()))
            narrow = changes.astype(np.min_scalar_type(max(-reach - 1, -(2**63))))
            self._held[name] = int(column[0]), narrow if reach else None

    @property
    def held_bytes(self) -> int:
        return sum(changes.nbytes for _, changes in self._held.values() if changes is not None)

    @property
    def columns(self) -> dict[str, Ints]:  # type: ignore[override]
        return {name: getattr(self, name) for name in self._held}

    def __getattr__(self, name: str) -> Ints:
        if name not in self._held:
            raise AttributeError(name)
        first, changes = self._held[name]
        if changes is None:
            return np.full(self._count, first)
        return np.cumsum(changes, dtype=np.int64) + first

    def __len__(self) -> int:
        return self._count


def kept(rows: Rows) -> Rows:
    """The same rows in less room, charged to the query."""
    if len(rows) < _FEW_ROWS:
        memory.keep(len(rows.columns) * (8 * len(rows) + _ARRAY_BYTES))
        return rows
    compact = _Compact(rows)
    memory.keep(compact.held_bytes)
    return compact


def count_distinct(parts: Sequence[Rows], name: str) -> int:
    if len(parts) == 1:
        return len(distinct(getattr(parts[0], name)))
    values, at = np.empty(sum(map(len, parts)), np.int64), 0
    for part in parts:
        values[at : (at := at + len(part))] = getattr(part, name)
    values.sort()
    return int(np.count_nonzero(firsts(values)))


def ranges_in_pieces(offsets: Ints, count: int) -> Iterator[Ints]:
    """As `ranges_of`, this many ranges at a time."""
    if len(offsets) <= count:
        return iter([ranges_of(offsets)])
    cuts = np.flatnonzero(np.diff(offsets) != 1)[count - 1 :: count] + 1
    return map(ranges_of, np.split(offsets, cuts))
