"""Agents that replay must not trust, or must not let loose. Each has an input topic of its own."""

import asyncio
import ctypes
import os
import random
import socket
import time
from datetime import date
from pathlib import Path

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app()

inner, results = app.topic(named("inner")), app.topic(named("results"))
plain = app.topic(named("plain"))
balances = app.Table("balances", default=int)
seen = app.Table("seen", default=int)

FACTOR = int(os.environ.get("FACTOR", "2"))
NOTE = os.environ.get("NOTE", "")


def replaying():
    return os.environ["FAUST_PROVENANCE"] == "0"


def source(name):
    return app.topic(named(name))


@app.agent(source("clock"))
async def clock(stream):
    async for _ in stream:
        await inner.send(value={"from": "clock", "now": time.time()})


@app.agent(source("calendar"))
async def calendar(stream):
    async for _ in stream:
        await inner.send(value={"from": "calendar", "modern": date.today().year > 2000})


@app.agent(source("dice"))
async def dice(stream):
    async for _ in stream:
        await inner.send(value={"from": "dice", "roll": random.random()})


@app.agent(source("loaded"))
async def loaded(stream):
    async for _ in stream:
        await inner.send(value={"from": "loaded", "roll": random.random() < 2})


@app.agent(source("scaled"))
async def scaled(stream):
    async for number in stream:
        await inner.send(value={"from": "scaled", "amounts": [number, number * FACTOR]})
        await plain.send(value={"from": "scaled", "amounts": [number, number * FACTOR]})


@app.agent(source("noted"))
async def noted(stream):
    async for number in stream:
        await inner.send(value={"from": "noted", "short": len(NOTE) < number})


@app.agent(source("sleeper"))
async def sleeper(stream):
    async for _ in stream:
        await asyncio.sleep(3600 if replaying() else 0)
        await inner.send(value={"from": "sleeper"})


@app.agent(source("fault"))
async def fault(stream):
    async for how in stream:
        if replaying():
            while how == "spin":
                pass
            if how == "wait":
                await asyncio.Event().wait()
            if how == "crash":
                ctypes.string_at(0)
            if how == "eat":
                bytearray(1 << 30)
            if how == "raise":
                raise ValueError(how)
        await inner.send(value={"from": how})


@app.agent(source("effect"))
async def effect(stream):
    async for how, target in stream:
        if how == "connect":
            socket.create_connection(("127.0.0.1", target)).close()
        elif how == "write":
            with Path(target).open("a") as file:
                file.write("once\n")
        await inner.send(value={"from": how})


@app.agent(source("native"))
async def native(stream):
    async for _ in stream:
        made = ctypes.CDLL(None).socket(int(socket.AF_INET), int(socket.SOCK_STREAM), 0)
        await inner.send(value={"from": "native", "allowed": made >= 0})


@app.agent(source("race"), concurrency=2)
async def race(stream):
    async for amount in stream:
        balance = balances["one"]
        await asyncio.sleep(0.3)
        balances["one"] = balance + amount
        await inner.send(value={"from": "race", "balance": balances["one"]})


@app.agent(source("local"))
async def local(stream):
    total = 0
    async for number in stream:
        total += number
        await inner.send(value={"from": "local", "total": total})


@app.agent(source("alone"))
async def alone(stream):
    async for word in stream:
        seen[word] += 1
        await plain.send(value={"from": "alone", "count": seen[word]})


@app.agent(inner)
async def publish(stream):
    async for value in stream:
        await results.send(value=value)


members = [agent for agent in app.agents.values() if agent is not alone]
Provenance(app).group("hazards", *members, discard=[inner], snapshot_every=2)
