"""Loads its prices as it is imported, and notes each sale."""

import os
import sqlite3

from tests.support.app import make_app, named

app = make_app()
sales, bills = app.topic(named("sales")), app.topic(named("bills"))
db = sqlite3.connect(os.environ["PRICED_DB"], isolation_level=None)
PRICES = dict(db.execute("SELECT item, price FROM prices"))


@app.agent(sales)
async def bill(stream):
    async for item in stream:
        db.execute("INSERT INTO sold VALUES (?)", (item,))
        await bills.send(value=PRICES[item])
