"""What capture reads of an app's consumer, on real Faust objects."""

import asyncio
import time

import faust
import pytest
from aiokafka import TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.types import TP

from provenance_plugin.faust_private import consumer, hooks
from provenance_plugin.kafka.batches import last_offsets_by_epoch

HELD, REVOKED = TP("t", 0), TP("t", 1)


@pytest.fixture
async def app(broker, name):
    return faust.App(name, broker=f"kafka://{broker}", web_enabled=False)


async def test_a_rebalance(app):
    seen = []
    consumer.before_joining(app, lambda: seen.append(("joining", app.rebalancing)))
    consumer.before_assignment(app, seen.append)
    consumer.after_recovery(app, lambda: seen.append(("recovered", app.rebalancing)))
    app.consumer._thread._rebalance_listener.on_partitions_revoked([]).close()
    assert app._update_assignment({HELD}) == (set(), {HELD})
    app.on_rebalance_end()
    assert seen == [("joining", False), {HELD}, ("recovered", False)]


async def test_only_what_the_group_has_counts_as_committed(app, monkeypatch):
    seen, outcomes = [], [False, True]

    async def seek_to_committed():
        return {HELD: 3, REVOKED: None}

    async def commit(offsets):
        return outcomes.pop(0)

    thread = app.consumer._thread
    monkeypatch.setattr(thread, "seek_to_committed", seek_to_committed)
    monkeypatch.setattr(thread, "commit", commit)
    monkeypatch.setattr(thread, "assignment", lambda: {HELD})
    consumer.watch_committed(app, seen.append)
    await app.consumer.perform_seek()
    await app.consumer._commit_offsets({HELD: 5})
    assert app.consumer._committed_offset[HELD] == 5  # though the commit failed
    await app.consumer._commit_offsets({HELD: 7, REVOKED: 9})
    assert seen == [{HELD: 3}, {HELD: 7}]


async def test_fetches_and_the_brokers_that_a_producer_knows(app, rig):
    (topic,) = rig.topics("in")
    rig.kafka.produce(topic, [1, 2])
    rig.kafka.produce(topic, [3])
    seen = []
    consumer.watch_fetches(app, lambda *fetched: seen.append(fetched))
    client = app.consumer._thread._create_consumer(loop=asyncio.get_running_loop())
    async with client:
        client.assign([TopicPartition(topic, 0)])
        await asyncio.wait_for(client.getone(), 60)
    name, partition, batches = seen[0]
    assert (name, partition, last_offsets_by_epoch(batches)) == (topic, 0, {0: 2})
    assert last_offsets_by_epoch(batches[:-1]) == {0: 1}

    alias = rig.broker.replace("127.0.0.1", "localhost")
    other = faust.App("other", broker=f"kafka://{alias}")
    assert hooks.known_brokers(other) == {alias}
    await other.producer.start()
    try:
        assert hooks.known_brokers(other) == {alias, rig.broker}
    finally:
        await other.producer.stop()


async def test_a_session_lasts_from_each_heartbeat_until_the_consumer_leaves(app, rig):
    (topic,) = rig.topics("in")
    app.conf.broker_heartbeat_interval = 0.1
    seen, timeout_ms = [], app.conf.broker_session_timeout * 1000
    consumer.watch_session(app, lambda until_ms: seen.append((until_ms, time.time() * 1000)))
    client = app.consumer._thread._create_consumer(loop=asyncio.get_running_loop())
    client._partition_assignment_strategy = (RoundRobinPartitionAssignor,)
    began_ms = time.time() * 1000
    async with client, asyncio.timeout(60):
        client.subscribe([topic])
        while len(seen) < 3:
            await asyncio.sleep(0.05)
    *renewals, (left_ms, now_ms) = seen
    assert all(began_ms - 1 <= until - timeout_ms <= heard for until, heard in renewals)
    assert renewals[0][0] < renewals[-1][0]
    assert left_ms <= now_ms
