"""Capture beside OpenTelemetry's instrumentation of aiokafka."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.local import programs
from tests.replay.support import PATIENT, client
from tests.support.cluster import Message
from tests.support.data import CHECKOUT
from tests.support.environments import environment

APP = "tests.capture.apps.instrumented"


@pytest.fixture(scope="module")
def run(module_rig):
    rig, pins = module_rig, Path(__file__).with_name("opentelemetry.txt")
    python = environment("opentelemetry", ["--requirement", pins], layer=True)
    [packages] = python.parent.parent.glob("lib/*/site-packages")
    rig.env |= programs.python_environment(CHECKOUT, packages) | PATIENT
    source, _, out, signed = rig.topics("in", "middle", "out", "signed")
    service, worker = rig.serve("-A", APP, wait=False), rig.worker(APP)
    rig.wait_for_workers("app", worker)
    # The first header is another topic's stamp, as an app without capture would copy it.
    rig.kafka.produce(source, [Message(n, headers=[(HEADER, b"copied")]) for n in range(1, 6)])
    rig.kafka.read(out, 5), rig.kafka.read(signed, 5)
    worker.stop(), service.wait_ready()
    with client(rig) as asker:

        def verify(name):
            record = rig.kafka.read(rig.named(name))[-1]
            assert {"traceparent", "message-id"} <= dict(record.headers).keys()
            return asker.ask({"kind": "verify", "record": str(record.address)})

        yield SimpleNamespace(rig=rig, worker=worker, verify=verify)


def test_only_the_apps_own_sends_have_spans(run):
    spans = re.findall(r"SPAN (.+)", run.worker.output())
    sent_to = ("middle", "out", "signed", "app-totals-changelog")
    assert sorted(spans) == sorted(f"{run.rig.named(name)} send" for name in sent_to * 5)
    for name in ("journal", "snapshots"):
        records = run.rig.kafka.read(run.rig.named(name), 1)
        assert not any(record.headers for record in records)


@pytest.mark.parametrize("topic", ["middle", "out"])
def test_verify_leaves_out_the_headers_that_are_added_beneath_the_app(run, topic):
    verdict = run.verify(topic)
    assert (verdict["verified"], verdict["identical"]) == (True, True), verdict["message"]
    assert verdict["message"].endswith("not compared: message-id, traceparent.")


def test_verify_still_compares_the_agents_own_headers(run):
    verdict = run.verify("signed")
    assert not verdict["verified"]
    assert (verdict["difference"]["part"], verdict["difference"]["field"]) == ("headers", "signer")
