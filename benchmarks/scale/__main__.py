"""Measures the service on a fleet's shape, with a real broker, service and S3 server.

    python -m benchmarks.scale [history] [parts] [recoveries] [live] [memory] [capture]

history     ingest, size, memory and queries, at two sizes, with no archive and with one
parts       opening an archive of very many parts
recoveries  what each recovery of a large table adds to the index
live        the CPU of one replica and of two, while 10,000 records come each second
memory      peak memory under large queries
capture     what capture costs a worker, on each load

It needs Linux, and a machine with nothing else to do.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.cost import machine
from benchmarks.scale import live, parts, recoveries
from benchmarks.scale.history import History
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import signals_as_interrupts
from tests.support.rig import Rig
from tests.support.s3_server import S3Server

_PARTS = ("history", "parts", "recoveries", "live", "memory", "capture")
_OTHERS = {
    "memory": ["benchmarks.memory"],
    "capture": [
        "benchmarks.cost",
        "--only=overhead",
        "--no-baselines",
        "--no-commits",
        "--checks=200",
    ],
}


def show(figures):
    for title, figure in figures:
        print(f"  {title:68}{figure:>16}", flush=True)


def on_a_fleet(args, folder):
    with Kafka(folder / "kafka", java_options=("-Xmx1g",)) as kafka, S3Server(folder / "s3") as s3:
        os.environ.update(s3.env())
        for steps in args.steps if "history" in args.parts else ():
            print(f"\nA history of {steps:,} steps", flush=True)
            with Rig(kafka.address, folder) as rig:
                history = History(rig, steps)
                show(history.without_archive())
                show(history.with_archive(f"{s3.url}/{rig.name}"))
        for count in args.archived if "parts" in args.parts else ():
            print(f"\nAn archive of {count:,} parts", flush=True)
            with Rig(kafka.address, folder) as rig:
                show(parts.measure(rig, f"{s3.url}/{rig.name}", count))
        if "live" in args.parts:
            print("\nAt 10,000 records a second", flush=True)
            show(live.measure(kafka.address, folder, s3.url, args.seconds))


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", default=_PARTS, help="all, if none is named")
    parser.add_argument("--steps", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--archived", type=int, nargs="+", default=[300, 3000], help="parts")
    parser.add_argument("--recovered", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--seconds", type=int, default=120, help="for which CPU is counted, live")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(_PARTS)}")
    print(machine.describe())
    with signals_as_interrupts(), tempfile.TemporaryDirectory(prefix="scale-") as folder:
        if {"history", "parts", "live"} & set(args.parts):
            on_a_fleet(args, Path(folder))
        for size in args.recovered if "recoveries" in args.parts else ():
            print(f"\nA table of {size:,} keys", flush=True)
            show(recoveries.measure(Path(folder), size))
    for part in (part for part in args.parts if part in _OTHERS):
        subprocess.run([sys.executable, "-m", *_OTHERS[part]], check=True)


if __name__ == "__main__":
    main()
