"""A real worker's answers, beside what `check` foretold of them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import CHECKOUT
from tests.support.memory import addresses

APP = "tests.analysis.apps.monitor"
FILE = "tests/analysis/apps/monitor.py"
INPUTS = ("loads", "memory", "texts", "prices", "orders", "bids")


@pytest.fixture(scope="module")
def rig(module_rig):
    module_rig.topics(*INPUTS, *(f"{name}-out" for name in INPUTS))
    service = module_rig.serve(wait=False)
    module_rig.worker(APP)
    service.wait_ready()
    return module_rig


def why(rig, topic, values):
    """The addresses of the values, and the answer for the last one's output."""
    sent = rig.kafka.produce(rig.named(topic), values)
    last = rig.kafka.read(rig.named(f"{topic}-out"), len(values))[-1]
    return [address[:3] for address in sent], rig.cli("why", last.address, "--json").json


def line_of(text):
    lines = Path(CHECKOUT, FILE).read_text().split("\n")
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize(
    ("topic", "function"), [("loads", "psutil.cpu_percent"), ("memory", "psutil.virtual_memory")]
)
def test_a_trusted_function_that_opens_a_file_is_a_gap_from_the_first_step(rig, topic, function):
    _, answer = why(rig, topic, [1])
    [gap] = answer["gaps"]
    assert (answer["status"], gap["kind"], gap["variable"]) == ("partial", "opaque_state", function)
    assert (gap["file"], gap["line"]) == (FILE, line_of(function))
    assert not answer["assumptions"]


def test_imports_sinks_and_traced_calls_are_not_blamed_on_a_library(rig):
    sent, answer = why(rig, "texts", [1])
    assert (answer["status"], addresses(answer)) == ("complete", set(sent))
    assert "sqlparse.format" in [item.get("name") for item in answer["assumptions"]]
    impact = rig.cli("impact", ":".join(map(str, sent[0])), "--json").json
    assert [gap["variable"] for gap in impact["gaps"]] == ["log"]


def test_check_and_answers_agree_on_tables_of_models(rig):
    outcomes = {
        pe["name"].rpartition(".")[2]: pe["outcome"]
        for pe in rig.cli("check", "-A", APP, "--json").json["pes"]
    }
    prices, _ = why(rig, "prices", [{"item": "tea", "cents": n} for n in (1, 2, 3)])
    orders, answer = why(rig, "orders", ["tea"])
    assert (addresses(answer), answer["exact"]) == ({prices[-1], *orders}, True)
    assert outcomes["remember"] == outcomes["bill"] == "exact"

    bids, answer = why(rig, "bids", [{"item": "tea", "cents": n} for n in (1, 2, 3)])
    assert (addresses(answer), answer["exact"]) == (set(bids), False)
    assert outcomes["raise_bid"] == "superset"


HOOKED = """
import sys, faust, numpy, psutil
from provenance_plugin.capture import run, service, unexpected_io
app = faust.App("a", broker="kafka://127.0.0.1:1")
@app.agent()
async def main(stream):
    yield {}()
added = []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and added.append(event))
survey = service.survey_app(app)
unexpected_io.Watch(run.Capture(app, survey.pes, dict, print), survey).begin()
print(len(added))
"""


@pytest.mark.parametrize(("function", "hooks"), [("numpy.mean", 0), ("psutil.boot_time", 1)])
def test_only_an_app_that_trusts_an_unknown_library_is_watched(tmp_path, function, hooks):
    (tmp_path / "hooked.py").write_text(HOOKED.format(function))
    assert json.loads(subprocess.check_output([sys.executable, tmp_path / "hooked.py"])) == hooks
