"""A filter, a counter and a last resort that has never yet been needed."""

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app()

levels, high, alarms = (app.topic(named(name)) for name in ("levels", "high", "alarms"))
extreme = app.channel()
counts = app.Table("counts", default=int)


@app.agent(levels)
async def screen(stream):
    async for level in stream:
        if level > 10:
            await high.send(value=level)
        if level > 100:
            await extreme.send(value=level)


@app.agent(high)
async def count(stream):
    async for level in stream:
        counts["high"] += 1
        await alarms.send(value={"number": counts["high"], "level": level})


@app.agent(extreme)
async def evacuate(stream):
    async for level in stream:
        await alarms.send(value={"evacuate": level})


Provenance(app).group("alarms", screen, count, evacuate, discard=[high, extreme], snapshot_every=4)
