"""`--format` and `--openlineage`, on a real worker whose records are meant to do harm."""

import csv
import http.server
import io
import json
import re
import subprocess
import threading
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from prov.model import ProvActivity, ProvDerivation, ProvDocument, ProvEntity

from tests.support.cluster import Message
from tests.support.waiting import wait_until

KEY = '=cmd|"/c calc"!A1\\'
NOTES = ["=1+1", "a;=1+1", '"]; evil -> x; //\\N &lt;', "\x1b[2J\r\n@SUM(1)", "é\ud800\u202e"]
MANY = 2100


@pytest.fixture(scope="module")
def shop(module_rig):
    rig = module_rig
    amounts, sums, audits = rig.topics("amounts", "sums", "audits")
    agent = rig.serve(wait=False)
    rig.worker("tests.web.apps.tally")
    values = [{"amount": -1, "note": note} for note in NOTES]
    others = [Message({"amount": n}, key=b"-1+1") for n in range(MANY)]
    rig.kafka.produce(amounts, [*(Message(value, key=KEY.encode()) for value in values), *others])
    rig.kafka.read(audits, len(values) + MANY)
    agent.wait_ready()

    def export(command, record, form, *more):
        result = rig.cli(command, record, "--format", form, *more)
        assert result.status == 0, result.err
        assert all(line.isprintable() for line in result.out.split("\n"))
        return result

    return SimpleNamespace(
        rig=rig, export=export, values=values, amounts=amounts, sums=sums, audits=audits
    )


def rows_of(text, **dialect):
    return list(csv.DictReader(io.StringIO(text), **dialect))


def test_csv_has_every_source_with_its_value(shop):
    result = shop.export("why", f"{shop.sums}:0:{len(NOTES) + MANY - 1}", "csv")
    rows = rows_of(result.out)
    assert [json.loads(row["value"])["amount"] for row in rows] == list(range(MANY))
    assert rows[0]["address"] == f"{shop.amounts}:0:{len(NOTES)}"
    assert {row["answer"] for row in rows} == {"exact"}
    assert result.err == ""


def test_csv_loses_nothing_and_holds_no_formula(shop):
    result = shop.export("why", f"{shop.audits}:0:4", "csv")
    rows = rows_of(result.out)
    assert [(json.loads(r["key"]), json.loads(r["value"])) for r in rows] == [
        (KEY, value) for value in shop.values
    ]
    for delimiter in ",;\t":
        cells = [c for row in csv.reader(io.StringIO(result.out), delimiter=delimiter) for c in row]
        assert not [cell for cell in cells if re.match(r"\s*[-=+@]", cell)]
    assert {row["answer"] for row in rows} == {"partial"}
    assert "Gap: " in result.err


def test_strict_fails_a_partial_answer_after_printing_it(shop):
    assert shop.rig.cli("why", f"{shop.sums}:0:4", "--strict", "--no-rules").status == 0
    result = shop.rig.cli("why", f"{shop.audits}:0:4", "--strict", "--format", "csv")
    assert (result.status, len(rows_of(result.out))) == (1, len(NOTES))
    assert "The answer is partial, and --strict was given." in result.err


def test_csv_of_an_impact_without_values(shop):
    rows = rows_of(shop.export("impact", f"{shop.amounts}:0:3", "csv", "--no-values").out)
    assert [row["address"] for row in rows] == [
        f"{topic}:0:{offset}" for topic in (shop.audits, shop.sums) for offset in (3, 4)
    ]
    assert "value" not in rows[0]


def derivations(document):
    labels = {entity.identifier: str(entity.label) for entity in document.get_records(ProvEntity)}
    return {(labels[d.args[0]], labels[d.args[1]]) for d in document.get_records(ProvDerivation)}


def test_prov_loads_and_says_what_came_from_what(shop):
    result = f"{shop.sums}:0:2"
    document = ProvDocument.deserialize(content=shop.export("why", result, "prov-json").out)
    assert derivations(document) == {(result, f"{shop.amounts}:0:{n}") for n in range(3)}
    assert len(list(document.get_records(ProvActivity))) == 3
    [source] = document.get_record(f"fp:record/{shop.amounts}/0/2")
    assert [json.loads(value) for value in source.value] == [shop.values[2]]
    known = {record.identifier for record in document.get_records() if record.is_element()}
    ends = {end for r in document.get_records() if r.is_relation() for end in r.args[:2]}
    assert ends <= known


def test_prov_of_a_partial_summary_keeps_its_gaps(shop):
    text = shop.export("impact", f"{shop.amounts}:0:1", "prov-json", "--graph", "summary").out
    document = ProvDocument.deserialize(content=text)
    [answer] = document.get_record("fp:answer")
    assert answer.get_attribute("fp:status") == {"partial"}
    assert "ledger" in "".join(answer.get_attribute("fp:caveat"))
    [sums] = document.get_record(f"fp:set/{shop.sums}/0/1")
    assert sums.get_attribute("fp:offsets") == {"1-4"}


