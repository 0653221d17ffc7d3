"""Before a record is discarded, every group of the cluster is known not to read its topic."""

import asyncio
from contextlib import closing, contextmanager

import confluent_kafka
import pytest
from aiokafka import errors
from aiokafka.protocol import admin, commit, coordination, group

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.trimming import Trimmer
from tests.clusters.proxy import Proxy
from tests.replay.support import starts
from tests.support.waiting import wait_until

SUBSCRIBES_TO_NOTHING = bytes(10)


def readers(broker, *topics):
    async def ask():
        async with Trimmer(Connection((broker,))) as trimmer:
            return await trimmer.readers(set(topics), but="")

    return asyncio.run(ask())


@contextmanager
def outsider(rig, subscription, protocol="consumer"):
    """A consumer that has its partitions, and never commits."""
    config = {"group.id": rig.named("outsider"), "group.protocol": protocol}
    config |= {"bootstrap.servers": rig.broker, "enable.auto.commit": False}
    with closing(confluent_kafka.Consumer(config)) as consumer:
        consumer.subscribe([subscription])
        wait_until(lambda: consumer.poll(0.05) or consumer.assignment(), "an assignment")
        yield rig.named("outsider")


@contextmanager
def member(hosted, rig, kind, metadata, synced=True):
    """A classic group's only member, with any kind of protocol and any metadata."""
    name, fields = rig.named("odd"), (60_000, 60_000, "", kind, [("any", metadata)])

    def join():
        _, joined = hosted.send(
            coordination.FindCoordinatorRequest_v1(name, 0),
            group.JoinGroupRequest_v2(name, *fields),
        )
        return not joined.error_code and joined

    joined = wait_until(join, "a coordinator")
    try:
        if synced:
            hosted.send(group.SyncGroupRequest_v1(name, joined.generation_id, joined.member_id, []))
        yield name
    finally:
        hosted.send(group.LeaveGroupRequest_v1(name, joined.member_id))


def test_records_are_kept_under_a_consumer_of_the_new_protocol(rig, tmp_path):
    inner = ("free", "held", "shared", "fed", "unlisted")
    source, _, free, _, shared, *_ = rig.topics("source", "results", *inner)
    env = {"FAUST_PROVENANCE_DISCARD_SECONDS": "0.1", "GATE": str(tmp_path)}
    with outsider(rig, shared) as name:
        worker = rig.worker("tests.replay.apps.guarded", env=env)
        for count in (1, 2):  # the second round shows that the first is over
            rig.kafka.produce(source, [count])
            wait_until(lambda n=count: starts(rig, free) == {0: n} and rig.committed(shared) == n)
        assert starts(rig, shared) == {0: 0}
        assert f"the consumer group {name} reads it" in worker.output()
    wait_until(lambda: starts(rig, shared) == {0: 2}, "discarding to go on")
    worker.stop()


@pytest.mark.parametrize(
    ("protocol", "form"), [("classic", "{}"), ("consumer", "{}"), ("consumer", "^{}.*")]
)
def test_a_member_with_no_commit_reads_its_own_topics_and_no_others(rig, protocol, form):
    read, unread = rig.topics("read", "unread")
    with outsider(rig, form.format(read), protocol) as name:
        assert readers(rig.broker, read, unread) == {read: name}
    assert readers(rig.broker, read, unread) == {}


@pytest.mark.parametrize(
    ("kind", "metadata", "synced", "complaint"),
    [
        ("consumer", SUBSCRIBES_TO_NOTHING, False, "is rebalancing"),
        ("consumer", b"", True, "subscription is unreadable"),
        ("home-made", SUBSCRIBES_TO_NOTHING, True, "unknown kind 'home-made'"),
    ],
)
def test_a_group_that_is_not_understood_stops_it(hosted, rig, kind, metadata, synced, complaint):
    with (
        member(hosted, rig, kind, metadata, synced) as name,
        pytest.raises(ProvenanceError, match=f"{name}.*{complaint}"),
    ):
        readers(rig.broker, "any")
    assert readers(rig.broker, "any") == {}


@pytest.mark.parametrize("kind", ["connect", "sr"])
def test_a_group_that_only_shares_out_work_does_not(hosted, rig, kind):
    with member(hosted, rig, kind, b"{}"):
        assert readers(rig.broker, "any") == {}


def test_a_share_group_stops_it(hosted, rig):
    (topic,) = rig.topics("queue")
    name = rig.named("sharers")
    consumer = confluent_kafka.ShareConsumer({"bootstrap.servers": rig.broker, "group.id": name})
    consumer.subscribe([topic])

    def is_listed():
        consumer.poll(0.05)
        (listed,) = hosted.send(admin.ListGroupsRequest_v1())
        return (name, "share") in listed.groups

    def is_deleted():
        return hosted.send(admin.DeleteGroupsRequest_v1([name]))[0].results == [(name, 0)]

    try:
        wait_until(is_listed, "the share group")
        with pytest.raises(ProvenanceError, match=f"{name}.*kind 'share'"):
            readers(rig.broker, topic)
    finally:
        consumer.close()
        wait_until(is_deleted, "the share group to be deleted")
    assert readers(rig.broker, topic) == {}


LOADING = errors.GroupLoadInProgressError.errno


def fail(response):
    response.error_code = LOADING


def fail_groups(response):
    response.groups = [(LOADING, name, "", "", "", []) for _, name, *_ in response.groups]


def fail_partitions(response):
    response.topics = [("any", [(0, -1, "", LOADING)])]


def fail_last_of_three():
    """As when the only replica of one partition of the offsets topic is down."""
    replies = []

    def change(response):
        replies.append(response)
        if len(replies) % 3 == 0:
            response.error_code = errors.GroupCoordinatorNotAvailableError.errno

    return change


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (coordination.FindCoordinatorResponse_v1, fail_last_of_three()),
        (admin.ListGroupsResponse_v1, fail),
        (admin.DescribeGroupsResponse_v2, fail_groups),
        (commit.OffsetFetchResponse_v3, fail),
        (commit.OffsetFetchResponse_v3, fail_partitions),
    ],
)
def test_an_error_in_any_reply_stops_it(hosted, rig, kind, change):
    with (
        member(hosted, rig, "consumer", SUBSCRIBES_TO_NOTHING),
        Proxy(rig.broker, {kind: change}) as proxy,
    ):
        assert readers(rig.broker, "any") == {}
        with pytest.raises(ProvenanceError, match="may be reading the discarded topics"):
            readers(proxy.address, "any")
