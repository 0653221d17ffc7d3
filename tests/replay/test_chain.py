"""A group across a repartition, a channel, a restart and a rebalance, on each store."""

import json
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from tests.replay.support import (
    PATIENT,
    QUICK,
    Witness,
    client,
    kinds,
    shown,
    wait_until_empty,
)
from tests.support.cluster import Message
from tests.support.rig import Rig

APP = "tests.replay.apps.chain"
ROUND = 150


@pytest.fixture(scope="module", params=["memory://", "rocksdb://"])
def shops(request, broker, tmp_path_factory):
    with Rig(broker, tmp_path_factory.mktemp("chain")) as rig:
        names = ("orders", "priced", "by-shop", "totals")
        orders, priced, by_shop, totals = rig.topics(*names, partitions=2)
        rig.env |= {"STORE": request.param, **QUICK, **PATIENT}
        draw, sent = random.Random(1), []

        def trade():
            values = [
                Message({"shop": draw.choice("abcd"), "amount": draw.randrange(5, 99)}, b"%d" % key)
                for key in draw.choices(range(12), k=ROUND)
            ]
            sent.extend(zip(rig.kafka.produce(orders, values), values, strict=True))
            rig.kafka.read(totals, len(sent))
            wait_until_empty(rig, priced, by_shop)

        with Witness(rig, priced, by_shop) as witness:
            agent = rig.serve("-A", APP, wait=False)
            first = rig.worker(APP)
            trade()
            first.stop()
            first.start()
            trade()
            second = rig.worker(APP)
            rig.wait_for_workers("app", first, second)
            trade()
        first.stop(), second.stop(), agent.wait_ready()
        with client(rig) as asker:
            outputs = rig.kafka.read(totals)
            assert len(outputs) == 3 * ROUND
            yield SimpleNamespace(**locals(), inner=witness.records)


def latest(shops, shop):
    found = [record for record in shops.outputs if record.json["shop"] == shop]
    return max(found, key=lambda record: record.json["total"])


def test_inner_values_are_those_that_were_discarded(shops):
    seen = Counter()
    for shop in "abcd":
        answer = shops.asker.why(str(latest(shops, shop).address), values=True)
        assert (answer["status"], answer["gaps"]) == ("complete", [])
        for topic, truth in shops.inner.items():
            for place, record in shown(answer, topic).items():
                assert record["value"] == json.loads(truth[place].value())
                assert record["timestamp"] == truth[place].timestamp()[1]
                seen[topic] += 1
        nodes = {node["id"]: node for node in answer["nodes"]}
        for edge in answer["edges"]:
            target = nodes[edge["to"]]
            is_inner = target["kind"] == "channel" or target.get("topic") in shops.inner
            assert (edge["basis"] == "replayed") == is_inner
        [handed] = (node for node in nodes.values() if node["kind"] == "channel")
        assert handed["records"][0]["value"]["amount"] == latest(shops, shop).json["total"]
    assert min(seen[topic] for topic in shops.inner) > 2 * ROUND
    assert len(shops.asker.topology()["apps"][0]["runs"]) == 3


def test_outputs_of_every_run_verify(shops):
    for record in shops.outputs[::45]:
        answer = shops.asker.ask({"kind": "verify", "record": str(record.address)})
        assert answer["verified"], answer["message"]
    inner = shops.rig.cli("verify", f"{shops.by_shop}:{min(shops.inner[shops.by_shop])[0]}:0")
    assert "is verified" in inner.out
    assert "checksum" in inner.out


def expected_totals(sent, wrong=None, amount=None):
    """Each shop's takings, by the test's own arithmetic. `amount` of None drops the order."""
    visits, takings = Counter(), defaultdict(int)
    for address, order in sent:
        if address != wrong or amount is not None:
            visits[order.key] += 1
            paid = amount if address == wrong else order.value["amount"]
            takings[order.value["shop"]] += paid - (visits[order.key] % 3 == 0)
    return takings


@pytest.mark.parametrize("amount", [1000, None])
def test_whatif_runs_through_every_agent_and_worker(shops, amount):
    wrong, order = shops.sent[20]
    change = {"drop": True} if amount is None else {"value": {**order.value, "amount": amount}}
    answer = shops.asker.ask({"kind": "whatif", "record": str(wrong), **change})
    assert (answer["status"], answer["gaps"]) == ("complete", [])
    assert answer["counts"]["vanished"] == (amount is None)
    assert answer["counts"]["appeared"] == 0
    after = {(c["partition"], c["offset"]): c["after"] for c in answer["changes"] if not c["inner"]}
    for shop, total in expected_totals(shops.sent, wrong, amount).items():
        last = latest(shops, shop)
        assert (
            after.get((last.partition, last.offset), {"value": last.json})["value"]["total"]
            == total
        )
    assert expected_totals(shops.sent, wrong, amount) != expected_totals(shops.sent)


def test_without_the_app_values_are_a_gap_and_sources_are_not(shops):
    address = str(latest(shops, "a").address)
    replayed = shops.asker.why(address, values=True)
    shops.agent.stop()
    shops.rig.serve()
    assert shops.asker.why(address)["sources"] == replayed["sources"]
    assert kinds(shops.asker.why(address, values=True)) == {"not_replayed"}
    assert "serve -A" in shops.rig.cli("verify", address).err
