"""An app that knows nothing of provenance, and keeps its window in a table."""

import os

from tests.support.app import make_app, named

app = make_app("sums")
numbers, sums = app.topic(named("numbers")), app.topic(named("sums"))
windows = app.Table("windows", default=list)
WIDTH = int(os.environ["WIDTH"])


@app.agent(numbers)
async def add(stream):
    async for number in stream:
        windows["all"] = window = [*windows["all"], number][-10:]
        await sums.send(value={"used": window[-WIDTH:]})
