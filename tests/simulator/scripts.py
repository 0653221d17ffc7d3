"""Steps and checks from which histories are written by hand."""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.examiner import Examiner
from tests.simulator.world import World

RELAY = PE("relay", "in", (("send", "out"),))
TOTAL = PE("total", "in", (("update", "t"), ("read", "t"), ("send", "out")))
LATEST = PE("latest", "in", (("write", "t"), ("read", "t"), ("send", "out")))
LOOKUP = PE("lookup", "asks", (("read", "t"), ("send", "replies")))
CELL = ("app", "t", b'"k0-0"')
STORES = pytest.mark.parametrize("store", ["memory", "rocksdb"])


def new_world(*pes, store="memory", **conditions):
    return World(App("app", pes, store), **conditions)


def ready(world, **options):
    """Starts a worker, and waits until it has its partitions and has journaled its positions."""
    worker = world.start(**options)
    world.drain()
    world.run(1)
    return worker


def processed(world, topic="in", partition=0):
    record = world.feed(topic, partition)
    world.drain()
    world.run(0.7)
    return record


def restarted(world, worker, **options):
    worker.stop()
    world.run(6)
    return ready(world, folders_of=worker, **options)


def deleted(world):
    for worker in world.running():
        worker.stop()
    world.run(1)
    world.groups["app"].delete()


def crash_on_a_record(world, worker):
    """The record's outputs reach Kafka, and its step never reaches the journal."""
    worker.set_journal(is_down=True)
    record = world.feed("in", worker.partitions[0])
    world.run(0.05)
    worker.kill()
    return record


def shed_a_record(world, worker, topic="in"):
    worker.set_journal(is_down=True)
    world.run(2.5)  # a heartbeat now fills the outbox
    record = processed(world, topic)
    worker.set_journal()
    world.run(3)
    assert worker.capture.outbox.counters.shed_steps
    return record


def shed_an_address(world, worker):
    """The record's step reaches the journal, and a slow acknowledgement of its send does not."""
    record = world.feed("in")
    while not worker.producer.queues:
        world.run(0.01)
    worker.set_journal(is_down=True)
    world.run(3)
    worker.set_journal()
    world.run(3)
    assert " sheds batch" in world.story()
    return record


def examined(world):
    examiner = Examiner(world).catch_up()
    results = [
        method(target, rules=rules)
        for method, targets in examiner.questions().items()
        for target in targets
        for rules in ((True, False) if world.apps[0].has_rules else (True,))
    ]
    wrong = [str(result) for result in results if result.verdict.faults]
    assert results
    assert not wrong, "\n\n".join([*wrong, world.story()])
    return examiner


def settled(world):
    world.settle()
    return examined(world)


def outputs(world, record):
    return [
        fact
        for fact in world.facts.records
        if fact.read_taint & record.bit and not fact.record.topic.endswith("changelog")
    ]


def gaps(result):
    return {gap["kind"] for gap in result.answer["gaps"]}


def assert_finds(examiner, record, count):
    """Its impact is complete with no excuse, and is these many records."""
    result, truth = examiner.impact(record), outputs(examiner.world, record)
    assert len(truth) == count
    assert result.answer["status"] == "complete", result
    assert addresses(result.answer["derived"]) == {fact.address for fact in truth}, result
