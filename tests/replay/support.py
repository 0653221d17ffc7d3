"""Ground truth for replay: what inner topics held, read before they were discarded."""

import threading

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from confluent_kafka.admin import OffsetSpec

from provenance_plugin import Client
from tests.support.waiting import wait_until

QUICK = {"FAUST_PROVENANCE_DISCARD_SECONDS": "1"}
# The suite shares its cores, and these tests are not about speed.
PATIENT = {"FAUST_PROVENANCE_REPLAY_SECONDS": "100", "FAUST_PROVENANCE_QUERY_SECONDS": "120"}


def client(rig):
    return Client(rig.broker, prefix=rig.name, timeout=60)


def starts(rig, topic):
    asked = {TopicPartition(topic, p): OffsetSpec.earliest() for p in rig.kafka.ends(topic)}
    found = rig.kafka.admin.list_offsets(asked)
    return {place.partition: start.result(60).offset for place, start in found.items()}


def wait_until_empty(rig, *topics):
    for topic in topics:
        wait_until(
            lambda t=topic: rig.check() or starts(rig, t) == rig.kafka.ends(t), f"{topic} to empty"
        )
        assert sum(rig.kafka.ends(topic).values()) > 0
        assert rig.kafka.read(topic) == []


def shown(answer, topic):
    """The records of a topic that an answer shows, by partition and offset."""
    return {
        (node["partition"], record["offset"]): record
        for node in answer["nodes"]
        if node.get("topic") == topic
        for record in node.get("records", ())
    }


def kinds(answer):
    return {gap["kind"] for gap in answer["gaps"]}


class Witness:
    """Copies topics as they are written. It joins no group, so no worker knows of it."""

    def __init__(self, rig, *topics):
        self.records = {topic: {} for topic in topics}
        config = {"group.id": "never-joined", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        self._consumer = confluent_kafka.Consumer({"bootstrap.servers": rig.broker, **config})
        self._consumer.assign(
            [TopicPartition(t, p, OFFSET_BEGINNING) for t in topics for p in rig.kafka.ends(t)]
        )
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._copy)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._consumer.close()

    def _copy(self):
        while not self._done.is_set():
            for message in self._consumer.consume(10_000, 0.05):
                if message.error() is None:
                    self.records[message.topic()][message.partition(), message.offset()] = message
