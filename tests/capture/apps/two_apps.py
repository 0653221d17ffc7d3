"""An agent that sends through other apps, and gets records that cannot be decoded."""

import json
import os

import faust

from tests.support.app import make_app, named

app = make_app(**json.loads(os.environ.get("TEST_SETTINGS", "{}")))
idle, started = make_app("idle"), make_app("started")
elsewhere = faust.App(named("elsewhere"), broker=f"kafka://{os.environ['TEST_OTHER_BROKER']}")
own, by_idle = app.topic(named("out")), idle.topic(named("out"))
by_started, far = started.topic(named("out")), elsewhere.topic(named("far"))
relayed = started.topic(named("relayed"))


@app.agent(app.topic(named("in")))
async def route(stream):
    async for value in stream:
        if value["k"] == "i":
            await by_idle.send(value=value)
        elif value["k"] == "s":
            await by_started.send(value=value)
        elif value["k"] == "e":
            await far.send(value=value)
        else:
            await own.send(value=value)


@started.agent(started.topic(named("second")))
async def relay(stream):
    async for value in stream:
        await relayed.send(value=value)


@app.task
async def start_the_second():
    """Its agent inherits this step, which lasts."""
    await started.start()
    try:
        await app.wait_until_stopped()
    finally:
        await started.stop()
