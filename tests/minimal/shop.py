"""Pipelines that keep more than their outputs need. Each sends to `out` under its own name."""

import os
import random
import sqlite3
import time
import uuid
from datetime import UTC, date, datetime

import faust

from tests.support.app import make_app, named

# Faust never acknowledges a reply, and would wait for that when it stops.
app = make_app(
    store=os.environ.get("STORE", "memory://"),
    topic_partitions=2,
    table_cleanup_interval=0.2,
    reply_create_topic=True,
    stream_wait_empty=False,
)
KEPT = int(os.environ.get("KEPT", "3"))


class Order(faust.Record):
    user: str
    amount: int


def topic(name, **options):
    return app.topic(named(name), **options)


out, totals = topic("out", key_type=str), topic("totals", key_type=str)
orders, changes, stamps = topic("orders", value_type=Order), topic("changes"), topic("stamps")
baskets, last_totals = app.Table("baskets", default=list), app.Table("last_totals", default=list)
recent, latest = app.Table("recent", default=list), app.Table("latest", default=list)
priced, kept = app.Table("priced", default=list), app.Table("kept", default=list)
seen, counts = app.Table("seen", default=int), app.Table("counts", default=int)
customers, tally = app.Table("customers", default=dict), app.Table("tally", default=int)
handed = app.channel()
pending = []
db = sqlite3.connect(":memory:")
db.execute("create table prices as select 1 as item, 10 as price union select 2, 20")


@app.agent(orders)
async def total(stream):
    async for order in stream.group_by(Order.user, topic=topic("by-user", value_type=Order)):
        baskets[order.user] = [*baskets[order.user], order.amount][-KEPT:]
        await totals.send(key=order.user, value=sum(baskets[order.user]))


@app.agent(topic("profiles", key_type=str))
async def profile(stream):
    async for user, fields in stream.items():
        customers[user] = customers[user] | fields
        await out.send(key="profile", value=user)


@app.agent(totals)
async def bill(stream):
    async for user, amount in stream.items():
        last_totals[user] = [*last_totals[user], amount][-2:]
        tier = customers[user].get("tier")
        await out.send(key="bill", value={"user": user, "totals": last_totals[user], "tier": tier})


@app.agent(topic("batched"))
async def batched(stream):
    async for numbers in stream.take(4, within=30):
        for number in numbers:
            await handed.send(value=number)
        await out.send(key="batched", value=max(numbers))


@app.agent(handed)
async def each_handed(stream):
    async for number in stream:
        pending.append(number)
        await out.send(key="handed", value=pending[-2:])


async def closed(key, numbers):
    await out.send(key="window", value=max(numbers))


windows = app.Table("windows", default=list, on_window_close=closed).tumbling(3600, expires=1)


@app.agent(topic("windowed"))
async def windowed(stream):
    async for number in stream:
        windows["all"] = [*windows["all"].current(), number]


ticked = []


@app.agent(topic("ticked"))
async def remember(stream):
    async for number in stream:
        ticked.append(number)


@app.timer(0.2)
async def report():
    if ticked and ticked[-1] < 0:
        await out.send(key="timer", value=ticked[-2:])
        ticked.append(0)


@app.agent(topic("levels"))
async def on_change(stream):
    async for level in stream:
        if level != seen["level"]:
            await changes.send(value=level, partition=0)
        seen["level"] = level


@app.agent(changes)
async def count(stream):
    async for _ in stream:
        counts["all"] += 1
        await out.send(key="count", value=counts["all"])


@app.agent(topic("stamped"))
async def stamp(stream):
    async for number in stream:
        recent["all"] = [*recent["all"], number][-2:]
        meta = {"at": datetime.now(UTC).isoformat(), "year": date.today().year}
        alert = {"id": str(uuid.uuid4()), "at": int(time.time()), "meta": meta}
        await stamps.send(value=alert | {"numbers": recent["all"]}, partition=0)


@app.agent(stamps)
async def forward(stream):
    async for alert in stream:
        await out.send(key="stamped", value={"id": alert["id"], "sum": sum(alert["numbers"])})


@app.agent(topic("noisy"))
async def noisy(stream):
    async for number in stream:
        latest["all"] = [*latest["all"], number]
        await out.send(key="noisy", value={"noise": random.random() + len(latest["all"])})


@app.agent(topic("items"))
async def price(stream):
    async for item in stream:
        (cost,) = db.execute("select price from prices where item = ?", (item,)).fetchone()
        priced["all"] = costs = [*priced["all"], cost][-2:]
        (dearer,) = db.execute(
            "select count(*) from prices where price > ?", (sum(costs) / 2,)
        ).fetchone()
        await out.send(key="price", value={"costs": costs, "dearer": dearer})


@app.agent(topic("tickets"))
async def ticket(stream):
    async for _ in stream:
        tally["all"] += 1
        yield tally["all"]


@app.agent(topic("asked"))
async def asker(stream):
    async for number in stream:
        kept["all"] = [*kept["all"], number][-1:]
        await out.send(key="asked", value=[kept["all"], await ticket.ask(number, partition=0)])
