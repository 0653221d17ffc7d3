"""Five stateful agents in a chain, for benchmarks/replay.py."""

import asyncio
import json
import os
import time
from pathlib import Path

import faust

from provenance_plugin import Provenance

PREFIX = os.environ["BENCHMARK_PREFIX"]

app = faust.App(
    f"{PREFIX}chain",
    broker=f"kafka://{os.environ['FAUST_PROVENANCE_BROKER']}",
    store="rocksdb://",
    topic_partitions=1,
    topic_disable_leader=True,
    stream_recovery_delay=0.05,
    producer_linger=0.02,
)
topics = [app.topic(f"{PREFIX}stream-{n}") for n in range(6)]
# Short segments let Kafka compact the changelogs within the benchmark, as it would in time anyway.
compacted = {"segment.ms": "1000", "min.cleanable.dirty.ratio": "0.01"}


def stage(number):
    sums = app.Table(f"sums-{number}", default=int, extra_topic_configs=compacted)
    output = topics[number + 1]

    async def add(stream):
        async for key, record in stream.items():
            name = key.decode()
            sums[name] += record["level"]
            await output.send(key=key, value={**record, "level": sums[name] % 1000})
            if record["n"] % 10 == 9:
                sums[name] = 0

    return app.agent(topics[number], name=f"stage-{number}")(add)


every = os.environ.get("BENCHMARK_EVERY")
options = {"snapshot_every": int(every)} if every else {}
Provenance(app).group("chain", *map(stage, range(5)), discard=topics[1:5], **options)


async def watch_pauses(report):
    """Appends, for each second, the longest time between two turns of the event loop."""
    while True:
        longest, busiest, until = 0.0, 0.0, time.monotonic() + 1
        while (began := time.monotonic()) < until:
            worked = time.thread_time()
            await asyncio.sleep(0)
            longest = max(longest, time.monotonic() - began)
            busiest = max(busiest, time.thread_time() - worked)
        with Path(report).open("a") as file:
            print(json.dumps([time.time(), longest, busiest]), file=file)


if report := os.environ.get("BENCHMARK_PAUSES"):

    @app.task
    async def pauses():
        await watch_pauses(report)
