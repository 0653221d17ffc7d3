"""Every query is answered, and rightly, while a broker or a replica of the service goes away."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_plugin import Client
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.maven import QUICK_START
from tests.support.rig import Rig
from tests.support.waiting import wait_until

DOSE = {"patient": "ada", "mg": 5}
ASKERS = 6


def start(rig, replicas, doses=20):
    source, totals = rig.topics("doses", "totals")
    # Faust makes its changelog, and then gives up if the broker that it asks has not heard of it.
    rig.topics("app-given-changelog", config={"cleanup.policy": "compact"})
    agents = [rig.serve(wait=False) for _ in range(replicas)]
    rig.worker("tests.security.app")
    rig.kafka.produce(source, [DOSE] * doses)
    rig.kafka.read(totals, doses)
    return [agent.wait_ready() for agent in agents]


def assert_explained(client, rig, offset):
    answer = client.why(f"{rig.named('totals')}:0:{offset}", values=True)
    sources = [{"topic": rig.named("doses"), "partition": 0, "ranges": [[0, offset]]}]
    assert (answer["status"], answer["sources"]) == ("complete", sources), answer


@contextlib.contextmanager
def asking(rig):
    """Asks without pause. Gives a function that waits until each asker has had more answers."""
    over, counts = threading.Event(), [0] * ASKERS

    def ask(number):
        for offset in itertools.cycle(range(20)):
            if over.is_set():
                return
            assert_explained(client, rig, offset)
            counts[number] += 1

    def more_answers():
        # Enough to have used every partition of the query topic.
        goals = [count + 6 for count in counts]

        def reached():
            for asker in askers:
                if asker.done():
                    asker.result()
            return all(count >= goal for count, goal in zip(counts, goals, strict=True))

        wait_until(reached, "more answers", 200)

    with (
        Client(rig.broker, prefix=rig.name, timeout=60) as client,
        ThreadPoolExecutor(ASKERS) as pool,
    ):
        askers = [pool.submit(ask, number) for number in range(ASKERS)]
        try:
            more_answers()
            yield more_answers
            more_answers()
        finally:
            over.set()
        for asker in askers:
            asker.result()


def sharing(rig):
    """How many replicas have partitions of the query topic."""
    (group,) = rig.kafka.admin.describe_consumer_groups([rig.named("agent")]).values()
    return sum(bool(member.assignment.topic_partitions) for member in group.result(60).members)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_two_replicas_and_one_goes(rig, ending):
    first, _ = start(rig, replicas=2)
    wait_until(lambda: sharing(rig) == 2, "both replicas to have partitions")
    with asking(rig):
        assert getattr(first, ending)() in (None, 0)
    assert "Traceback" not in first.output()


def test_three_brokers_and_the_journals_leader_is_killed(tmp_path):
    kafka = Kafka(
        tmp_path / "kafka",
        brokers=3,
        properties={"min.insync.replicas": "2"},
        java_options=(*QUICK_START, "-Xmx384m"),
    )
    with contextlib.ExitStack() as stack:
        stack.callback(kafka.kill)
        kafka.start()
        rig = stack.enter_context(Rig(kafka.address, tmp_path))
        rig.env["APP_REPLICAS"] = "3"
        start(rig, replicas=1)
        topics = rig.kafka.admin.list_topics(timeout=60).topics
        for name in ("journal", "queries", "answers"):
            assert {len(p.replicas) for p in topics[rig.named(name)].partitions.values()} == {3}
        with asking(rig):
            kafka.brokers[topics[rig.named("journal")].partitions[0].leader - 1].kill()

        # Capture goes on too.
        rig.kafka.produce(rig.named("doses"), [{"patient": "bob", "mg": 1000}] * 2)

        def bobs_total():
            totals = rig.kafka.read(rig.named("totals"))
            return next((total for total in totals if total.json["mg"] == 2000), None)

        total = wait_until(bobs_total, "the new doses to be added")
        answer = rig.cli("why", total.address, "--json", "--timeout", 60).json
        assert answer["status"] == "complete"
        assert [entry["ranges"] for entry in answer["sources"]] == [[[20, 21]]]
