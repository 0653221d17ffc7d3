"""How doubt, cells and assumptions are shown, on answers written out here."""

import csv
import io
import json

import pytest

from provenance_plugin.cli import asking
from provenance_plugin.cli.main import main
from provenance_plugin.formats.answer import new_answer
from provenance_plugin.render.diagrams import to_dot, to_mermaid
from provenance_plugin.render.prov import to_prov_json
from provenance_plugin.render.spreadsheet import write_csv
from provenance_plugin.render.text import render_answer, render_records
from provenance_plugin.testing.pipeline import _certain

EPOCH = "1970-01-01T00:00:00.000Z"
OUT = {"topic": "out", "partition": 0}
CELL = {"app": "shop", "table": "totals", "key": "ann", "live": True}
STEPS = {
    "kind": "steps",
    "app": "shop",
    "pe": "(lost steps of shop)",
    "relay": False,
    "repeated": 0,
}


def record(offset):
    return {"offset": offset, "timestamp": 0, "key": None, "value": offset}


def impact(**fields):
    """As a service from before these fields gives it, unless they are passed."""
    source = {"id": "in:0", "topic": "in", "partition": 0, "count": 1, "ranges": [[7, 7]]}
    outputs = {"id": "out:0", **OUT, "count": 3, "ranges": [[1, 2], [5, 5]]}
    return new_answer(
        "q",
        "complete",
        as_of=0,
        roots=["in:0"],
        derived=[OUT | {"ranges": outputs["ranges"]}],
        nodes=[
            {"kind": "records", **source},
            {"kind": "records", **outputs, "records": [record(1), record(2), record(5)]},
            {"id": "pe", **STEPS, "count": 1, "lost": bool(fields)},
        ],
        edges=[
            {"from": "in:0", "to": "pe", "basis": "inferred"},
            {"from": "pe", "to": "out:0", "basis": "observed"},
        ],
        **fields,
    )


CRASHED = impact(
    doubtful=[OUT | {"ranges": [[5, 5]]}, OUT | {"ranges": [[2, 2]]}],
    cells=[
        CELL | {"key": None, "withheld": True, "live": False},
        CELL | {"window": [0, 60.0], "doubtful": True},
        CELL | {"key": "\x1b[2J"},
    ],
    settled=False,
    widened_by=[{"message": "A run died.", "remedy": "Stop it gently.", "file": "a.py", "line": 3}],
    assumptions=[{"kind": "pure_call", "message": f"f{n} is pure."} for n in range(7)],
)


def test_the_tree_marks_doubt_and_cuts_long_lists():
    assert render_answer(CRASHED).splitlines() == [
        "Complete, and may hold more than the causes: 3 derived records (2 doubtful), as of "
        f"{EPOCH}.",
        "",
        "in:0:7",
        "└─ (lost steps of shop)  [inferred]",
        "   └─ out:0:1-2,5  3 records  (2 doubtful)",
        f"         1  {EPOCH}  1",
        f"         2  {EPOCH}  2  (doubtful)",
        f"         5  {EPOCH}  5  (doubtful)",
        "",
        f'Cell: totals["ann"] of shop, {EPOCH} to 1970-01-01T00:01:00.000Z, may still depend on it'
        " (doubtful).",
        'Cell: totals["\\u001b[2J"] of shop still depends on it.',
        "Cell: totals[(withheld)] of shop no longer depends on it.",
        "Not settled: more may come of this record.",
        "Wider because: A run died. (a.py:3) Stop it gently.",
        *(f"Assumed: f{n} is pure." for n in range(5)),
        "Assumed: 2 more assumptions. See --json.",
    ]


@pytest.mark.parametrize("render", [render_answer, to_dot, to_mermaid, to_prov_json])
def test_every_format_shows_doubt_only_where_the_answer_has_it(render):
    for word in ("doubtful", "Assumed", "Wider because"):
        assert (word in render(CRASHED), word in render(impact())) == (True, False)


@pytest.mark.parametrize(
    ("answer", "marks"), [(CRASHED, ["false", "true", "true"]), (impact(), ["false"] * 3)]
)
def test_csv_has_doubt_in_its_last_column(answer, marks):
    file = io.StringIO()
    write_csv(answer, file, lambda *_: [])
    rows = list(csv.reader(io.StringIO(file.getvalue())))
    assert rows[0][-4:] == ["timestamp", "key", "value", "doubtful"]
    assert [row[-1] for row in rows[1:]] == marks


def test_prov_has_the_doubtful_offsets_and_every_assumption():
    document = json.loads(to_prov_json(CRASHED))
    assert document["entity"]["fp:set/out/0/1"]["fp:doubtful"] == "2,5"
    assert document["activity"]["fp:pe"]["fp:lost"] is True
    assert sum("Assumed" in line for line in document["entity"]["fp:answer"]["fp:caveat"]) == 7


def test_find_marks_an_aborted_record():
    records = [record(1) | {"address": "a:0:1", "aborted": True}, record(2) | {"address": "a:0:2"}]
    shown = render_records(new_answer("q", "complete", records=records))
    assert shown == f"a:0:1  {EPOCH}  (aborted)  1\na:0:2  {EPOCH}  2"


def test_the_fixture_refuses_doubtful_records():
    assert _certain(impact(doubtful=[]))["derived"]
    with pytest.raises(AssertionError, match="2 doubtful"):
        _certain(CRASHED)


@pytest.mark.parametrize(
    ("command", "answer", "status"),
    [
        ("impact", CRASHED, 0),
        ("impact", CRASHED | {"status": "partial"}, 1),
        ("verify", new_answer("q", "complete", verified=True), 0),
        ("verify", new_answer("q", "complete", verified=False), 1),
    ],
)
def test_strict_needs_a_complete_and_verified_answer(monkeypatch, capsys, command, answer, status):
    monkeypatch.setattr(asking, "ask", lambda *_, **__: answer)
    assert main([command, "in:0:7", "--json", "--strict"]) == status
    assert json.loads(capsys.readouterr().out) == answer
    assert main([command, "in:0:7", "--json"]) == 0


@pytest.mark.parametrize("output", [[], ["--format", "prov-json"]])
def test_rules_is_sent_only_to_turn_them_off(monkeypatch, output):
    sent = []
    monkeypatch.setattr(asking, "ask", lambda _, **fields: sent.append(fields) or impact())
    for flags in ([], ["--no-rules"]):
        assert main(["impact", "in:0:7", *output, *flags]) == 0
    assert [fields.get("rules", "absent") for fields in sent] == ["absent", False]
