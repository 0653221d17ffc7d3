"""The payments example, as its demo runs it, against a model that has no plugin."""

import contextlib
import io
import json
import os
import random
import re
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from provenance_plugin.demo import cardholders, payments
from provenance_plugin.demo.stage import staged
from provenance_plugin.formats.answer import addresses_in
from tests.payments.model import alerts_of
from tests.replay.support import PATIENT
from tests.support.data import CHECKOUT, WHOLE_RECORDINGS
from tests.support.rig import run_cli
from tests.support.waiting import wait_until

# The demo has more cards, with histories of the same length. TEST_WHOLE_RECORDINGS=1 uses them all.
CARDS = cardholders.CARDS if WHOLE_RECORDINGS else 70
WIDEST = 20


@pytest.fixture(scope="module")
def bank(broker):
    with staged(broker) as stage:
        stage.settings |= PATIENT
        servers = payments.start(stage)
        txns, alerts = payments.stream(stage, servers, cardholders.transactions(CARDS))
        yield SimpleNamespace(
            stage=stage,
            servers=servers,
            txns=txns,
            alerts=alerts,
            model=alerts_of(txns.values(), cardholders.terminals()),
            score=f"POST {servers.env['PAYMENTS_SCORER']}/score",
        )


@pytest.fixture(scope="module")
def whys(bank):
    return {alert["id"]: bank.stage.why(at, values=False) for at, alert in bank.alerts.items()}


def sources(bank, answer):
    return {bank.txns[address]["id"] for address in addresses_in(answer["sources"])}


def calls(answer):
    return {
        (call["agent"].split(".")[-1], call["operation"], call["system"], call["target"]): call[
            "count"
        ]
        for call in answer["external"]
    }


def test_the_app_raises_and_stores_the_alerts_of_the_model(bank):
    raised = {alert["id"]: (alert["score"], alert["reasons"]) for alert in bank.alerts.values()}
    assert raised == {name: (each.score, each.reasons) for name, each in bank.model.items()}
    assert set(bank.servers.rows()) == set(raised)
    assert len(bank.alerts) == len(raised) > 20
    assert {reasons[0] for _, reasons in raised.values()} == {"amount", "velocity", "score"}


def test_every_alert_is_complete_with_its_records_and_its_reads(bank, whys):
    lookup, score = (
        ("enrich", "read", "sqlite", "terminals"),
        ("detect", "read", "http", bank.score),
    )
    for name, expected in bank.model.items():
        answer, read = whys[name], calls(whys[name])
        assert (answer["status"], answer["gaps"]) == ("complete", []), name
        assert sources(bank, answer) >= expected.used, name
        assert set(read) == {lookup, score}, name
        assert read[lookup] >= len(expected.used), name


def test_no_answer_is_twenty_times_wider_than_what_its_alert_used(bank, whys):
    """An alert used its transactions, a lookup for each, and one score. `-s` prints the figures."""
    widths = {"records": [], "lookups": [], "scores": [], "records and reads": []}
    for name, expected in bank.model.items():
        found, used = len(sources(bank, whys[name])), len(expected.used)
        read = {system: count for (_, _, system, _), count in calls(whys[name]).items()}
        widths["records"].append(found / used)
        widths["lookups"].append(read["sqlite"] / used)
        widths["scores"].append(read["http"])
        widths["records and reads"].append((found + sum(read.values())) / (2 * used + 1))
    for kind, ratios in widths.items():
        print(f"{kind}: median {sorted(ratios)[len(ratios) // 2]:.2f}, widest {max(ratios):.2f}")
    assert max(widths["records"]) < WIDEST
    assert max(widths["records and reads"]) < WIDEST


def test_a_row_leads_to_its_causes_by_its_id_and_by_its_reference(bank, whys):
    for name, row in list(bank.servers.rows().items())[::4]:
        for question in ({"wrote": name}, {"address": row["reference"]}):
            answer = bank.stage.why(values=False, **question)
            assert answer["status"] == "complete", question
            assert sources(bank, answer) == sources(bank, whys[name]), question


def test_impact_names_the_alerts_and_the_writes_of_their_rows(bank):
    faulty = [at for at, txn in bank.txns.items() if txn["terminal_id"] == "T007"]
    rows = 0
    for address in faulty[::3] + random.Random(1).sample(list(bank.txns), 15):
        answer, number = bank.stage.impact(address), bank.txns[address]["id"]
        found = {
            bank.alerts[at]["id"] for at in addresses_in(answer["derived"]) if at in bank.alerts
        }
        assert (answer["status"], answer["gaps"]) == ("complete", []), address
        assert found == {name for name, each in bank.model.items() if number in each.used}
        written = calls(answer)
        assert written.pop(("store", "write", "sqlite", "alerts"), 0) == len(found), address
        assert list(written) == [("detect", "write", "http", bank.score)], address
        rows += len(found)
    assert rows > 5


