"""Weighs topics: the bytes of their record batches, as the broker stores them."""

import asyncio
import struct
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from provenance_plugin.kafka import requests
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection

_FETCH_BYTES = 4 << 20
# A batch begins with its first offset, its length from there on, and later its last offset.
_BATCH = struct.Struct(">qi11xi")


@dataclass
class Weight:
    size: int = 0
    records: int = 0
    position: int = 0


class Scales(Cluster):
    """For topics of one partition."""

    async def add_new(self, topic: str, weight: Weight) -> Weight:
        """Adds what the topic holds from the weight's position on."""
        extent = (await self.extents([(topic, 0)])).get((topic, 0))
        while extent and (start := max(weight.position, extent.start)) < extent.end:
            [node] = await self._by_leader([(topic, 0)])
            request = requests.fetch_records(topic, 0, start, _FETCH_BYTES)
            data = (await self._client.send(node, request)).topics[0][1][0][-1] or b""
            at = 0
            while at + _BATCH.size <= len(data):
                first, length, last = _BATCH.unpack_from(data, at)
                if (at := at + 12 + length) <= len(data):
                    weight.size += 12 + length
                    weight.records += last + 1
                    weight.position = first + last + 1
            if weight.position <= start:
                break
        return weight


def weigh(connection: Connection, topics: Iterable[str]) -> int:
    async def total() -> int:
        async with Scales(connection) as scales:
            return sum([(await scales.add_new(topic, Weight())).size for topic in topics])

    return asyncio.run(total())


def count_kept(connection: Connection, topics: Iterable[str]) -> int:
    async def count() -> int:
        async with Cluster(connection) as cluster:
            extents = await cluster.extents([(topic, 0) for topic in topics])
        return sum(extent.end - extent.start for extent in extents.values())

    return asyncio.run(count())


class Tollgate:
    """Weighs records as they are written, before they are discarded."""

    def __init__(self, connection: Connection, topics: Iterable[str]) -> None:
        self._connection = connection
        self._weights = {topic: Weight() for topic in topics}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._watch()), daemon=True)

    @property
    def size(self) -> int:
        """Any record that went before it could be weighed counts as an average one."""
        weights = self._weights.values()
        return sum(w.size * w.position // w.records for w in weights if w.records)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(30)

    async def _watch(self) -> None:
        async with Scales(self._connection) as scales:
            is_last = False
            while not is_last:
                is_last = self._closed.wait(0.2)
                for topic, weight in self._weights.items():
                    await scales.add_new(topic, weight)
