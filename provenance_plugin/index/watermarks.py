"""An app's watermarks: what Kafka's order alone says about which records came first."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property

from provenance_plugin.index.rows import Rows, distinct
from provenance_plugin.index.series import Series


class Watermarks:
    """The ends of all of an app's partitions at one moment."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.number, self.run = int(rows.number[0]), int(rows.run[0])
        # Append times of the journal, between which they were taken.
        self.after_ms, self.until_ms = int(rows.after_ms[0]), int(rows.until_ms[0])

    def precedes(self, log: int, offset: int) -> bool | None:
        """Whether a record was written later than all those below `end`. None for another log."""
        second = self._rows.second[self._rows.log == log]
        return int(second[0]) <= offset if len(second) else None

    def has(self, log: int) -> bool:
        return log in self._ends

    def end(self, log: int) -> int:
        return self._ends.get(log, (0, 0))[0]

    def leader_epoch(self, log: int) -> int:
        return self._ends.get(log, (0, 0))[1]

    @cached_property
    def _ends(self) -> dict[int, tuple[int, int]]:
        return {log: (end, epoch) for log, end, epoch in self._rows.tuples("log", "first", "epoch")}


class WatermarkHistory:
    """A backlog can put them out of order. A search then finds a looser bound, not a false one."""

    def __init__(self, series: Series) -> None:
        self._series, self._fences = series, series.fence_keys()
        self._numbers: dict[tuple[int, int], list[int]] = {}
        self._read: dict[int, Watermarks] = {}
        self._before: dict[int | tuple[int, int], Watermarks | None] = {}  # by time, or by record

    def __bool__(self) -> bool:
        return bool(self._fences)

    def before_record(self, log: int, offset: int) -> Watermarks | None:
        if (log, offset) not in self._before:
            found = self._last(lambda marks: marks.precedes(log, offset) is not False)
            self._before[log, offset] = found if found and found.precedes(log, offset) else None
        return self._before[log, offset]

    def before_time(self, appended_ms: int) -> Watermarks | None:
        if appended_ms not in self._before:
            self._before[appended_ms] = self._last(lambda marks: marks.until_ms <= appended_ms)
        return self._before[appended_ms]

    def after_time(self, appended_ms: int) -> Watermarks | None:
        if not (earlier := self.before_time(appended_ms - 1)):
            return self._at(self._fences[0]) if self else None
        numbers = self._narrowed(lambda own: bisect_right(own, earlier.number) - 1)
        at = bisect_right(numbers, earlier.number)
        return self._at(numbers[at]) if at < len(numbers) else None

    def _last(self, holds: Callable[[Watermarks], bool]) -> Watermarks | None:
        numbers = self._narrowed(lambda own: self._search(own, holds))
        return self._at(numbers[max(0, self._search(numbers, holds))]) if numbers else None

    def _search(self, numbers: list[int], holds: Callable[[Watermarks], bool]) -> int:
        """The place of the last that it holds for, or -1. Most searches are for the latest."""
        low, high = 0, len(numbers)
        while low < high:
            middle = (low + high) // 2 if low or high < len(numbers) else high - 1
            if holds(self._at(numbers[middle])):
                low = middle + 1
            else:
                high = middle
        return low - 1

    def _narrowed(self, pick: Callable[[list[int]], int]) -> list[int]:
        """The numbers from the fence that is picked to the next. None, if no fence is."""
        if (at := pick(self._fences)) < 0:
            return []
        ends = self._fences[at : at + 2]
        if (near := self._series.within(ends[0], ends[-1])).outline.size:
            fences = [key for key in near.opened().fence_keys() if ends[0] <= key <= ends[-1]]
            ends = fences[max(0, pick(fences)) :][:2]
        if (bounds := (ends[0], ends[-1])) not in self._numbers:
            self._numbers[bounds] = distinct(near.between(*bounds).number).tolist()
        return self._numbers[bounds]

    def _at(self, number: int) -> Watermarks:
        if number not in self._read:
            self._read[number] = Watermarks(self._series.between(number, number))
        return self._read[number]


def number_of(appended_ms: int, partition: int, position: int) -> int:
    """Of the watermarks in a journal record. Whoever indexes that record gives them the same."""
    return min(max(appended_ms, 0), 2**42 - 1) << 20 | (partition & 0xFF) << 12 | position & 0xFFF