def test_every_alert_is_verified_with_the_servers_stopped(bank):
    with bank.servers.stopped():
        for address in bank.alerts:
            answer = bank.stage.verify(address)
            assert answer["verified"], answer


def test_the_minimal_records_of_an_alert_are_among_those_that_it_used(bank):
    """Its score was asked for with the mean of all of its card's past, which few can stand for."""
    with bank.servers.stopped():
        for address, alert in list(bank.alerts.items())[::6]:
            minimal = bank.stage.why(address, values=False, minimal=True)["minimal"]
            assert minimal["reproduced"], minimal
            features = bank.model[alert["id"]].features
            assert features["trigger"] <= sources(bank, minimal) <= bank.model[alert["id"]].used


def test_the_topology_and_its_export_have_each_agents_systems(bank, tmp_path):
    text = run_cli("topology", env=bank.stage.settings).out
    assert "calls recorded with their values" in text
    assert re.search(r"agents.payments.detect\n(.*\n){3}.*calls +http \(.*payments.py:\d+\)", text)
    run_cli("topology", "--openlineage", tmp_path / "events", env=bank.stage.settings)
    found = {
        (event["job"]["name"].split(".")[-1], side, dataset["namespace"], dataset["name"])
        for event in map(json.loads, (tmp_path / "events").read_text().splitlines())
        for side in ("inputs", "outputs")
        for dataset in event[side]
        if "://" not in dataset["namespace"]
    }
    assert found == {
        ("enrich", "inputs", "sqlite", "terminals"),
        ("detect", "inputs", "http", "*"),
        ("detect", "outputs", "http", "*"),
        ("store", "outputs", "sqlite", "alerts"),
    }


def test_the_demo_tells_its_story_and_keeps_its_page(bank, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        commands = payments.explain(bank.stage, bank.servers, bank.txns, bank.alerts)
        monkeypatch.setattr(bank.stage, "check", interrupt)
        bank.stage.keep(commands)
    out = printed.getvalue()
    assert len(re.findall(r"^Complete", out, re.M)) == 3
    assert re.search(r"Read from sqlite by agents.payments.enrich:\n +\d+ x terminals\n", out)
    written = re.search(r"Written to sqlite by agents.payments.store:\n +(\d+) x alerts\n", out)[1]
    count, listed = re.search(r"Withdraw (\d+) rows? of .*\n((?:    A-.*\n)+)", out).groups()
    assert int(written) == int(count) == len(listed.splitlines())
    assert " is verified." in out
    with urllib.request.urlopen(re.search(r"^Web page: (\S+)$", out, re.M)[1]) as page:
        assert b"<title>faust-provenance" in page.read()


def test_the_manuals_commands_do_each_job(bank, tmp_path):
    """It sends a poison record, so it comes last."""
    page = (CHECKOUT / "docs" / "investigating.md").read_text()
    page = re.sub(r" (txns|alerts)\b", rf" {bank.stage.prefix}\1", page)
    why, recall, erasure, whynot, poison, failures, backtest = re.findall(
        r"^```sh\n(.*?)^```", page, re.S | re.M
    )
    env = bank.stage.settings | payments.shell_variables(bank.stage, bank.servers, bank.txns)
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}

    def run(block):
        done = subprocess.run(
            ["sh", "-ec", block], cwd=CHECKOUT, env=os.environ | env, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    txns, terminals = list(bank.txns.values()), cardholders.terminals()
    since, until = cardholders.fault(txns[0])
    faulty = sum(t["terminal_id"] == "T007" and since <= t["time"] < until for t in txns)
    assert re.search(r'^Complete.*profiles\["C\d+"\] = {"count"', run(why), re.S | re.M)
    assert re.search(
        rf"Selected: {faulty} records.\nComplete.*alerts: \d+ vanished", run(recall), re.S
    )
    assert f"subject's {sum(txn['card'] == 'C0012' for txn in txns)} records" in run(erasure)
    assert f"`amount > 8 * mean` was false, with amount = {txns[1827]['amount']}" in run(whynot)
    later = {f"A-{txn['id']}" for txn in txns if txn["time"] >= until}
    appeared = (alerts_of(txns, terminals, factor=5).keys() - bank.model.keys()) & later
    assert f"0 vanish and {len(appeared)} appear." in run(backtest)
    run(poison)
    wait_until(lambda: "raised TypeError at agents/payments.py" in run(failures), "the failure")


@pytest.mark.parametrize("option", [["--discard"], ["--data", "txns.csv"]])
def test_the_options_of_other_examples_are_refused(option):
    result = run_cli("demo", "payments", *option)
    assert (result.status, result.out) == (1, "")
    assert "are for the river and ecg examples" in result.err
