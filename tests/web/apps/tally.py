"""Adds up each key's amounts. `audit` uses state that capture cannot see into."""

import dbm.dumb

from tests.support.app import make_app, named

app = make_app()
amounts, sums, audits = (app.topic(named(name)) for name in ("amounts", "sums", "audits"))
totals = app.Table("totals", default=int)
ledger = dbm.dumb.open("ledger")  # noqa: SIM115  (a client with no adapter)


@app.agent(amounts)
async def add(stream):
    async for key, value in stream.items():
        totals[key] += value["amount"]
        await sums.send(key=key, value={"sum": totals[key], "note": value.get("note")})


@app.agent(sums)
async def audit(stream):
    async for value in stream:
        twice = int(ledger.get("factor", 2)) * value["sum"]
        await audits.send(value={"twice": twice})
