"""Reads the journal's partitions together, in the order of their append times."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Mapping
from itertools import takewhile
from operator import attrgetter

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.topics import create_journal
from provenance_plugin.settings import Topics


async def journal_extents(cluster: Cluster, topics: Topics) -> dict[int, Extent]:
    """Of every partition. It makes the journal again if that was deleted."""
    name = topics.journal
    while True:
        if not (found := await cluster.topics([name])):
            await create_journal(cluster, topics)
        elif len(extents := await cluster.extents([(name, p) for p in found[name].leaders], found)):
            if len(extents) < len(found[name].leaders):
                raise ProvenanceError(f"A partition of {name} has no leader. Check the cluster.")
            return {partition: extent for (_, partition), extent in sorted(extents.items())}
        await asyncio.sleep(0.05)


async def read_until(
    cluster: Cluster, topic: str, positions: dict[int, int], ends: Mapping[int, int]
) -> AsyncGenerator[list[Record], None]:
    """It moves `positions` past each list that it gives, and may go a little beyond `ends`."""
    fetched = dict(positions)
    waiting: dict[int, list[Record]] = {partition: [] for partition in ends}
    while any(positions[p] < ends[p] for p in ends):
        empty = [p for p in ends if fetched[p] < ends[p] and not waiting[p]]
        polled = await asyncio.gather(*(cluster.poll(topic, p, fetched[p], 0) for p in empty))
        for partition, (records, following) in zip(empty, polled, strict=True):
            if following <= fetched[partition]:
                raise ProvenanceError(f"Partition {partition} of {topic} is shorter than it was.")
            waiting[partition], fetched[partition] = records, following
        unfinished = (own for p, own in waiting.items() if own and fetched[p] < ends[p])
        earliest = min(unfinished, key=lambda own: own[-1].timestamp_ms, default=None)
        taken = {p: _until(own, earliest) for p, own in waiting.items()}
        yield list(heapq.merge(*taken.values(), key=attrgetter("timestamp_ms")))
        for partition, records in taken.items():
            rest = waiting[partition] = waiting[partition][len(records) :]
            positions[partition] = rest[0].offset if rest else fetched[partition]


def _until(records: list[Record], earliest: list[Record] | None) -> list[Record]:
    if earliest is None or records is earliest:
        return records
    return list(takewhile(lambda r: r.timestamp_ms <= earliest[-1].timestamp_ms, records))
