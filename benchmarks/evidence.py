"""How fast `serve --keep-evidence` works through a backlog. Run `python -m benchmarks.evidence`."""

import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.cost import machine
from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.local.kafka import Kafka
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until


def measure(broker, folder, records=1000, users=50):
    """Each record is a user's total so far, at a rate that a call reads."""
    with Rig(broker, folder) as rig:
        orders, alerts, *_ = rig.topics("orders", "alerts", "numbers", "pairs")
        with closing(sqlite3.connect(rates := folder / "rates.db")) as db, db:
            db.execute("CREATE TABLE rates AS SELECT 'eur' AS name, 3 AS rate")
        env = {"RATES": str(rates), "FAUST_PROVENANCE_CALLS": "values"}
        rig.wait_for_workers("app", worker := rig.worker("tests.evidence.app", env=env))
        sent = (Message({"amount": 1, "in": "eur"}, b"u%d" % (n % users)) for n in range(records))
        rig.kafka.produce(orders, sent)
        rig.kafka.read(alerts, records)
        worker.stop()
        service = rig.serve("--archive", (folder / "archive").as_uri(), "--keep-evidence", alerts)
        kept = folder / "archive" / "evidence" / alerts / "0"

        def files():
            return [file for file in kept.glob("[0-9]*.json") if "provisional" not in file.name]

        before, started = len(files()), time.monotonic()
        cpu = machine.cpu_seconds(service.child.pid)
        wait_until(lambda: len(files()) == records, "the files", 900)
        seconds, cpu = time.monotonic() - started, machine.cpu_seconds(service.child.pid) - cpu
        for file in files():
            evidence, offset = (
                json.loads(file.read_text())["evidence"],
                int(file.name.split(".")[0]),
            )
            found = [address.offset for address in addresses_in(evidence["sources"])]
            assert (found, evidence["lacks"]) == (
                list(range(offset % users, offset + 1, users)),
                [],
            )
        return {
            "files_a_second": (records - before) / seconds,
            "cpu_ms": 1000 * cpu / (records - before),
            "bytes": sum(file.stat().st_size for file in files()) / records,
        }


if __name__ == "__main__":
    print(machine.describe())
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder) / "kafka") as kafka:
        print(measure(kafka.address, Path(folder)))
