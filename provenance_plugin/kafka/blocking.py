"""Lets a query's thread read from a cluster whose client lives on the event loop."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster, Partition

_Result = TypeVar("_Result")


class BlockingRecords:
    """Remembers extents, so make one for each attempt at a query."""

    def __init__(self, cluster: Cluster, loop: asyncio.AbstractEventLoop) -> None:
        self._cluster = cluster
        self._loop = loop
        self._extents: dict[Partition, Extent | None] = {}

    def extents(self, partitions: Sequence[Partition]) -> Mapping[Partition, Extent]:
        if unknown := [partition for partition in partitions if partition not in self._extents]:
            found = self.wait(self._cluster.extents(unknown))
            self._extents.update((partition, found.get(partition)) for partition in unknown)
        return {tp: extent for tp in partitions if (extent := self._extents[tp])}

    def partitions(self, topics: Sequence[str]) -> list[Partition]:
        found = self.wait(self._cluster.topics(topics))
        return [(name, number) for name, topic in found.items() for number in topic.leaders]

    def fetch(self, topic: str, partition: int, offsets: Sequence[int]) -> Mapping[int, Record]:
        return self.wait(self._cluster.fetch(topic, partition, offsets))

    def wait(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
