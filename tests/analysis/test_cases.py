"""Runs the table of small apps in cases.txt."""

from pathlib import Path

import pytest

from provenance_plugin.analysis import describe

AGENT = "@app.agent(source)\nasync def main(stream):"
CASES = [
    case.partition("\n")[::2]
    for case in Path(__file__).with_name("cases.txt").read_text().split("\n== ")[1:]
]


@pytest.mark.parametrize(("heading", "text"), CASES, ids=[h.split(":")[0] for h, _ in CASES])
def test_case(write_app, heading, text):
    text = text.replace("---", AGENT).replace("...>", f"{AGENT}\n    async for v in stream:")
    sample = write_app(text)
    (pe,) = (pe for pe in describe(sample.app) if pe.name == sample.main.name)
    expected = {"cell": [], "gap": []}
    for outcome in heading.partition(": ")[2].split(", "):
        word, *names = outcome.split()
        expected[word] = sorted(names)
    found = {"cell": pe.variables, "gap": pe.opaque}
    for word, variables in found.items():
        assert sorted(" ".join(v.name for v in variables).split()) == expected[word], found
