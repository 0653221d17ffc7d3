"""Each job of an incident, done through the page, against Kafka's records and the plain model."""

import json
import re
import shutil
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from provenance_plugin.demo.payments import APP
from provenance_plugin.local import programs
from tests.payments.bank import TERMINALS, running_bank
from tests.payments.model import alerts_of, decisions_of
from tests.support.data import CHECKOUT
from tests.web.browsing import (
    amend,
    button,
    card,
    chromium,
    download,
    expect_records,
    link,
    watched_page,
)
from tests.web.plain_http import port_of

NEW_FACTOR = 3


@pytest.fixture(scope="module")
def bank(module_rig):
    with running_bank(module_rig) as bank:
        yield bank


@pytest.fixture(scope="module")
def trial(bank):
    """A second service, whose code has a lower threshold. It starts while other tests run."""
    folder = bank.rig.folder / "trial"
    shutil.copytree(CHECKOUT / "agents", folder / "agents", ignore=lambda *_: ["__pycache__"])
    code = folder / "agents" / "payments.py"
    code.write_text(code.read_text().replace("> 8 * mean", f"> {NEW_FACTOR} * mean"))
    env = programs.python_environment(folder, CHECKOUT)
    return bank.rig.serve("-A", APP, "--values", "all", env=env, wait=False)


@pytest.fixture(scope="module")
def browser(trial):
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, bank):
    with watched_page(browser, f"http://127.0.0.1:{port_of(bank.service)}/") as page:
        yield page


