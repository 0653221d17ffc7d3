"""Other tests take their ground truth from the rig, so it is checked too."""

import pytest

from provenance_plugin.errors import ProvenanceError
from tests.support.cluster import Message
from tests.support.processes import listening_on


def test_records_come_back_as_sent_and_at_the_addresses_given(rig):
    [topic] = rig.topics("mixed", partitions=2)
    old = Message(b"\xff", b"key", [("a", b"1"), ("a", None)], 1, timestamp_ms=1_546_300_800_000)
    addresses = rig.kafka.produce(topic, [old, *(Message(n, partition=0) for n in range(5000))])
    *numbers, last = rig.kafka.read(topic, 5001)
    assert [record.json for record in numbers] == list(range(5000))
    assert [record.address for record in (last, *numbers)] == addresses
    assert last[1:] == (1, 0, old.timestamp_ms, b"key", b"\xff", tuple(old.headers))
    assert rig.kafka.ends(topic) == {0: 5000, 1: 1}
    rig.kafka.delete_topic(topic)
    assert rig.kafka.ends(topic) == {}


def test_a_worker_opens_no_port_and_restarts_with_its_state(rig):
    words, totals = rig.topics("words", "totals")
    worker = rig.worker("tests.local.counter", capture=False)
    rig.kafka.produce(words, ["a", "a"])
    rig.kafka.read(totals, 2)
    assert listening_on(worker.child.pid) == set()
    assert worker.stop() == 0
    worker.start()
    rig.kafka.produce(words, ["a"])
    assert [record.json for record in rig.kafka.read(totals, 3)] == [["a", 1], ["a", 2], ["a", 3]]


def test_a_worker_that_cannot_start_fails_at_once_and_says_why(rig):
    with pytest.raises(ProvenanceError, match="No module named 'no_such_app'"):
        rig.worker("no_such_app", capture=False)
