"""Times the taking of a table's first item, for a small table and a large one of one KIND."""

import os
import time

from provenance_plugin import Provenance
from tests.support.app import make_app, named

KIND = os.environ["KIND"]
ROUNDS, CALLS = 40, 200

app = make_app(
    store="rocksdb://" if KIND == "rocksdb" else "memory://",
    broker_session_timeout=600,  # filling a table holds up the worker
    broker_request_timeout=700,
)
out = app.topic(named("out"))


def new_table(name):
    if KIND == "set":
        return app.SetTable(name)
    table = app.Table(name)
    return table.tumbling(10**9, key_index=True) if KIND == "windowed" else table


small, large = new_table("small"), new_table("large")


def fill(table, count):
    """Straight into the store, since a million changelog records would only take long."""
    if KIND == "set":
        for number in range(count):
            table.data[f"k{number}"].data.add(number)
        return
    table["k0"] = {"visits": [0]}
    if KIND == "windowed":
        [(_, window)] = table.table.data
        for number in range(1, count):
            table.key_index_table.data[f"k{number}"] = 1
            table.table.data[f"k{number}", window] = {"visits": [number]}
    else:
        for number in range(1, count):
            table.data[f"k{number}"] = {"visits": [number]}


def first_item(table):
    for key, value in table.items():
        return key, value
    return None


WAYS = {
    "items": first_item,
    "values": lambda table: next(iter(table.values())),
    "keys": lambda table: next(iter(table)),
}


def microseconds(way, table):
    began = time.thread_time()
    for _ in range(CALLS):
        way(table)
    return (time.thread_time() - began) / CALLS * 1e6


@app.agent(app.topic(named("in")))
async def measure(stream):
    async for sizes in stream:
        fill(small, sizes[0])
        fill(large, sizes[1])
        times = {}
        for name, way in WAYS.items():
            rounds = [(microseconds(way, small), microseconds(way, large)) for _ in range(ROUNDS)]
            times[name] = [sorted(side)[ROUNDS // 2] for side in zip(*rounds, strict=True)]
        await out.send(value=times)


if KIND == "group":
    Provenance(app).group("measuring", measure)
