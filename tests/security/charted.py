"""The same app, which also writes each dose to a database."""

import sqlite3

from tests.security.app import app, doses

db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE doses (patient, mg)")


@app.agent(doses)
async def chart(stream):
    async for dose in stream:
        db.execute("INSERT INTO doses VALUES (?, ?)", (dose["patient"], dose["mg"]))
