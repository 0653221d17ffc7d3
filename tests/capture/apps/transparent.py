"""Reports everything that an agent can see or set, so that runs can be compared."""

from tests.support.app import make_app, named

app = make_app(topic_partitions=2)
source, middle = app.topic(named("in")), app.topic(named("middle"))
counts = app.Table("counts", default=int)
LISTED, MAPPED = [("h", b"1"), ("h", b"2")], {"m": b"1"}


@app.agent(source)
async def first(stream):
    async for event in stream.events():
        at = event.message.timestamp
        counts[event.key] += 1
        await event.forward(middle, timestamp=at)
        await middle.send(key=event.key, value=counts[event.key], headers=LISTED, timestamp=at)
        await middle.send(key=event.key, value=None, headers=MAPPED, timestamp=at)
        await event.send(middle, value=[len(LISTED), len(MAPPED)], timestamp=at)


@app.agent(middle)
async def second(stream):
    async for event in stream.events():
        seen = {"value": event.value, "headers": sorted(event.headers)}
        await event.send(named("out"), value=seen, timestamp=event.message.timestamp)
