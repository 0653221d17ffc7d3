"""Totals in a table at a rate from a database, and pairs by a rule."""

import os
import sqlite3

from provenance_plugin import Provenance, last
from tests.support.app import make_app, named

app = make_app()
orders, alerts = app.topic(named("orders"), key_type=str), app.topic(named("alerts"))
numbers, pairs = app.topic(named("numbers")), app.topic(named("pairs"))
totals, windows = app.Table("totals", default=int), app.Table("windows", default=list)
db = sqlite3.connect(os.environ["RATES"], isolation_level=None)


@app.agent(orders)
async def add(stream):
    async for user, order in stream.items():
        (rate,) = db.execute("SELECT rate FROM rates WHERE name = ?", (order["in"],)).fetchone()
        totals[user] += order["amount"] * rate
        await alerts.send(key=user, value={"total": totals[user]})


@app.agent(numbers)
async def pair(stream):
    async for number in stream:
        windows["all"] = window = [*windows["all"], number][-2:]
        await pairs.send(value=window)


Provenance(app).rule(pair, numbers, last(2))
