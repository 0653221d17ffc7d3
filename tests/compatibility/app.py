"""Four pipelines, written against the first release. Each output lists the ids of its causes.

orders   -> add -> totals                              a table, whose cells end after three orders
readings -> smooth -> smoothed                         a table, and a rule
sales    -> price -> priced -> tally -> reports        a group, which discards `priced`
notes    -> copy -> copies                             no state
"""

from provenance_plugin import Provenance, last
from tests.support.app import make_app, named

app = make_app(store="rocksdb://", topic_partitions=2)

orders, totals = app.topic(named("orders")), app.topic(named("totals"))
readings, smoothed = app.topic(named("readings")), app.topic(named("smoothed"))
sales, priced, reports = (app.topic(named(name)) for name in ("sales", "priced", "reports"))
notes, copies = app.topic(named("notes")), app.topic(named("copies"))

basket = app.Table("basket", default=str)
recent = app.Table("recent", default=list)
visits = app.Table("visits", default=str)
takings = app.Table("takings", default=str)


@app.agent(orders)
async def add(stream):
    async for order in stream:
        who = order["who"]
        basket[who] += order["ids"]
        ids = basket[who]
        await totals.send(key=who, value={"ids": ids})
        if ids.count(",") == 3:
            del basket[who]


@app.agent(readings)
async def smooth(stream):
    async for reading in stream:
        who = reading["who"]
        recent[who] = [*recent[who], reading["ids"]][-2:]
        await smoothed.send(key=who, value={"ids": "".join(recent[who])})


@app.agent(sales)
async def price(stream):
    async for sale in stream:
        who = sale["who"]
        visits[who] += sale["ids"]
        await priced.send(key="shop", value={"ids": visits[who]})


@app.agent(priced)
async def tally(stream):
    async for sale in stream:
        takings["shop"] += sale["ids"]
        await reports.send(key="shop", value={"ids": takings["shop"]})


@app.agent(notes)
async def copy(stream):
    async for note in stream:
        await copies.send(key=note["who"], value={"ids": note["ids"]})


prov = Provenance(app)
prov.rule(smooth, readings, last(2, per_key=True))
prov.group("shop", price, tally, discard=[priced], snapshot_every=5)
