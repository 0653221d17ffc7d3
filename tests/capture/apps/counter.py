"""A keyed counter of masks, with Faust's settings from TEST_SETTINGS."""

import json
import os

from tests.support.app import make_app, named

app = make_app(**json.loads(os.environ.get("TEST_SETTINGS", "{}")))
out = app.topic(named("out"))
masks = app.Table("masks", default=int)


@app.agent(app.topic(named("in")))
async def count(stream):
    async for value in stream:
        masks[value["k"]] |= value["mask"]
        await out.send(key=value["k"].encode(), value={"mask": masks[value["k"]]})
