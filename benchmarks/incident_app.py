"""A running total for each card, sent on with every transaction, for benchmarks/incident.py."""

import os

import faust

PREFIX = os.environ["BENCHMARK_PREFIX"]
app = faust.App(
    f"{PREFIX}totals",
    broker=f"kafka://{os.environ['FAUST_PROVENANCE_BROKER']}",
    topic_partitions=1,
    topic_disable_leader=True,
    web_enabled=False,
    stream_recovery_delay=0.05,
    producer_linger=0.02,
)
balances, totals = app.topic(f"{PREFIX}balances"), app.Table("totals", default=int)


@app.agent(app.topic(f"{PREFIX}purchases", key_type=str))
async def add(stream):
    async for card, purchase in stream.items():
        totals[card] += purchase["amount"]
        await balances.send(key=card, value=totals[card])
