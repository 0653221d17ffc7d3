"""The product's `Records` on both local clusters."""

import asyncio

from provenance_plugin.kafka.blocking import BlockingRecords
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.local.builtin import BuiltinKafka
from tests.support import cluster as librdkafka
from tests.support.waiting import wait_until


def with_records(broker, use):
    async def run():
        async with Cluster(Connection((broker,))) as cluster:
            return await asyncio.to_thread(
                use, BlockingRecords(cluster, asyncio.get_running_loop())
            )

    return asyncio.run(run())


def test_only_records_of_aborted_transactions_are_aborted(rig):
    (topic,) = rig.topics("in")
    rig.kafka.transact(topic, [([0, 1], True), ([3, 4], False), ([6], True), ([8], False)])
    wait_until(lambda: rig.kafka.ends(topic) == {0: 10})
    rig.kafka.produce(topic, [10])

    def use(records):
        assert records.aborted(topic, 0, range(13)) == {3, 4, 8}
        assert records.aborted(topic, 0, [4, 6]) == {4}
        assert records.aborted(topic, 0, [6]) == set()

    with_records(rig.broker, use)


def test_asking_about_a_topic_does_not_create_it(rig):
    absent = rig.named("absent")

    def use(records):
        assert (records.partitions([absent]), records.extents([(absent, 0)])) == ([], {})
        assert (records.epoch_end(absent, 0, 0), records.aborted(absent, 0, [0])) == (0, set())

    with_records(rig.broker, use)
    assert rig.kafka.ends(absent) == {}


def test_the_cluster_that_needs_no_java_has_cut_and_aborted_nothing():
    with BuiltinKafka() as kafka:
        sent = librdkafka.Cluster(kafka.address).produce("t", [librdkafka.Message(1, partition=0)])

        def use(records):
            extent = records.extents([("t", 0)])["t", 0]
            assert records.epoch_end("t", 0, extent.leader_epoch) == extent.end == len(sent)
            assert records.aborted("t", 0, [0]) == set()

        with_records(kafka.address, use)
