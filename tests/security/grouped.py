"""The same app with a last stage, and a group that discards the totals in between."""

from provenance_plugin import Provenance
from tests.security.app import add, app, totals
from tests.support.app import named

charts = app.topic(named("charts"))


@app.agent(totals)
async def chart(stream):
    async for total in stream:
        await charts.send(value={"grams": total["mg"] / 1000})


Provenance(app).group("dosing", add, chart, discard=[totals], snapshot_every=2)
