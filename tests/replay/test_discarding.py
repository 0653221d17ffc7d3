"""A record is discarded only when it is listed, committed, replayable and no one else's."""

import confluent_kafka
from confluent_kafka import TopicPartition

from tests.replay.support import starts
from tests.support.waiting import wait_until

APP = "tests.replay.apps.guarded"
NAMES = ("source", "results", "free", "held", "shared", "fed", "unlisted")
OFTEN = {"FAUST_PROVENANCE_DISCARD_SECONDS": "0.1"}


def test_what_is_discarded_and_what_is_not(rig, tmp_path):
    source, results, free, held, shared, fed, unlisted = rig.topics(*NAMES)
    outsider = confluent_kafka.Consumer(
        {"bootstrap.servers": rig.broker, "group.id": rig.named("outsider")}
    )
    outsider.commit(offsets=[TopicPartition(shared, 0, 0)], asynchronous=False)
    outsider.close()
    gate = tmp_path / "gate"
    worker = rig.worker(APP, env={**OFTEN, "GATE": str(gate)})
    rig.kafka.produce(source, range(3))
    rig.kafka.read(results, 12)
    rig.kafka.produce(fed, [99])
    rig.kafka.produce(source, range(3, 6))
    rig.kafka.read(results, 25)
    wait_until(lambda: starts(rig, free) == {0: 6} and rig.committed(fed) == 7)
    # Another round of discarding, to show that the others have had their turn.
    rig.kafka.produce(source, [6])
    wait_until(lambda: starts(rig, free) == {0: 7})

    assert [record.json for record in rig.kafka.read(held)][-4:] == [3, 4, 5, 6]
    assert [record.json for record in rig.kafka.read(fed)] == [99, 3, 4, 5, 6]
    assert [starts(rig, topic) for topic in (source, results, shared, unlisted)] == [{0: 0}] * 4
    assert f"the consumer group {rig.named('outsider')} reads it" in worker.output()
    assert f"{fed}:0:3 was not sent under capture" in worker.output()
    gate.touch()
    wait_until(lambda: starts(rig, held) == {0: 7})


def test_nothing_is_discarded_with_capture_off(rig, tmp_path):
    source, _, free, *_ = rig.topics(*NAMES)
    worker = rig.worker(APP, env={**OFTEN, "GATE": str(tmp_path), "FAUST_PROVENANCE": "0"})
    for count in range(1, 4):  # each commit takes longer than a round of discarding would
        rig.kafka.produce(source, [count])
        wait_until(lambda n=count: rig.committed(free) == n)
    worker.stop()
    assert starts(rig, free) == {0: 0}


def test_nothing_is_discarded_while_the_journal_cannot_be_written(rig, tmp_path):
    source, _, free, *_ = rig.topics(*NAMES)
    [journal] = rig.topics("journal", config={"max.message.bytes": "70"})
    worker = rig.worker(APP, env={**OFTEN, "GATE": str(tmp_path)})
    for count in range(1, 4):
        rig.kafka.produce(source, [count])
        wait_until(lambda n=count: rig.committed(free) == n)
    wait_until(lambda: f"cannot write to {journal}" in worker.output())
    assert starts(rig, free) == {0: 0}
