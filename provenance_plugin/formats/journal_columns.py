"""The columns of journal batches: their operations, acknowledgements and keys.

Each column is differences from a predictable value, zigzag-coded and split into byte planes, which
leaves mostly zeros for zlib. A batch is small, so many are unpacked at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provenance_plugin.formats import ops

Ints = NDArray[np.int64]

_MAX_ROWS = 1 << 20
_MOST_CELLS = 1 << 20  # of a table to look names up in, which is quicker than a search
# For each column, which of the batch's three counts is its length.
_COUNTED_BY = (0, 0, 0, 0, 1, 1, 1, 2)


@dataclass
class Columns:
    ops: Ints  # rows: code, step, a, b
    acks: Ints  # rows: seq, port, offset (-1 if the send failed or has no address)
    keys: list[bytes]


@dataclass
class JoinedColumns(Columns):
    """Those of several batches, one after another."""

    seq: Ints  # of each operation
    batch: Ints  # for each operation, its batch's place among them
    ack_batch: Ints
    counts: Ints  # rows: how many operations, acknowledgements and keys each batch has


class Planes(NamedTuple):
    """One batch's columns, cut apart and not yet read."""

    first: int
    counts: tuple[int, ...]
    columns: list[list[bytes]]
    keys: bytes


def to_planes(columns: Columns, first: int) -> bytes:
    code, step, a, b = columns.ops
    sent, port, offset = columns.acks
    age = np.where(is_foreign(code), step, np.arange(first, first + len(code)) - step)
    lengths = np.fromiter(map(len, columns.keys), np.int64, len(columns.keys))
    parts = (
        np.array([len(code), len(sent), len(lengths)]),
        code,
        age,
        a,
        _differences(b, _series(code, a)),
        np.diff(sent, prepend=first),
        port,
        _differences(offset, port),
        lengths,
    )
    return b"".join([*map(_planes, parts), *columns.keys])


def cut(data: bytes, first: int) -> Planes:
    """Raises ValueError or IndexError."""
    at = 1 + 3 * data[0]
    doubled = [int.from_bytes(data[1 + n : at : 3], "little") for n in range(3)]
    if data[0] > 8 or any(count & 1 or count > 2 * _MAX_ROWS for count in doubled):
        raise ValueError("a column's size is out of range")
    counts, columns = tuple(count >> 1 for count in doubled), []
    for which in _COUNTED_BY:
        width, count = data[at], counts[which]
        start, at = at + 1, at + 1 + width * count
        if width > 8 or at > len(data):
            raise ValueError("a column's size is out of range")
        columns.append([data[n : n + count] for n in range(start, at, count or 1)])
    return Planes(first, counts, columns, data[at:])


def unpack(batches: Sequence[Planes]) -> JoinedColumns:
    """Raises ValueError."""
    counts = np.array([batch.counts for batch in batches], np.int64).reshape(-1, 3).T
    code, age, a, b, sent, port, offset, lengths = (
        _column([batch.columns[number] for batch in batches], counts[which])
        for number, which in enumerate(_COUNTED_BY)
    )
    of_op, of_ack, of_key = (np.repeat(np.arange(len(batches)), count) for count in counts)
    filled = np.bincount(of_key, lengths, len(batches)).tolist()
    if (lengths < 0).any() or filled != [len(batch.keys) for batch in batches]:
        raise ValueError("the keys do not fill the batch")
    firsts = np.array([batch.first for batch in batches], np.int64)
    seq = np.arange(len(code)) + (firsts - starts_of(counts[0]))[of_op]
    step = np.where(is_foreign(code), age, seq - age)
    keys = b"".join([batch.keys for batch in batches])
    return JoinedColumns(
        ops=np.stack([code, step, a, _sums(b, _series(code, a), of_op)]),
        acks=np.stack([_running(sent, of_ack) + firsts[of_ack], port, _sums(offset, port, of_ack)]),
        keys=[keys[start:end] for start, end in pairwise(accumulate(lengths.tolist(), initial=0))],
        seq=seq,
        batch=of_op,
        ack_batch=of_ack,
        counts=counts,
    )


