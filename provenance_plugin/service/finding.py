"""Answers `find`: a topic's latest records, or those up to a time, with a key or at offsets."""

import asyncio
import time

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer, judged_answer, new_answer
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.values import shown_record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.key_filter import KeyFilter

# A search reads back this far on each partition, and this far in all for records out of order.
MAX_SCANNED = 1_000_000
_MAX_STRIDE = 20_000


async def find(query: Query, cluster: Cluster, disclosure: Disclosure, seconds: float) -> Answer:
    topic = query.topic or ""
    if query.key is not None:
        disclosure.require(topic)
    info = (await cluster.topics([topic])).get(topic)
    if info is None:
        raise ProvenanceError(f"The topic {topic} does not exist in Kafka now.")
    if query.partition is not None and query.partition not in info.leaders:
        raise ProvenanceError(
            f"{topic} has partitions 0 to {len(info.leaders) - 1}, and no {query.partition}."
        )
    partitions = sorted(info.leaders) if query.partition is None else [query.partition]
    deadline = time.monotonic() + seconds
    keys = KeyFilter(query.key, disclosure.decoder, deadline)
    search = _Search(query, cluster, keys, deadline)
    found: list[Record] = []
    extents = await cluster.extents([(topic, p) for p in partitions])
    for (_, partition), extent in extents.items():
        found += await search.run(partition, extent)
        if query.ranges is None:
            found = _latest(found, query.limit)
    if query.ranges is None and query.time is not None:
        found = await search.out_of_order(found)
    aborted = {
        partition: await cluster.aborted(
            topic, partition, [record.offset for record in found if record.partition == partition]
        )
        for partition in partitions
    }

    def shown() -> list[dict[str, object]]:
        return [
            {
                "address": f"{topic}:{record.partition}:{record.offset}",
                **shown_record(record, disclosure.present),
                **({"aborted": True} if record.offset in aborted[record.partition] else {}),
            }
            for record in found
        ]

    gaps = [Gap(GapKind.LIMIT, message) for message in search.cut_short]
    if keys.doubt:
        message = f"Some keys of {topic} were not decoded, and may be this one. {keys.doubt}"
        gaps.append(Gap(GapKind.UNREADABLE, message))
    if not (found or gaps):
        error = f"{topic} has no such record. {keys.near_keys()}".rstrip()
        return new_answer(query.id, "not_found", records=[], error=error)
    records = await asyncio.to_thread(shown)  # Avro may have to ask the registry
    return judged_answer(query.id, gaps, records=records)


class _Search:
    def __init__(self, query: Query, cluster: Cluster, keys: KeyFilter, deadline: float) -> None:
        self.cut_short: list[str] = []
        self._query = query
        self._topic = query.topic or ""
        self._cluster = cluster
        self._deadline = deadline
        self._keys = keys
        self._unread: dict[int, tuple[range, range]] = {}  # before and after what `run` read

    async def run(self, partition: int, extent: Extent) -> list[Record]:
        query, topic = self._query, self._topic
        if query.ranges is not None:
            offsets: list[int] = []
            for first, last in query.ranges:
                span = range(max(first, extent.start), min(last + 1, extent.end))
                offsets += span[: query.limit - len(offsets)]
            fetched = await self._cluster.fetch(topic, partition, offsets)
            return await self._keys.keep(fetched.values())
        if query.time is None:
            return await self._backwards(partition, extent.start, extent.end)
        end = await self._first_after(partition, round(query.time * 1000), extent.end)
        found = await self._backwards(partition, extent.start, end)
        first = found[0].offset if len(found) == query.limit else extent.start
        self._unread[partition] = range(extent.start, first), range(end, extent.end)
        return found

    async def out_of_order(self, found: list[Record]) -> list[Record]:
        """Timestamps need not rise with offsets, so a record that `run` left may be a later one.

        The broker knows where they first pass a time. Nothing tells where they last lie below one.
        """
        limit, time_ms = self._query.limit, round((self._query.time or 0) * 1000)
        for partition, (before, after) in self._unread.items():
            first = before.start
            if before and len(found) == limit:
                first = await self._first_after(partition, found[0].timestamp_ms, before.stop)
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
                    async for records in self._cluster.scan(self._topic, partition, at, end):
                        due = await self._keys.keep(r for r in records if r.timestamp_ms <= time_ms)
                        found = _latest(found + due, limit)
        return found

    async def _first_after(self, partition: int, time_ms: int, end: int) -> int:
        # Negative times mean "earliest" and "latest" to the broker.
        found = await self._cluster.offsets([(self._topic, partition)], max(time_ms + 1, 0))
        offset = found.get((self._topic, partition), -1)
        return end if offset < 0 else min(offset, end)

    async def _backwards(self, partition: int, start: int, end: int) -> list[Record]:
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
            async for records in self._cluster.scan(self._topic, partition, first, end):
                matched += await self._keys.keep(records)
            found, end, stride = (matched + found)[-limit:], first, min(stride * 8, _MAX_STRIDE)
        return found


def _latest(records: list[Record], count: int) -> list[Record]:
    return sorted(records, key=lambda record: (record.timestamp_ms, record.offset))[-count:]
