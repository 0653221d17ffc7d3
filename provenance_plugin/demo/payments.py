"""`demo payments`: what did an alert read, and which rows must go after a terminal's fault?"""

import argparse
import contextlib
import json
import sqlite3
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from provenance_plugin.bundled import bundle_root
from provenance_plugin.demo import cardholders
from provenance_plugin.demo.stage import DemoRunner, say, show, staged, step
from provenance_plugin.demo.traffic import Keyed
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.times import iso_time
from provenance_plugin.local import programs
from provenance_plugin.local.process import LOOPBACK, Child, free_port
from provenance_plugin.render.replay import render_verify
from provenance_plugin.render.text import counted
from provenance_plugin.settings import variable

APP = "agents.payments"
_TOPICS = ("txns", "payments", "alerts")
_STORED_SECONDS = 300

# Records' values by their addresses.
RecordValues = Mapping[Address, Any]


class Servers:
    """What the app calls: its scoring service, and its database. `env` leads the app to them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self._database = folder / "payments.db"
        cardholders.create_database(self._database)
        self.env = {
            "PAYMENTS_SCORER": f"http://{LOOPBACK}:{self._port}",
            "PAYMENTS_DB": str(self._database),
            "PAYMENTS_REDIS": "",
        }
        self.scorer = self._launch()

    def wait_ready(self) -> None:
        self.scorer.wait_for("Running on")

    def close(self) -> None:
        self.scorer.kill()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.scorer.kill()
        aside = self._database.rename(self._database.with_suffix(".aside"))
        yield
        aside.replace(self._database)
        self.scorer = self._launch()
        self.wait_ready()

    def rows(self) -> dict[str, sqlite3.Row]:
        """The alerts that the app has stored, by their ids."""
        with contextlib.closing(sqlite3.connect(self._database)) as db:
            db.row_factory = sqlite3.Row
            return {row["id"]: row for row in db.execute("SELECT * FROM alerts")}

    def _launch(self) -> Child:
        command = [sys.executable, "-m", f"{APP}_scorer", str(self._port)]
        env = programs.python_environment(bundle_root())
        log = self._folder / "scorer.log"
        return Child("The scoring service", command, log, env=env, cwd=self._folder)


def run(args: argparse.Namespace) -> None:
    with staged(args.broker) as stage:
        servers = start(stage)
        txns, alerts = stream(stage, servers, cardholders.transactions())
        commands = explain(stage, servers, txns, alerts)
        if args.keep:
            env = shell_variables(stage, servers, txns)
            stage.keep(["topology", f"find {stage.prefix}alerts", *commands], env)


def shell_variables(stage: DemoRunner, servers: Servers, txns: RecordValues) -> dict[str, str]:
    """What docs/investigating.md needs: the app's own settings, and the terminal's bad days."""
    days = (iso_time(time * 1000)[:10] for time in cardholders.fault(next(iter(txns.values()))))
    prefix = {"PAYMENTS_PREFIX": stage.prefix}
    return servers.env | prefix | dict(zip(("SINCE", "UNTIL"), days, strict=True))


def start(stage: DemoRunner) -> Servers:
    with step("Started the payments app with FAUST_PROVENANCE=1, its scorer, and the service"):
        servers = stage.stack.enter_context(contextlib.closing(Servers(stage.folder)))
        stage.traffic.create_topics(stage.prefix + topic for topic in _TOPICS)
        env = servers.env | {"PAYMENTS_PREFIX": stage.prefix, "PAYMENTS_PARTITIONS": "1"}
        stage.serve("-A", APP, env=env)
        stage.worker(APP, env | {variable("CALLS"): VALUES})
        servers.wait_ready()
        stage.wait_ready()
    return servers


def stream(
    stage: DemoRunner, servers: Servers, txns: Sequence[cardholders.Txn]
) -> tuple[RecordValues, RecordValues]:
    """Sends the transactions, and gives them and their alerts once those are in the database."""
    cards = len({txn["card"] for txn in txns})
    with step(f"Streamed {counted(len(txns), 'transaction')} of {counted(cards, 'card')}"):
        records = [Keyed(txn["card"].encode(), txn) for txn in txns]
        sent = stage.traffic.send({f"{stage.prefix}txns": records})
        deadline = time.monotonic() + _STORED_SECONDS
        while f"A-{txns[-1]['id']}" not in (rows := servers.rows()):
            stage.check()
            servers.scorer.check()
            if time.monotonic() > deadline:
                raise ProvenanceError(
                    f"The app stopped at {counted(len(rows), 'alert')}. "
                    f"Check that Kafka at {stage.traffic.connection} is still running."
                )
            time.sleep(0.2)
        alerts = stage.traffic.read(f"{stage.prefix}alerts", len(rows))
    return sent, {address: json.loads(value) for address, value in alerts.items()}


def explain(
    stage: DemoRunner, servers: Servers, txns: RecordValues, alerts: RecordValues
) -> list[str]:
    """Asks each question, and gives the commands that would."""
    terminal, rows = cardholders.FAULTY_TERMINAL, servers.rows()
    address = max(
        alerts, key=lambda at: (alerts[at]["terminal_id"] == terminal, alerts[at]["amount"])
    )
    alert = alerts[address]
    say(f"\nOf {counted(len(alerts), 'alert')}, one is {_described(alert)}. Why?")
    show(why := f"why {address} --no-values", stage.why(address, values=False))

    say(f"\nIts row holds the reference {rows[alert['id']]['reference']}, which `why` takes.")
    say("Anything that was written in the row will do too:")
    wrote = f"why --wrote {alert['id']} --no-values"
    show(wrote, stage.why(wrote=alert["id"], values=False))

    faulty = next(at for at, txn in txns.items() if f"A-{txn['id']}" == alert["id"])
    say(f"\nTerminal {terminal} sent that amount in cents. What did the transaction affect?")
    answer = stage.impact(faulty)
    show(impact := f"impact {faulty}", answer)
    spoilt = [alerts[at] for at in addresses_in(answer["derived"]) if at in alerts]
    say(f"\nWithdraw {counted(len(spoilt), 'row')} of {len(rows)} from the table alerts:")
    for each in spoilt:
        say(f"    {_described(each)}")

    say("\nWith the scorer stopped and the database moved away, does the alert still follow?")
    with servers.stopped():
        verdict = render_verify(stage.verify(address))
    say(f"\n$ faust-provenance verify {address}\n{verdict}")
    return [why, wrote, impact, f"verify {address}"]


def _described(alert: dict[str, Any]) -> str:
    return (
        f"{alert['id']}: {alert['amount']:,.2f} on card {alert['card']} at {alert['merchant']}, "
        f"for its {' and '.join(alert['reasons'])}"
    )
