"""Two groups of one-to-one agents with rules: one composes exactly, and the other cannot."""

from provenance_plugin import Provenance, between, last, where
from tests.support.app import make_app, named

app = make_app()

names = ("readings", "sums", "smooth", "levels", "peaks")
readings, sums, smooth, levels, peaks = (app.topic(named(name)) for name in names)
windows = {name: app.Table(name, key_type=bytes, default=list) for name in names[1:]}


def slide(name, key, item, size):
    window = windows[name][key] = [*windows[name][key], item][-size:]
    return window


@app.agent(readings)
async def add(stream):
    async for key, reading in stream.items():
        total = sum(slide("sums", key, reading["level"], 3))
        await sums.send(key=key, value={"ts": reading["ts"], "level": total})


@app.agent(sums)
async def average(stream):
    async for key, value in stream.items():
        total = sum(slide("smooth", key, value["level"], 4))
        await smooth.send(key=key, value={"ts": value["ts"], "level": total / 12})


@app.agent(readings)
async def integrate(stream):
    async for key, reading in stream.items():
        window = slide("levels", key, [reading["ts"], reading["level"]], 3)
        level = sum(level for ts, level in window if ts >= reading["ts"] - 2)
        await levels.send(key=key, value={"ts": reading["ts"], "level": level})


@app.agent(levels)
async def watch(stream):
    async for key, value in stream.items():
        if value["level"] > 20:
            slide("peaks", key, value["ts"], 2)
        await peaks.send(key=key, value={"ts": value["ts"], "peaks": windows["peaks"][key]})


prov = Provenance(app)
prov.rule(add, readings, last(3, per_key=True))
prov.rule(average, sums, last(4, per_key=True))
prov.group("exact", add, average, discard=[sums])

prov.rule(integrate, readings, between(2, 0, time="ts", per_key=True))
prov.rule(watch, levels, where("level > 20").last(2, per_key=True))
prov.group("bounded", integrate, watch, discard=[levels], snapshot_every=30)
