"""The payments example on two workers and three partitions, with its terminals in Redis."""

import contextlib
from collections import Counter

import redis

from provenance_plugin import Client
from provenance_plugin.demo import cardholders
from provenance_plugin.demo.payments import APP, Servers
from provenance_plugin.formats.answer import addresses_in
from tests.payments.model import alerts_of
from tests.support.cluster import Message
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


def test_each_alert_names_its_records_and_the_keys_that_it_looked_up(rig, tmp_path):
    txns = cardholders.transactions(cards=12)
    model = alerts_of(txns, cardholders.terminals())
    source, _, alerts = rig.topics("txns", "payments", "alerts", partitions=3)
    with RedisServer(tmp_path) as cache, contextlib.closing(Servers(tmp_path)) as servers:
        with redis.Redis.from_url(cache.url) as client:
            for terminal in cardholders.terminals():
                fields = terminal._asdict()
                client.hset(f"terminal:{fields.pop('id')}", mapping=fields)
        rig.env |= servers.env | {
            "PAYMENTS_REDIS": cache.url,
            "PAYMENTS_PREFIX": rig.named(""),
            "PAYMENTS_PARTITIONS": "3",
        }
        service = rig.serve("--values", source, wait=False)  # so only enrich's targets are shown
        workers = [rig.worker(APP, wait=False) for _ in range(2)]
        for program in (servers, service, *workers):
            program.wait_ready()
        rig.wait_for_workers("payments", *workers)
        sent = rig.kafka.produce(source, [Message(txn, txn["card"].encode()) for txn in txns])
        wait_until(lambda: rig.check() or set(servers.rows()) >= set(model), "the alerts' rows")

    raised = rig.kafka.read(alerts, len(model))
    assert sorted(record.json["id"] for record in raised) == sorted(model)
    assert len({record.partition for record in raised}) > 1
    ids = {address: txn["id"] for address, txn in zip(sent, txns, strict=True)}
    with Client(rig.broker, prefix=rig.name, timeout=60) as client:
        for record in raised:
            answer, used = client.why(record.address), model[record.json["id"]].used
            assert (answer["status"], answer["gaps"]) == ("complete", [])
            assert {ids[address] for address in addresses_in(answer["sources"])} == used
            keys = {c["target"]: c["count"] for c in answer["external"] if c["system"] == "redis"}
            assert keys == Counter(f"terminal:{t['terminal_id']}" for t in txns if t["id"] in used)
        assert [c["target"] for c in answer["external"] if c["system"] == "http"] == [None]

        def stores():
            [entry] = client.ask({"kind": "topology", "history": True})["history"]
            return {(store["system"], store["name"]) for store in entry["stores"]}

        wait_until(lambda: len(stores()) >= 3, "each agent's calls to be indexed")
        assert stores() == {("redis", "terminal"), ("http", "*"), ("sqlite", "*")}