def test_graphviz_draws_hostile_values_as_text(shop):
    dot = shop.export("why", f"{shop.audits}:0:4", "dot", "--graph", "full").out
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    svg = ElementTree.fromstring(drawn.stdout)
    texts = [element.text for element in svg.iterfind(".//{*}text")]
    assert json.dumps(shop.values[2], separators=(",", ":")) in texts
    # Five amounts and their steps, the cell, a sum, its step and the audit.
    assert len(svg.findall(".//{*}g[@class='node']")) == 14
    assert any(text.startswith("PARTIAL") for text in texts)


def test_mermaid_has_only_plain_characters_in_its_labels(shop):
    text = shop.export("why", f"{shop.audits}:0:4", "mermaid", "--graph", "full").out
    label = r'"(?:[A-Za-z0-9 .,_/-]|#\d+;|<br>)*"'
    statement = (
        rf"  (n\d+[(\[]+{label}[)\]]+|n\d+ -->\|{label}\| n\d+|verdict>{label}\]|style n\d+ \S+)"
    )
    head, *lines = text.splitlines()
    assert head == "flowchart LR"
    assert [line for line in lines if not re.fullmatch(statement, line)] == []
    shown = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), text)
    assert json.dumps(shop.values[2], separators=(",", ":")) in shown
    assert "PARTIAL" in shown


def test_an_error_prints_no_document(shop):
    missing = shop.rig.cli("why", f"{shop.sums}:0:99999", "--format", "dot", "--timeout", "0")
    both = shop.rig.cli("why", f"{shop.sums}:0:0", "--format", "csv", "--json")
    assert [(r.status, r.out) for r in (missing, both)] == [(1, "")] * 2
    assert "no offset 99999" in missing.err


@pytest.fixture
def collector():
    posts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append((self.path, self.headers["Authorization"], event))
            self.send_response({"/moved": 302, "/shut/": 403}.get(self.path[:6], 201))
            self.send_header("Location", "/sign-in")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", posts
        server.shutdown()


def test_openlineage_to_a_file_and_to_an_endpoint(shop, collector, tmp_path):
    file = tmp_path / "events.jsonl"
    assert shop.rig.cli("topology", "--openlineage", file).out == "Exported 4 events.\n"
    events = [json.loads(line) for line in file.read_text().splitlines()]
    adds = [event for event in events if event["job"]["name"] == "tests.web.apps.tally.add"]
    assert [event["eventType"] for event in adds] == ["START", "RUNNING"]
    kafka, own = f"kafka://{shop.rig.broker}", f"faust://{shop.rig.named('app')}"
    for side, topic in (("inputs", shop.amounts), ("outputs", shop.sums)):
        names = [(dataset["namespace"], dataset["name"]) for dataset in adds[0][side]]
        assert names == [(kafka, topic), (own, "totals")]

    address, posts = collector
    key = {"OPENLINEAGE_API_KEY": "k"}
    assert shop.rig.cli("topology", "--openlineage", f"http://{address}", env=key).status == 0
    assert [(path, auth, event["run"]) for path, auth, event in posts] == [
        ("/api/v1/lineage", "Bearer k", event["run"]) for event in events
    ]


def test_openlineage_ends_each_run_once(rig, tmp_path):
    rig.topics("amounts", "sums", "audits")
    service, worker = rig.serve(wait=False), rig.worker("tests.web.apps.tally")
    service.wait_ready()
    received = {}

    def export_with(*states):
        def has_them():
            apps = rig.cli("topology", "--json").json["apps"]
            return tuple(run["state"] for app in apps for run in app["runs"]) == states

        wait_until(has_them, f"runs that are {states}")
        assert rig.cli("topology", "--openlineage", tmp_path / "events").status == 0
        for event in map(json.loads, (tmp_path / "events").read_text().splitlines()):
            run = received.setdefault((event["job"]["name"], event["run"]["runId"]), set())
            if event["eventType"] != "RUNNING":
                run.add((event["eventTime"], event["eventType"]))

    export_with("live")
    worker.stop()
    worker.start()
    export_with("closed", "live")
    worker.kill()
    rig.worker("tests.exports.renamed").stop()
    export_with("closed", "lost", "closed")
    lives = [
        (job.split(".")[-1], *(kind for _, kind in sorted(run)))
        for (job, _), run in received.items()
    ]
    assert sorted(lives) == [
        ("add", "START", "ABORT"),
        ("add", "START", "COMPLETE"),
        ("audit", "START", "ABORT"),
        ("audit", "START", "COMPLETE"),
        ("forward", "START", "COMPLETE"),
    ]


def test_openlineage_says_when_nothing_arrived(shop, collector, tmp_path):
    address, _ = collector
    for target, reason in [
        (f"http://me:secret@{address}/shut", "took 0 of 4 events, then failed with HTTP 403"),
        (f"http://{address}/moved", "redirects"),
        (tmp_path / "no" / "folder", "Cannot write"),
    ]:
        result = shop.rig.cli("topology", "--openlineage", target)
        assert result.status == 1
        assert reason in result.err
        assert "secret" not in result.err
