"""A group's rule is published and sound. Where it is exact, the causes need no replay."""

import random
from types import SimpleNamespace

import pytest

from tests.replay.support import PATIENT, QUICK, client, kinds, wait_until_empty
from tests.support.cluster import Message
from tests.support.rig import Rig

APP = "tests.replay.apps.ruled"


@pytest.fixture(scope="module")
def ruled(broker, tmp_path_factory):
    with Rig(broker, tmp_path_factory.mktemp("ruled")) as rig:
        names = ("readings", "sums", "smooth", "levels", "peaks")
        readings, sums, smooth, levels, peaks = rig.topics(*names)
        rig.env |= QUICK | PATIENT
        draw = random.Random(3)
        sent = [
            Message({"ts": ts, "level": draw.randrange(12)}, key)
            for ts in range(40)
            for key in draw.sample([b"a", b"b", b"c"], 3)
        ]
        rig.kafka.produce(readings, sent)
        agent, worker = rig.serve(wait=False), rig.worker(APP)
        outputs = {topic: rig.kafka.read(topic, len(sent)) for topic in (smooth, peaks)}
        wait_until_empty(rig, sums, levels)
        worker.stop(), agent.wait_ready()
        with client(rig) as asker:
            yield SimpleNamespace(**locals())


def offsets(entries, topic):
    found = (entry for entry in entries if entry.get("topic") == topic)
    return [n for entry in found for first, last in entry["ranges"] for n in range(first, last + 1)]


def readings_of(ruled, key, times):
    return [n for n, m in enumerate(ruled.sent) if m.key == key and m.value["ts"] in times]


def test_the_composed_rule_is_published(ruled):
    exact, bounded = ruled.asker.topology()["apps"][0]["declared"]["groups"]["groups"]
    assert "last(6, per_key=True)  (exact)" in exact["rule"]
    assert "(a bound: a predicate tests values that were not kept" in bounded["rule"]
    assert exact["rule"].splitlines()[1].strip() in ruled.rig.cli("topology").out


def test_an_exact_rule_gives_every_level_with_no_code_to_replay(ruled):
    for record in ruled.outputs[ruled.smooth][::13]:
        answer, ts = ruled.asker.why(str(record.address)), record.json["ts"]
        assert (answer["status"], answer["exact"]) == ("complete", True), answer["gaps"]
        expected = readings_of(ruled, record.key, range(ts - 5, ts + 1))
        assert offsets(answer["sources"], ruled.readings) == expected
        assert offsets(answer["nodes"], ruled.sums) == expected[-4:]


def test_a_value_rule_after_a_time_rule_is_resolved_by_replay(ruled):
    records = [record for record in ruled.outputs[ruled.peaks] if record.json["peaks"]][::9]
    assert len(records) > 5
    assert "not_replayed" in kinds(ruled.asker.why(str(records[-1].address)))
    ruled.agent.stop()
    ruled.rig.serve("-A", APP)
    for record in reversed(records):
        answer = ruled.asker.why(str(record.address))
        assert (answer["status"], answer["exact"]) == ("complete", True), answer["gaps"]
        times = {ts - back for ts in record.json["peaks"] for back in range(3)}
        assert offsets(answer["sources"], ruled.readings) == readings_of(ruled, record.key, times)
        assert "replayed" in {edge["basis"] for edge in answer["edges"]}
