"""Selections, whynot, failures and backtests where the input or the cluster is against them."""

import dbm.dumb
import json
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from provenance_plugin import ProvenanceError
from provenance_plugin.formats.answer import addresses_in
from tests.capture.journals import batches_of
from tests.replay.support import PATIENT, client, kinds
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.incident.app"
HOUR_AGO = int(time.time()) - 3600
SECONDS = (0, 500, 10, 20, 30, 400, 15)  # of the readings, which are out of order
ORDERS = [("ann", 60), ("bob", 30), ("ann", 50), ("ann", 70), ("bob", 45), ("ann", 10), ("bob", 40)]
SECRET = "hunter2"
INPUTS = ("orders", "blocks", "filtered", "batched", "secrets", "readings", "trimmed", "foreign")
COMPACTING = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    """Its tables are on RocksDB, since the payments example has them in memory."""
    with Rig(broker, tmp_path_factory.mktemp("shop")) as rig:
        out, _, copies, *_ = rig.topics("out", "large", "copies", *INPUTS)
        rig.topics("compacted", config=COMPACTING)
        dbm.dumb.open(rates := str(rig.folder / "rates")).close()
        rig.env |= PATIENT | {"RATES": rates}
        shown = ",".join(
            map(rig.named, {*INPUTS, "out", "large", "copies", "compacted"} - {"secrets"})
        )
        service = rig.serve("-A", APP, "--values", shown, wait=False)
        rig.wait_for_workers("app", worker := rig.worker(APP))
        given = {
            "orders": [Message({"amount": amount}, user.encode()) for user, amount in ORDERS],
            "filtered": [
                {"amount": n, "note": note} for n, note in ((5, ""), (13, "gift"), (13, ""))
            ],
            "foreign": [7],
            "batched": [1, 2, 9, 9],
            "readings": [
                Message({"n": n}, b"r", timestamp_ms=(HOUR_AGO + n) * 1000) for n in SECONDS
            ],
            "trimmed": [{"n": n} for n in range(5)],
            "compacted": [Message({"n": n}, b"%d" % (n % 2)) for n in range(4)],
            "secrets": [{"pin": 1234, "name": SECRET}, {"pin": 0, "name": SECRET}],
        }
        sent = {name: rig.kafka.produce(rig.named(name), given[name]) for name in given}
        rig.kafka.read(out, 4), rig.kafka.read(copies, len(SECONDS) + 10)
        service.wait_ready()
        with client(rig) as asker:
            wait_until(lambda: asker.failures()["failures"], "the failure")
            yield SimpleNamespace(
                rig=rig, client=asker, out=out, worker=worker, service=service, **sent
            )


def offsets(entries):
    return [address.offset for address in addresses_in(entries)]


def test_records_out_of_time_order_are_selected(shop):
    select = {"topic": shop.readings[0].topic, "since": HOUR_AGO + 10, "until": HOUR_AGO + 30}
    for answer in (shop.client.impact(select=select), shop.client.find(select=select)):
        assert (answer["status"], offsets(answer["selected"])) == ("complete", [2, 3, 6])


@pytest.mark.parametrize("kind", ["why", "impact", "find", "erasure", "backtest"])
def test_a_selection_that_matches_nothing_is_not_found(shop, kind):
    select = {"topic": shop.orders[0].topic, "where": "amount > 1000"}
    answer = shop.client.ask({"kind": kind, "select": select})
    assert (answer["status"], answer["selected"]) == ("not_found", [])


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"where": "amuont > 1"}, "has the field 'amuont'. Did you mean 'amount'?"),
        ({"time": "when", "since": 1}, "has the field 'when'"),
        ({"where": "amount >"}, "amount >"),
        ({"key": "anne"}, "ann"),
        ({"since": 20, "until": 10}, "The range is reversed"),
        ({"sinse": 20}, "Did you mean 'since'?"),
        ({"topic": "nowhere"}, "nowhere"),
    ],
)
def test_a_bad_selection_names_its_cause(shop, select, message):
    try:
        error = shop.client.impact(select={"topic": shop.orders[0].topic} | select)["error"]
    except ProvenanceError as refusal:
        error = str(refusal)
    assert message in error


def test_a_selection_past_the_limit_is_refused(shop):
    with pytest.raises(ProvenanceError, match="limit of 100,000 records"):
        shop.client.impact(records=[f"{shop.orders[0].topic}:0:0-{10**15}"])


def test_nothing_of_a_withheld_topic_is_revealed(shop):
    topic, ask = shop.secrets[0].topic, shop.client.ask
    for kind in ("find", "impact", "erasure"):
        guesses = ({"where": "pin == 1234"}, {"where": "pin == 1"}, {"where": "pim == 1"})
        guesses += ({"key": "x"}, {"time": "pin", "since": 1000})
        errors = {ask({"kind": kind, "select": {"topic": topic} | g})["error"] for g in guesses}
        assert len(errors) == 1
        assert "--values" in errors.pop()
    whynot = shop.client.whynot(shop.secrets[0], shop.out)
    [stop] = whynot["stopped"]
    assert (stop["condition"], stop["values"]) == ("secret['pin'] == 0", None)
    answers = [whynot, shop.client.step(stop["step"]), shop.client.failures()]
    answers += [ask({"kind": kind, "select": {"topic": topic}}) for kind in ("find", "erasure")]
    answers += [shop.client.backtest(select={"topic": topic})]
    assert "--values" in answers[-1]["error"]
    assert SECRET not in json.dumps(answers)
    assert '"pin"' not in json.dumps(answers)


