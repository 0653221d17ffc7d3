"""A keyed counter of masks, with one actor for each partition."""

from tests.support.app import make_app, named

app = make_app(topic_partitions=2)
out = app.topic(named("out"))
masks = app.Table("masks", default=int)


@app.agent(app.topic(named("in")), isolated_partitions=True)
async def count(stream):
    async for value in stream:
        masks[value["k"]] |= value["mask"]
        await out.send(value={"mask": masks[value["k"]]})
