"""Finds the records of a selection, and says what it could not look at."""

import json
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.selection import Selection
from provenance_plugin.index.rows import among, ints
from provenance_plugin.replay.groups import readable_groups
from provenance_plugin.rules.elements import seconds
from provenance_plugin.rules.language.predicate import Undecidable, parse_field, parse_predicate
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.key_filter import KeyFilter
from provenance_plugin.trace.context import LimitError, TraceContext
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import check_topic

Report = Callable[[int, int], None]  # how many records have been read, and of how many

_ABSENT = object()
_OUTLIVES = "What was derived from them may outlive them."
_COMPACTED = f"were compacted. {_OUTLIVES}"
_plain_json = json.JSONDecoder().raw_decode


class Search:
    def __init__(
        self, context: TraceContext, selection: Selection, disclosure: Disclosure, report: Report
    ) -> None:
        self.stopped_at: Address | None = None  # the last that was read, if time ran out
        self._context, self._selection, self._report = context, selection, report
        self._topic, self._decoder = selection.topic, disclosure.decoder
        check_topic(context.index, selection.topic)
        if selection.reads_content:
            disclosure.require(selection.topic)
        self._where = parse_predicate(selection.where) if selection.where else None
        self._time = parse_field(selection.time) if selection.time else None
        self._keys = KeyFilter(selection.key, disclosure.decoder, time.monotonic() + 60)
        self._since = -math.inf if selection.since is None else selection.since
        self._until = math.inf if selection.until is None else selection.until
        self._lineage = Lineage(context)
        self._unseen = {*(self._where.fields if self._where else ()), *filter(None, [self._time])}
        self._names: set[str] = set()  # of the fields that records do have
        self._flaws: dict[tuple[GapKind, str, int], list[int]] = {}

    def records(self, after: Address | None = None, *, in_order: bool = False) -> Iterator[Record]:
        """`in_order` is by partition and offset. Otherwise the likeliest stretches come first."""
        kafka = self._context.kafka
        extents = kafka.extents(kafka.partitions([self._topic]))
        if not extents:
            raise ProvenanceError(f"The topic {self._topic} does not exist in Kafka now.")
        spans = [
            span for (_, n), extent in extents.items() for span in self._spans(n, extent, after)
        ]
        spans.sort(key=lambda span: span[1:3] if in_order else span[:3])
        done, total = 0, sum(end - first for _, _, first, end in spans)
        try:
            for _, partition, first, end in spans:
                log = self._log(partition, extents[self._topic, partition])
                for batch in kafka.scan(self._topic, partition, first, end):
                    self._check_holes(log, batch, first)
                    yield from self._matching(log, batch)
                    reached = batch[-1].offset + 1 if batch else first
                    done, first = done + reached - first, reached
                    self._report(done, total)
                    self.stopped_at = Address(self._topic, partition, max(first - 1, 0))
                    self._context.pace()
            self.stopped_at = None
        except LimitError as error:
            message = (
                f"{error.cause.replace('trace', 'search')}, at {self.stopped_at}. "
                f"It had read {done:,} of {total:,} records. Narrow the time."
            )
            self._lineage.gap(GapKind.LIMIT, message)
        if after is None:
            self._check_fields()

    def gaps(self) -> list[Gap]:
        for (kind, predicate, log), offsets in self._flaws.items():
            self._lineage.gap_at(kind, log, ints(offsets), predicate, about=predicate)
        if self._keys.doubt:
            message = f"Some keys of {self._topic} were not decoded, and may be this one."
            self._lineage.gap(GapKind.UNREADABLE, f"{message} {self._keys.doubt}")
        return self._lineage.gaps()

    def absence(self) -> str:
        hint = self._keys.near_keys() if self._selection.key is not None else ""
        return f"No record of {self._topic} matches the selection. {hint}".rstrip()

    def _spans(
        self, partition: int, extent: Extent, after: Address | None
    ) -> Iterator[tuple[int, int, int, int]]:
        """Each with its rank. Timestamps need not rise, so what follows the range is read too."""
        first, middle = extent.start, extent.end
        if self._time is None and self._selection.since is not None:
            first = self._offset_at(partition, self._since, extent)
        if self._time is None and self._selection.until is not None:
            middle = max(first, self._offset_at(partition, self._until, extent))
        if after is None or partition > after.partition:
            self._check_start(partition, extent, first)
        elif partition == after.partition:
            first, middle = max(first, after.offset + 1), max(middle, after.offset + 1)
        else:
            return
        spans = (0, partition, first, middle), (1, partition, middle, extent.end)
        yield from (span for span in spans if span[2] < span[3])

    def _offset_at(self, partition: int, time: float, extent: Extent) -> int:
        found = self._context.kafka.offset_at(self._topic, partition, math.ceil(time * 1000))
        return min(found, extent.end)

    def _log(self, partition: int, extent: Extent) -> int:
        return self._context.index.catalog.log(self._topic, extent.topic_id, partition)

    def _check_start(self, partition: int, extent: Extent, first: int) -> None:
        """Expired records are taken to be no later than the first that is left."""
        log, kafka = self._log(partition, extent), self._context.kafka
        if first > extent.start:
            if not kafka.fetch(self._topic, partition, [first - 1]):
                for offset in self._context.index.used_between(log, first - 1, first - 1).tolist():
                    self._note(GapKind.EXPIRED, _COMPACTED, log, offset)
            return
        oldest = (
            kafka.fetch(self._topic, partition, [first]).values() if self._time and first else ()
        )
        if first and not any(self._is_before(record) for record in oldest):
            runs = self._context.index.runs.values()
            groups = (group for run in runs for group in readable_groups(run.topology))
            fate = f"have expired. {_OUTLIVES}"
            if any(self._topic in group.discard for group in groups):
                fate = "are discarded by a group. Select the records that they came of."
            message = f"Records of {self._topic}:{partition} before offset {first:,} {fate}"
            self._lineage.gap(GapKind.EXPIRED, message, topic=self._topic, partition=partition)

    def _is_before(self, record: Record) -> bool:
        try:
            return (
                self._time is not None
                and seconds(self._time.get(self._value(record))) < self._since
            )
        except ProvenanceError:
            return False

    def _check_holes(self, log: int, batch: list[Record], first: int) -> None:
        """An offset with no record may be a transaction's marker, but no step took one of those."""
        if batch and batch[-1].offset + 1 - first > len(batch):
            offsets = ints(record.offset for record in batch)
            used = self._context.index.used_between(log, first, batch[-1].offset)
            gone = used[~among(used, offsets)].tolist()
            following = offsets.searchsorted(gone).tolist()
            for offset, at in zip(gone, following, strict=True):
                if self._time or not at or batch[at - 1].timestamp_ms < self._until * 1000:
                    self._note(GapKind.EXPIRED, _COMPACTED, log, offset)

    def _note(self, kind: GapKind, predicate: str, log: int, offset: int) -> None:
        self._flaws.setdefault((kind, predicate, log), []).append(offset)

    def _matching(self, log: int, batch: list[Record]) -> Iterator[Record]:
        if self._time is None:
            low, high = self._since * 1000, self._until * 1000
            batch = [record for record in batch if low <= record.timestamp_ms < high]
        if self._selection.key is not None:
            batch = list(filter(self._keys.matches, batch))
        if not (self._where or self._time):
            yield from batch
            return
        test = self._where.test if self._where else lambda value: True
        for record in batch:
            try:
                value = self._value(record)
            except ProvenanceError as error:
                self._note(
                    GapKind.UNREADABLE,
                    f"cannot be decoded, and may match. {error}",
                    log,
                    record.offset,
                )
                continue
            if self._unseen:
                self._look_for_fields(value)
            try:
                if (self._time is None or self._is_timely(value)) and test(value):
                    yield record
            except Undecidable as error:
                self._note(GapKind.UNDECIDED, f"may match: {error}.", log, record.offset)

    def _value(self, record: Record) -> Any:
        """Plain JSON takes a short way, which is several times as fast."""
        if (data := record.value) and data[0] == ord("{"):
            try:
                value, end = _plain_json(text := data.rstrip(b" \t\r\n").decode())
                if end == len(text):
                    return value
            except (ValueError, RecursionError):
                pass
        return self._decoder.decode(data, record.headers, topic=record.topic)

    def _is_timely(self, value: Any) -> bool:
        assert self._time is not None
        try:
            return self._since <= seconds(self._time.get(value)) < self._until
        except ProvenanceError:
            raise Undecidable(f"{self._time} is not in seconds or in ISO 8601") from None

    def _look_for_fields(self, value: Any) -> None:
        self._unseen = {field for field in self._unseen if field.get(value, _ABSENT) is _ABSENT}
        if len(self._names) < 1000:
            self._names.update(_paths(value) or ["$"])

    def _check_fields(self) -> None:
        for field in sorted(map(str, self._unseen)) if self._names else ():
            raise ProvenanceError(
                f"No record of {self._topic} that was read has the field {quoted(field)}. "
                + choices(field, self._names)
            )


def _paths(value: Any, depth: int = 3) -> list[str]:
    if not (isinstance(value, dict) and depth):
        return []
    inner = (f"{name}.{path}" for name, held in value.items() for path in _paths(held, depth - 1))
    return [path for path in (*map(str, value), *inner) if not path.startswith("__faust")]
