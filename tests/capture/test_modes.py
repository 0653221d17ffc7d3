"""Faust's other ways of running. The app runs as it did, and what cannot be traced is a gap."""

import json
import sys
import urllib.request

import pytest

from provenance_plugin import Client
from provenance_plugin.local.process import Child, free_port
from tests.capture.masks import Sources, addresses, gap_kinds
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until

MODES = {
    "exactly_once": {"processing_guarantee": "exactly_once"},
    "threaded": {"producer_threaded": True},
    "no_acks": {"producer_acks": 0},
    "on_commit": {"stream_publish_on_commit": True},
}


@pytest.fixture(scope="module")
def client(module_rig):
    module_rig.serve()
    with Client(module_rig.broker, prefix=module_rig.name) as client:
        yield client


@pytest.fixture
def rig(module_rig, tmp_path):
    """Its own topics and app, which share the module's journal and service."""
    with Rig(module_rig.broker, tmp_path) as rig:
        rig.env["FAUST_PROVENANCE_PREFIX"] = module_rig.name
        yield rig


@pytest.mark.parametrize("mode", MODES)
def test_producer_modes(rig, client, mode):
    source, out = rig.topics("in", "out")
    sources = Sources(rig)
    sources.send(source, 15)
    rig.worker("tests.capture.apps.counter", env={"TEST_SETTINGS": json.dumps(MODES[mode])})
    outputs = rig.kafka.read(out, 15)
    for output in outputs:
        answer = client.why(output.address)
        assert (answer["exact"], addresses(answer)) == (True, sources.causes(output))

    def settled():
        answer = client.impact(sources.sent[1])
        return not answer["pending"] and answer

    impact = wait_until(settled)
    assert (impact["exact"], addresses(impact)) == (True, sources.effects(sources.sent[1], outputs))


def test_isolated_partitions(rig, client):
    source, out = rig.topics("in", "out", partitions=2)
    sources = Sources(rig)
    rig.wait_for_workers("app", rig.worker("tests.capture.apps.isolated"))
    sources.send(source, 15)
    assert {address.partition for address in sources.sent} == {0, 1}
    for output in rig.kafka.read(out, 15):
        answer = client.why(output.address)
        assert (answer["exact"], addresses(answer)) == (True, sources.causes(output))


def test_an_embedded_app_with_settings_discovery_tombstones_and_a_page(rig, client, tmp_path):
    first, second, out = rig.topics("in", "more", "out")
    port, env = free_port(), {**rig.env, "FAUST_PROVENANCE": "1"}
    command = [sys.executable, "-m", "tests.capture.apps.discovered", str(port)]
    program = Child("The program", command, tmp_path / "log", env=env, cwd=tmp_path)
    try:
        program.wait_for("Embedded and ready")
        (value,) = rig.kafka.produce(first, [Message(1, b"a")])
        rig.kafka.read(out, 1)
        (tombstone,) = rig.kafka.produce(second, [Message(None, b"a")])
        rig.kafka.read(out, 2)
        urllib.request.urlopen(f"http://127.0.0.1:{port}/ingest", timeout=30).close()
        outputs = rig.kafka.read(out, 3)
        answers = [client.why(output.address) for output in outputs]
    finally:
        program.kill()
    assert [output.value for output in outputs] == [b"1", None, b'"from a page"']
    assert all(output.headers[0] == ("from", b"settings") for output in outputs)
    assert [answer["exact"] for answer in answers] == [True] * 3
    assert list(map(addresses, answers)) == [{value}, {tombstone}, {outputs[2].address}]


@pytest.mark.parametrize("compiled", ["1", "0"])
def test_a_fault_in_capture_does_not_reach_the_app(rig, client, compiled):
    source, out = rig.topics("in", "out")
    sources = Sources(rig)
    worker = rig.worker("tests.capture.apps.sabotaged", env={"FAUST_PROVENANCE_COMPILED": compiled})
    sources.send(source, 2, "a")
    assert client.why(rig.kafka.read(out, 2)[1].address)["exact"]
    sources.send(source, 3, "a")
    outputs = rig.kafka.read(out, 5)
    assert [output.json["mask"] for output in outputs] == [1, 3, 7, 15, 31]
    assert gap_kinds(client.why(outputs[4].address)) == {"unstamped"}
    assert worker.stop() == 0
    assert worker.output().count("capture has failed") == 1
    assert "RuntimeError: planted" in worker.output()
