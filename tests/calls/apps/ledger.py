"""Agents that use SQLite, Redis and a web service, each with a topic in and a topic out."""

import asyncio
import json
import os
import sqlite3
import time

import aiohttp
import redis
import redis.asyncio
import requests

import provenance_plugin
from tests.support.app import make_app, named

app = make_app()
SERVICE = os.environ["LEDGER_SERVICE"]
db = sqlite3.connect(os.environ["LEDGER_DB"])
db.execute("CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, amount, note)")
blocking = redis.Redis.from_url(os.environ["LEDGER_REDIS"])
cache = redis.asyncio.Redis.from_url(os.environ["LEDGER_REDIS"], decode_responses=True)


class Fallback:
    def factor(self):
        return 1.0


FALLBACK = Fallback()
if os.environ.get("LEDGER_HINTS"):
    provenance_plugin.Provenance(app).constant(FALLBACK)

NAMES = ("book", "file", "count", "gather", "batch", "rate", "large", "stamp", "tally", "audit")
ins = {name: app.topic(named(name)) for name in NAMES}
booked, filed, counted, gathered, batched, rated, measured, stamped, tallied, audited = (
    app.topic(named(f"{name}-out")) for name in NAMES
)


@app.agent(ins["book"])
async def book(stream):
    async for entry in stream:
        try:
            with db:
                db.execute(
                    "INSERT INTO entries VALUES (?, ?, ?)",
                    (entry["id"], entry["amount"], provenance_plugin.reference()),
                )
        except sqlite3.IntegrityError:
            await booked.send(value={"duplicate": entry["id"]})
        else:
            await booked.send(value={**entry, "reference": provenance_plugin.reference()})


@app.agent(ins["file"])
async def file(stream):
    async for document in stream:
        await cache.set(document["key"], json.dumps(document["body"]))
        await filed.send(value=document["key"])


@app.agent(ins["count"])
async def count(stream):
    loop = asyncio.get_running_loop()
    async for name in stream:
        first = await loop.run_in_executor(None, blocking.incr, f"count:{name}")
        second = await asyncio.to_thread(blocking.incr, f"count:{name}")
        await counted.send(value=[first, second])


@app.agent(ins["gather"])
async def gather(stream):
    async with aiohttp.ClientSession() as session:

        async def fetch(path):
            async with session.get(f"{SERVICE}/{path}", params={"key": "planted"}) as response:
                return (await response.json())["n"]

        async for paths in stream:
            await gathered.send(value=await asyncio.gather(*map(fetch, paths)))


@app.agent(ins["batch"])
async def batch(stream):
    async for names in stream.take(3, within=600):
        numbers = [requests.get(f"{SERVICE}/{name}", timeout=30).json()["n"] for name in names]
        await batched.send(value=numbers)


@app.agent(ins["rate"])
async def rate(stream):
    async for order in stream:
        try:
            factor = float(await cache.get(f"rate:{order['currency']}"))
        except Exception:
            factor = FALLBACK.factor()
        await rated.send(value=order["amount"] * factor)


@app.agent(ins["large"])
async def large(stream):
    async for key in stream:
        await measured.send(value=bool(await cache.get(key)))


@app.agent(ins["stamp"])
async def stamp(stream):
    async for key in stream:
        await stamped.send(value=[await cache.get(key), time.time()])


@app.agent(ins["tally"])
async def tally(stream):
    async for amount in stream:
        total = int(await cache.get("tally:all") or 0) + amount
        await cache.set("tally:all", total)
        await tallied.send(value=total)


@app.agent(ins["audit"])
async def audit(stream):
    async for number in stream:
        rows = db.execute("SELECT name FROM staff WHERE grade >= ? ORDER BY name", (number,))
        first = rows.fetchone()
        await asyncio.sleep(0.4)
        await audited.send(value=[first, *rows])
