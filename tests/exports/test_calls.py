"""How calls and variables are shown, on answers written out here."""

import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from prov.model import ProvDocument

from provenance_plugin.formats.answer import new_answer
from provenance_plugin.render.diagrams import to_dot, to_mermaid
from provenance_plugin.render.prov import to_prov_json
from provenance_plugin.render.spreadsheet import write_csv
from provenance_plugin.render.text import render_answer
from provenance_plugin.render.topology import render_topology

HOSTILE = '=1+1;=2"]; a -> b\x1b[2J\n}}<b>'
WRITE = {"operation": "write", "agent": "shop.save", "app": "shop"}
KEYS = [f"seen:{n}" for n in range(40)]
TALLY = {"name": "tally", "file": "shop.py", "line": 19}


def external(system, count, targets):
    about = {"system": system, "count": count, "targets": targets}
    return {"id": f"external:{system}", "kind": "external", **about}


IMPACT = new_answer(
    "q",
    "complete",
    roots=["in:0"],
    derived=[],
    external=[
        *(WRITE | {"system": "redis", "target": k, "count": n + 1} for n, k in enumerate(KEYS)),
        WRITE | {"system": "sqlite", "target": HOSTILE, "count": 2, "doubtful": True},
        WRITE | {"system": "http", "target": None, "withheld": True, "count": 3, "agent": "@x"},
    ],
    nodes=[
        {"id": "in:0", "kind": "records", "topic": "in", "partition": 0}
        | {"count": 1, "ranges": [[7, 7]]},
        {"id": "pe", "kind": "steps", "app": "shop", "pe": "shop.save", "relay": False}
        | {"count": 40, "repeated": 0},
        {"id": "v", "kind": "variables", "app": "shop", "table": "(variables)", "count": 1}
        | {"keys": ["a0c9ef442c"], "scanned": False, "variables": [TALLY]},
        external("redis", 40, KEYS[:5]),
        external("sqlite", 1, [HOSTILE]),
        external("http", 2, []),
    ],
    edges=[
        {"from": cause, "to": effect, "basis": "observed"}
        for cause, effect in [
            ("in:0", "pe"),
            ("v", "pe"),
            *(("pe", end) for end in ("v", "external:redis", "external:sqlite", "external:http")),
        ]
    ],
)


def test_the_tree_names_each_system_and_cuts_a_long_list():
    escaped = '=1+1;=2"]; a -> b\\x1b[2J\\n}}<b>'
    assert render_answer(IMPACT).splitlines() == [
        "Complete, and may hold more than the causes: 0 derived records and 825 outside writes "
        "(2 doubtful).",
        "",
        "in:0:7",
        "└─ shop.save, 40 steps",
        "   │  through variables: tally (shop.py:19)",
        "   ├─ http: 2 targets (withheld)",
        "   ├─ redis: seen:0 and 39 more",
        f"   └─ sqlite: {escaped}",
        "",
        "Written to http by @x:",
        "  3 x (withheld)",
        "Written to redis by shop.save:",
        *(f"  {n + 1} x seen:{n}" for n in range(39, 34, -1)),
        "  ... 35 more targets. See --format csv.",
        "Written to sqlite by shop.save:",
        f"  2 x {escaped}  (doubtful)",
    ]


@pytest.mark.parametrize("render", [render_answer, to_dot, to_mermaid, to_prov_json])
def test_every_format_names_a_variable_and_not_its_id(render):
    text = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), render(IMPACT))
    assert "tally (shop.py:19)" in text
    assert "a0c9ef442c" not in text


@pytest.mark.parametrize("fetch", [None, lambda *_: []])
def test_csv_has_a_row_for_each_target_and_no_formula(fetch):
    file = io.StringIO()
    write_csv(
        IMPACT | {"derived": [{"topic": "o", "partition": 0, "ranges": [[1, 1]]}]}, file, fetch
    )
    record, *rows = csv.DictReader(io.StringIO(file.getvalue()))
    assert (record["address"], record["system"], record["doubtful"]) == ("o:0:1", "", "false")
    assert list(record)[-1] == "doubtful"
    assert [row["target"] and json.loads(row["target"]) for row in rows] == [*KEYS, HOSTILE, ""]
    assert [(row["count"], row["doubtful"]) for row in rows[-2:]] == [("2", "true"), ("3", "false")]
    assert {(row["address"], row["operation"], row["answer"]) for row in rows} == {
        ("", "write", "complete")
    }
    for delimiter in ",;\t":
        cells = [
            c for row in csv.reader(io.StringIO(file.getvalue()), delimiter=delimiter) for c in row
        ]
        assert not [cell for cell in cells if re.match(r"\s*[-=+@]", cell)]


def test_diagrams_draw_a_target_as_text():
    dot = to_dot(IMPACT).encode()
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=True)
    svg = ElementTree.fromstring(drawn.stdout)
    assert len(svg.findall(".//{*}g[@class='node']")) == len(IMPACT["nodes"])
    assert repr(HOSTILE)[1:-1] in [element.text for element in svg.iterfind(".//{*}text")]
    hexagons = re.findall(r'^  n\d+\{\{"(?:[\w .,/-]|#\d+;|<br>)*"\}\}$', to_mermaid(IMPACT), re.M)
    assert len(hexagons) == 3


def test_prov_derives_every_write_from_the_record():
    text = to_prov_json(IMPACT)
    ProvDocument.deserialize(content=text)
    document = json.loads(text)
    derived = document["wasDerivedFrom"].values()
    assert {each["prov:usedEntity"] for each in derived} == {"fp:record/in/0/7"}
    writes = [document["entity"][each["prov:generatedEntity"]] for each in derived]
    assert [write.get("fp:target") for write in writes] == [*KEYS, HOSTILE, None]
    assert (writes[-2]["fp:doubtful"], writes[-1]["fp:withheld"]) == (True, True)


def test_the_topology_has_each_agents_systems_and_untraced_writes():
    pe = {"name": "shop.save", "kind": "window", "inputs": [], "outputs": [], "tables": []}
    pe |= {"variables": [], "opaque": []}
    app = {"app": "shop", "runs": [], "pes": [pe]}

    def lines(app):
        answer = new_answer("q", "complete", apps=[app], journal={"skipped": 0})
        return render_topology(answer).splitlines()

    assert lines(app) == ["shop: 0 workers running"]  # as an older service gives it
    pe |= {"calls": [TALLY | {"name": "redis"}], "sinks": [TALLY | {"name": "influx"}]}
    assert lines(app | {"calls": "values"}) == [
        "shop: 0 workers running, calls recorded with their values",
        "└─ window shop.save",
        "      calls     redis (shop.py:19)",
        "      untraced  writes to influx (shop.py:19)",
    ]
