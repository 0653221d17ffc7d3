"""Measures what following calls costs, as speed relative to plain Faust, by CPU time."""

import argparse
import json
import os
import random
import statistics
import tempfile
from pathlib import Path

import redis

from benchmarks.cost import machine, overhead
from benchmarks.cost.__main__ import row, speed, table
from benchmarks.cost.loads import counting
from provenance_plugin import Client
from provenance_plugin.local import programs
from provenance_plugin.local.kafka import Kafka
from tests.support.data import CHECKOUT
from tests.support.environments import environment
from tests.support.redis_server import RedisServer
from tests.support.rig import Rig

KEYS, RECORDS = 1000, 10_000
# The client, and how many records there are for each send.
LOADS = {
    "GET, and send": ("asyncio", 1),
    "GET, and send 1 in 100": ("asyncio", 100),
    "Blocking GET, and send": ("blocking", 1),
}
MODES = ("names", "values")


def opentelemetry_packages():
    """Its instrumentation pins other versions than the tests', so it is installed apart."""
    pins = Path(__file__).with_name("opentelemetry.txt")
    python = environment("opentelemetry-redis", ["--requirement", pins], layer=True)
    [packages] = python.parent.parent.glob("lib/*/site-packages")
    return packages


def start_worker(rig, variant, otlp):
    rig.topics(f"{variant}-out")
    env = {"BENCH_WORKER": variant}
    if variant in MODES:
        env |= {"FAUST_PROVENANCE": "1", "FAUST_PROVENANCE_CALLS": variant}
    elif variant == "opentelemetry":
        env |= programs.python_environment(CHECKOUT, opentelemetry_packages())
        env["BENCH_OTLP"] = otlp
    return rig.worker("benchmarks.calls.app", capture=False, env=env, wait=False)


def compare(broker, folder, store, load, variants, scale, seed=0, check=False):
    client, every = LOADS[load]
    values, _ = counting(max(2, round(RECORDS * scale / 100)) * 100, random.Random(seed), KEYS)
    causes = [{n} for n in range(every - 1, len(values), every)]
    with Rig(broker, folder) as rig, overhead.collector() as otlp:
        rig.topics("in")
        rig.env |= {"BENCH_REDIS": store.url, "BENCH_CLIENT": client}
        rig.env["BENCH_SENDS_EVERY"] = str(every)
        workers = {variant: start_worker(rig, variant, otlp) for variant in variants}
        results = overhead.race(rig, workers, values, causes)
        if check:
            check_answers(rig, variants[1], len(causes) - 1, values[-1])
        return results


def check_answers(rig, mode, offset, value):
    """The worker that was timed did record its calls."""
    rig.serve()
    with Client(rig.broker, prefix=rig.name) as client:
        answer = client.why(f"{rig.named(f'{mode}-out')}:0:{offset}")
    assert [read["target"] for read in answer["external"]] == [f"profile:{value['k']}"]
    assert mode == "names" or rig.kafka.ends(rig.named("calls"))[0]


def spread(ratios):
    return statistics.median(ratios), f"{min(ratios):.3f} to {max(ratios):.3f}"


def run_redis(broker, folder, args):
    table("Load", "Plain, µs", "Names", "Range", "Values", "Range", "OpenTelemetry")
    with RedisServer(folder) as store, redis.Redis.from_url(store.url) as client:
        machine.pin(store.child.pid, machine.OTHER_CORE)
        profile = json.dumps({"country": "FI", "tier": "gold", "limit": 2500, "since": 2019})
        client.mset({f"profile:key-{n}": profile for n in range(KEYS)})
        for load in args.loads:
            place = broker, folder, store, load
            cells, runs = [], []
            for mode in MODES:  # in pairs, as benchmarks.cost has them
                pairs = [
                    compare(*place, ("plain", mode), args.scale, seed, check=not seed)
                    for seed in range(args.repeats)
                ]
                cells += spread([speed(pair, mode) for pair in pairs])
                runs += pairs
            if not args.no_baselines:
                traced = compare(*place, ("plain", "opentelemetry"), args.scale / 2)
                cells.append(speed(traced, "opentelemetry"))
            row(load, statistics.median(run["plain"]["cpu_us"] for run in runs), *cells)


def run_no_calls(broker, folder, args):
    table("Load with no calls", "Calls off, µs", "Speed with calls on", "Range")
    variants = ("calls-off", "capture")
    runs = [
        overhead.compare(broker, folder, "map", variants, args.scale, seed, checks=0)
        for seed in range(args.repeats)
    ]
    off, on = ([run[variant]["cpu_us"] for run in runs] for variant in variants)
    row("map", statistics.median(off), *spread([a / b for a, b in zip(off, on, strict=True)]))


PARTS = {"redis": run_redis, "no-calls": run_no_calls}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of records")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-baselines", action="store_true")
    args = parser.parse_args()
    print(f"{machine.describe()}, load average {os.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder) / "kafka") as kafka:
        machine.pin(kafka.brokers[0].child.pid, machine.OTHER_CORE)
        for part in args.only:
            PARTS[part](kafka.address, Path(folder), args)


if __name__ == "__main__":
    main()
