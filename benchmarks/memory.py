"""The service's peak memory under many large queries at once, and under one huge one. Needs Linux.

Run it as `python -m benchmarks.memory`.
"""

import argparse
import asyncio
import json
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.cost import machine
from benchmarks.counter import batches
from benchmarks.scale.topics import ids_of
from provenance_plugin.formats.answer import entry_ranges
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.exchange import Exchange
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.settings import Topics
from tests.support.rig import Rig

AT_ONCE = 200
_HUGE, _LARGE = 0, 1
# So that no query escapes the measurement by being refused, or by running out of time.
_PATIENT = {"FAUST_PROVENANCE_MAX_QUERIES": str(AT_ONCE), "FAUST_PROVENANCE_QUERY_SECONDS": "900"}


def _keys(steps):
    """Every other step has one key, and every tenth of the last tenth has another."""
    keys = np.random.default_rng(1).integers(2, 1002, steps)
    keys[::2] = _HUGE
    keys[steps - steps // 10 + 1 :: 10] = _LARGE
    return keys


def _fill(broker, topic, count):
    kcat = f"kcat -b {broker} -P -t {topic} -X linger.ms=50 -X batch.size=65536"
    value = json.dumps({"amount": 12.5, "unit": "eur"})
    subprocess.run(f"yes '{value}' | head -n {count} | {kcat}", shell=True, check=True)


def _outcome(answer, truth):
    """Raises for an answer that is wrong, or is cut and does not say so."""
    if answer["error"]:
        assert "memory" in answer["error"], answer["error"]
        return "refused"
    entries = answer["derived" if "derived" in answer else "sources"]
    ranges = np.concatenate([np.empty((0, 2)), *(np.array(entry_ranges(e)) for e in entries)])
    assert (ranges[:, 0] == ranges[:, 1]).all()
    if answer["gaps"]:
        assert {gap["kind"] for gap in answer["gaps"]} == {"limit"}, answer["gaps"]
        assert np.isin(ranges[:, 0], truth).all()
        return "limit"
    assert np.array_equal(ranges[:, 0], truth)
    assert any(node.get("records") for node in answer["nodes"])
    return "complete"


async def _ask(rig, queries, truth):
    exchange = Exchange(Connection.to(rig.broker), Topics.named(rig.name))

    async def one(number, fields):
        query = {"id": f"{time.time()}-{number}", "values": True, "graph": "full", **fields}
        return _outcome(await exchange.ask(query["id"], json.dumps(query).encode(), 1000), truth)

    await exchange.open()
    try:
        return dict(Counter(await asyncio.gather(*(one(*each) for each in enumerate(queries)))))
    finally:
        await exchange.close()


def _peak(rig, service, queries, truth):
    process, started = Path(f"/proc/{service.child.pid}"), time.monotonic()
    (process / "clear_refs").write_text("5")  # starts the kernel's high-water mark again
    outcomes = asyncio.run(_ask(rig, queries, truth))
    peak_kb = int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1])
    return {"peak_mb": peak_kb / 1024, "seconds": time.monotonic() - started, **outcomes}


def measure(broker, folder, steps=10_000_000):
    """By case: `peak_mb`, `seconds`, and how many answers were complete, limited or refused."""
    keys = _keys(steps)
    huge, large = (np.flatnonzero(keys == key) for key in (_HUGE, _LARGE))
    with Rig(broker, folder) as rig:
        source, out, journal = rig.topics("in", "out", "journal")
        topic_ids = ids_of(broker, [source, out])
        rig.kafka.produce(journal, batches(keys, source, out, topic_ids))
        _fill(broker, source, steps)
        _fill(broker, out, steps)
        service = rig.serve(env=_PATIENT, wait=False)
        service.child.wait_for("Indexed the journal", 1200)
        service.wait_ready()

        def traces(truth, **fields):
            why = {"kind": "why", "record": f"{out}:0:{truth[-1]}", **fields}
            return why, why | {"kind": "impact", "record": f"{source}:0:{truth[0]}"}

        mixed = [*traces(large, packed=True), *traces(large)] * (AT_ONCE // 4)
        why, impact = traces(huge, packed=True)
        cases = {
            f"{AT_ONCE} queries of {len(large):,} records at once": (mixed, large),
            f"why of {len(huge):,}": ([why], huge),
            f"impact of {len(huge):,}": ([impact], huge),
            f"why of {len(huge):,}, not packed": (traces(huge)[:1], huge),
        }
        results = {"at rest": {"peak_mb": machine.resident_mb(service.child.pid)}}
        results |= {name: _peak(rig, service, *case) for name, case in cases.items()}
        service.stop()
        # What a query of ten times the size meets.
        small = _PATIENT | {"FAUST_PROVENANCE_MEMORY_MB": "77"}
        service = rig.serve("--data-dir", service.folder / "data", env=small)
        name = f"impact of {len(huge):,}, with a tenth of the budget"
        return results | {name: _peak(rig, service, [impact], huge)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    steps = parser.parse_args().steps
    print(machine.describe())
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder) / "kafka") as kafka:
        for name, figures in measure(kafka.address, Path(folder), steps).items():
            print(f"{name}: " + ", ".join(f"{what} {n:,.0f}" for what, n in figures.items()))


if __name__ == "__main__":
    main()
