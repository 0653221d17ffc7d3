"""What the solvers return.

An inner tuple is named by its PE and a key: a timer's firing time or, for a count trigger, the
key of the tuple (or the index of the source record) that fired it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.journal_columns import Ints
from provenance_plugin.inference.model.views import Floats

Spans = tuple[tuple[int, int], ...]  # of record indexes: half-open, sorted and apart
SourceSet = tuple[Spans, ...]  # one entry for each source of the chain
Reads = tuple[Sequence[int], ...]  # the keys or indexes in each of a firing's windows

# Probabilities that agree this closely are a tie, and one this close to 1 is a certainty.
CLOSE = 1e-12


class ImpossibleOutputError(ProvenanceError):
    """The chain cannot have made the output."""


class TooMuchWorkError(Exception):
    """An exact method ran out of its budget."""


class Budget:
    """Counts steps rather than seconds, so that an answer never depends on the machine."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooMuchWorkError


class LikeliestGraph(NamedTuple):
    """The likeliest graph. Its edges are computed on demand: there can be 10^8 of them."""

    log_probability: float
    keys: Mapping[str, Sequence[int]]
    reads: Callable[[str, int], Reads]

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)


class Share(NamedTuple):
    """The probability that each of the records [start, end) is a source."""

    start: int
    end: int
    probability: float


@dataclass
class Inference:
    evidence: float  # the expected number of outputs with this stamp
    source_sets: list[tuple[SourceSet, float]]  # the likeliest first
    records: dict[str, list[Share]]  # by source
    tuples: dict[str, tuple[Ints, Floats]]  # by PE: keys, and the probability that each was used
    graph: LikeliestGraph | None
    approximations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    survivors: list[float] = field(default_factory=list)  # each graph that replay left
    neighbours: int = 0  # how many other outputs, or absences of one, replay used


def joined(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return tuple(merged)


def summed(shares: Iterable[Share]) -> list[Share]:
    """Adds up shares that overlap, giving shares that do not."""
    changes: dict[int, list[float]] = defaultdict(list)
    for start, end, probability in shares:
        changes[start].append(probability)
        changes[end].append(-probability)
    flat: list[Share] = []
    level, covering, previous = 0.0, 0, 0
    for index in sorted(changes):
        if covering:
            flat.append(Share(previous, index, min(max(level, 0.0), 1.0)))
        covering += sum(int(math.copysign(1, change)) for change in changes[index])
        level = math.fsum([level, *changes[index]]) if covering else 0.0
        previous = index
    return flat


def totals(keys: Sequence[int] | Ints, weights: Sequence[float] | Floats) -> tuple[Ints, Floats]:
    """Each distinct key, and the sum of its weights."""
    distinct, places = np.unique(np.asarray(keys, np.int64), return_inverse=True)
    return distinct, np.bincount(places, weights, len(distinct)).astype(np.float64)


def ranked(probabilities: Mapping[SourceSet, float]) -> list[tuple[SourceSet, float]]:
    """The likeliest first. A tie goes to the larger set, which misses fewer true causes."""

    def order(entry: tuple[SourceSet, float]) -> tuple[float, int, SourceSet]:
        size = sum(end - start for spans in entry[0] for start, end in spans)
        return -float(f"{entry[1]:.11e}"), -size, entry[0]

    return sorted(probabilities.items(), key=order)
