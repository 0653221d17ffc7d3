"""Histories written straight to the journal, since a worker would take minutes over them."""

import asyncio
import time

import confluent_kafka

from provenance_plugin.capture.outbox import Outbox
from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.topology import PE, Table, Topology
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from tests.support.cluster import Message

RUN = 0xC0FFEE


def write_counter(rig, source, output, offsets, *, others=(), is_filled=False):
    """Fills `source` with its own offsets, and journals one output that counts these of them.

    `others` are further agents of the app, which take no steps.
    """
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": rig.broker, "queue.buffering.max.messages": 0, "batch.size": 32_000}
    )
    for offset in () if is_filled else range(offsets[-1] + 1):
        producer.produce(source, b"%d" % offset, timestamp=1_700_000_000_000 + offset)
    assert producer.flush(120) == 0
    rig.kafka.produce(output, [len(offsets)])

    batches = []
    recorder = Recorder(RUN, "counter", batches.append, list, time.time)
    inlet, shard = recorder.port(ops.Port("count", source, 0)), recorder.shard(ops.Shard("n"))
    for offset in offsets:
        step = recorder.begin(inlet, offset)
        recorder.access(step, ops.WRITE if offset == offsets[0] else ops.UPDATE, shard, b"1")
    recorder.access(step, ops.READ, shard, b"1")
    recorder.ack(recorder.stamped_send(step, output)[0], output, 0, 0)
    recorder.seal(closed=True)

    pe = PE("count", "agent", (source,), (output,), ("n",))
    topology = Topology("counter", "", (pe, *others), (Table("n", "memory"),), (source, output))
    batches[0].header.topology = topology.to_json()
    ids = asyncio.run(_topic_ids(rig.broker, [source, output]))
    for batch in batches:
        batch.header.topic_ids = ids
    _publish(rig, batches)


def write_shedding(rig, app, shed_steps):
    """A run whose second batch did not fit in its budget."""
    outbox = Outbox(budget_bytes=1)
    recorder = Recorder(RUN, app, outbox.add, list, time.time)
    recorder.seal()
    for _ in range(shed_steps):
        recorder.begin(recorder.port(ops.Port("timer")), -1)
    recorder.seal()
    recorder.seal(closed=True)
    _publish(rig, outbox.batches)


def _publish(rig, batches):
    key = journal.run_name(RUN).encode()
    records = [Message(journal.encode(batch.header, batch.packed), key) for batch in batches]
    rig.kafka.produce(rig.named("journal"), records)


async def _topic_ids(broker, topics):
    async with Cluster(Connection.to(broker)) as cluster:
        return {name: info.id for name, info in (await cluster.topics(topics)).items()}
