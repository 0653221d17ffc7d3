"""A reader with the default policy, beside an agent that reads anything."""

from provenance_plugin.typed import typed_topic
from tests.support.app import make_app, named
from tests.typed.schemas import PRESSURE

app = make_app()
seen = app.topic(named("seen"))


@app.agent(typed_topic(app, named("vitals"), reads=PRESSURE))
async def pressure(stream):
    async for value in stream:
        await seen.send(value=value["bp"]["systolic"])


@app.agent(app.topic(named("vitals"), value_serializer="raw"))
async def untyped(stream):
    async for _ in stream:
        pass
