"""Runs the tables of small apps in cases*.txt. One is for Python 3.14 alone."""

import sys
from pathlib import Path

import pytest

from provenance_plugin.analysis import describe, world

AGENT = "@app.agent(source)\nasync def main(stream):"


def cases(*files):
    texts = (Path(__file__).with_name(file).read_text() for file in files)
    found = [case.partition("\n")[::2] for text in texts for case in text.split("\n== ")[1:]]
    return pytest.mark.parametrize(
        ("heading", "text"), found, ids=[h.split(":")[0] for h, _ in found]
    )


@cases("cases.txt", *["cases_3_14.txt"] * (sys.version_info >= (3, 14)))
def test_case(write_app, monkeypatch, heading, text):
    check(write_app, monkeypatch, heading, text)


@cases("cases_calls.txt")
def test_case_with_client_libraries(write_app, monkeypatch, heading, text):
    check(write_app, monkeypatch, heading, text)


def check(write_app, monkeypatch, heading, text):
    text = text.replace("---", AGENT).replace("...>", f"{AGENT}\n    async for v in stream:")
    sample = write_app(text)
    expected = {"cell": [], "gap": [], "sink": [], "calls": []}
    for outcome in heading.partition(": ")[2].split(", "):
        word, *names = outcome.split()
        if word != "exact":
            expected[word] = sorted(names)

    def found():
        (pe,) = (pe for pe in describe(sample.app) if pe.name == sample.main.name)
        both = {"cell": pe.variables, "gap": pe.opaque, "sink": pe.sinks, "calls": pe.calls}
        return {word: sorted(" ".join(v.name for v in both[word]).split()) for word in both}

    assert found() == expected

    # The coarse reading of a large app may find more, but never less.
    monkeypatch.setattr(world, "FINE_LIMIT", 0)
    coarse = found()
    assert set(expected["gap"]) <= set(coarse["gap"])
    assert set(expected["cell"]) <= {*coarse["cell"], *coarse["gap"]}
    assert set(expected["sink"]) <= {*coarse["sink"], *coarse["gap"]}
    assert set(expected["calls"]) <= set(coarse["calls"])
