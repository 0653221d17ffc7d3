"""A table of int64 columns, and the array idioms that the index and the tracer share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provenance_plugin.formats.journal_columns import Ints as Ints

Mask = NDArray[np.bool_]
Offsets = dict[int, Ints]  # by log, each sorted and not empty

NO_INTS: Ints = np.empty(0, np.int64)
NEVER = 2**62


class Rows:
    """Columns are attributes: `rows.step`. Indexing picks rows."""

    __slots__ = ("columns",)

    def __init__(self, **columns: Ints) -> None:
        self.columns = columns

    @classmethod
    def of(cls, **columns: Any) -> "Rows":
        """Takes lists too, and repeats single numbers to the others' length."""
        arrays = {name: np.asarray(column, np.int64) for name, column in columns.items()}
        count = next((len(array) for array in arrays.values() if array.ndim), 1)
        return cls(**{n: a if a.ndim else np.full(count, a) for n, a in arrays.items()})

    @classmethod
    def none(cls, *names: str) -> "Rows":
        return cls(**dict.fromkeys(names, NO_INTS))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        names = parts[0].columns
        return cls(**{n: np.concatenate([part.columns[n] for part in parts]) for n in names})

    def __getattr__(self, name: str) -> Ints:
        try:
            return self.columns[name]
        except KeyError:
            raise AttributeError(name) from None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, which: Mask | Ints | slice) -> "Rows":
        if not isinstance(which, slice) and which.dtype == bool:
            if len(places := which.nonzero()[0]) == len(which):
                return self
            which = places
        return Rows(**{name: column[which] for name, column in self.columns.items()})

    def only(self, *names: str) -> "Rows":
        return Rows(**{name: self.columns[name] for name in names})

    def plus(self, **columns: Any) -> "Rows":
        return Rows.of(**{**self.columns, **columns})

    def sorted_by(self, name: str) -> "Rows":
        """Rows that tie keep their order."""
        column = self.columns[name]
        return self if is_sorted(column) else self[stable_order(column)]

    def tuples(self, *names: str) -> Iterator[tuple[int, ...]]:
        return zip(*(self.columns[name].tolist() for name in names), strict=True)

    def unique(self, name: str) -> "Rows":
        """The first row with each value, in the order of the values."""
        ordered = self.sorted_by(name)
        return ordered[firsts(ordered.columns[name])]

    def groups(self, name: str) -> Iterator[tuple[int, "Rows"]]:
        if not len(self):
            return
        ordered = self.sorted_by(name)
        column = ordered.columns[name]
        if column[0] == column[-1]:
            yield int(column[0]), ordered
            return
        starts = np.flatnonzero(firsts(column)).tolist()
        for start, end in zip(starts, [*starts[1:], len(column)], strict=True):
            yield int(column[start]), ordered[start:end]


def is_sorted(values: Ints) -> bool:
    return len(values) < 2 or not np.count_nonzero(values[1:] < values[:-1])


def stable_order(values: Ints) -> Ints:
    """numpy sorts 16-bit integers in linear time, so values of a small range are made those."""
    if len(values) > 500 and int(values.max()) - int(low := values.min()) < 2**16:
        return np.argsort((values - low).astype(np.uint16), kind="stable")
    return np.argsort(values, kind="stable")


def firsts(ordered: Ints) -> Mask:
    """Marks the first of each stretch of equal values."""
    mask = np.ones(len(ordered), bool)
    mask[1:] = ordered[1:] != ordered[:-1]
    return mask


def distinct(values: Ints) -> Ints:
    """Like numpy.unique, which hashes and is many times slower on nearly sorted integers."""
    if len(values) < 2:
        return values
    ordered = values if is_sorted(values) else np.sort(values)
    return ordered[firsts(ordered)]


def among(values: Ints, ordered: Ints) -> Mask:
    if not len(ordered) or not len(values):
        return np.zeros(len(values), bool)
    found: Mask = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


def has(codes: Ints, flags: int) -> Mask:
    """Marks the codes with any of these flags."""
    return (codes & flags).astype(bool)


def covered(starts: Ints, ends: Ints, length: int) -> Mask:
    """Marks the positions that lie in any half-open interval."""
    change = np.bincount(starts, minlength=length + 1) - np.bincount(ends, minlength=length + 1)
    return np.cumsum(change[:length]) > 0


def ranges_of(offsets: Ints) -> Ints:
    """Sorted, distinct offsets as rows of first and last."""
    begins = firsts(offsets - np.arange(len(offsets)))
    return np.stack([offsets[begins], offsets[np.roll(begins, -1)]], axis=1)


def ints(values: Iterable[int]) -> Ints:
    """Sorted and distinct."""
    return np.array(sorted(set(values)), np.int64)


def union(parts: Iterable[Ints]) -> Ints:
    return distinct(np.concatenate([NO_INTS, *parts]))


class Seen:
    """A set of integers that is added to in bulk."""

    def __init__(self) -> None:
        self._levels: list[Ints] = []

    def add(self, values: Ints) -> Mask:
        """Adds the values, and marks those that were not there before the call."""
        new = np.ones(len(values), bool)
        for level in self._levels:
            new &= ~among(values, level)
        added = distinct(values[new])
        # Merging only levels of like size keeps a long chain of small additions from going square.
        while self._levels and len(self._levels[-1]) <= 2 * len(added):
            added = np.sort(np.concatenate([self._levels.pop(), added]), kind="stable")
        if len(added):
            self._levels.append(added)
        return new
