"""A pipeline as inference sees it. All times are whole ticks."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

UNIT_MS = {"s": 1000.0, "ms": 1.0, "us": 1e-3, "ns": 1e-6}


@dataclass(frozen=True)
class Delay:
    """The ticks from a firing to its tuple's stamp, in rising order, and how probable each is."""

    ticks: tuple[int, ...]
    probabilities: tuple[float, ...]

    @classmethod
    def of(cls, weights: Mapping[int, float]) -> Self:
        ticks = tuple(sorted(tick for tick, weight in weights.items() if weight > 0))
        total = sum(weights.values())
        return cls(ticks, tuple(weights[tick] / total for tick in ticks))

    @property
    def shortest(self) -> int:
        return self.ticks[0]

    @property
    def longest(self) -> int:
        return self.ticks[-1]

    @property
    def likeliest(self) -> int:
        return self.ticks[self.probabilities.index(max(self.probabilities))]

    @cached_property
    def _cumulative(self) -> tuple[float, ...]:
        return (0.0, *accumulate(self.probabilities))

    def mass(self, low: int, high: int) -> float:
        """The probability of `ticks[low:high]`."""
        if high - low <= 8:  # a difference of sums would lose a very small probability
            return sum(self.probabilities[low:high])
        return self._cumulative[high] - self._cumulative[low]

    def probability(self, ticks: int) -> float:
        index = bisect_left(self.ticks, ticks)
        return self.probabilities[index] if self.ticks[index : index + 1] == (ticks,) else 0.0


@dataclass(frozen=True)
class StageInput:
    """A window on a source topic or on an earlier PE: `window` ticks, or records if `counted`."""

    view: str
    window: int
    counted: bool = False


@dataclass(frozen=True)
class Stage:
    """One PE. It fires each `every` ticks or, if `counted`, records of its first input."""

    name: str
    inputs: tuple[StageInput, ...]
    every: int
    delay: Delay
    phase: int | None = None  # not given: 0 for a timer, unknown for a count
    counted: bool = False
    operator: str | None = None
    topic: str | None = None  # where its tuples were kept for calibration

    def triggers(self, since: int, before: int) -> range:
        """A timer's firing times in [since, before)."""
        return range(since + ((self.phase or 0) - since) % self.every, before, self.every)

    def triggers_of(self, stamp: int) -> list[int]:
        """A timer's firing times that can give a tuple with this stamp."""
        times = (stamp - ticks for ticks in reversed(self.delay.ticks))
        return [time for time in times if time % self.every == (self.phase or 0)]


@dataclass(frozen=True)
class TimedChain:
    sources: tuple[str, ...]
    output: str
    tick_ms: int
    stages: tuple[Stage, ...]  # each after its inputs
    time_fields: Mapping[str, str] = field(default_factory=dict)  # by topic
    value_fields: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    tolerance: float = 0.0
    disorder_ms: int | None = None

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    @cached_property
    def named(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.stages}

    @property
    def counts(self) -> bool:
        """Whether any window or trigger counts records."""
        return any(s.counted or any(i.counted for i in s.inputs) for s in self.stages)

    @property
    def replayable(self) -> bool:
        return all(stage.operator for stage in self.stages)

    def unit_ms(self, default: str = "s") -> float:
        """The length of 1 in a time field that holds a number."""
        return UNIT_MS[self.time_unit or default]

    def knows_firings(self, stage: Stage) -> bool:
        """Whether a PE's firing times follow from the clock or from the stored records."""
        return not stage.counted or (
            stage.phase is not None and stage.inputs[0].view in self.sources
        )

    def with_stage(self, stage: Stage) -> "TimedChain":
        return replace(
            self, stages=tuple(stage if s.name == stage.name else s for s in self.stages)
        )

    def boundaries(self, stamp: int) -> dict[str, tuple[int, int]]:
        """The paper's backward phase: for each view, the ticks [since, before) that can matter.

        A count window may reach back any distance, and is taken here to reach back one tick.
        """
        bounds = {self.last.name: (stamp, stamp)}
        for stage in reversed(self.stages):
            since, before = bounds[stage.name]
            for source in stage.inputs:
                start = since - stage.delay.longest - (1 if source.counted else source.window)
                # A count trigger's window holds the tick in which it fired.
                end = before - stage.delay.shortest + stage.counted
                known = bounds.get(source.view, (start, end))
                bounds[source.view] = (min(start, known[0]), max(end, known[1]))
        return bounds

    def boundary(self, stamp: int) -> tuple[int, int]:
        """The ticks [since, before) that can matter on any source."""
        bounds = self.boundaries(stamp)
        return min(bounds[s][0] for s in self.sources), max(bounds[s][1] for s in self.sources)
