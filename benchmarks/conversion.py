"""Proactive against reactive conversion, on a real broker, worker and service.

    python -m benchmarks.conversion [RECORDS ...]

Four patients share a JSON topic, five samples to a record. Each figure comes from a provenance
service that was just started, with an empty index. Times are that process's CPU time, which a busy
machine disturbs less than it does the clock's. It exits with status 1 if the two kinds of
conversion ever answer differently. Linux only, since it reads /proc.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from provenance_plugin import Client
from provenance_plugin.local.kafka import Kafka
from tests.support.cluster import Message
from tests.support.rig import Rig

PATIENTS, PACKED, RATE = 4, 5, 100
RULES = ("count", "punctual", "time")
WARM_QUERIES = 9


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id of another process's CPU clock


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def cpu_until_idle(pid):
    before = -1.0
    while (now := cpu_seconds(pid)) > before + 0.08:
        before = now
        time.sleep(3)
    return now


def record_history(rig, records):
    """Runs the app over the whole topic. Gives the latest output of each rule, and a sample."""
    signal, *sinks = rig.topics("signal", *RULES)
    starts = range(0, records // PATIENTS * PACKED, PACKED)
    packets = (
        Message({"ts": start / RATE, "mv": list(range(start, start + PACKED))}, key=b"p%d" % n)
        for start in starts
        for n in range(PATIENTS)
    )
    sent = rig.kafka.produce(signal, packets)
    worker = rig.worker("benchmarks.conversion_app")
    count = starts.stop // 1000 * PATIENTS
    outputs = [rig.kafka.read(sink, count, timeout=1800)[-1].address for sink in sinks]
    worker.stop()
    return outputs, sent[len(sent) // 2 - 1]._replace(element=2)


def timed(pid, ask, address):
    started = cpu_seconds(pid)
    answer = ask(address)
    milliseconds = (cpu_seconds(pid) - started) * 1000
    if answer["status"] != "complete":
        sys.exit(f"The answer for {address} is {answer['status']}: {answer['gaps']}")
    return milliseconds, {**answer, "id": None, "as_of": None}


def measure(rig, mode, outputs, sample):
    env = {"FAUST_PROVENANCE_CONVERSION": mode, "FAUST_PROVENANCE_QUERY_SECONDS": "55"}
    agent = rig.serve(env=env)
    figures = {"CPU before any query, s": cpu_until_idle(agent.child.pid)}
    figures["memory before any query, MB"] = resident_mb(agent.child.pid)
    answers = []
    with Client(rig.broker, prefix=rig.name, timeout=60) as client:
        client.topology()
        questions = [
            (f"why, {rule}", client.why, o) for rule, o in zip(RULES, outputs, strict=True)
        ]
        for label, ask, address in [*questions, ("impact, all three", client.impact, sample)]:
            figures[f"first {label}, ms"], answer = timed(agent.child.pid, ask, address)
            again = [timed(agent.child.pid, ask, address)[0] for _ in range(WARM_QUERIES)]
            figures[f"later {label}, ms"] = statistics.median(again)
            answers.append(answer)
    agent.stop()
    return figures, answers


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("records", nargs="*", type=int, default=[8_000, 80_000])
    sizes = parser.parse_args().records
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder) / "kafka") as kafka:
        for records in sizes:
            with Rig(kafka.address, Path(folder)) as rig:
                history = record_history(rig, records)
                proactive, expected = measure(rig, "proactive", *history)
                reactive, answers = measure(rig, "reactive", *history)
            print(f"\n{f'{records:,} records':32}{'proactive':>12}{'reactive':>12}")
            for label in proactive:
                print(f"{label:32}{proactive[label]:12.1f}{reactive[label]:12.1f}", flush=True)
            if answers != expected:
                sys.exit("The answers differ.")


if __name__ == "__main__":
    main()
