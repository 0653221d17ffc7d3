"""Three stages, with a repartition and a channel between them."""

import os
from datetime import UTC, datetime

import faust

from provenance_plugin import Provenance
from tests.support.app import make_app, named

app = make_app(store=os.environ["STORE"], topic_partitions=2)

orders, priced, totals = (app.topic(named(name)) for name in ("orders", "priced", "totals"))
by_shop = app.topic(named("by-shop"), partitions=2)
handed = app.channel()

visits = app.Table("visits", default=int)
takings = app.Table("takings", default=int)
recent = app.Table("recent", default=list)


class Sale(faust.Record):
    shop: str
    amount: int
    seen: tuple


@app.agent(orders)
async def price(stream):
    async for customer, order in stream.items():
        visits[customer.decode()] += 1
        amount = order["amount"] - (visits[customer.decode()] % 3 == 0)
        await priced.send(key=customer, value={"shop": order["shop"], "amount": amount})


@app.agent(priced)
async def tally(stream):
    async for event in stream.group_by(lambda sale: sale["shop"], name="s", topic=by_shop).events():
        sale = event.value
        takings[sale["shop"]] += sale["amount"]
        recent[sale["shop"]] = [*recent[sale["shop"]], sale["amount"]][-3:]
        seen = (datetime.fromtimestamp(event.message.timestamp, UTC), *recent[sale["shop"]])
        await handed.send(value=Sale(sale["shop"], takings[sale["shop"]], seen))


@app.agent(handed, sink=[totals])
async def report(stream):
    async for sale in stream:
        moment, *amounts = sale.seen
        yield {"shop": sale.shop, "total": sale.amount, "recent": amounts, "at": moment.isoformat()}


prov = Provenance(app)
prov.group("shops", price, tally, report, discard=[priced, by_shop, handed], snapshot_every=150)
