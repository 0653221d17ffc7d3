"""Counts each word in a table."""

from tests.support.app import make_app, named

app = make_app()
words = app.topic(named("words"))
totals = app.topic(named("totals"))
counts = app.Table("counts", default=int)


@app.agent(words)
async def count(stream):
    async for word in stream:
        counts[word] += 1
        await totals.send(value=[word, counts[word]])