def test_an_exceptions_text_is_not_journaled(shop):
    [failure] = shop.client.failures()["failures"]
    assert (failure["record"], failure["error"]) == (str(shop.secrets[1]), "ValueError")
    assert failure["file"] == "tests/incident/app.py"
    assert SECRET in shop.worker.output()
    journal = repr([batch.header for batch in batches_of(shop.rig)])
    assert "ValueError" in journal
    assert SECRET not in journal


def test_expired_records_are_a_gap(shop):
    topic = shop.trimmed[0].topic
    [deleted] = shop.rig.kafka.admin.delete_records([TopicPartition(topic, 0, 2)]).values()
    deleted.result(30)
    answer = shop.client.erasure(select={"topic": topic, "where": "n != 3"})
    assert (answer["status"], kinds(answer)) == ("partial", {"expired"})
    assert offsets(answer["selected"]) == [2, 4]
    answer = shop.client.impact(select={"topic": topic, "where": "n == 0"})
    assert (answer["status"], answer["derived"], answer["settled"]) == ("partial", [], False)


def test_compacted_records_are_a_gap(shop):
    topic = shop.compacted[0].topic

    def is_compacted():
        shop.rig.kafka.produce(topic, [Message({"n": -1}, b"roll")])
        return shop.rig.kafka.read(topic)[0].offset == 2

    wait_until(is_compacted, "compaction")
    answer = shop.client.impact(select={"topic": topic, "where": "n == 0 or n == 2"})
    assert (answer["status"], offsets(answer["selected"])) == ("partial", [2])
    assert {0, 1} <= set(offsets([gap for gap in answer["gaps"] if gap["kind"] == "expired"]))


def test_whynot_follows_filters_helpers_and_batches(shop):
    def stop_of(address):
        [stop] = shop.client.whynot(address, shop.out)["stopped"]
        return stop["outcome"], stop["condition"], stop["held"], stop["values"]

    assert stop_of(shop.filtered[0]) == (
        *("sent_nothing", "order['amount'] > 10", False),
        {"order['amount']": 5},
    )
    assert stop_of(shop.filtered[1])[1:3] == ("order['note'] == 'gift'", True)
    assert stop_of(shop.batched[0])[1:3] == ("sum(numbers) > 10", False)
    assert stop_of(shop.orders[5])[1:] == (
        *("totals[user] > LIMIT", False),
        {"totals[user]": 80, "LIMIT": 100},
    )


def test_erasure_tells_a_users_total_from_the_shops(shop):
    answer = shop.client.erasure(select={"topic": shop.orders[0].topic, "key": "ann"})
    assert answer["status"] == "complete"
    assert {(c["table"], c["live"], c["shared"]) for c in answer["cells"]} == {
        ("totals", True, False),
        ("by_shop", True, True),
    }


def test_erasure_names_a_variable_that_holds_the_subject(shop):
    [warning] = shop.client.erasure(records=shop.readings[:1])["warnings"]
    assert "the variable latest of" in warning


def test_a_backtest_goes_through_every_agent_from_the_state_that_was(shop):
    """After the first four orders, ann has 70 and bob 30. They went on to 80, and to 115."""
    later = f"{shop.orders[4]}-6"
    answer = shop.rig.cli("backtest", "-A", APP, later, "--json", env={"LIMIT": "72"}).json
    found = {
        (c["change"], c["topic"].partition("-")[2], (c["after"] or c["before"])["key"]): c["after"]
        for c in answer["changes"]
    }
    assert (answer["status"], answer["counts"]["vanished"]) == ("complete", 2)
    assert {name: after and after["value"] for name, after in found.items()} == {
        ("appeared", "large", "bob"): {"user": "bob", "total": 75},
        ("appeared", "large", "ann"): {"user": "ann", "total": 80},
        ("appeared", "out", "bob"): 150,
        ("appeared", "out", "ann"): 160,
        ("vanished", "large", "bob"): None,
        ("vanished", "out", "bob"): None,
    }


def test_a_replay_through_an_object_that_it_cannot_see_into_is_partial(shop):
    whatif = shop.client.whatif(shop.foreign[0], value=8)
    assert [change["after"]["value"] for change in whatif["changes"]] == [16]
    for answer in (whatif, shop.client.backtest(records=shop.foreign)):
        assert (answer["status"], [gap["variable"] for gap in answer["gaps"]]) == (
            "partial",
            ["rates"],
        )


def test_a_record_that_no_worker_has_reached_is_waiting(shop):
    shop.worker.stop()
    [address] = shop.rig.kafka.produce(shop.orders[0].topic, [Message({"amount": 1}, b"cy")])
    answer = shop.client.whynot(address, shop.out)
    assert [(stop["agent"], stop["outcome"]) for stop in answer["stopped"]] == [
        (f"{APP}.add", "waiting")
    ]


def test_a_search_that_runs_out_of_time_says_how_far_it_got(shop):
    shop.service.stop()
    shop.rig.serve(env={"FAUST_PROVENANCE_QUERY_SECONDS": "0.001"})
    topic = shop.readings[0].topic
    select = {"topic": topic, "since": HOUR_AGO, "until": HOUR_AGO + 25}
    page = shop.client.find(select=select)
    [gap] = page["gaps"]
    assert (gap["kind"], offsets(page["selected"])) == ("limit", [0])
    assert f"at {topic}:0:0. It had read 1 of 7 records" in gap["message"]
    assert offsets(shop.client.find(select=select, after=page["next"])["selected"]) == [2, 3, 6]
