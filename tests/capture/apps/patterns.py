"""One agent for each way of using Faust. See tests/capture/masks.py for what `mask` is."""

import asyncio
import json
import operator
import os
import random
import shelve
from functools import reduce

import faust
from faust.serializers import codecs

from tests.support.app import make_app, named

app = make_app(
    store=os.environ["TEST_STORE"],
    topic_partitions=2,
    # Opening this many RocksDB tables takes longer than the tests' usual session.
    broker_session_timeout=60,
    table_cleanup_interval=0.3,
    reply_create_topic=True,
    # Faust subscribes to its reply topic twice and acknowledges once, so it would wait for ever.
    stream_wait_empty=False,
)


def source(pattern, **options):
    return app.topic(named(f"{pattern}-in"), **options)


def union(masks):
    return reduce(operator.or_, masks, 0)


async def emit(pattern, mask):
    await app.send(named(f"{pattern}-out"), value={"mask": mask})


def table(name, **options):
    return app.Table(name, default=int, **options)


@app.agent(source("send"))
async def send(stream):
    async for value in stream:
        await emit("send", value["mask"])


@app.agent(source("sink"), sink=[app.topic(named("sink-out"))])
async def sink(stream):
    async for value in stream:
        yield value


soon_out, forward_out = app.topic(named("send_soon-out")), app.topic(named("forward-out"))


@app.agent(source("send_soon"))
async def send_soon(stream):
    async for value in stream:
        soon_out.send_soon(value=value)


@app.agent(source("forward"))
async def forward(stream):
    async for event in stream.events():
        await event.forward(forward_out)


grouped = table("grouped")


@app.agent(source("group_by"))
async def group_by(stream):
    async for value in stream.group_by(lambda value: value["g"], name="g"):
        grouped[value["g"]] |= value["mask"]
        await emit("group_by", grouped[value["g"]])


passage = app.topic(named("through-passage"))


@app.agent(source("through"))
async def through(stream):
    async for value in stream.through(passage):
        await emit("through", value["mask"])


@app.agent(source("take"))
async def take(stream):
    async for batch in stream.take(4, within=0.3):
        await emit("take", union(value["mask"] for value in batch))


@app.agent(source("take_events"))
async def take_events(stream):
    async for batch in stream.take_events(3, within=0.3):
        await emit("take_events", union(event.value["mask"] for event in batch))


@app.agent(source("take_with_timestamp"))
async def take_with_timestamp(stream):
    async for batch in stream.take_with_timestamp(5, 0.3, "at"):
        await emit("take_with_timestamp", union(value["mask"] for value in batch))


@app.agent(source("noack_take"))
async def noack_take(stream):
    async for batch in stream.noack_take(4, within=0.3):
        await emit("noack_take", union(event.value["mask"] for event in batch))
        for event in batch:
            event.ack()


raced = table("raced")


@app.agent(source("concurrency"), concurrency=4)
async def concurrency(stream):
    async for value in stream:
        await asyncio.sleep(random.random() / 50)
        raced[value["k"]] |= value["mask"]
        seen = raced[value["k"]]
        await asyncio.sleep(random.random() / 50)
        await emit("concurrency", seen)


by_key, by_group = table("by_key"), table("by_group")


@app.agent(source("updates"))
async def updates(stream):
    async for value in stream:
        by_group[value["g"]] |= value["mask"]
        by_key[value["k"]] |= value["mask"]
        await emit("updates", by_key[value["k"]])


rewritten = table("rewritten")


@app.agent(source("read_then_write"))
async def read_then_write(stream):
    async for value in stream:
        mask = rewritten.get(value["k"], 0) | value["mask"]
        rewritten[value["k"]] = mask
        await emit("read_then_write", mask)


restarted = table("restarted")


@app.agent(source("resets"))
async def resets(stream):
    async for value in stream:
        restarted[value["k"]] |= value["mask"]
        await emit("resets", restarted[value["k"]])
        if value["n"] % 7 == 0:
            restarted[value["k"]] = 0
        elif value["n"] % 7 == 3:
            del restarted[value["k"]]


zeros = table("zeros")


@app.agent(source("zeros"))
async def computed_zeros(stream):
    """Only `zeros` is read, and it is always 0. The mask comes from the record's number."""
    async for value in stream:
        zeros[value["k"]] += value["n"] * 0
        mask = union(1 << n for n in range(value["n"] % 5, value["n"] + 1, 5))
        await emit("zeros", mask + zeros[value["k"]])


tumbled = table("tumbled").tumbling(10)
hopped = table("hopped").hopping(30, 10, key_index=True)


@app.agent(source("tumbling"))
async def tumbling(stream):
    async for value in stream:
        tumbled[value["k"]] |= value["mask"]
        await emit("tumbling", tumbled[value["k"]].current())


@app.agent(source("hopping"))
async def hopping(stream):
    async for value in stream:
        hopped[value["k"]] |= value["mask"]
        await emit("hopping", hopped[value["k"]].delta(20))


