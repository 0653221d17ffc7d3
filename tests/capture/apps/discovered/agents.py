from tests.capture.apps.discovered import app
from tests.support.app import named

out = app.topic(named("out"), allow_empty=True)


@app.agent(app.topic(named("in"), named("more"), allow_empty=True))
async def pass_on(stream):
    async for key, value in stream.items():
        await out.send(key=key, value=value, value_serializer="raw" if value is None else None)


@app.agent(app.topic(pattern=named("m.*")))
async def by_pattern(stream):
    """Faust accepts a pattern and never subscribes to it, with capture or without."""
    async for value in stream:
        await out.send(value=value)


@app.page("/ingest")
async def ingest(view, request):
    await out.send(value="from a page")
    return view.json({})
