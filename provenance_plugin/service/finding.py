"""Answers `find`: a topic's latest records, or those up to a time, with a key or at offsets."""

import time

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer, judged_answer, new_answer
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Extent, Record, Records, size_in_memory
from provenance_plugin.formats.values import shown_record
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.key_filter import KeyFilter

# A search reads back this far on each partition, and this far in all for records out of order.
MAX_SCANNED = 1_000_000
_MAX_STRIDE = 20_000


def find(query: Query, kafka: Records, disclosure: Disclosure, seconds: float) -> Answer:
    topic = query.topic or ""
    if query.key is not None:
        disclosure.require(topic)
    every = [partition for _, partition in kafka.partitions([topic])]
    if not every:
        raise ProvenanceError(f"The topic {topic} does not exist in Kafka now.")
    if query.partition is not None and query.partition not in every:
        raise ProvenanceError(
            f"{topic} has partitions 0 to {len(every) - 1}, and no {query.partition}."
        )
    partitions = every if query.partition is None else [query.partition]
    deadline = time.monotonic() + seconds
    keys = KeyFilter(query.key, disclosure.decoder, deadline)
    search = _Search(query, kafka, keys, deadline)
    found: list[Record] = []
    extents = kafka.extents([(topic, p) for p in partitions])
    for (_, partition), extent in extents.items():
        found += search.run(partition, extent)
        if query.ranges is None:
            found = _latest(found, query.limit)
    if query.ranges is None and query.time is not None:
        found = search.out_of_order(found)
    aborted = {
        partition: kafka.aborted(
            topic, partition, [record.offset for record in found if record.partition == partition]
        )
        for partition in partitions
    }

    gaps = [Gap(GapKind.LIMIT, message) for message in search.cut_short]
    if keys.doubt:
        message = f"Some keys of {topic} were not decoded, and may be this one. {keys.doubt}"
        gaps.append(Gap(GapKind.UNREADABLE, message))
    if not (found or gaps):
        error = f"{topic} has no such record. {keys.near_keys()}".rstrip()
        return new_answer(query.id, "not_found", records=[], error=error)
    records = [
        {
            "address": f"{topic}:{record.partition}:{record.offset}",
            **shown_record(record, disclosure.present),
            **({"aborted": True} if record.offset in aborted[record.partition] else {}),
        }
        for record in found
    ]
    return judged_answer(query.id, gaps, records=records)


class _Search:
    def __init__(self, query: Query, kafka: Records, keys: KeyFilter, deadline: float) -> None:
        self.cut_short: list[str] = []
        self._query = query
        self._topic = query.topic or ""
        self._kafka = kafka
        self._deadline = deadline
        self._keys = keys
        self._unread: dict[int, tuple[range, range]] = {}  # before and after what `run` read

    def run(self, partition: int, extent: Extent) -> list[Record]:
        query, topic = self._query, self._topic
        if query.ranges is not None:
            offsets: list[int] = []
            for first, last in query.ranges:
                span = range(max(first, extent.start), min(last + 1, extent.end))
                offsets += span[: query.limit - len(offsets)]
            fetched = self._kafka.fetch(topic, partition, offsets)
            return self._keys.keep(fetched.values())
        if query.time is None:
            return self._backwards(partition, extent.start, extent.end)
        end = self._first_after(partition, round(query.time * 1000), extent.end)
        found = self._backwards(partition, extent.start, end)
        first = found[0].offset if len(found) == query.limit else extent.start
        self._unread[partition] = range(extent.start, first), range(end, extent.end)
        return found

    def out_of_order(self, found: list[Record]) -> list[Record]:
        """Timestamps need not rise with offsets, so a record that `run` left may be a later one.

        The broker knows where they first pass a time. Nothing tells where they last lie below one.
        """
        limit, time_ms = self._query.limit, round((self._query.time or 0) * 1000)
        for partition, (before, after) in self._unread.items():
            first = before.start
            if before and len(found) == limit:
                first = self._first_after(partition, found[0].timestamp_ms, before.stop)
            room = MAX_SCANNED // len(self._unread)
            for span in (range(first, before.stop), after):
                for at in span[::_MAX_STRIDE]:
                    if room <= 0 or time.monotonic() > self._deadline:
                        self.cut_short.append(
                            f"Offsets {at:,} to {span.stop - 1:,} of {self._topic}:{partition} are "
                            "past the search's limit. If timestamps are out of order there, "
                            "records may be missing."
                        )
                        break
                    end = min(at + _MAX_STRIDE, span.stop)
                    room -= end - at
                    for records in self._kafka.scan(self._topic, partition, at, end):
                        due = self._keys.keep(r for r in records if r.timestamp_ms <= time_ms)
                        found = _latest(found + due, limit)
        return found

    def _first_after(self, partition: int, time_ms: int, end: int) -> int:
        return min(self._kafka.offset_at(self._topic, partition, time_ms + 1), end)

    def _backwards(self, partition: int, start: int, end: int) -> list[Record]:
        limit, top = self._query.limit, end
        found: list[Record] = []
        stride = limit
        while end > start and len(found) < limit:
            if top - end >= MAX_SCANNED or time.monotonic() > self._deadline:
                self.cut_short.append(
                    f"The search of {self._topic}:{partition} stopped at its limit, after "
                    f"{top - end:,} records. Give a time, to start further back."
                )
                break
            first = max(start, end - stride)
            matched: list[Record] = []
            for records in self._kafka.scan(self._topic, partition, first, end):
                matched = (matched + self._keys.keep(records))[-limit:]
                memory.use(2 * size_in_memory(matched + found))  # with other partitions'
            found, end, stride = (matched + found)[-limit:], first, min(stride * 8, _MAX_STRIDE)
        return found


def _latest(records: list[Record], count: int) -> list[Record]:
    memory.use(size_in_memory(records))
    return sorted(records, key=lambda record: (record.timestamp_ms, record.offset))[-count:]
