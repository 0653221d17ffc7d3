"""The stored ends of a chain. Inside the solvers, a source record is its index in its view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from provenance_plugin.formats.journal_columns import Ints

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class ReadEarlierError(Exception):
    """A solver needs records from before a view's start. The caller reads more, and asks again."""

    def __init__(self, topic: str) -> None:
        self.topic = topic


class Output(NamedTuple):
    tick: int
    value: Any = None


@dataclass(frozen=True, eq=False)
class TopicView:
    """Consecutive records of a topic, in order of time."""

    topic: str
    ticks: Ints
    partitions: Ints
    offsets: Ints
    values: Sequence[Any] = ()  # only where operators need them
    since: int | None = None  # the first tick that was read; None if nothing is earlier
    position: int = 0  # how many of the topic's records come before the first one here

    @classmethod
    def of(cls, topic: str, ticks: Sequence[int] | Ints, values: Sequence[Any] = ()) -> "TopicView":
        """A whole topic of one partition."""
        offsets = np.arange(len(ticks))
        return cls(topic, np.asarray(ticks, np.int64), np.zeros_like(offsets), offsets, values)

    def index(self, tick: int) -> int:
        """How many of the records are before this tick."""
        if self.since is not None and tick < self.since:
            raise ReadEarlierError(self.topic)
        return int(self.ticks.searchsorted(tick))

    def indexes(self, rising_ticks: Ints) -> Ints:
        if len(rising_ticks):
            self.index(int(rising_ticks[0]))
        return self.ticks.searchsorted(rising_ticks)

    def back(self, end: int, count: int) -> int:
        """The index at which the last `count` records before index `end` begin."""
        if end < count and self.since is not None:
            raise ReadEarlierError(self.topic)
        return max(end - count, 0)

    def outputs(self) -> list[Output]:
        return list(map(Output, self.ticks.tolist(), self.values or [None] * len(self.ticks)))
