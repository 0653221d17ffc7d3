"""A second app, which shares only Redis with the first."""

import os

import redis.asyncio
import requests

from tests.support.app import make_app, named

SERVICE, SECRET = os.environ["TEST_SERVICE"], os.environ["TEST_SECRET"]

app = make_app("back")
out = app.topic(named("out"))
cache = redis.asyncio.Redis.from_url(os.environ["TEST_REDIS"])


@app.agent(app.topic(named("report")))
async def report(stream):
    async for value in stream:
        mask = value["mask"]
        for kind in ("latest", "chain", "tally"):
            mask |= int(await cache.get(f"{kind}:{value['k']}"))
        requests.post(
            f"{SERVICE}/report?key={SECRET}", json=mask, headers={"X-Key": SECRET}, timeout=60
        )
        await out.send(value={"by": "report", "mask": mask})


@app.agent(app.topic(named("echo")))
async def echo(stream):
    async for value in stream:
        await out.send(value={"by": "echo", "mask": value["mask"]})
