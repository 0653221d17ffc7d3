"""Small agents with the troubles that an incident turns up. Each has an input of its own."""

import dbm.dumb
import os
from collections import deque

from tests.support.app import make_app, named

app = make_app(store="rocksdb://", stream_wait_empty=False)
LIMIT = int(os.environ.get("LIMIT", "100"))


def topic(name):
    return app.topic(named(name), key_type=str)


out, large, copies = topic("out"), topic("large"), topic("copies")
totals, blocked = app.Table("totals", default=int), app.Table("blocked", default=bool)
by_shop = app.Table("by_shop", default=int)
latest = deque(maxlen=100)
rates = dbm.dumb.open(os.environ["RATES"], "r")  # noqa: SIM115  (a client with no adapter)


def is_odd(order):
    if order["note"] == "gift":
        return False
    return order["amount"] % 2 == 1


@app.agent(topic("orders"))
async def add(stream):
    async for user, order in stream.items():
        by_shop["all"] += order["amount"]
        if blocked[user]:
            continue
        totals[user] += order["amount"]
        if totals[user] > LIMIT:
            await large.send(key=user, value={"user": user, "total": totals[user]})
            del totals[user]


@app.agent(topic("blocks"))
async def block(stream):
    async for user, _ in stream.items():
        blocked[user] = True


@app.agent(large)
async def report(stream):
    async for entry in stream:
        await out.send(key=entry["user"], value=entry["total"] * 2)


@app.agent(topic("filtered"))
async def keep(stream):
    async for order in stream.filter(lambda order: order["amount"] > 10):
        if not is_odd(order):
            continue
        await out.send(key="keep", value=order["amount"])


@app.agent(topic("batched"))
async def batch(stream):
    async for numbers in stream.take(2, within=60):
        if sum(numbers) > 10:
            await out.send(key="batch", value=sum(numbers))


@app.agent(topic("secrets"))
async def check(stream):
    async for secret in stream:
        if secret["pin"] == 0:
            await out.send(key="check", value=int(secret["name"]))


@app.agent(topic("readings"))
async def readings(stream):
    async for key, value in stream.items():
        latest.append(value)
        await copies.send(key=key, value=len(latest))


@app.agent(topic("trimmed"))
async def trimmed(stream):
    async for value in stream:
        await copies.send(key="trimmed", value=value)


@app.agent(topic("compacted"))
async def compacted(stream):
    async for key, value in stream.items():
        await copies.send(key=key, value=value)


@app.agent(topic("foreign"))
async def convert(stream):
    async for amount in stream:
        await copies.send(key="convert", value=amount * int(rates.get("usd", 2)))
