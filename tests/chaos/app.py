"""A stateful app in which every cell and output lists the steps that made it.

    readings -> (repartition by user) -> gather -> batches -> merge -> reports
                                                -> recents

An entry of that list names the step's process, time and input, and the readings behind the input.
So a record says what its true causes are, whatever crashed on the way, and without the plugin.
"""

import os
import time

from tests.support.app import make_app, named

STORE = os.environ["CHAOS_STORE"]
PID = os.getpid()

app = make_app(
    STORE,
    store=f"{STORE}://",
    topic_partitions=3,
    topic_replication_factor=3,
    # Opening RocksDB blocks the loop, and on a busy machine a short session then never settles.
    broker_session_timeout=15,
    broker_heartbeat_interval=1,
)
readings = app.topic(named("readings"))
by_user = app.topic(named(f"{STORE}-by-user"))
batches = app.topic(named(f"{STORE}-batches"))
recents = app.topic(named(f"{STORE}-recents"))
reports = app.topic(named(f"{STORE}-reports"))

held = app.Table("held", default=str)
recent = app.Table("recent", default=str).tumbling(5, expires=60)
merged = app.Table("merged", default=str)


def user_of(reading):
    return reading["user"]


def entry(message, ids):
    return f"{PID}:{int(time.time() * 1000)}:{message.partition}:{message.offset}:{ids},"


def ids_in(steps):
    return "+".join(step.rpartition(":")[2] for step in steps.split(",")[:-1])


@app.agent(readings)
async def gather(stream):
    async for event in stream.group_by(user_of, name="user", topic=by_user).events():
        reading = event.value
        user, step = reading["user"], entry(event.message, reading["id"])
        if reading["recent"]:
            recent[user] += step
            await recents.send(key=user, value={"steps": recent[user].current()})
            continue
        held[user] += step
        steps = held[user]
        if steps.count(",") >= 3:
            await batches.send(key=reading["team"], value={"steps": steps, "team": reading["team"]})
            del held[user]


@app.agent(batches)
async def merge(stream):
    async for event in stream.events():
        team = event.value["team"]
        merged[team] += entry(event.message, ids_in(event.value["steps"]))
        steps = merged[team]
        if steps.count(",") >= 3:
            await reports.send(key=team, value={"steps": steps})
            merged[team] = ""
