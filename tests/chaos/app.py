"""A stateful app in which every value and cell carries the ids of the readings that it came from.

    readings -> (repartition by user) -> gather -> batches -> merge -> reports
                                                -> recents

So a record says what its true causes are, whatever crashed on the way, and without the plugin.
"""

import os

from tests.support.app import make_app, named

STORE = os.environ["CHAOS_STORE"]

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


@app.agent(readings)
async def gather(stream):
    async for reading in stream.group_by(user_of, name="user", topic=by_user):
        user = reading["user"]
        if reading["recent"]:
            recent[user] += reading["ids"]
            await recents.send(key=user, value={"ids": recent[user].current()})
            continue
        held[user] += reading["ids"]
        ids = held[user]
        if ids.count(",") >= 3:
            await batches.send(key=reading["team"], value={"ids": ids, "team": reading["team"]})
            del held[user]


@app.agent(batches)
async def merge(stream):
    async for batch in stream:
        team = batch["team"]
        merged[team] += batch["ids"]
        ids = merged[team]
        if ids.count(",") >= 9:
            await reports.send(key=team, value={"ids": ids})
            merged[team] = ""
