"""An empty reply is not the end of a log, and a quota only makes things slower."""

import asyncio
import itertools

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.protocol.fetch import FetchResponse_v11

from provenance_plugin import AsyncClient
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.stores.kafka_topics import kafka_store
from provenance_plugin.kafka import cluster
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.throttle import Throttle
from tests.clusters.proxy import Proxy
from tests.inference import bridge
from tests.support.cluster import Message
from tests.support.waiting import wait_until


def with_cluster(connection, use):
    async def run():
        async with Cluster(connection) as client:
            return await use(client)

    return asyncio.run(run())


async def scanned(client, topic, end):
    return [record.offset async for batch in client.scan(topic, 0, 0, end) for record in batch]


def tiered(broker, pattern=(True, True, False), high_watermark=None):
    """Gives no records for the fetches that `pattern` marks, as while a segment is restored."""
    is_empty = itertools.cycle(pattern)

    def change(response):
        if next(is_empty):
            [(topic, [(partition, code, end, *more, _)])] = response.topics
            end = end if high_watermark is None else high_watermark
            response.topics = [(topic, [(partition, code, end, *more, b"")])]

    return Proxy(broker, {FetchResponse_v11: change})


def test_every_way_to_read_fetches_again_below_the_high_watermark(rig):
    (topic,) = rig.topics("in")
    rig.kafka.transact(topic, [([0, 1], True), ([3, 4], False)])
    wait_until(lambda: rig.kafka.ends(topic) == {0: 6})

    async def use(client):
        assert await scanned(client, topic, 6) == [0, 1, 3, 4]
        assert list(await client.fetch(topic, 0, [1, 2, 4, 9])) == [1, 4]
        assert await client.aborted(topic, 0, range(9)) == {3, 4}
        assert (await client.poll(topic, 0, 0, 0))[1] == 6
        assert await client.poll(topic, 0, 6, 0) == ([], 6)

    with tiered(rig.broker) as proxy:
        with_cluster(Connection((proxy.address,)), use)


def test_a_new_leaders_low_high_watermark_is_not_the_end(rig):
    (topic,) = rig.topics("in")
    rig.kafka.produce(topic, range(3))
    with tiered(rig.broker, high_watermark=0) as proxy:
        assert with_cluster(Connection((proxy.address,)), lambda c: scanned(c, topic, 3)) == [
            0,
            1,
            2,
        ]


def test_records_that_never_come_are_an_error(rig, monkeypatch):
    monkeypatch.setattr(cluster, "_STALL_SECONDS", 0.2)
    (topic,) = rig.topics("in")
    rig.kafka.produce(topic, range(3))
    with tiered(rig.broker, [True]) as proxy, pytest.raises(ProvenanceError, match="tiered"):
        with_cluster(Connection((proxy.address,)), lambda client: scanned(client, topic, 3))


def test_infer_finds_every_source_in_tiered_storage(rig):
    source, output = rig.topics("in", "out")
    start = 1_500_000_000
    rig.kafka.produce(source, [Message(1, timestamp_ms=(start + n) * 1000) for n in range(600)])
    rig.kafka.produce(output, [Message(1, timestamp_ms=(start + 601) * 1000)])
    pe = {"name": "p", "window": 600, "every": 600, "phase": 0, "delay": {1: 1.0}}
    chain = bridge.chain_of({"source": source, "output": output, "tick_ms": 1000, "pe": [pe]})
    with (
        tiered(rig.broker, (False, True)) as proxy,
        kafka_store(chain, Connection((proxy.address,))) as store,
    ):
        answer = infer_record(chain, {}, store, Address(output, 0, 0))
    assert bridge.addresses(answer["sources"]) == {Address(source, 0, n) for n in range(600)}


def test_a_quota_is_waited_out(hosted, rig, sign_in):
    (topic,) = rig.topics("in")
    for _ in range(4):  # so that no batch is larger than the quota's window
        rig.kafka.produce(topic, [bytes(10_000)] * 10)
    hosted.set_quota(rig.name, consumer_byte_rate=100_000)
    sign_in(rig.name)

    async def use(client):
        assert await scanned(client, topic, 40) == list(range(40))
        assert client._throttle.until > 0

    with_cluster(Connection.to(), use)


def test_a_record_that_the_quota_can_never_let_through_is_an_error(
    hosted, rig, sign_in, monkeypatch
):
    monkeypatch.setattr(cluster, "_STALL_SECONDS", 0.2)
    (topic,) = rig.topics("in")
    hosted.set_quota(rig.name, consumer_byte_rate=100_000)
    rig.kafka.produce(topic, [bytes(310_000)])
    sign_in(rig.name)
    with pytest.raises(ProvenanceError, match="Raise consumer_byte_rate"):
        with_cluster(Connection.to(), lambda client: scanned(client, topic, 1))


def test_a_producer_outwaits_a_throttle_that_is_longer_than_its_timeout(hosted, rig, sign_in):
    hosted.set_quota(rig.name, producer_byte_rate=100_000)
    (topic,) = rig.topics("out")
    sign_in(rig.name)

    async def send():
        async with AIOKafkaProducer(request_timeout_ms=3000, **Connection.to().options) as producer:
            Throttle(producer.client)
            for value in (bytes(600_000), b"next"):
                await producer.send_and_wait(topic, value)

    asyncio.run(send())
    assert [len(record.value) for record in rig.kafka.read(topic)] == [600_000, 4]


def test_a_failure_of_the_clients_reader_reaches_whoever_waits(rig, monkeypatch):
    rig.topics("queries", "answers")

    async def poll(*_):
        raise IndexError("unforeseen")

    async def ask():
        async with AsyncClient(rig.broker, prefix=rig.name) as client:
            await client.topology()

    monkeypatch.setattr(Cluster, "poll", poll)
    with pytest.raises(IndexError, match="unforeseen"):
        asyncio.run(ask())
