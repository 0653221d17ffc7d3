"""How long a recall, a what-if and a backtest take, on a real broker, worker and service.

python benchmarks/incident.py [--records 1000000] [--cards 200] [--only recall|payments]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from provenance_plugin.demo import cardholders, payments
from provenance_plugin.demo.discard_scales import count_kept
from provenance_plugin.demo.stage import staged
from provenance_plugin.demo.traffic import Keyed
from provenance_plugin.formats.answer import entry_ranges
from provenance_plugin.local import programs
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import signals_as_interrupts

APP = "benchmarks.incident_app"
CARDS, REPEATS = 10_000, 3
BACKTESTED = 50_000


def count(entries):
    return sum(last - first + 1 for entry in entries for first, last in entry_ranges(entry))


def timed(work):
    """The median of a few, and the last result."""
    times = []
    for _ in range(REPEATS):
        began, result = time.monotonic(), work()
        times.append(time.monotonic() - began)
    return statistics.median(times), result


def live_rate(stage, output, total):
    """Of a worker on a backlog, from its first output to its last."""
    connection, began = stage.traffic.connection, None
    while (done := count_kept(connection, [output])) < total:
        stage.check()
        began = began or (done and (time.monotonic(), done))
        time.sleep(0.25)
    return (total - began[1]) / (time.monotonic() - began[0])


def backtest(stage, app, env, records, live):
    """The whole command, with an index that an earlier one has left, and then with none."""
    command = [*programs.COMMAND, "backtest", "-A", app, records, "--json", "--data-dir"]
    env = {**os.environ, **stage.settings, **env}

    def run(folder):
        done = subprocess.run([*command, stage.folder / folder], env=env, capture_output=True)
        answer = json.loads(done.stdout)
        assert (answer["status"], answer["changes"]) == ("complete", []), answer["gaps"]
        return count(answer["selected"])

    began, total = time.monotonic(), run("backtest")
    cold, (warm, _) = time.monotonic() - began, timed(lambda: run("backtest"))
    print(
        f"Backtest of {total:,} on {app}: {warm:.1f} s, {total / warm:,.0f} a second, "
        f"{total / warm / live:.2f} of a live worker's {live:,.0f}. With no index yet {cold:.1f} s"
    )


def recall(stage, size):
    stage.settings["BENCHMARK_PREFIX"] = stage.prefix
    purchases, balances = (stage.prefix + name for name in ("purchases", "balances"))
    stage.traffic.create_topics([purchases, balances])
    draw, terminals = random.Random(1), max(1, size // 10_000)
    for first in range(0, size, 100_000):
        values = (
            {"id": n, "terminal_id": f"T{n % terminals:03}", "amount": draw.randrange(1, 500)}
            for n in range(first, min(size, first + 100_000))
        )
        keyed = [Keyed(b"C%d" % draw.randrange(CARDS), value) for value in values]
        stage.traffic.send({purchases: keyed})
    stage.worker(APP)
    live = live_rate(stage, balances, size)
    stage.serve()
    stage.wait_ready()
    stage.impact(f"{purchases}:0:{size - 1}")
    select = {"topic": purchases, "where": 'terminal_id == "T000"'}
    seconds, answer = timed(lambda: stage.client.impact(select=select, packed=True))
    assert answer["status"] == "complete", answer["error"] or answer["gaps"]
    print(
        f"Impact of {count(answer['selected']):,} selected from {size:,}: {seconds:.1f} s, "
        f"{count(answer['derived']):,} derived records and {len(answer['cells']):,} cells"
    )
    tested = min(size, BACKTESTED)
    backtest(
        stage,
        APP,
        {},
        f"{purchases}:0:{size // 2 - tested // 2}-{size // 2 + tested // 2 - 1}",
        live,
    )


def backtest_payments(stage, cards):
    servers, txns = payments.start(stage), cardholders.transactions(cards)
    began = time.monotonic()
    payments.stream(stage, servers, txns)
    live = len(txns) / (time.monotonic() - began)
    stage.impact(f"{stage.prefix}txns:0:{len(txns) - 1}")
    select = {"topic": f"{stage.prefix}txns", "where": "amount < 6"}
    seconds, answer = timed(lambda: stage.client.whatif(select=select, drop=True))
    print(
        f"What-if that drops {count(answer['selected']):,} of {len(txns):,}: {seconds:.1f} s, "
        f"{answer['counts']}, gaps {sorted({gap['kind'] for gap in answer['gaps']})}"
    )
    env = servers.env | {"PAYMENTS_PREFIX": stage.prefix}
    backtest(stage, payments.APP, env, f"{stage.prefix}txns:0:0-{len(txns) - 1}", live)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument(
        "--cards", type=int, default=cardholders.CARDS, help="of the payments example"
    )
    parser.add_argument("--only", choices=("recall", "payments"))
    args = parser.parse_args()
    parts = {"recall": (recall, args.records), "payments": (backtest_payments, args.cards)}
    with signals_as_interrupts(), TemporaryDirectory() as folder, Kafka(Path(folder)) as kafka:
        for measure, size in [parts[args.only]] if args.only else parts.values():
            with staged(kafka.address) as stage:
                measure(stage, size)
    print(f"Load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
