"""Sends records near to each limit on size, in each way. Faust's settings are in TEST_SETTINGS."""

import json
import os
from contextlib import suppress

from faust.exceptions import ProducerSendError

from tests.support.app import make_app, named

app = make_app(producer_max_request_size=30_000, **json.loads(os.environ["TEST_SETTINGS"]))
TOPICS = ("in", "forwarded", "soon", "lengths", "unlimited", "bursts", "burst", "asks", "replies")
source, forwarded, soon, lengths, unlimited, bursts, burst, asks, replies = (
    app.topic(named(name), value_serializer="raw") for name in TOPICS
)
blobs = app.Table("blobs", value_type=bytes)


@app.agent(source)
async def spread(stream):
    async for event in stream.events():
        await event.forward(forwarded)
        soon.send_soon(value=event.value)
        blobs[str(len(event.value))] = event.value
        with suppress(ProducerSendError):
            await unlimited.send(value=event.value + bytes(10_000))


@app.agent(forwarded)
async def measure(stream):
    async for value in stream:
        await lengths.send(value=b"%d" % len(value))


@app.agent(bursts)
async def explode(stream):
    async for _ in stream:
        for number in range(100):
            await burst.send(value=b"%0100d" % number)


@app.agent(asks)
async def look_up(stream):
    async for key in stream:
        await replies.send(value=b"%d" % len(blobs[key.decode()]))
