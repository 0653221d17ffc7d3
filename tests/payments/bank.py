"""The payments example on two workers and three partitions, after a month and three bad records."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from provenance_plugin import Client
from provenance_plugin.demo import cardholders
from provenance_plugin.demo.payments import APP, Servers
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import addresses_in
from tests.payments.model import alerts_of
from tests.replay.support import PATIENT
from tests.support.cluster import Message
from tests.support.rig import Program, Rig
from tests.support.waiting import wait_until

TERMINALS = cardholders.terminals()


@dataclass
class Bank:
    rig: Rig
    client: Client
    servers: Servers
    service: Program
    # Values by their addresses, as Kafka has them. The transactions are in order of time.
    txns: dict[Address, Any]
    payments: dict[Address, Any]
    alerts: dict[Address, Any]
    stranger: Address  # from a terminal that the database lacks
    poison: Address  # has no amount, so `detect` raises
    garbled: Address  # on `alerts`, and not JSON

    @property
    def fault(self) -> dict[str, Any]:
        """The selection of what the faulty terminal sent while it was wrong."""
        since, until = cardholders.fault(next(iter(self.txns.values())))
        return {
            "topic": self.rig.named("txns"),
            "where": f'terminal_id == "{cardholders.FAULTY_TERMINAL}"',
            "time": "time",
            "since": since,
            "until": until,
        }

    @property
    def faulty(self) -> dict[Address, Any]:
        return {
            address: txn
            for address, txn in self.txns.items()
            if txn["terminal_id"] == cardholders.FAULTY_TERMINAL
            and self.fault["since"] <= txn["time"] < self.fault["until"]
        }

    def ids(self, entries: list[dict[str, Any]], values: dict[Address, Any]) -> set[Any]:
        return {values[at]["id"] for at in addresses_in(entries) if at in values}


@contextlib.contextmanager
def running_bank(rig: Rig, *serve: str, cards: int = 40) -> Iterator[Bank]:
    txns = cardholders.transactions(cards)
    model = alerts_of(txns, TERMINALS)
    source, enriched, raised = rig.topics("txns", "payments", "alerts", partitions=3)
    with contextlib.closing(Servers(rig.folder)) as servers:
        rig.env |= PATIENT | servers.env
        rig.env |= {"PAYMENTS_PREFIX": rig.named(""), "PAYMENTS_PARTITIONS": "3"}
        service = rig.serve("-A", APP, "--values", "all", *serve, wait=False)
        values = {"FAUST_PROVENANCE_CALLS": "values"}
        workers = [rig.worker(APP, env=values, wait=False) for _ in range(2)]
        for program in (servers, service, *workers):
            program.wait_ready()
        rig.wait_for_workers("payments", *workers)
        sent = rig.kafka.produce(source, [Message(txn, txn["card"].encode()) for txn in txns])
        payments = {record.address: record.json for record in rig.kafka.read(enriched, len(txns))}
        wait_until(lambda: rig.check() or set(servers.rows()) >= set(model), "the alerts' rows")
        alerts = {record.address: record.json for record in rig.kafka.read(raised, len(model))}
        with Client(rig.broker, prefix=rig.name, timeout=60) as client:
            # An agent that raises loses what it has buffered, so all else must be through first.
            for last in {address.partition: address for address in sent}.values():
                assert client.impact(last)["status"] == "complete"
            odd = txns[-1] | {"card": "C9999", "time": txns[-1]["time"] + 1}
            bad = [odd | {"id": -1, "terminal_id": "T999"}, odd | {"id": -2, "amount": None}]
            stranger, poison = rig.kafka.produce(source, [Message(txn, b"C9999") for txn in bad])
            [garbled] = rig.kafka.produce(raised, [Message(b"{half a rec", b"C9999")])
            wait_until(lambda: len(client.failures()["failures"]) >= 2, "the bad records to fail")
            by_address = dict(zip(sent, txns, strict=True))
            yield Bank(
                rig,
                client,
                servers,
                service,
                by_address,
                payments,
                alerts,
                stranger,
                poison,
                garbled,
            )
