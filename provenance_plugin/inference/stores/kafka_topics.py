"""Reads a time range from a topic, and never the topic from its start.

The broker finds where Kafka timestamps reach a time. A time in a field is found by bisection.
Either way a partition is only roughly in order of time, so the reading goes on for a margin, which
widens if the records turn out to be further out of order than it allows. What lies outside the
reading is sampled for that too, or checked in full where there is little of it.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.dates import date_ms
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.views import Output
from provenance_plugin.inference.stores.store import (
    NoSuchRecordError,
    TimedRow,
    TopicExcerpt,
    UnreadableError,
    view_of,
)
from provenance_plugin.inference.tabular import epoch_ms
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.errors import BadRecordError

MOST_RECORDS = 2_000_000
_LEAST_MARGIN_MS = 1000
_RUN_PAST_MARGIN = 20  # so that one record from a fast clock does not end the reading
_ORDER_PROBES = 16
_CHECKED_IN_FULL = 1000  # records of a topic
_MOST_UNREADABLE_IN_A_ROW = 1000
_NEVER = 2**62

Wait = Callable[[Coroutine[Any, Any, Any]], Any]


@dataclass
class _Scan:
    """What one partition holds of a time range."""

    first: int
    rows: list[TimedRow] = field(default_factory=list)
    earlier: int = 0  # records scanned that precede the time range
    disorder_ms: int = 0
    unreadable: list[str] = field(default_factory=list)
    has_holes: bool = False


class KafkaStore:
    """Blocking. `wait` runs a call on the cluster's event loop."""

    def __init__(
        self, chain: TimedChain, cluster: Cluster, wait: Wait, decoder: Decoder | None = None
    ) -> None:
        self._chain, self._cluster, self._wait = chain, cluster, wait
        self._decoder = decoder or Decoder()
        self.scanned = 0  # records, in the latest call of `read`

    def output(self, address: Address, *, values: bool) -> Output:
        topic, partition, offset, _ = address
        extent = self._extents(topic, NoSuchRecordError).get(partition)
        if extent is None:
            raise NoSuchRecordError(f"{topic} has no partition {partition}. Check the address.")
        record = self._wait(self._cluster.fetch(topic, partition, [offset])).get(offset)
        if record is None:
            held = f"offsets {extent.start} to {extent.end - 1}"
            raise NoSuchRecordError(
                f"There is no record {address}: that partition holds "
                f"{held if extent.end > extent.start else 'nothing'}. Check the address."
            )
        value = self._value(record) if values else None
        return Output(self._time_ms(record) // self._chain.tick_ms, value)

    def latest(self, topic: str) -> int | None:
        times = []
        for partition, extent in self._extents(topic).items():
            tail = self._records(topic, partition, max(extent.start, extent.end - 50), extent.end)
            times += [time for _, time in self._timed(tail, [])]
        return max(times) // self._chain.tick_ms if times else None

    def read(self, topic: str, since: int, before: int, *, values: bool) -> TopicExcerpt:
        tick_ms, extents, self.scanned = self._chain.tick_ms, self._extents(topic), 0
        warnings: list[str] = []
        few = _CHECKED_IN_FULL // max(len(extents), 1)
        scans = {
            partition: self._read(topic, partition, extent, since, before, values, few, warnings)
            for partition, extent in extents.items()
        }
        from_start = {p for p, s in scans.items() if s.first == extents[p].start and not s.earlier}
        # A deleted record can be later than the first that is left, by as much as the disorder.
        lost = [
            (self._time_at(topic, p, extents[p].start, extents[p].end) + s.disorder_ms) // tick_ms
            for p, s in scans.items()
            if extents[p].start and (p in from_start or s.disorder_ms)
        ]
        if self._chain.counts and (len(scans) > 1 or any(s.has_holes for s in scans.values())):
            warnings.append(
                f"{topic} has several partitions or gaps in its offsets. Its records were counted "
                "in order of time, which may not be the order in which the pipeline saw them."
            )
        rows = [row for scan in scans.values() for row in scan.rows]
        position = sum(scan.first + scan.earlier for scan in scans.values())
        view = view_of(
            topic, rows, tick_ms, None if len(from_start) == len(scans) else since, position
        )
        unreadable = [problem for scan in scans.values() for problem in scan.unreadable]
        return TopicExcerpt(view, max(lost, default=None), unreadable=unreadable, warnings=warnings)

    def _extents(
        self, topic: str, missing: type[ProvenanceError] = ProvenanceError
    ) -> dict[int, Extent]:
        found = self._wait(self._cluster.topics([topic])).get(topic)
        if found is None:
            raise missing(
                f"Kafka at {self._cluster.connection} has no topic {topic}. Check the chain file."
            )
        extents = self._wait(self._cluster.extents([(topic, p) for p in sorted(found.leaders)]))
        return {partition: extent for (_, partition), extent in extents.items()}

    def _read(
        self,
        topic: str,
        partition: int,
        extent: Extent,
        since: int,
        before: int,
        values: bool,
        few: int,
        warnings: list[str],
    ) -> _Scan:
        since_ms, before_ms = since * self._chain.tick_ms, before * self._chain.tick_ms
        given = self._chain.disorder_ms
        span = self._chain.boundary(0)
        usual = max((span[1] - span[0]) * self._chain.tick_ms, _LEAST_MARGIN_MS)
        margin = usual if given is None else given
        while True:
            scan = _Scan(self._first_offset(topic, partition, extent, since_ms, margin))
            records = self._records(topic, partition, scan.first, extent.end, scan)
            oldest, newest, past, stop = _NEVER, -_NEVER, 0, extent.end
            for record, time in self._timed(records, scan.unreadable):
                oldest, newest = min(oldest, time), max(newest, time)
                scan.disorder_ms = max(scan.disorder_ms, newest - time)
                scan.earlier += time < since_ms
                if since_ms <= time < before_ms:
                    value = self._value_or_none(record, scan) if values else None
                    scan.rows.append(TimedRow(time, partition, record.offset, value))
                past = past + 1 if time >= before_ms + margin else 0
                if past == _RUN_PAST_MARGIN:
                    stop = record.offset + 1
                    break
            # The broker has vouched for the timestamps before the reading, but not for a field.
            head = range(scan.first - 1, extent.start - 1, -1)
            if topic in self._chain.time_fields:
                ahead = (time - oldest for time in self._sample(topic, partition, head, few))
                scan.disorder_ms = max([scan.disorder_ms, *ahead])
            tail = range(stop, extent.end)
            behind = (newest - time for time in self._sample(topic, partition, tail, few))
            scan.disorder_ms = max([scan.disorder_ms, *behind])
            if given is not None and scan.disorder_ms > given:
                warnings.append(
                    f"{topic}:{partition} is {scan.disorder_ms} ms out of order, which is more "
                    "than 'disorder_ms', so sources may be missing. Raise it."
                )
            if given is not None or 2 * scan.disorder_ms <= margin:
                return scan
            margin = 4 * scan.disorder_ms

    def _sample(self, topic: str, partition: int, offsets: range, few: int) -> list[int]:
        """The times at all of few offsets, or else at ever wider steps up to the last."""
        if len(offsets) > few:
            steps = (4**power for power in range(2, len(offsets).bit_length()))
            spans = [offsets[at : at + 1] for at in steps] + [offsets[-1:]]
        else:
            spans = [offsets]
        times = []
        for span in filter(None, spans):
            for record in self._records(topic, partition, min(span), max(span) + 1):
                with contextlib.suppress(UnreadableError):
                    times.append(self._time_ms(record))
        return times

    def _time_at(self, topic: str, partition: int, offset: int, end: int) -> int:
        """That of the first record from an offset on that has one."""
        records = self._records(topic, partition, offset, end, batch=8)
        return next(self._timed(records, []), (None, _NEVER))[1]

    def _first_offset(
        self, topic: str, partition: int, extent: Extent, since_ms: int, margin: int
    ) -> int:
        if topic not in self._chain.time_fields:
            # Negative times mean "earliest" and "latest" to the broker.
            found = self._wait(self._cluster.offsets([(topic, partition)], max(since_ms, 0)))
            offset: int = found[topic, partition]
            return extent.end if offset < 0 else min(max(offset, extent.start), extent.end)

        def time_at(offset: int) -> int:
            return self._time_at(topic, partition, offset, extent.end)

        low, high = extent.start, extent.end
        probes = [(o, time_at(o)) for o in range(low, high, (high - low) // _ORDER_PROBES + 1)]
        for (earlier, earlier_ms), (later, later_ms) in pairwise(probes):
            if earlier_ms - later_ms > margin:
                raise ProvenanceError(
                    f"{topic}:{partition} is not in order of its time field: offset {later} is "
                    f"{earlier_ms - later_ms} ms before offset {earlier}. Set 'disorder_ms' in "
                    "the chain file to more than its records can be out of order."
                )
        low = max((o + 1 for o, time in probes if time < since_ms - margin), default=low)
        high = min((o for o, _ in probes if o >= low), default=high)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if time_at(middle) < since_ms - margin else (low, middle)
        # One record more shows that the partition has earlier ones, and so has lost none of these.
        return max(low - 1, extent.start)

    def _records(
        self,
        topic: str,
        partition: int,
        start: int,
        end: int,
        scan: _Scan | None = None,
        batch: int = 256,
    ) -> Iterator[Record]:
        async def fetch(first: int, last: int) -> list[Record]:
            batches = self._cluster.scan(topic, partition, first, last)
            return [record async for records in batches for record in records]

        while start < end:
            last = min(start + batch, end)
            records = self._wait(fetch(start, last))
            if scan is not None:
                scan.has_holes |= len(records) < last - start
            self.scanned += len(records)
            if self.scanned > MOST_RECORDS:
                raise ProvenanceError(
                    f"That time range of {topic} has over {MOST_RECORDS:,} records, which is the "
                    "limit. Check the windows and 'tick_ms', or set 'disorder_ms' if a few "
                    "records have times far from their neighbours'."
                )
            yield from records
            start, batch = last, min(2 * batch, 16_384)

    def _timed(
        self, records: Iterator[Record], problems: list[str]
    ) -> Iterator[tuple[Record, int]]:
        in_a_row, good = 0, 0
        for record in records:
            try:
                time = self._time_ms(record)
            except UnreadableError as error:
                problems.append(str(error))
                if (in_a_row := in_a_row + 1) == _MOST_UNREADABLE_IN_A_ROW:
                    raise
                continue
            in_a_row, good = 0, good + 1
            yield record, time
        if in_a_row > _RUN_PAST_MARGIN and not good:
            raise UnreadableError(problems[0])

    def _time_ms(self, record: Record) -> int:
        name = self._chain.time_fields.get(record.topic)
        if name is None:
            if record.timestamp_ms < 0:
                raise UnreadableError(f"{_at(record)} has no timestamp. Name a 'time' field.")
            return record.timestamp_ms
        value, time = self._field(record, name, "time"), None
        if isinstance(value, str) and (time := date_ms(value)) is None:
            with contextlib.suppress(ValueError):
                value = float(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            time = epoch_ms(value, self._chain.unit_ms())
        if time is None:
            raise UnreadableError(
                f"{_at(record)} has {quoted(value)} in {quoted(name)}, which is not a time. It "
                "must be ISO 8601 text, or a number in the chain's 'time_unit' (seconds if unset)."
            )
        return time

    def _value(self, record: Record) -> Any:
        return self._field(record, self._chain.value_fields.get(record.topic), "value")

    def _value_or_none(self, record: Record, scan: _Scan) -> Any:
        try:
            return self._value(record)
        except UnreadableError as error:
            scan.unreadable.append(str(error))
            return None

    def _field(self, record: Record, name: str | None, key: str) -> Any:
        """A field, or a path such as `a.b`, or the whole value if no name is given."""
        try:
            value = self._decoder.decode(record.value, record.headers, topic=record.topic)
        except BadRecordError as error:
            raise UnreadableError(f"{_at(record)} cannot be read. {error}") from error
        if name is None:
            return value
        for part in [name] if isinstance(value, dict) and name in value else name.split("."):
            if not isinstance(value, dict) or part not in value:
                known = [quoted(each)[1:-1] for each in value] if isinstance(value, dict) else []
                raise UnreadableError(
                    f"{_at(record)} has no field {quoted(name)}, which the chain's {key!r} names. "
                    + choices(part, known)
                )
            value = value[part]
        return value


def _at(record: Record) -> Address:
    return Address(record.topic, record.partition, record.offset)


@contextlib.contextmanager
def kafka_store(chain: TimedChain, connection: Connection) -> Iterator[KafkaStore]:
    """A store with an event loop and a connection of its own."""
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        try:
            yield KafkaStore(
                chain, runner.run(stack.enter_async_context(Cluster(connection))), runner.run
            )
        finally:
            runner.run(stack.aclose())
