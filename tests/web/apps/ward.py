"""The tally, with packed samples under a rule, a group, and an agent that uses a database."""

import sqlite3

import provenance_plugin
from provenance_plugin import Provenance, between
from provenance_plugin.typed import each, typed_topic
from tests.support.app import named
from tests.web.apps.tally import app

strips = typed_topic(app, named("strips"), elements=each("mv", start="ts", rate="hz"))
peaks, numbers, doubles, pairs = (
    app.topic(named(name)) for name in ("peaks", "numbers", "doubles", "pairs")
)
halves = app.Table("halves", default=int)
recent, lasts = app.Table("recent", default=list), app.topic(named("lasts"))
visits, bills = app.topic(named("visits")), app.topic(named("bills"))

db = sqlite3.connect(":memory:")
db.execute("create table fees as select 20 as fee")
db.execute('create table "<img src=x onerror=alert(1)>" (id, total)')


@app.agent(strips)
async def watch(stream):
    async for key, strip in stream.items():
        for index, mv in enumerate(strip["mv"]):
            if mv > 100:
                await peaks.send(key=key, value={"ts": strip["ts"] + index / strip["hz"]})


@app.agent(numbers)
async def double(stream):
    async for number in stream:
        await doubles.send(value={"n": number["n"], "twice": 2 * number["value"]})


@app.agent(doubles)
async def pair(stream):
    async for doubled in stream:
        halves[doubled["n"] // 2] += doubled["twice"]
        if doubled["n"] % 2:
            await pairs.send(value={"sum": halves[doubled["n"] // 2]})


@app.agent(numbers)
async def last_two(stream):
    async for number in stream:
        recent["all"] = [*recent["all"], number["value"]][-2:]
        await lasts.send(value=recent["all"])


@app.agent(visits)
async def bill(stream):
    owed = 0
    async for visit in stream:
        (fee,) = db.execute("select fee from fees").fetchone()
        owed += fee * visit["hours"]
        db.execute('insert into "<img src=x onerror=alert(1)>" values (?, ?)', (visit["id"], owed))
        await bills.send(value={"owed": owed, "reference": provenance_plugin.reference()})


prov = Provenance(app)
prov.rule(watch, strips, between(1.2, 0, time="ts", per_key=True, lateness=0))
prov.group("pairing", double, pair, discard=[doubles])
