"""Measures what capture costs, on a local Kafka."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.cost import latency, machine, overhead, plot
from provenance_plugin.local.kafka import Kafka

BARE = ("filter", "map", "counter", "RocksDB counter")
QUERIES = ("stopped vehicle", "accident", "blackout", "anomaly")
BASELINES = ("uncompiled", "again", "opentelemetry", "annotation")
GROWTH = ("window of 10", "window of 100,000", "counter", "1,000,000 keys")


def text(cell):
    if isinstance(cell, str):
        return cell
    return f"{cell:.3g}" if cell < 100 else f"{cell:,.0f}"


def row(*cells):
    print(f"| {' | '.join(map(text, cells))} |", flush=True)


def table(*headings):
    print()
    row(*headings)
    print("|" + "---|" * len(headings))


def speed(results, variant):
    return results["plain"]["cpu_us"] / results[variant]["cpu_us"]


def run_overhead(broker, folder, args):
    table(
        "Load",
        "Plain, µs",
        "Capture",
        "Range",
        "Pure Python",
        "Plain again",
        "OpenTelemetry",
        "Annotation",
        "Added MB",
        "Journal, bytes",
        "Answers checked",
    )
    speeds = {}
    for load in args.loads or (*BARE, *QUERIES):
        pairs = [
            overhead.compare(broker, folder, load, ("plain", "capture"), args.scale, seed, checks)
            for seed, checks in enumerate([args.checks] + [0] * (args.repeats - 1))
        ]
        ratios = [speed(pair, "capture") for pair in pairs]
        speeds[load] = {"capture": statistics.median(ratios)}
        for variant in args.baselines:
            pair = overhead.compare(broker, folder, load, ("plain", variant), args.scale)
            speeds[load][variant] = speed(pair, variant)
        plain, captured = pairs[0]["plain"], pairs[0]["capture"]
        row(
            load,
            statistics.median(pair["plain"]["cpu_us"] for pair in pairs),
            speeds[load]["capture"],
            f"{min(ratios):.3f} to {max(ratios):.3f}",
            *(speeds[load].get(variant, "") for variant in BASELINES),
            captured["memory_mb"] - plain["memory_mb"],
            captured["journal_bytes"],
            f"{captured['checked']:,}",
        )
    if args.plot:
        plot.draw(speeds, args.plot)


def run_throughput(broker, folder, args):
    table("Load, alone on its core", "Plain, records/s", "Capture, records/s")
    for load in args.loads or (*BARE, *QUERIES):
        rates = {"plain": [], "capture": []}
        for variant in [*rates] * args.repeats:
            alone = overhead.compare(broker, folder, load, [variant], args.scale / 2, checks=0)
            rates[variant].append(alone[variant]["rate"])
        row(load, *(f"{min(each):,.0f} to {max(each):,.0f}" for each in rates.values()))


def run_growth(broker, folder, args):
    table("Load", "Capture", "Range")
    for load in GROWTH:
        pairs = [
            overhead.compare(broker, folder, load, ("plain", "capture"), args.scale, seed, 0)
            for seed in range(args.repeats)
        ]
        ratios = [speed(pair, "capture") for pair in pairs]
        row(load, statistics.median(ratios), f"{min(ratios):.3f} to {max(ratios):.3f}")


def run_state(broker, folder, args):
    table("Load", "Variant", "Speed", "Range")
    for load, variant in (("change", "capture"), ("counter", "snapshots")):
        pairs = (
            overhead.compare(broker, folder, load, ("plain", variant), args.scale, seed, checks)
            for seed, checks in enumerate([args.checks] + [0] * (args.repeats - 1))
        )
        ratios = [speed(pair, variant) for pair in pairs]
        row(load, variant, statistics.median(ratios), f"{min(ratios):.3f} to {max(ratios):.3f}")


def run_latency(broker, folder, args):
    full = overhead.compare(broker, folder, "map", ["plain"], args.scale / 2)["plain"]["rate"]
    table(f"The map at {full / 2:,.0f} records/s", "")
    for figure in latency.measure(broker, folder, full / 2, seconds=1, rounds=41).items():
        row(*figure)


PARTS = {
    "overhead": run_overhead,
    "throughput": run_throughput,
    "growth": run_growth,
    "state": run_state,
    "latency": run_latency,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--loads", nargs="+", choices=(*BARE, *QUERIES))
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of records")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of workers for each figure")
    parser.add_argument("--baselines", nargs="+", choices=BASELINES, default=BASELINES)
    parser.add_argument("--no-baselines", action="store_const", const=(), dest="baselines")
    parser.add_argument(
        "--checks",
        type=int,
        default=overhead.ALL,
        help="how many of a load's answers to check, evenly spread. By default, all",
    )
    parser.add_argument(
        "--no-commits",
        action="store_true",
        help="no worker commits while it is timed, since by chance that can slow it by a tenth",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    if args.checks < 1:
        parser.error("--checks must be at least 1.")
    if args.no_commits:
        os.environ["BENCH_NO_COMMITS"] = "1"
    print(f"{machine.describe()}, load average {os.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder) / "kafka") as kafka:
        machine.pin(kafka.brokers[0].child.pid, machine.OTHER_CORE)
        for part in args.only:
            PARTS[part](kafka.address, Path(folder), args)


if __name__ == "__main__":
    main()
