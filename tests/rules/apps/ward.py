"""Agents with rules. Each output lists the inputs that it really used, by their `n`."""

import os
from collections import defaultdict

import faust

from provenance_plugin import Provenance, between, last, where
from tests.support.app import make_app, named


class Vitals(faust.Record):
    n: int
    ts: float
    systolic: int
    bed: str


COUNT = int(os.environ.get("WARD_COUNT", "3"))

app = make_app(topic_partitions=2)
vitals = app.topic(named("vitals"), value_type=Vitals, key_type=bytes)
checks = app.topic(named("checks"), key_type=bytes)
alerts, means, beds, batches, reports = (
    app.topic(named(name), key_type=bytes)
    for name in ("alerts", "means", "beds", "batches", "reports")
)
seen = app.Table("seen", key_type=bytes, default=list)


@app.agent(vitals)
async def alert(stream):
    high = defaultdict(list)
    async for patient, reading in stream.items():
        if reading.systolic > 130:
            high[patient].append(reading.n)
        await alerts.send(key=patient, value={"level": 1, "used": high[patient][-COUNT:]})


@app.agent(vitals)
async def smooth(stream):
    past = defaultdict(list)
    async for patient, reading in stream.items():
        past[patient].append(reading)
        used = {r.n for r in past[patient] if 2 <= reading.ts - r.ts <= 10} | {reading.n}
        await means.send(key=patient, value={"ts": reading.ts, "used": sorted(used)})


@app.agent(vitals)
async def by_bed(stream):
    past = defaultdict(list)
    async for reading in stream.group_by(Vitals.bed):
        past[reading.bed].append(reading.n)
        await beds.send(value={"used": past[reading.bed][-2:]})


@app.agent(vitals)
async def in_batches(stream):
    async for batch in stream.take(4, within=0.3):
        await batches.send(value={"used": [batch[-1].n]})


@app.agent(vitals)
async def keep(stream):
    async for patient, reading in stream.items():
        seen[patient] = [*seen[patient], reading.n][-2:]


@app.agent(checks)
async def report(stream):
    async for patient, _ in stream.items():
        await reports.send(key=patient, value={"used": seen[patient]})


prov = Provenance(app)
prov.rule(alert, vitals, where("systolic > 130").last(COUNT, per_key=True), when="level == 1")
prov.rule(smooth, vitals, between(10, 2, time="ts", per_key=True) | last(1))
prov.rule(by_bed, vitals, last(2, per_key=True))
prov.rule(in_batches, vitals, last(1))
prov.rule(report, vitals, last(2, per_key=True))
