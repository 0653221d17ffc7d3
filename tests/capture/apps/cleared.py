"""The keyed counter of masks, where the key "!" empties the table, or with TEST_SETS one set."""

import json
import os

from tests.support.app import make_app, named

app = make_app(**json.loads(os.environ["TEST_SETTINGS"]))
source, out = app.topic(named("in")), app.topic(named("out"))

if os.environ.get("TEST_SETS"):
    sets = app.SetTable("masks")

    @app.agent(source)
    async def collect(stream):
        async for value in stream:
            if value["k"] == "!":
                sets["a"].clear()
                await out.send(value={"mask": value["mask"]})
            else:
                sets[value["k"]].add(value["mask"])
                await out.send(value={"mask": sum(sets[value["k"]])})

else:
    masks = app.Table("masks", default=int)

    @app.agent(source)
    async def count(stream):
        async for value in stream:
            if value["k"] == "!":
                masks.clear()
                await out.send(value={"mask": value["mask"]})
            else:
                masks[value["k"]] |= value["mask"]
                await out.send(value={"mask": masks[value["k"]]})
