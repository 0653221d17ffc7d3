"""A relay on Faust's driver for confluent-kafka."""

import os

import faust

from provenance_plugin import Provenance
from tests.support.app import named

app = faust.App(
    named("app"),
    broker=f"confluent://{os.environ['TEST_BROKER']}",
    topic_disable_leader=True,
    stream_recovery_delay=0.05,
    web_enabled=False,
)
out = app.topic(named("out"))


@app.agent(app.topic(named("in")))
async def relay(stream):
    async for number in stream:
        await out.send(value=number)


Provenance(app).group("relay", relay)
