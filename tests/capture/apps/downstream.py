"""A second app, which turns capture on itself and reads what the first one wrote."""

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app("downstream", topic_partitions=2)
out = app.topic(named("two_apps-out"))
Provenance(app)


@app.agent(app.topic(named("updates-out")))
async def pass_on(stream):
    async for event in stream.events():
        await event.forward(out)
