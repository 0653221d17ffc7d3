"""Tables with keys of the kinds that people use, in memory and on RocksDB."""

import datetime
import uuid

import faust

from provenance_plugin.typed import typed_topic
from tests.support.app import make_app, named
from tests.typed.schemas import record


class Account(faust.Record):
    bank: str
    number: int


app = make_app()
visits = app.topic(named("visits"))
payments = app.topic(named("payments"), key_serializer="raw", value_serializer="raw")
receipts = app.topic(named("receipts"), key_serializer="raw", value_serializer="raw")
ledger = typed_topic(app, named("ledger"), fields=["amount"])
vitals = typed_topic(
    app,
    named("vitals"),
    reads=record("V", spo2="int", pulse="int"),
    subject=f":.prod:{named('vitals')}-value",
)
seen = app.topic(named("seen"))

KEYS = {
    "uuid": lambda visit: uuid.UUID(visit["uuid"]),
    "bytes": lambda visit: visit["name"].encode(),
    "binary": lambda visit: b"\xff" + visit["name"].encode(),
    "record": lambda visit: Account(bank=visit["name"], number=visit["n"]),
    "text": lambda visit: str(visit["n"]),
    "int": lambda visit: visit["n"],
    "long": lambda visit: "x" * 100 + visit["name"],
    "tuple": lambda visit: (visit["name"], uuid.UUID(visit["uuid"])),
    "date": lambda visit: datetime.date(2026, 3, visit["n"] % 100),
}
tables = {
    f"{kind}-{store}": (app.Table(f"{kind}-{store}", store=f"{store}://", default=int), key_of)
    for kind, key_of in KEYS.items()
    for store in ("memory", "rocksdb")
}
hopping = {
    store: app.Table(f"hopping-{store}", store=f"{store}://", default=int).hopping(60, 25)
    for store in ("memory", "rocksdb")
}


@app.agent(visits)
async def count(stream):
    async for visit in stream:
        for table, key_of in tables.values():
            table[key_of(visit)] = 1
        for table in hopping.values():
            table[uuid.UUID(visit["uuid"])] = 1
        await seen.send(value=visit["n"])


@app.agent(payments)
async def confirm(stream):
    async for key, payment in stream.items():
        await receipts.send(key=key, value=payment)


@app.agent(ledger)
async def book(stream):
    async for entry in stream:
        await seen.send(value=entry)


@app.agent(vitals)
async def watch(stream):
    async for reading in stream:
        await seen.send(value=reading)
