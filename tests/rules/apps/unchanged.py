"""An app that knows nothing of provenance, and keeps a window for each partition in a table."""

import os

from tests.support.app import make_app, named

WIDTH, PARTITIONS = int(os.environ["WIDTH"]), int(os.environ.get("PARTITIONS", "1"))

app = make_app("sums", topic_partitions=PARTITIONS)
numbers, sums = app.topic(named("numbers")), app.topic(named("sums"))
windows = app.Table("windows", default=list)


@app.agent(numbers)
async def add(stream):
    async for number in stream:
        lane = f"lane {number % PARTITIONS}"
        windows[lane] = window = [*windows[lane], number][-10:]
        await sums.send(value={"used": window[-WIDTH:], "worker": os.getpid()})
