"""Each job of an incident, on two workers and three partitions, against a model with no plugin."""

import json
import shutil

import pytest

from provenance_plugin.demo.payments import APP
from provenance_plugin.formats.answer import addresses_in
from tests.payments.bank import TERMINALS, running_bank
from tests.payments.model import alerts_of, decisions_of
from tests.support.data import CHECKOUT

SOURCE = (CHECKOUT / "agents" / "payments.py").read_text()
TABLES = ("attempts", "last_country", "profiles", "recent_terminals")


@pytest.fixture(scope="module")
def bank(module_rig):
    with running_bank(module_rig, cards=70) as bank:
        yield bank


@pytest.fixture(scope="module")
def model(bank):
    return alerts_of(bank.txns.values(), TERMINALS)


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


def writes(answer):
    return {call["system"]: call["count"] for call in answer["external"]}


def changed_alerts(bank, answer):
    """By id: the score and the reasons that it would have, or None if it vanishes."""
    found = {}
    for change in answer["changes"]:
        if change["topic"] == bank.rig.named("alerts"):
            value = (change["after"] or change["before"])["value"]
            found[value["id"]] = change["after"] and (value["score"], value["reasons"])
    return found


def differences(before, after):
    old, new = ({name: each[:2] for name, each in side.items()} for side in (before, after))
    return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


def test_find_pages_through_a_selection(bank):
    found, after = [], None
    while not found or after:
        page = bank.client.find(select=bank.fault, limit=3, after=after)
        assert (page["status"], len(page["records"]) <= 3) == ("complete", True)
        found, after = found + page["records"], page["next"]
    assert len(found) > 3
    assert [(each["address"], each["value"]) for each in found] == [
        (str(address), txn) for address, txn in sorted(bank.faulty.items())
    ]


def test_a_recall_has_every_alert_cell_and_row_of_a_terminals_bad_days(bank, model):
    answer, faulty = bank.client.impact(select=bank.fault), bank.faulty
    ids = {txn["id"] for txn in faulty.values()}
    spoilt = {name for name, each in model.items() if each.used & ids}
    scored = [name for name, each in decisions_of(bank.txns.values(), TERMINALS) if each.used & ids]
    assert (answer["status"], set(addresses_in(answer["selected"]))) == ("complete", set(faulty))
    assert bank.ids(answer["derived"], bank.alerts) == spoilt != set()
    assert bank.ids(answer["derived"], bank.payments) == ids
    assert writes(answer) == {"sqlite": len(spoilt), "http": len(scored)}
    cards = {txn["card"] for txn in faulty.values()}
    assert {(cell["table"], cell["key"]) for cell in answer["cells"]} == {
        (table, card) for table in TABLES for card in cards
    }
    listed = bank.client.impact(records=list(faulty))
    assert (listed["derived"], listed["cells"]) == (answer["derived"], answer["cells"])


def test_why_of_a_selection_has_what_each_alert_used(bank, model):
    large = [at for at, alert in bank.alerts.items() if alert["amount"] > 900]
    answer = bank.client.why(select={"topic": bank.rig.named("alerts"), "where": "amount > 900"})
    used = set().union(*(model[bank.alerts[at]["id"]].used for at in large))
    assert set(addresses_in(answer["selected"])) == set(large)
    assert bank.ids(answer["sources"], bank.txns) == used != set()
    [gap] = answer["gaps"]  # the garbled record may have been a large one
    assert (gap["kind"], gap["ranges"]) == ("unreadable", [[bank.garbled.offset] * 2])


@pytest.mark.parametrize("where", ['terminal_id == "T007"', "id > 0 and amount < 12"])
def test_dropping_a_selection_changes_what_the_model_does_or_says_that_it_cannot_tell(
    bank, model, where
):
    """Later payments of these cards ask for other scores, which nobody has recorded."""
    select = bank.fault if "T007" in where else {"topic": bank.fault["topic"], "where": where}
    answer = bank.client.whatif(select=select, drop=True)
    dropped = bank.ids(answer["selected"], bank.txns)
    assert len(dropped) > (5 if "T007" in where else 300)
    kept = [txn for txn in bank.txns.values() if txn["id"] not in dropped]
    expected, found = differences(model, alerts_of(kept, TERMINALS)), changed_alerts(bank, answer)
    assert {gap["kind"] for gap in answer["gaps"]} == {"unrecorded"}
    unsure = {f"A-{number}" for number in bank.ids(answer["gaps"], bank.payments)}
    sure = [{name: each[name] for name in each.keys() - unsure} for each in (expected, found)]
    assert sure[0] == sure[1] != {}
    # What does not rest on the score is right for the others too.
    for name, would_be in alerts_of(kept, TERMINALS).items():
        has = found.get(name, model.get(name))
        assert set(would_be.reasons) - {"score"} == set(has[1] if has else ()) - {"score"}, name


