"""Versions that capture does not support, really installed."""

import os
import subprocess
import sys

import pytest

from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.kafka.requests import NEGOTIATES
from provenance_plugin.local import programs
from tests.support.data import CHECKOUT
from tests.versions.pairs import python_with

OFF = "Provenance capture is off"
UNSUPPORTED = {
    "an early Faust": (
        (
            "faust-streaming==0.10.14",
            "aiokafka==0.8.1",
            "kafka-python==2.0.2",
            "mode-streaming==0.3.5",
        ),
        "pip install 'faust-streaming>=0.11.3,",
    ),
    "too late an aiokafka": (
        ("faust-streaming==0.11.3", "aiokafka==0.14.0"),
        "pip install 'aiokafka>=0.10,<0.13'",
    ),
}
DECLARING = """
import faust
from provenance_plugin import Provenance, last

for name in "ab":
    app = faust.App(name, broker="kafka://127.0.0.1:1")  # never started

    @app.agent(topic := app.topic("in"))
    async def agent(stream): ...

    prov = Provenance(app)
    prov.rule(agent, topic, last(3))
    prov.group("group", agent)
print(hasattr(faust.Table, "provenance_tap"))
"""


@pytest.mark.parametrize(("pins", "remedy"), UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_an_app_loads_after_one_warning_and_the_service_gives_the_remedy(pins, remedy, tmp_path):
    def python(*words):
        env = os.environ | programs.python_environment(CHECKOUT) | {"FAUST_PROVENANCE": "1"}
        command = [python_with(*pins), *words]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    app = python("-c", DECLARING)
    assert (app.returncode, app.stdout, app.stderr.count(OFF)) == (0, "False\n", 1), app.stderr
    assert remedy in app.stderr

    service = python("-m", "provenance_plugin", "serve", "--broker", "127.0.0.1:1")
    assert service.returncode == 1
    assert remedy in service.stderr
    assert "Traceback" not in service.stderr


@pytest.mark.skipif(NEGOTIATES, reason="It needs Kafka 3.9, which `python -m tests.versions` has")
def test_a_worker_runs_without_capture(rig, monkeypatch):
    python = python_with("faust-streaming==0.11.2", "aiokafka==0.10.0", "mode-streaming==0.4.1")
    monkeypatch.setattr(sys, "executable", str(python))
    words, totals = rig.topics("words", "totals")
    worker = rig.worker("tests.local.counter", wait=False)  # this Faust logs nothing, even "Ready"
    rig.kafka.produce(words, ["a", "a"])
    outputs = rig.kafka.read(totals, 2)
    assert [output.json for output in outputs] == [["a", 1], ["a", 2]]
    assert not any(name == HEADER for output in outputs for name, _ in output.headers)
    assert worker.output().count(f"{OFF}. faust-streaming 0.11.2 is not supported") == 1
    assert rig.kafka.ends(rig.named("journal")) == {}
