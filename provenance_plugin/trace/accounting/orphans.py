"""Accounts for outputs: reads from Kafka each record that the journal has no send for.

An orphan is one whose stamp names a lost step, a send whose address was lost, or a send that a
producer's retry wrote twice. The rest have no stamp, or that of a run that the journal lacks.
"""

from collections.abc import Iterable

import numpy as np

from provenance_plugin.formats.address import is_channel
from provenance_plugin.index.coverage import Ranges, clipped, offsets_in, size_of
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, Rows, among, ints, union
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace import stamps, truncation
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.stamps import ABSENT, Stamps

# Where nothing shows that steps were lost, records are read only if they are this few.
MOST_UNASKED = 2000
# So are those that live workers have yet to journal, which no later query can use.
MOST_RECENT = 256
# A retry's copy is always sought this near to the record that was acknowledged.
RETRY_REACH = 1000


class Orphans:
    def __init__(self, context: TraceContext, reader: Stamps) -> None:
        self._context, self._index, self._stamps = context, context.index, reader
        # All that has been read, with the columns of `stamps`, and `log`.
        self.rows = Rows.none(*stamps.COLUMNS, "log")
        self._read: dict[int, Ints] = {}
        self._logs: dict[str, list[int]] = {}

    def logs_of(self, topics: Iterable[str]) -> list[int]:
        kafka, topics = self._context.kafka, [topic for topic in topics if not is_channel(topic)]
        if new := sorted(set(topics) - self._logs.keys()):
            self._logs |= {topic: [] for topic in new}
            for (topic, partition), extent in kafka.extents(kafka.partitions(new)).items():
                self._logs[topic].append(self._index.catalog.log(topic, extent.topic_id, partition))
        return [log for topic in topics for log in self._logs[topic]]

    def first_after(self, log: int, floor: Watermarks | None) -> int:
        """No record below this offset was written after the watermarks."""
        if floor is None or not (end := floor.end(log)):
            return 0
        return min(end, truncation.unchanged_below(self._context, log, floor.leader_epoch(log)))

    def between(
        self, rows: Rows, floor: Watermarks | None, ceiling: Watermarks | None = None
    ) -> Rows:
        """Those of these records that may have been written between two watermarks."""
        parts = [
            part[(part.offset >= self.first_after(log, floor)) & (part.offset < _end(log, ceiling))]
            for log, part in rows.groups("log")
        ]
        return Rows.join([rows[:0], *parts])

    def read_if_few(
        self,
        logs: list[int],
        floor: Watermarks | None,
        ceiling: Watermarks | None,
        most: int = MOST_UNASKED,
    ) -> bool:
        """Says whether it did."""
        return self._read_ranges(self._unaccounted(logs, floor, ceiling), most)

    def read_all(
        self, logs: list[int], floor: Watermarks | None, ceiling: Watermarks | None
    ) -> bool:
        """False if some could not be read: they are too many, or were used and are now gone."""
        ranges = self._unaccounted(logs, floor, ceiling)
        if not self._read_ranges(ranges, self._stamps.budget):
            return False
        absent = self.between(self.rows[self.rows.run == ABSENT], floor, ceiling)
        for log, rows in absent[among(absent.log, ints(logs))].groups("log"):
            extent = self._context.extent(log)
            # The others are transaction markers, or were compacted away with no effect.
            if (
                not extent
                or rows.offset.min() < extent.start
                or len(self._index.takers(log, np.sort(rows.offset)))
            ):
                return False
        return True

    def read_near(self, log: int, offsets: Ints) -> None:
        extent = self._context.extent(log)
        first, end = int(offsets[0]) - RETRY_REACH, int(offsets[-1]) + RETRY_REACH
        ranges = self._index.unaccounted(log, max(0, first), min(end, extent.end if extent else 0))
        if len(ranges) and size_of(ranges) <= 100 * RETRY_REACH:
            found = offsets_in(ranges)
            nearest = offsets.take(np.searchsorted(offsets, found - RETRY_REACH), mode="clip")
            self.read(log, found[nearest - found <= RETRY_REACH][-MOST_UNASKED:])

    def read(self, log: int, offsets: Ints) -> bool:
        """Says whether the budget allowed all of them."""
        if not len(offsets := offsets[~among(offsets, self._read.get(log, NO_INTS))]):
            return True
        rows = self._stamps.read(log, offsets)
        self._read[log] = union([self._read.get(log, NO_INTS), rows.offset])
        self.rows = Rows.join([self.rows, rows.plus(log=log)])
        return len(rows) == len(offsets)

    def _unaccounted(
        self, logs: list[int], floor: Watermarks | None, ceiling: Watermarks | None
    ) -> dict[int, Ranges]:
        found = {}
        for log, extent in self._context.extents(logs).items():
            self._context.pace()
            coverage = self._index.coverage(log)
            is_unsure = min(coverage.acked, default=NEVER) < extent.leader_epoch
            if coverage.unaccounted[0, 0] < extent.end or is_unsure:
                first, end = self.first_after(log, floor), min(extent.end, _end(log, ceiling))
                ranges = self._index.unaccounted(log, first, end)
                if is_unsure:
                    unsure = clipped(truncation.unsure_sends(self._context, log), first, end)
                    ranges = np.concatenate([ranges, unsure])
                if len(ranges):
                    found[log] = ranges
        return found

    def _read_ranges(self, ranges: dict[int, Ranges], most: int) -> bool:
        known = {log: self._stamps.known(log) for log in ranges}
        if sum(map(size_of, ranges.values())) - sum(map(len, known.values())) > most:
            return False
        offsets = {log: union([offsets_in(found)]) for log, found in ranges.items()}
        if sum(np.count_nonzero(~among(offsets[log], known[log])) for log in ranges) > most:
            return False
        return all([self.read(log, found) for log, found in offsets.items()])  # noqa: C419


def _end(log: int, ceiling: Watermarks | None) -> int:
    return NEVER if ceiling is None or not ceiling.has(log) else ceiling.end(log)
