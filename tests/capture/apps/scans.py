"""Takes the first item of a table in each way. See tests/capture/masks.py for what `mask` is."""

import os

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app(store=os.environ["TEST_STORE"])
out = app.topic(named("out"))
users = app.Table("users")
visits = app.Table("visits", default=list).tumbling(10**9, key_index=True)
tags = app.SetTable("tags")


@app.agent(app.topic(named("fill")))
async def fill(stream):
    async for value in stream:
        for number in range(*value["numbers"]):
            key = f"k{number:05}"
            users[key] = {"masks": [value["mask"]]}
            visits[key] = [number]
            tags[key].add(number)
        await out.send(value=value)


@app.agent(app.topic(named("peek")))
async def peek(stream):
    async for _ in stream:
        taken = [bool(users)]
        for table in (users, visits, tags):
            taken += [next(iter(v)) for v in (table, table.keys(), table.values(), table.items())]
        await out.send(value=len(taken))


@app.agent(app.topic(named("mark")))
async def mark(stream):
    async for value in stream:
        for _, user in users.items():
            user["masks"].append(value["mask"])
            break
        await out.send(value=value)


@app.agent(app.topic(named("ask")))
async def ask(stream):
    async for value in stream:
        await out.send(value={"mask": value["mask"] + sum(users[value["key"]]["masks"])})


if os.environ["TEST_STORE"] == "memory://":
    Provenance(app).group("peeking", peek)
