"""A last-five list and a running sum, for benchmarks/minimal.py."""

import os

import faust

PREFIX = os.environ["BENCHMARK_PREFIX"]
app = faust.App(
    f"{PREFIX}minimal",
    broker=f"kafka://{os.environ['FAUST_PROVENANCE_BROKER']}",
    topic_partitions=1,
    topic_disable_leader=True,
    web_enabled=False,
    stream_recovery_delay=0.05,
)
lists, sums = app.topic(f"{PREFIX}lists"), app.topic(f"{PREFIX}sums")
recent, totals = app.Table("recent", default=list), app.Table("totals", default=int)


@app.agent(app.topic(f"{PREFIX}readings"))
async def last_five(stream):
    async for key, value in stream.items():
        recent[key] = [*recent[key], value][-5:]
        await lists.send(key=key, value=recent[key])


@app.agent(app.topic(f"{PREFIX}amounts"))
async def total(stream):
    async for key, value in stream.items():
        totals[key] += value
        await sums.send(key=key, value=totals[key])
