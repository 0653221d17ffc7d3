"""Ways of writing a step that the generator does not have. cases.txt explains its form."""

import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.flow.bench import Bench

CASES = dict(
    case.split("\n", 1)
    for case in Path(__file__).with_name("cases.txt").read_text().split("\n== ")[1:]
)
CELLS = {"a": ("a", 0, 1), "b": ("b", 0, 2), "c": ("c", 0, 3), "b1": ("b", 1, 4)}
APP = """
import logging
log = logging.getLogger(__name__)
events, loads, out, other = map(app.topic, ("events", "loads", "out", "other"))
a, b, c = (app.Table(name, default=int) for name in "abc")
{module}
@app.agent(loads)
async def load(stream):
    async for name, key, value in stream:
        {{"a": a, "b": b, "c": c}}[name][key] = value
@app.agent(events)
async def agent(stream):
{before}
    async for e in stream:
{body}
"""


def answer_to(body, module="", before="", events=({"x": 7},)):
    parts = {"body": textwrap.indent(body, " " * 8), "before": textwrap.indent(before, " " * 4)}
    inputs = [*(("loads", cell) for cell in CELLS.values()), *(("events", e) for e in events)]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), APP.format(module=module, **parts), inputs)
    answer, sources = bench.why("out")
    assert answer["status"] == "complete", answer["gaps"]
    named = {list(CELLS)[offset] if topic == "loads" else offset for topic, offset in sources}
    return named, answer["widened_by"], len(bench.failures)


@pytest.mark.parametrize("title", CASES)
def test_case(apart, title):
    module, _, body = CASES[title].rpartition("---\n")
    expected = title.rpartition(":")[2].split()
    named, widened_by, failures = apart(answer_to, body, module)
    assert (named, failures) == ({0, *expected} - {"?"}, 0)
    unsure = [each for each in widened_by if each["kind"] == "flow"]
    assert unsure or "?" not in expected
    assert all(each["file"].endswith(".py") and each["line"] for each in unsure)
    assert not unsure or "?" in expected or title.startswith(("a buffer", "a default", "an array"))


DIFFERENCE = "await out.send(value=e['x'] - last)\nlast = 6 // e['x']"
KEPT = {"local": {"before": "last = 0"}, "global": {"module": "last = 0", "before": "global last"}}


def difference(kept, values, body=DIFFERENCE):
    return answer_to(body, **KEPT[kept], events=[{"x": x} for x in values])


@pytest.mark.parametrize("kept", KEPT)
def test_a_variable_that_each_step_overwrites_has_one_cause(apart, kept):
    assert apart(difference, kept, [1, 2, 3, 4]) == ({2, 3}, [], 0)


def test_a_step_that_fails_before_it_overwrites_a_global_leaves_the_old_cause(apart):
    named, widened_by, failures = apart(difference, "global", [1, 2, 0, 0, 4])
    assert (named, failures) == ({1, 2, 3, 4}, 2)
    assert [each["kind"] for each in widened_by] == ["variable"]


@pytest.mark.parametrize("kept", KEPT)
def test_a_variable_that_some_steps_leave_alone_keeps_its_history(apart, kept):
    body = "await out.send(value=last)\nif e['x'] == 1:\n    last = e['x']"
    named, widened_by, _ = apart(difference, kept, [1, 2, 3], body)
    assert (named, [each["kind"] for each in widened_by]) == ({0, 1, 2}, ["variable"])


def through_an_alias():
    body = "other.append(e)\nawait out.send(value=other)\nkept = e"
    return answer_to(body, "kept = []\nother = kept", "global kept", [1, 2, 3])


def test_overwriting_a_name_does_not_empty_its_first_object(apart):
    assert apart(through_an_alias)[0] == {0, 1, 2}


def counted():
    body = "handled += 1\nlog.info('%d', handled)\nawait out.send(value=e)"
    return answer_to(body, "handled = 0", "global handled", [1, 2, 3])


def test_a_global_that_is_only_logged_is_no_cause(apart):
    assert apart(counted) == ({2}, [], 0)