def date(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def select(page, topic, **fields):
    page.goto("/")
    link(page, "Select records").click()
    expect(page.locator("h1")).to_have_text("Select records")
    page.get_by_label("Topic").select_option(topic)
    for name, text in fields.items():
        page.locator(f"main [name={name}]").fill(text)
    return page.locator("main")


def select_fault(page, bank):
    times = {name: date(bank.fault[name]) for name in ("since", "until")}
    return select(page, **bank.fault | times)


def address_of(records, value_id):
    return next(address for address, value in records.items() if value["id"] == value_id)


def line_of(text):
    lines = (CHECKOUT / "agents" / "payments.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_a_search_by_value_pages_and_downloads_all(page, bank):
    found = sorted(at for at, txn in bank.txns.items() if txn["amount"] > 50)
    assert len(found) > 100
    main = select(page, bank.rig.named("txns"), where="amont > 50")
    button(main, "Search").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("amont.*amount"))
    page.get_by_label("Where").fill("id >= 0 and amount > 50")
    page.keyboard.press("Enter")
    expect(page.locator(".record .address")).to_have_text([f"{p}:{n}" for _, p, n, _ in found[:50]])

    def expect_page(first):
        expect(page.locator(".pager")).to_contain_text(f"{first + 1}\N{EN DASH}")
        expect(page.locator(".record").first).to_have_attribute("data-address", str(found[first]))

    for label, first in (("Next", 50), ("Next", 100), ("Back", 50)):
        button(page, label).click()
        expect_page(first)
    link(page.locator(".record").first, "Why").click()
    expect(page.locator("h1")).to_have_text(str(found[50]))
    page.go_back()
    expect_page(50)
    rows = download(page)
    assert [row["address"] for row in rows] == list(map(str, found))
    assert [json.loads(row["value"]) for row in rows] == [bank.txns[at] for at in found]

    page.get_by_label("Or addresses").fill(f"{found[0]}, {found[-1][0]}:2:3-4")
    button(main, "Search").click()
    expect_records(page, found[0], *(f"{found[0].topic}:2:{n}" for n in (3, 4)))


def test_a_running_search_shows_its_progress(page, bank):
    held = []

    def hold(route):
        is_search = "select" in route.request.post_data_json
        return held.append(route) if is_search else route.fallback()

    page.route("**/query", hold)
    page.route("**/progress?*", lambda route: route.fulfill(json={"read": 400, "of": 1000}))
    with page.expect_request("**/progress?*") as asked:
        button(select_fault(page, bank), "Search").click()
    expect(page.locator(".waiting")).to_contain_text("Read 400 of 1,000 records")
    assert asked.value.url.endswith(f"?id={held[0].request.post_data_json['id']}")
    held[0].continue_()
    expect_records(page, *sorted(bank.faulty))


def test_a_recall_and_what_would_really_change(page, bank):
    txns, faulty = list(bank.txns.values()), {txn["id"] for txn in bank.faulty.values()}
    model = alerts_of(txns, TERMINALS)
    recalled = {name for name, alert in model.items() if alert.used & faulty}
    assert recalled
    button(select_fault(page, bank), "Impact").click()
    expect(page.locator(".verdict")).to_contain_text(f"from {len(faulty)} selected records")
    expect(page.locator(".tally")).to_contain_text(f"{len(recalled)} written to sqlite")
    expect_records(page, *sorted(address_of(bank.alerts, name) for name in recalled))
    rows = download(page, "Download the answer")
    alerts = [row for row in rows if row["topic"] == bank.rig.named("alerts")]
    assert {json.loads(row["value"])["id"] for row in alerts} == recalled
    cells = download(page.locator(".cells"))
    assert {json.loads(row["key"]) for row in cells if row["table"] == "profiles"} == {
        txn["card"] for txn in bank.faulty.values()
    }

    link(page, "What if dropped").click()
    left = alerts_of([txn for txn in txns if txn["id"] not in faulty], TERMINALS)
    expect(page.locator(".verdict")).to_contain_text(f"Without the {len(faulty)} selected records")
    page.get_by_label("Changes to list").select_option(f"{bank.rig.named('alerts')} vanished")
    expect(page.locator(".change")).to_have_count(len(model.keys() - left.keys()))
    assert {json.loads(row["before"])["id"] for row in download(page)} == model.keys() - left.keys()

    page.goto(f"/#why?{urlencode({'records': ' '.join(row['address'] for row in alerts)})}")
    used = set().union(*(model[name].used for name in recalled))
    rows = download(page.locator(".detail .records"))
    assert {json.loads(row["value"])["id"] for row in rows} == used


def test_an_impacts_list_sorts_across_partitions_and_its_link_restores_it(page, bank):
    large = [at for at, payment in bank.payments.items() if payment["amount"] > 80]
    large.sort(key=lambda at: (-bank.payments[at]["amount"], at))
    assert len(large) > 25 and len({at.partition for at in large}) == 3
    where = urlencode({"topic": bank.rig.named("txns"), "where": "id >= 0 and amount > 80"})
    page.goto(f"/#impact?{where}")
    page.get_by_label("Topic to list").select_option(bank.rig.named("payments"))
    page.get_by_label("Sort by").select_option(label="By amount")
    button(page, "Ascending").click()
    listed, shown = page.locator(".detail .records"), [f"{p}:{n}" for _, p, n, _ in large]
    expect(listed.locator(".address")).to_have_text(shown[:25])
    button(listed, "Next").click()
    expect(listed.locator(".address")).to_have_text(shown[25:50])
    page.reload()
    expect(listed.locator(".address")).to_have_text(shown[25:50])
    assert [row["address"] for row in download(listed)] == list(map(str, large))


def test_erasure(page, bank):
    holder = next(iter(bank.alerts.values()))["card"]
    txns, payments, alerts = (
        {str(at) for at, value in records.items() if value["card"] == holder}
        for records in (bank.txns, bank.payments, bank.alerts)
    )
    logged = {
        str(record.address)
        for table in ("profiles", "recent_terminals", "last_country", "attempts")
        for record in bank.rig.kafka.read(bank.rig.named(f"payments-{table}-changelog"))
        if holder.encode() in record.key
    }
    button(select(page, bank.rig.named("txns"), key=holder), "Erasure").click()
    expect(page.locator(".verdict")).to_contain_text(f"the subject's {len(txns)} records")
    expect(page.locator(".verdict")).to_contain_text("Nothing has been deleted")
    expect(page.locator(".own")).to_contain_text(f'profiles["{holder}"]')
    expect(page.locator(".shared")).to_contain_text("None was found")
    expect(page.locator(".copies tr", has_text="-answers")).to_contain_text(re.compile(r"\d UTC"))
    rows = download(page, "Download the report")

    def listed(part, kind, column="address"):
        return {row[column] for row in rows if (row["part"], row["kind"]) == (part, kind)}

    assert listed("subject", "record") == txns
    assert listed("own", "record") == payments | alerts
    assert listed("own", "changelog") == logged
    assert listed("own", "cell", "key") == {json.dumps(holder)}
    assert [row["count"] for row in rows if row["system"] == "sqlite"] == [str(len(alerts))]
    assert bank.rig.named("journal") in listed("held", "copy", "topic")


def test_erasure_tells_what_others_share(page, bank):
    """The subject is one payment here, so the card's alert and profile are others' too."""
    name, alert = next(
        each for each in alerts_of(bank.txns.values(), TERMINALS).items() if len(each[1].used) > 1
    )
    first = min(alert.used)
    page.goto(f"/#erasure?records={address_of(bank.txns, first)}")
    own, shared = (download(page.locator(f".{part}-records")) for part in ("own", "shared"))
    assert [row["address"] for row in own] == [str(address_of(bank.payments, first))]
    assert str(address_of(bank.alerts, name)) in {row["address"] for row in shared}
    expect(page.locator(".shared-cells")).to_contain_text("profiles[")


def test_why_there_was_no_alert_and_that_step(page, bank):
    name, decision = next(
        (name, each)
        for name, each in decisions_of(bank.txns.values(), TERMINALS)
        if not each.reasons and len(each.features["profiles"]) == 7
    )
    address = address_of(bank.txns, int(name[2:]))
    txn = bank.txns[address]
    page.goto(f"/#select?records={address}")
    page.locator(".record .address").click()
    link(page.locator(".opened"), "Why not").click()
    expect(page.get_by_label("An output was expected on")).to_have_value(bank.rig.named("alerts"))
    expect(page.locator(".verdict strong")).to_have_text("Stopped at detect")
    condition = page.locator(".condition", has_text="amount > 8 * mean was false")
    expect(condition).to_contain_text(f"payments.py:{line_of('8 * mean')}")
    values = dict(text.split(" = ") for text in condition.locator(".pair").all_text_contents())
    assert float(values["amount"]) == txn["amount"]
    assert float(values["mean"]) == pytest.approx(decision.mean)

    link(page, "All of this step").click()
    expect(page.locator(".took")).to_contain_text(str(address_of(bank.payments, txn["id"])))
    for part, count in ((".read", 7), (".wrote", 8)):
        profile = page.locator(f"{part} .entry", has_text=f'profiles["{txn["card"]}"]')
        expect(profile).to_contain_text(f"count {count} ")
    expect(page.locator(".called")).to_contain_text(f'\\"score\\": {decision.score}')
    expect(page.locator(".sent")).to_contain_text("Nothing")
    assert [row["part"] for row in download(page)].count("wrote") == 4

    page.goto(f"/#whynot?record={address}")
    page.get_by_label("An output was expected on").select_option(bank.rig.named("payments"))
    expect(page.locator(".reached code")).to_have_text(str(address_of(bank.payments, txn["id"])))
    page.goto(f"/#step?record={bank.stranger}")
    link(page, "Follow it to the steps that took it").click()
    expect(page.locator(".stop h2")).to_contain_text(
        f"enrich took {bank.stranger} and sent nothing"
    )
    expect(page.locator(".condition").first).to_contain_text(f":{line_of('if not terminal')}")


def test_failures_lead_to_their_records_and_steps(page, bank):
    page.goto("/")
    link(page, "Failures").click()
    expect(page.locator(".verdict strong")).to_have_text("2 failures")
    expect(page.locator("tr", has_text="not decoded")).to_contain_text(str(bank.garbled))
    assert sorted(row["outcome"] for row in download(page)) == ["raised", "undecodable"]
    raised = page.locator("tr", has_text="raised TypeError")
    expect(raised).to_contain_text(f"payments.py:{line_of('profile.total += amount')}")
    link(raised, "Why").click()
    expect_records(page, bank.poison)
    page.go_back()
    link(raised, "Step").click()
    expect(page.locator(".verdict strong")).to_have_text("Raised TypeError")
    expect(page.locator(".took")).to_contain_text("amount null")


def test_a_step_from_a_lineage_says_what_is_gone_or_withheld(page, bank):
    address, alert = next(iter(bank.alerts.items()))

    def later(answer):
        first, second, *_ = answer["step"]["read"]
        del first["value"], second["value"]
        first["gone"] = "Its changelog record has been compacted."
        second |= {"key": None, "withheld": True}

    amend(page, "step", later)
    page.goto(f"/#why?record={address}")
    card(page, ".detect").locator(".face").click()
    link(page, f"The one that sent {address}").click()
    expect(page.locator(".sent")).to_contain_text(f'id "{alert["id"]}"')
    expect(page.locator(".read .held").first).to_contain_text("has been compacted")
    expect(page.locator(".read .held").nth(1)).to_have_text("withheld by the operator")


def test_a_cell_has_its_value_and_window_and_asks_for_a_key(page, bank):
    windows = {}
    for txn in bank.txns.values():
        windows.setdefault((txn["card"], txn["time"] // 600 * 600), []).append(txn)
    (holder, start), within = max(windows.items(), key=lambda each: len(each[1]))
    page.goto("/#why?table=attempts")
    expect(page.locator("h1")).to_have_text("attempts")
    page.get_by_label("Key", exact=True).fill(holder)
    page.get_by_label("Time, for a window").fill(date(start + 5))
    button(page, "Why this cell?").click()
    expect(page.locator(".held pre")).to_have_text(str(len(within)))
    expect(page.locator(".held")).to_contain_text(f"{date(start)}.000 to {date(start + 599)}.900")


def test_a_backtest_of_a_lower_threshold(browser, bank, trial):
    old, new = (alerts_of(bank.txns.values(), TERMINALS, factor) for factor in (8, NEW_FACTOR))
    first = next(name for name in old if old[name].reasons != new[name].reasons)
    # Two cards are enough: one with an alert that changes, and one with an alert that appears.
    holders = {f"A-{txn['id']}": txn["card"] for txn in bank.txns.values()}
    cards = [holders[first], holders[min(new.keys() - old.keys())]]
    old, new = ({n: each[n] for n in each if holders[n] in cards} for each in (old, new))
    changed = [name for name in old if old[name].reasons != new[name].reasons]
    where = " or ".join(f'card == "{holder}"' for holder in cards)
    with watched_page(browser, f"http://127.0.0.1:{port_of(trial.wait_ready())}/") as page:
        button(select(page, bank.rig.named("txns"), where=where), "Backtest").click()
        expect(page.locator(".verdict strong")).to_have_text(
            f"{len(changed) + len(new) - len(old)} outputs would differ"
        )
        rows = download(page)
        appeared = {json.loads(row["after"])["id"] for row in rows if row["change"] == "appeared"}
        assert appeared == new.keys() - old.keys()
        page.get_by_label("Changes to list").select_option(f"{bank.rig.named('alerts')} changed")
        expect(page.locator(".change")).to_have_count(len(changed))
        expect(page.locator(".change", has_text=f'"{changed[0]}"').locator("mark")).to_have_text(
            [
                f"reasons {json.dumps(each[changed[0]].reasons, separators=(',', ':'))}"
                for each in (old, new)
            ]
        )
