"""Two apps that share a SQLite file. TEST_APP says which of them this worker runs."""

import os
import sqlite3

from tests.support.app import make_app, named

# A commit that the journal lacks could be an unknown worker's, and is a gap of its own.
app = make_app(os.environ["TEST_APP"], broker_commit_interval=3600)
out = app.topic(named("out"))
db = sqlite3.connect(os.environ["TEST_DB"], timeout=60)

if os.environ["TEST_APP"] == "app":

    @app.agent(app.topic(named("rates")))
    async def load(stream):
        async for value in stream:
            with db:
                db.execute("INSERT INTO rates VALUES (?)", (value["mask"],))

else:

    @app.agent(app.topic(named("orders")))
    async def price(stream):
        async for value in stream:
            [(mask,)] = db.execute("SELECT total(mask) FROM rates")
            await out.send(value={"mask": int(mask) | value["mask"]})
