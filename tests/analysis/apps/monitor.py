"""Agents whose verdicts only a worker can confirm."""

import asyncio
import os
import sqlite3

import faust
import psutil
import sqlparse

from tests.support.app import make_app, named


class Price(faust.Record):
    item: str
    cents: int


app = make_app()
prices = app.topic(named("prices"), value_type=Price)
latest = app.Table("latest", value_type=Price)
highest = app.Table("highest", value_type=Price)
db = sqlite3.connect(":memory:")


@app.agent(app.topic(named("loads")))
async def with_load(stream):
    async for value in stream:
        await app.send(named("loads-out"), value=[value, psutil.cpu_percent()])


@app.agent(app.topic(named("memory")))
async def with_memory(stream):
    async for value in stream:
        memory = await asyncio.to_thread(psutil.virtual_memory)
        await app.send(named("memory-out"), value=[value, memory.total])


@app.agent(app.topic(named("texts")))
async def tidy(stream):
    async for value in stream:
        import colorsys  # noqa: F401

        text = sqlparse.format(f"select {value}", keyword_case="upper")
        with open(os.devnull, "a") as log:  # noqa: PTH123
            log.write(text)
        await app.send(named("texts-out"), value=db.execute(text).fetchone())


@app.agent(prices)
async def remember(stream):
    async for price in stream:
        latest[price.item] = Price(price.item, price.cents)
        await app.send(named("prices-out"), value=price.cents)


@app.agent(app.topic(named("orders")))
async def bill(stream):
    async for item in stream:
        await app.send(named("orders-out"), value=latest[item].cents)


@app.agent(app.topic(named("bids"), value_type=Price))
async def raise_bid(stream):
    async for bid in stream:
        best = highest[bid.item].cents if bid.item in highest else 0
        highest[bid.item] = Price(bid.item, max(best, bid.cents))
        await app.send(named("bids-out"), value=best)