async def closed(key, mask):
    await emit("window_close", mask)


closing = table("closing", partitions=1, on_window_close=closed).tumbling(1, expires=1)


@app.agent(source("window_close", partitions=1))
async def window_close(stream):
    async for value in stream:
        closing[value["k"]] |= value["mask"]


latest = app.Table("latest")


@app.agent(source("join"))
async def join_left(stream):
    async for value in stream:
        latest[value["k"]] = value
        await emit("join", value["mask"])


@app.agent(app.topic(named("join-later")))
async def join_right(stream):
    async for value in stream:
        if value["k"] in latest:
            other = latest[value["k"]]
            await emit("join", value["mask"] | other["mask"])


shared = app.GlobalTable("shared", default=int, recovery_buffer_size=1)


@app.agent(source("global_table"))
async def global_write(stream):
    async for value in stream:
        shared[value["k"]] |= value["mask"]
        await emit("global_table", value["mask"])


@app.agent(app.topic(named("global_table-later")))
async def global_read(stream):
    async for value in stream:
        await emit("global_table", value["mask"] | shared["abcde"[value["n"] % 4]])


scanned = table("scanned")


@app.agent(source("iteration"))
async def iteration(stream):
    async for value in stream:
        scanned[value["k"]] |= value["mask"]
        await emit("iteration", union(scanned.values()) if len(scanned) else 0)


members = app.SetTable("members")


@app.agent(source("set_table"))
async def set_table(stream):
    async for value in stream:
        members[value["k"]].add(value["mask"])
        await emit("set_table", union(members[value["k"]]))


lists = app.Table("lists")


@app.agent(source("in_place"))
async def in_place(stream):
    async for value in stream:
        if value["k"] not in lists:
            lists[value["k"]] = [value["mask"]]
        lists[value["k"]].append(value["mask"])
        await emit("in_place", union(lists[value["k"]]) | value["mask"])


channel, relayed = app.channel(), table("relayed")


@app.agent(source("channel"))
async def into_channel(stream):
    async for value in stream:
        relayed[value["k"]] |= value["mask"]
        await channel.send(value=relayed[value["k"]])


@app.agent(channel)
async def out_of_channel(stream):
    async for mask in stream:
        await emit("channel", mask)


remembered = table("remembered")


@app.agent(app.topic(named("ask-questions")))
async def oracle(stream):
    async for value in stream:
        remembered[value["k"]] |= value["mask"]
        yield remembered[value["k"]]


@app.agent(source("ask"), concurrency=4)
async def ask(stream):
    async for value in stream:
        await emit("ask", await oracle.ask(value, key=value["k"].encode()))


polled = table("polled")


@app.agent(source("timer"))
async def for_timer(stream):
    async for value in stream:
        polled[value["k"]] |= value["mask"]


@app.timer(1)
async def timer():
    if mask := union(polled[key] for key in "abcde"):
        await emit("timer", mask)


class Marked(faust.Record):
    mask: int
    n: int
    k: str
    g: str


@app.agent(source("models", value_type=Marked))
async def models(stream):
    async for value in stream:
        await app.send(named("models-out"), value=value)


class Spaced(codecs.Codec):
    def _dumps(self, value):
        return json.dumps(value, indent=1).encode()

    def _loads(self, data):
        return json.loads(data)


class OwnTopic(faust.Topic):
    def prepare_headers(self, headers):
        return [("own", b"topic")]


class Caseless(faust.Table):
    def __getitem__(self, key):
        return super().__getitem__(key.lower())

    def __setitem__(self, key, value):
        super().__setitem__(key.lower(), value)


own_out = OwnTopic(app, topics=[named("subclasses-out")], value_serializer=Spaced())
caseless = app.tables.add(Caseless(app, name="caseless", default=int, beacon=app.tables.beacon))


@app.agent(source("subclasses", value_serializer=Spaced()))
async def subclasses(stream):
    async for value in stream:
        caseless[value["k"].upper()] |= value["mask"]
        await own_out.send(value={"mask": caseless[value["k"]]})


@app.agent(source("carried"))
async def carried(stream):
    previous = 0
    async for value in stream:
        await emit("carried", previous | value["mask"])
        previous = value["mask"]


SEEN = {}


@app.agent(source("module_state"))
async def module_state(stream):
    async for value in stream:
        SEEN[value["k"]] = SEEN.get(value["k"], 0) | value["mask"]
        await emit("module_state", SEEN[value["k"]])


database = shelve.Shelf({})  # which has no adapter


@app.agent(source("database"))
async def uses_database(stream):
    async for value in stream:
        database[str(value["n"])] = value["n"]
        await emit("database", union(1 << n for n in database.values()))


async def later(mask):
    await asyncio.sleep(0.2)
    await emit("detached", mask)


@app.agent(source("detached"))
async def detached(stream):
    async for value in stream:
        app.add_future(later(value["mask"]))