def test_erasure_lists_all_that_came_of_a_card_and_none_of_it_is_shared(bank, model):
    card, rig = "C0012", bank.rig
    answer = bank.client.erasure(select={"topic": rig.named("txns"), "key": card})
    own = {at for each in (bank.payments, bank.alerts) for at in each if each[at]["card"] == card}
    txns = [txn for txn in bank.txns.values() if txn["card"] == card]
    assert (answer["status"], set(addresses_in(answer["derived"]))) == ("complete", own)
    assert writes(answer) == {"http": len(txns), "sqlite": len(own) - len(txns)}
    logged = {
        record.address
        for table in TABLES
        for record in rig.kafka.read(rig.named(f"payments-{table}-changelog"))
        if card.encode() in record.key
    }
    assert set(addresses_in(answer["changelogs"])) == logged
    assert len(logged) == 4 * len(txns)
    live = [cell for cell in answer["cells"] if cell["live"]]
    assert len(live) == 3 + len({txn["time"] // 600 for txn in txns})
    assert {cell["key"] for cell in live} == {card}
    shared = [each for each in answer["cells"] + answer["external"] if each["shared"]]
    assert (answer["shared"], shared) == ([], [])
    expiries = {copy["kind"]: copy["expires"] for copy in answer["copies"]}
    assert expiries.pop("journal") is None  # a live cell's key is journaled again
    assert expiries.keys() == {"calls", "answers", "queries"}
    assert min(expiries.values()) > answer["as_of"]


def test_erasure_tells_a_terminals_own_data_from_what_it_shares_with_others(bank, model):
    answer = bank.client.erasure(select=bank.fault)
    ids = {txn["id"] for txn in bank.faulty.values()}
    shared = {name for name, each in model.items() if each.used & ids and each.used - ids}
    assert bank.ids(answer["shared"], bank.alerts) == shared != set()
    assert bank.ids(answer["shared"], bank.payments) == set()
    assert all(cell["shared"] for cell in answer["cells"] if cell["table"] == "profiles")
    windows = {(txn["card"], txn["time"] // 600 * 600) for txn in bank.faulty.values()}
    others = (txn for txn in bank.txns.values() if txn["id"] not in ids)
    crowded = windows & {(txn["card"], txn["time"] // 600 * 600) for txn in others}
    assert {
        (cell["key"], cell["window"][0]): cell["shared"]
        for cell in answer["cells"]
        if cell["table"] == "attempts"
    } == {window: window in crowded for window in windows}
    assert set() < crowded < windows


def test_whynot_gives_the_condition_that_was_false_with_the_models_values(bank, model):
    decisions, alerts = dict(decisions_of(bank.txns.values(), TERMINALS)), bank.rig.named("alerts")
    quiet = [at for at, txn in bank.txns.items() if f"A-{txn['id']}" not in model]
    seen = set()
    for address in quiet[:: len(quiet) // 8]:
        txn, answer = bank.txns[address], bank.client.whynot(address, alerts)
        decision, [stop] = decisions[f"A-{txn['id']}"], answer["stopped"]
        assert (answer["status"], answer["reached"]) == ("complete", [])
        assert (stop["agent"], stop["outcome"]) == (f"{APP}.detect", "sent_nothing")
        assert {str(at): each["id"] for at, each in bank.payments.items()}[stop["record"]] == txn[
            "id"
        ]
        past = len(decision.features["profiles"])
        # A card's first payment finds only the count that it has just written.
        assert {(cell["table"], cell["key"]) for cell in stop["cells"]} == {
            (table, txn["card"]) for table in (TABLES if past else ["attempts"])
        }
        expected = "amount > 8 * mean", {"amount": txn["amount"], "mean": decision.mean}
        if past < 5:
            expected = "profile.count >= MIN_HISTORY", {"profile.count": past, "MIN_HISTORY": 5}
        assert (stop["condition"], stop["values"]) == (expected[0], pytest.approx(expected[1]))
        assert (stop["file"], stop["line"]) == ("agents/payments.py", line_of(expected[0]))
        others = {each["condition"]: each["values"] for each in stop["others"]}
        assert others["score >= THRESHOLD"] == {"score": decision.score, "THRESHOLD": 0.8}
        seen.add(expected[0])
    assert len(seen) == 2


def test_whynot_names_each_other_way_to_stop(bank):
    alerts = bank.rig.named("alerts")
    [stop] = bank.client.whynot(bank.stranger, alerts)["stopped"]
    assert (stop["agent"], stop["line"]) == (f"{APP}.enrich", line_of("if not terminal"))
    [stop] = bank.client.whynot(bank.poison, alerts)["stopped"]
    assert (stop["agent"], stop["outcome"], stop["error"]) == (
        f"{APP}.detect",
        "raised",
        "TypeError",
    )
    address, alert = next(iter(bank.alerts.items()))
    [cause] = (at for at, txn in bank.txns.items() if f"A-{txn['id']}" == alert["id"])
    answer = bank.client.whynot(cause, alerts)
    assert (answer["stopped"], answer["reached"]) == ([], [str(address)])
    assert "has a way to" in bank.client.whynot(address, bank.rig.named("payments"))["error"]


def test_failures_has_the_poison_record_and_the_garbled_one(bank):
    answer = bank.client.failures(app=bank.rig.named("payments"))
    found = {each["outcome"]: each for each in answer["failures"]}
    assert (answer["status"], len(answer["failures"])) == ("complete", 2)
    assert [found["undecodable"][name] for name in ("agent", "record")] == [
        f"{APP}.store",
        str(bank.garbled),
    ]
    raised = found["raised"]
    assert [raised[name] for name in ("agent", "error", "file", "line")] == [
        *(f"{APP}.detect", "TypeError", "agents/payments.py"),
        line_of("profile.total += amount"),
    ]
    assert list(addresses_in(bank.client.why(raised["record"])["sources"])) == [bank.poison]
    assert bank.client.failures(until=raised["time"] / 1000 - 60)["failures"] == []
    assert bank.client.failures(since=raised["time"] / 1000 + 60)["failures"] == []


def test_a_backtest_of_a_lower_threshold_starts_from_the_real_state(bank, model, tmp_path):
    shutil.copytree(CHECKOUT / "agents", tmp_path / "agents")
    (tmp_path / "agents" / "payments.py").write_text(SOURCE.replace("8 * mean", "3 * mean"))
    since, rig = bank.fault["since"], bank.rig
    ends = rig.kafka.ends(rig.named("alerts"))
    selection = "--topic", rig.named("txns"), "--time-field", "time", "--since", since
    with bank.servers.stopped():
        done = rig.cli("backtest", "-A", APP, *selection, "--json", cwd=tmp_path)
    later = {f"A-{txn['id']}" for txn in bank.txns.values() if txn["time"] >= since}
    every = differences(model, alerts_of(bank.txns.values(), TERMINALS, factor=3))
    expected = {name: each for name, each in every.items() if name in later}
    assert (done.status, done.json["gaps"]) == (0, [])
    assert changed_alerts(bank, done.json) == expected != every
    appeared = len(expected.keys() - model.keys())
    assert appeared > 5
    assert done.json["counts"] == {
        "appeared": appeared,
        "changed": len(expected) - appeared,
        "vanished": 0,
    }
    assert rig.kafka.ends(rig.named("alerts")) == ends
    assert set(bank.servers.rows()) == set(model)


def test_a_backtest_of_unchanged_code_changes_nothing(bank):
    answer = bank.client.backtest(select=bank.fault | {"where": None})
    assert (answer["status"], answer["changes"]) == ("complete", [])
    assert answer["steps"] > 2 * len(bank.ids(answer["selected"], bank.txns)) > 500


def test_a_steps_view_has_what_its_cells_and_its_call_held_then(bank, model):
    address, alert = next(each for each in bank.alerts.items() if "amount" in each[1]["reasons"])
    step, expected = bank.client.step(address)["step"], model[alert["id"]]
    past = [txn for txn in bank.txns.values() if txn["id"] in expected.features["profiles"]]
    read, wrote = (
        {cell["table"]: cell["value"] for cell in step[side]} for side in ("read", "wrote")
    )
    total = sum(txn["amount"] for txn in past)
    assert [read["profiles"][name] for name in ("count", "total")] == pytest.approx(
        [len(past), total]
    )
    assert read["recent_terminals"] == [txn["terminal_id"] for txn in past[-5:]]
    assert wrote["profiles"]["total"] == pytest.approx(total + alert["amount"])
    assert step["calls"][0]["parameters"]["ratio"] == pytest.approx(alert["amount"] / expected.mean)
    assert json.dumps({"score": expected.score}) in step["calls"][0]["reply"]
    assert [f"A-{each['value']['id']}" for each in step["took"]] == [alert["id"]]
    assert [each["address"] for each in step["sent"]] == [str(address)]
    assert bank.client.step(step["step"])["step"] == step


def test_an_answer_becomes_a_dataframe_with_plain_columns(bank):
    answer = bank.client.impact(select=bank.fault)
    frame = bank.client.dataframe(answer)
    alerts = frame[frame.topic == bank.rig.named("alerts")]
    assert set(alerts["value.id"]) == bank.ids(answer["derived"], bank.alerts)
    assert (frame["value.amount"].dtype, frame.offset.dtype) == ("float64", "int64")
    assert (frame.timestamp.dt.year > 2000).all()
    selected = bank.client.dataframe(answer, "selected")
    assert selected["value.amount"].sum() == sum(txn["amount"] for txn in bank.faulty.values())
    assert set(bank.client.dataframe(answer, "cells").table) == set(TABLES)
    assert set(bank.client.dataframe(bank.client.failures()).outcome) == {"raised", "undecodable"}


def test_fields_picks_what_is_shown_and_strict_suits_scripts(bank):
    find = "find", bank.rig.named("txns"), "--where", 'terminal_id == "T999"', "--strict"
    done = bank.rig.cli(*find, "--fields", "id,card")
    assert (done.status, done.out.split("  ")[-1]) == (0, '{"id": -1, "card": "C9999"}\n')
    assert "Did you mean 'card'" in bank.rig.cli(*find, "--fields", "crad").err
    partial = bank.rig.cli("find", bank.rig.named("alerts"), "--where", "score > 0", "--strict")
    assert (partial.status, "cannot be decoded" in partial.out) == (1, True)
