"""The examples on real recordings: the same answers with their inner topics empty as with all kept.

One service answers twice about the same records. First the workers discard nothing, so
every value comes from Kafka. Then a later worker discards, and every inner value is replayed.
Before that, the data has passed through a restart and a rebalance.
"""

import json
from itertools import pairwise

import pytest

from provenance_plugin.demo import patients, sensors
from tests.replay.support import PATIENT, QUICK, client, shown, wait_until_empty
from tests.support.cluster import Message
from tests.support.data import CHECKOUT, WHOLE_RECORDINGS, shared_data
from tests.support.registry import Confluent, shared_registry
from tests.support.waiting import wait_until

# The whole recordings take several minutes each.
pytestmark = pytest.mark.timeout(3000 if WHOLE_RECORDINGS else 400)

NEVER = {"FAUST_PROVENANCE_DISCARD_SECONDS": "100000"}


def thirds(items):
    bounds = [len(items) * n // 3 for n in range(4)]
    return [items[first:end] for first, end in pairwise(bounds)]


def wait_until_processed(rig, topics):
    """By the journal, since after a rebalance Faust can fail to commit what it has processed."""
    with client(rig) as asker:

        def is_quiet(topic):
            rig.check()
            lasts = [f"{topic}:{p}:{end - 1}" for p, end in rig.kafka.ends(topic).items() if end]
            return all(asker.impact(last, depth=1).get("pending") == [] for last in lasts)

        wait_until(lambda: all(map(is_quiet, topics)), "the app to catch up", 1200)


def compare(rig, app, module, sources, inner, output, send):
    """Runs the example, and gives the answers about its outputs and those outputs."""
    agent = rig.serve("-A", module, wait=False)
    first = rig.worker(module, env=NEVER)
    agent.wait_ready()
    for part in range(3):
        if part == 1:
            first.stop()
            first.start()
        if part == 2:
            second = rig.worker(module, env=NEVER)
            rig.wait_for_workers(app, first, second)
        send(part)
        wait_until_processed(rig, [*sources, *inner])
    second.stop()
    # One that stops amid a rebalance may not leave the group, and the next would wait for it.
    rig.wait_for_workers(app, first)
    first.stop()
    outputs = rig.kafka.read(output)
    asked = outputs[:: max(1, len(outputs) // (40 if WHOLE_RECORDINGS else 9))]
    with client(rig) as asker:
        kept = [asker.why(str(record.address), values=True) for record in asked]
        last = rig.worker(module, env=QUICK)
        wait_until_empty(rig, *inner)
        last.stop()
        replayed = [asker.why(str(record.address), values=True) for record in asked]
        verdicts = [asker.ask({"kind": "verify", "record": str(r.address)}) for r in asked]
        assert [verdict["message"] for verdict in verdicts if not verdict["verified"]] == []
        assert len(asker.topology()["apps"][0]["runs"]) == 4
    for before, after in zip(kept, replayed, strict=True):
        assert after["status"] == "complete", [gap["message"] for gap in after["gaps"]]
        assert all(shown(after, topic) for topic in inner)
        assert not any(node.get("replayed") for node in before["nodes"])
        for node in after["nodes"]:
            assert node.pop("replayed", False) == (node.get("topic") in inner)
        for field in ("exact", "sources", "nodes", "warnings"):
            assert after[field] == before[field]
        assert [(e["from"], e["to"]) for e in after["edges"]] == [
            (e["from"], e["to"]) for e in before["edges"]
        ]
    return outputs


def test_the_river(rig):
    stations = sensors.load(sorted(shared_data("logan-river").glob("*.csv")))
    values = {
        name: sent if WHOLE_RECORDINGS else sent[:900]
        for name, sent in sensors.values(stations).items()
    }
    sources = rig.topics(*(f"sensor-{name}" for name in values))
    *inner, output = rig.topics("readings", "means", "ranges", "fluctuation")
    rig.env |= PATIENT | {"RIVER_PREFIX": rig.named(""), "RIVER_STATIONS": ",".join(values)}

    def send(part):
        for topic, sent in zip(sources, values.values(), strict=True):
            rig.kafka.produce(topic, thirds(sent)[part])

    outputs = compare(rig, "river", "agents.river_grouped", sources, inner, output, send)
    assert len(outputs) >= 8


def test_the_ecg(rig):
    ward = patients.load([shared_data("mitbih")])
    if not WHOLE_RECORDINGS:
        ward = [p._replace(microvolts=p.microvolts[: int(150 * p.hz)]) for p in ward]
    names = ("ecg", "vitals", "beats", "intervals", "rhythms", "alerts")
    ecg, vitals, *inner, alerts = rig.topics(*names, partitions=2)
    rig.env |= PATIENT | {"FAUST_PROVENANCE_REGISTRY": shared_registry(), "ECG_PARTITIONS": "2"}
    rig.env["ECG_PREFIX"] = rig.named("")
    confluent = Confluent(shared_registry())
    feeds = [(vitals, "vital_signs", patients.vital_signs), (ecg, "packet", patients.packets)]

    def send(part):
        for topic, name, values_of in feeds:
            schema = json.loads((CHECKOUT / "schemas" / "ecg" / f"{name}.avsc").read_text())
            write = confluent.writer(topic, schema)
            for patient in ward:
                values = thirds(list(values_of(patient)))[part]
                rig.kafka.produce(topic, [Message(write(v), patient.name.encode()) for v in values])

    outputs = compare(rig, "ecg", "agents.ecg_grouped", [ecg, vitals], inner, alerts, send)
    assert len(outputs) >= 8
