"""Steps that are not one event: batches, timers, window closes, and state outside tables."""

import json
import os

from provenance_plugin import Provenance
from tests.support.app import make_app, named

# Faust never acknowledges a reply, and would wait for that when it stops.
app = make_app(
    store=os.environ["STORE"],
    table_cleanup_interval=0.2,
    reply_create_topic=True,
    stream_wait_empty=False,
)

numbers, inner, results = (app.topic(named(name)) for name in ("numbers", "inner", "results"))
requests = app.topic(named("requests"))

sums = app.Table("sums", default=int)
members = app.SetTable("members")
memory = {"total": 0}


async def returned(event):
    print(f"The changelog returned {event.value}.", flush=True)


highest = app.GlobalTable(
    "highest", default=int, partitions=1, recovery_buffer_size=1, on_changelog_event=returned
)


async def closed(key, total):
    await inner.send(value={"kind": "window", "key": key[0], "start": key[1][0], "total": total})


windows = app.Table("windows", default=int, on_window_close=closed).tumbling(1, expires=1)


@app.agent(numbers)
async def batch(stream):
    async for values in stream.filter(lambda number: number % 7).take(5, within=0.3):
        await inner.send(value={"kind": "batch", "values": values})


@app.agent(numbers)
async def count(stream):
    async for number in stream:
        sums["all"] += number
        windows[number % 2] += number
        members[number % 3].add(number % 10)
        await inner.send(value={"kind": "set", "members": sorted(members[number % 3])})


@app.timer(0.25)
async def tick():
    if "all" in sums:
        await inner.send(value={"kind": "timer", "sum": sums["all"]})


@app.agent(numbers)
async def remember(stream):
    async for number in stream:
        memory["total"] += number
        await inner.send(value={"kind": "saved", "total": memory["total"]})


@app.agent(numbers)
async def climb(stream):
    async for number in stream:
        # The worker's own earlier writes come back through the changelog, at any time.
        await inner.send(value={"kind": "global", "before": highest["all"]})
        highest["all"] = number


@app.agent(requests)
async def double(stream):
    async for number in stream:
        yield 2 * number


@app.agent(numbers)
async def ask(stream):
    async for number in stream:
        if number == 3:
            await inner.send(value={"kind": "reply", "double": await double.ask(number)})


@app.agent(inner)
async def publish(stream):
    async for value in stream:
        await results.send(value=value)


Provenance(app).group(
    "moments",
    *(batch, count, tick, remember, climb, ask, publish),
    discard=[inner],
    snapshot_every=40,
    save=lambda: json.dumps(memory).encode(),
    restore=lambda data: memory.update(json.loads(data)),
)
