"""Lets a query's thread read from a cluster whose client lives on the event loop."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from provenance_plugin import memory
from provenance_plugin.formats.records import Extent, Record, size_in_memory
from provenance_plugin.kafka.batches import NO_MORE
from provenance_plugin.kafka.cluster import Cluster, Partition
from provenance_plugin.kafka.metadata import TopicInfo

_Result = TypeVar("_Result")
_BATCH_BYTES, _RECORD_GUESS = 1 << 20, 512


class BlockingRecords:
    """Remembers topics and extents, so make one for each attempt at a query."""

    def __init__(self, cluster: Cluster, loop: asyncio.AbstractEventLoop) -> None:
        self._cluster = cluster
        self._loop = loop
        self._topics: dict[str, TopicInfo | None] = {}
        self._extents: dict[Partition, Extent | None] = {}
        self._epoch_ends: dict[tuple[str, int, int], int] = {}

    def extents(self, partitions: Sequence[Partition]) -> Mapping[Partition, Extent]:
        if unknown := [partition for partition in partitions if partition not in self._extents]:
            topics = self._described(topic for topic, _ in unknown)
            found = self.wait(self._cluster.extents(unknown, topics))
            self._extents.update((partition, found.get(partition)) for partition in unknown)
        return {tp: extent for tp in partitions if (extent := self._extents[tp])}

    def partitions(self, topics: Sequence[str]) -> list[Partition]:
        found = self._described(topics)
        return [(name, number) for name, topic in found.items() for number in sorted(topic.leaders)]

    def fetch(self, topic: str, partition: int, offsets: Sequence[int]) -> Mapping[int, Record]:
        """A record's size is not known until it is here, so it stops now and then to charge."""
        found, size = dict[int, Record](), 0
        batches = self._cluster.fetch_in_batches(topic, partition, offsets)

        async def is_more(until: int) -> bool:
            nonlocal size
            async for batch in batches:
                found.update((record.offset, record) for record in batch)
                if (size := size + size_in_memory(batch)) > until:
                    return True
            return False

        _charge_ahead(len(offsets))
        while self.wait(is_more(size + _BATCH_BYTES)):
            memory.use(size + _BATCH_BYTES)
        memory.use(size)
        return found

    def scan(self, topic: str, partition: int, start: int, end: int) -> Iterator[list[Record]]:
        batches = self._cluster.scan(topic, partition, start, end)

        async def following() -> list[Record] | None:
            return await anext(batches, None)

        _charge_ahead(end - start)
        while (batch := self.wait(following())) is not None:
            memory.use(size_in_memory(batch))
            yield batch

    def offset_at(self, topic: str, partition: int, time_ms: int) -> int:
        # Negative times mean "earliest" and "latest" to the broker.
        found = self.wait(self._cluster.offsets([(topic, partition)], max(time_ms, 0)))
        return offset if (offset := found.get((topic, partition), -1)) >= 0 else NO_MORE

    def epoch_end(self, topic: str, partition: int, leader_epoch: int) -> int:
        if (key := (topic, partition, leader_epoch)) not in self._epoch_ends:
            self._described([topic])  # so that the cluster forgets what an earlier leader said
            end = self._cluster.known_epoch_end(*key)
            self._epoch_ends[key] = self.wait(self._cluster.epoch_end(*key)) if end is None else end
        return self._epoch_ends[key]

    def aborted(self, topic: str, partition: int, offsets: Sequence[int]) -> set[int]:
        return self.wait(self._cluster.aborted(topic, partition, offsets))

    def wait(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def _described(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        wanted = dict.fromkeys(names)
        if unknown := [name for name in wanted if name not in self._topics]:
            found = self.wait(self._cluster.topics(unknown))
            self._topics.update((name, found.get(name)) for name in unknown)
        return {name: topic for name in wanted if (topic := self._topics[name])}


def _charge_ahead(count: int) -> None:
    memory.use(min(count * _RECORD_GUESS, 4 * _BATCH_BYTES))
