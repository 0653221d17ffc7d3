"""Timestamps need not rise with offsets."""

import asyncio
import json
import random

import pytest
from confluent_kafka import TopicPartition

from provenance_plugin.formats.address import Address
from provenance_plugin.formats.query import parse_query
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.stores.kafka_topics import kafka_store
from provenance_plugin.kafka.blocking import BlockingRecords
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service import finding
from provenance_plugin.service.disclosure import Disclosure
from tests.inference import bridge
from tests.support.cluster import Message

START = 1_500_000_000


def write(rig, topic, seconds, partitions=1):
    messages = [
        Message({"at": START + at}, partition=n % partitions, timestamp_ms=(START + at) * 1000)
        for n, at in enumerate(seconds)
    ]
    return rig.kafka.produce(topic, messages)


def find(rig, topic, second, **fields):
    query = {"id": "q", "kind": "find", "topic": topic, "time": START + second, **fields}

    async def ask():
        async with Cluster(Connection((rig.broker,))) as cluster:
            kafka = BlockingRecords(cluster, asyncio.get_running_loop())
            asked = parse_query(json.dumps(query).encode())
            return await asyncio.to_thread(finding.find, asked, kafka, Disclosure("all"), 60)

    return asyncio.run(ask())


def test_find_looks_past_a_record_from_a_fast_clock(rig):
    (topic,) = rig.topics("in")
    write(rig, topic, [0, 500, 10, 20, 30])
    answer = find(rig, topic, 100)
    assert answer["status"] == "complete"
    assert [record["offset"] for record in answer["records"]] == [0, 2, 3, 4]


@pytest.mark.parametrize("partitions", [1, 3])
def test_find_gives_the_latest_up_to_a_time_in_any_order(rig, partitions):
    (topic,) = rig.topics("in", partitions=partitions)
    seconds = [*random.Random(partitions).sample(range(100, 400), 300), *range(100)]
    at = dict(zip(seconds, map(str, write(rig, topic, seconds, partitions)), strict=True))
    for second, limit in ((2, 10), (99, 1), (150, 7), (399, 3), (1000, 40)):
        records = find(rig, topic, second, limit=limit)["records"]
        expected = [at[n] for n in range(400) if n <= second][-limit:]
        assert [record["address"] for record in records] == expected


def test_find_names_what_it_did_not_search(rig, monkeypatch):
    monkeypatch.setattr(finding, "MAX_SCANNED", 20)
    monkeypatch.setattr(finding, "_MAX_STRIDE", 10)
    (topic,) = rig.topics("in")
    write(rig, topic, [0, *range(500, 540), 10])
    answer = find(rig, topic, 100)
    assert (answer["status"], len(answer["records"])) == ("partial", 1)
    assert "Offsets 21 to 41" in answer["gaps"][0]["message"]


def infer_first_minute(rig, source, by_field=False):
    (output,) = rig.topics("out")
    write(rig, output, [61])
    pe = {"name": "p", "window": 60, "every": 60, "phase": 0, "delay": {1: 1.0}}
    description = {"source": source, "output": output, "tick_ms": 1000, "pe": [pe]}
    chain = bridge.chain_of(description | ({"time": "at"} if by_field else {}))
    with kafka_store(chain, Connection((rig.broker,))) as store:
        return infer_record(chain, {}, store, Address(output, 0, 0))


@pytest.mark.parametrize(
    ("seconds", "by_field"),
    [
        ([*range(30), *range(500, 530), *range(30, 5000)], False),
        ([*range(59), *range(60, 600), 59], False),
        ([*range(-500, -400), 0, *range(-400, 0), *range(1, 200)], True),
    ],
    ids=["a run from a fast clock", "one late record", "one early time in a field"],
)
def test_infer_finds_sources_that_are_out_of_order(rig, seconds, by_field):
    (source,) = rig.topics("in")
    sent = zip(seconds, write(rig, source, seconds), strict=True)
    answer = infer_first_minute(rig, source, by_field)
    assert bridge.addresses(answer["sources"]) == {at for second, at in sent if 0 <= second < 60}


def test_infer_does_not_take_an_old_first_record_for_proof_that_nothing_has_expired(rig):
    (source,) = rig.topics("in")
    write(rig, source, [0, -2, 1, -1, *range(2, 70)])
    for deletion in rig.kafka.admin.delete_records([TopicPartition(source, 0, 1)]).values():
        deletion.result(60)
    assert [gap["kind"] for gap in infer_first_minute(rig, source)["gaps"]] == ["expired"]
