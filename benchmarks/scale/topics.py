"""Puts generated traffic into a real broker."""

import asyncio
from functools import cache

import confluent_kafka
from aiokafka import AIOKafkaProducer

from benchmarks.scale.traffic import Topics
from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection

_KEPT = {"retention.ms": "-1"}
_MOST_AT_ONCE = 1 << 15


def app_topics(rig, partitions=128):
    """Their names, and their ids by name."""
    topics = Topics(*rig.topics("in", "out", "log", partitions=partitions, config=_KEPT))
    return topics, ids_of(rig.broker, topics)


def ids_of(broker, names):
    async def ids():
        async with Cluster(Connection.to(broker)) as cluster:
            return {name: topic.id for name, topic in (await cluster.topics(names)).items()}

    return asyncio.run(ids())


class Journal:
    """Its records keep the traffic's own times, which stand for the broker's."""

    def __init__(self, rig, partitions=1):
        (self.name,) = rig.topics("journal", partitions=partitions, config=_KEPT)
        self.size, self._partitions, self._slots = 0, partitions, {}
        settings = {"bootstrap.servers": rig.broker, "enable.idempotence": True, "log_level": 0}
        self._producer = confluent_kafka.Producer(settings | {"queue.buffering.max.messages": 0})

    def write(self, batches):
        for batch in batches:
            partition = self._slots.setdefault(batch.run, len(self._slots)) % self._partitions
            self._producer.produce(
                self.name, batch.value, batch.key, partition=partition, timestamp=batch.time_ms
            )
            self.size += len(batch.value)
        self._producer.poll(0)

    def flush(self):
        assert self._producer.flush(300) == 0


def fill(broker, traffic, steps):
    """Gives the app's topics a record for every offset. Only these steps' outputs have stamps."""

    async def send_all(producer):
        @cache
        def batch_of(count, stamp=None):
            batch = producer.create_batch()
            for _ in range(count):
                headers = [(HEADER, stamp)] if stamp else []
                assert batch.append(key=None, value=b"1", timestamp=None, headers=headers)
            batch.close()
            return batch

        async def send(topic, partition, end):
            own = {s.out[1]: s.stamp for s in steps if (topic, s.out[0]) == (out, partition)}
            at = 0
            while at < end:
                room = min([end, *(offset for offset in own if offset >= at)]) - at
                count = min(1 << max(0, room.bit_length() - 1), _MOST_AT_ONCE)
                batch = batch_of(count, own.get(at))
                await (await producer.send_batch(batch, topic, partition=partition))
                at += count

        out = traffic.topics.out
        for topic, ends in traffic.ends.items():
            for first in range(0, len(ends), 16):
                numbers = range(first, min(first + 16, len(ends)))
                await asyncio.gather(*(send(topic, p, int(ends[p])) for p in numbers))

    async def run():
        async with AIOKafkaProducer(bootstrap_servers=broker, max_batch_size=1 << 19) as producer:
            await send_all(producer)

    asyncio.run(run())