class Lookup:
    """Each batch numbers its ports, shards and endpoints for itself. This looks up many at once."""

    def __init__(self, names: Sequence[Mapping[int, object]]) -> None:
        batch = np.repeat(np.arange(len(names)), [len(each) for each in names])
        numbers = np.fromiter(chain.from_iterable(names), np.int64, len(batch))
        self._span = int(numbers.max(initial=0)) + 1
        keys = batch * self._span + numbers
        self._keys, self._table = keys, None
        if (size := len(names) * self._span) <= _MOST_CELLS:
            self._table = np.full(size, -1, np.int32)
            self._table[keys] = np.arange(len(keys))

    def places(self, batch: Ints, numbers: Ints) -> Ints:
        """Where each is among all the batches' names, in turn. Raises KeyError."""
        if not len(numbers):
            return numbers
        if len(self._keys) and numbers.min() >= 0 and numbers.max() < self._span:
            keys = batch * self._span + numbers
            if self._table is not None:
                places: Ints = self._table[keys].astype(np.int64)
            else:
                order = np.argsort(self._keys)
                at = order.take(self._keys.searchsorted(keys, sorter=order), mode="clip")
                places = np.where(self._keys[at] == keys, at, -1)
            if places.min() >= 0:
                return places
        raise KeyError("an operation refers to something that the batch does not hold")


def starts_of(counts: Ints) -> Ints:
    starts: Ints = np.cumsum(counts) - counts
    return starts


def is_foreign(code: Ints) -> NDArray[np.bool_]:
    """Marks the operations that belong to no step of their run."""
    kind = code & ops.KIND
    foreign: NDArray[np.bool_] = (kind == ops.APPLY) | (kind == ops.ORIGIN)
    return foreign


def _column(batches: list[list[bytes]], counts: Ints) -> Ints:
    planes, sizes = np.zeros((int(counts.sum()), 8), np.uint8), counts.tolist()
    for number in range(max(map(len, batches), default=0)):
        pairs = zip(batches, sizes, strict=True)
        plane = b"".join([own[number] if number < len(own) else bytes(n) for own, n in pairs])
        planes[:, number] = np.frombuffer(plane, np.uint8)
    zigzag = planes.view("<u8")[:, 0]
    values: Ints = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
    return values


def _series(code: Ints, a: Ints) -> Ints:
    """Groups the operations whose `b` values follow on from each other. Checksums do not."""
    kind = code & ops.KIND
    return np.where(kind == ops.SEND, -1, a << 3 | kind)


def _differences(values: Ints, groups: Ints) -> Ints:
    """Values sorted by group, each but those of group -1 as the change from the one before."""
    ordered = values[np.argsort(groups, kind="stable")]
    raw = np.count_nonzero(groups < 0)
    ordered[raw + 1 :] = ordered[raw + 1 :] - ordered[raw:-1]
    return ordered


def _sums(differences: Ints, groups: Ints, batch: Ints) -> Ints:
    is_small = not len(groups) or (groups.min() > -(2**15) and groups.max() < 2**15)
    # numpy sorts 16-bit integers in linear time.
    order = np.lexsort((groups.astype(np.int16) if is_small else groups, batch))
    is_raw = groups[order] < 0
    values = np.empty_like(differences)
    values[order] = np.where(is_raw, differences, _running(differences * ~is_raw, batch))
    return values


def _running(values: Ints, batch: Ints) -> Ints:
    """Running sums that start again with each batch."""
    sums = np.cumsum(values)
    counts = np.bincount(batch)
    running: Ints = sums - np.repeat(np.append(0, sums)[starts_of(counts)], counts)
    return running


def _planes(values: Ints) -> bytes:
    if not len(values):
        return b"\0"
    zigzag = (values << 1 ^ values >> 63).astype("<u8")
    width = (int(zigzag.max()).bit_length() + 7) // 8
    return bytes([width]) + zigzag.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()
