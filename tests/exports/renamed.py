"""A later release of tests/web/apps/tally.py, which has none of its agents."""

from tests.support.app import make_app, named

app = make_app()
amounts, sums = app.topic(named("amounts")), app.topic(named("sums"))


@app.agent(amounts)
async def forward(stream):
    async for amount in stream:
        await sums.send(value=amount)
