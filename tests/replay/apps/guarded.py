"""One relay for each reason not to discard, and one with none."""

import asyncio
import os
from pathlib import Path

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app()

source, results = app.topic(named("source")), app.topic(named("results"))
inner = {name: app.topic(named(name)) for name in ("free", "held", "shared", "fed", "unlisted")}


@app.agent(source)
async def scatter(stream):
    async for number in stream:
        for topic in inner.values():
            await topic.send(value=number)


@app.agent(app.topic(*(named(name) for name in inner if name != "held")))
async def gather(stream):
    async for number in stream:
        await results.send(value=number)


@app.agent(inner["held"])
async def dawdle(stream):
    async for number in stream:
        while number == 3 and not Path(os.environ["GATE"]).exists():
            await asyncio.sleep(0.05)


discard = [topic for name, topic in inner.items() if name != "unlisted"]
Provenance(app).group("guarded", scatter, gather, dawdle, discard=discard)
