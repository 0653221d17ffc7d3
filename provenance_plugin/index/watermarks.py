"""An app's watermarks: what Kafka's order alone says about which records came first."""

from collections.abc import Callable
from functools import cached_property

from provenance_plugin.index.rows import Rows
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
        self._series, self._numbers = series, series.key_range()
        self._read: dict[int, Watermarks] = {}
        self._before: dict[int | tuple[int, int], Watermarks | None] = {}  # by time, or by record

    def __bool__(self) -> bool:
        return bool(self._numbers)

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
        earlier = self.before_time(appended_ms - 1)
        number = earlier.number + 1 if earlier else self._numbers.start
        return self._at(number) if number in self._numbers else None

    def _last(self, holds: Callable[[Watermarks], bool]) -> Watermarks | None:
        found, low, high = None, self._numbers.start, self._numbers.stop
        while low < high:
            middle = (low + high) // 2 if found or high < self._numbers.stop else high - 1
            if holds(marks := self._at(middle)):
                found, low = marks, middle + 1
            else:
                high = middle
        return found

    def _at(self, number: int) -> Watermarks:
        if number not in self._read:
            self._read[number] = Watermarks(self._series.between(number, number))
        return self._read[number]
