"""The page in Chromium, against a real worker and a real service."""

import itertools
import json
import random
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.cluster import Message
from tests.support.waiting import wait_until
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
from tests.web.history import write_counter
from tests.web.plain_http import port_of

APP = "tests.web.apps.ward"
TOKEN = "correct-horse-battery"
MARKUP = '<img src=x onerror="alert(1)"></span><script>alert(2)</script>'
HOSTILE = [
    {"amount": 1, "note": MARKUP, MARKUP: 5},
    {"amount": 2, "note": "\u202egnp.exe\x1b[2J", "__proto__": {"href": "javascript:alert(3)"}},
    {"amount": 4, "note": "x" * 20_000},
    {"amount": 8, "note": 12345678901234567890},
]
# Two of every three, so that they make half a million ranges.
MILLION = [offset for offset in range(1_500_000) if offset % 3 != 2]
NOON = 1_772_366_400  # 2026-03-01 12:00 UTC


def strips():
    """Two patients at 10 Hz, with one peak: sample 4 of ann's strip at 5 s."""
    for second in range(8):
        for patient in (b"ann", b"bob"):
            mv = [999 if (patient, second, i) == (b"ann", 5, 4) else i for i in range(10)]
            yield Message({"ts": NOON + second, "hz": 10, "mv": mv}, patient)


@pytest.fixture(scope="module")
def site(module_rig):
    rig = module_rig
    names = [
        "amounts",
        "sums",
        "audits",
        "strips",
        "peaks",
        "numbers",
        "doubles",
        "pairs",
        "ticks",
        "count",
        "visits",
        "bills",
        "lasts",
    ]
    topics = SimpleNamespace(**dict(zip(names, rig.topics(*names), strict=True)))
    agent = rig.serve("-A", APP, env={"FAUST_PROVENANCE_WEB_TOKEN": TOKEN}, wait=False)
    settings = {"FAUST_PROVENANCE_DISCARD_SECONDS": "0.5", "FAUST_PROVENANCE_CALLS": "values"}
    worker = rig.worker(APP, env=settings, wait=False)
    amounts = [
        Message(value, key, timestamp_ms=(NOON + 60 * minute) * 1000)
        for minute, (key, value) in enumerate(
            [*((MARKUP.encode(), value) for value in HOSTILE), (b"bob", {"amount": 16})]
        )
    ]
    rig.kafka.produce(topics.amounts, amounts)
    rig.kafka.produce(topics.strips, strips())
    rig.kafka.produce(topics.numbers, [{"n": n, "value": 10 + n} for n in range(4)])
    rig.kafka.produce(topics.visits, [{"id": f"V-{n}", "hours": n} for n in (1, 2, 3)])
    agent.wait_ready()
    write_counter(rig, topics.ticks, topics.count, MILLION)
    worker.wait_ready()
    for topic, count in (
        (topics.audits, 5),
        (topics.peaks, 1),
        (topics.pairs, 2),
        (topics.lasts, 4),
    ):
        rig.kafka.read(topic, count)
    wait_until(lambda: not rig.kafka.read(topics.doubles), "the inner records to be discarded")
    reference = rig.kafka.read(topics.bills, 3)[1].json["reference"]
    url = f"http://127.0.0.1:{port_of(agent)}/"
    return SimpleNamespace(url=url, reference=reference, cli=rig.cli, **vars(topics))


@pytest.fixture(scope="module")
def browser(site):
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    signed_in = {"username": "anyone", "password": TOKEN}
    rights = ["clipboard-read", "clipboard-write"]
    with watched_page(browser, site.url, http_credentials=signed_in, permissions=rights) as page:
        yield page


def test_from_a_search_to_the_causes_and_a_link_to_them(page, site):
    page.goto("/")
    card(page, site.amounts).click()
    expect_records(page, *(f"{site.amounts}:0:{n}" for n in (4, 3, 2, 1, 0)))
    page.get_by_label("Key").fill(MARKUP)
    page.get_by_label("At or before").fill("2026-03-01 12:01:30")
    page.get_by_role("button", name="Search").click()
    expect_records(page, f"{site.amounts}:0:1", f"{site.amounts}:0:0")
    expect(page.locator(".record time").first).to_have_text("2026-03-01 12:01:00.000")

    page.locator(".record").first.get_by_role("link", name="Impact").click()
    expect(page.locator(".verdict")).to_contain_text("6 derived records on 2 topics")
    card(page, site.sums).locator(".face").click()
    expect_records(page, *(f"{site.sums}:0:{n}" for n in (1, 2, 3)))
    page.locator(".record").first.get_by_role("link", name="Why").click()
    expect(page.locator(".verdict")).to_have_text("Complete and exact2 source records.")

    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"{site.url}#why?record={site.sums}:0:1"
    page.reload()
    expect_records(page, f"{site.amounts}:0:0", f"{site.amounts}:0:1")


def test_the_topology_shows_groups_untraced_state_and_cells(page, site):
    page.goto("/")
    expect(page.locator(".health")).to_contain_text("1 worker running")
    expect(card(page, ".double")).to_contain_text("in pairing")
    expect(card(page, site.doubles)).to_contain_text("not kept")
    expect(page.locator(".frame")).to_have_count(1)
    expect(card(page, ".audit").locator(".flag")).to_have_attribute("title", re.compile("ledger"))
    expect(page.locator(".group")).to_contain_text(f"Discards{site.doubles}")
    assert "where(" not in page.locator(".group").text_content() + site.cli("topology").out
    card(page, ".add").click()
    page.get_by_label("Key").first.fill("bob")
    page.get_by_role("button", name="Why this cell?").click()
    expect(page.locator("h1")).to_have_text("totals[bob]")
    expect(page.locator(".held pre")).to_have_text("16")
    expect_records(page, f"{site.amounts}:0:4")


def test_a_gap_is_shown_and_the_graph_folds(page, site):
    page.goto(f"/#why?record={site.audits}:0:3")
    expect(page.locator(".verdict strong")).to_have_text("Partial")
    expect(page.locator(".notice.gap")).to_contain_text("audit uses ledger")
    expect(page.locator(".gapped strong")).to_have_text(["audit"])
    expect(page.locator(".edge text")).to_have_text(["observed"] * 4)
    page.get_by_role("button", name=f"Collapse {site.sums}").click()
    expect(page.locator(".card")).to_have_count(3)
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(5)


def test_no_graph_has_cards_that_overlap(page):
    page.goto("/")
    rng, graphs = random.Random(1), []
    for size in [*range(1, 30), 300]:
        boxes = [{"id": n, "width": rng.randint(90, 260), "height": 43} for n in range(size)]
        ends = {(rng.randrange(size), rng.randrange(size)) for _ in range(size * rng.randint(0, 2))}
        graphs.append([boxes, [{"above": a, "below": b} for a, b in ends if a != b]])
    script = """async (graphs) => {
        const { layOut } = await import("/static/layout.js");
        return graphs.map(([boxes, links]) => {
            const { width, height } = layOut(boxes, links, [0]);
            return [width, height, boxes.map((b) => [b.x - b.width / 2, b.x + b.width / 2, b.y])];
        });
    }"""
    for width, height, boxes in page.evaluate(script, graphs):
        assert all(0 <= left < right <= width and 0 <= y < height for left, right, y in boxes)
        for a, b in itertools.combinations(boxes, 2):
            assert a[1] <= b[0] or b[1] <= a[0] or abs(a[2] - b[2]) >= 43


def test_a_record_opens_to_its_direct_causes(page, site):
    page.goto(f"/#find?topic={site.audits}")
    for address in (f"{site.audits}:0:1", f"{site.sums}:0:1", f"{site.amounts}:0:0"):
        page.locator(f"[data-address='{address}'] > summary .address").click()
    expect(page.locator(".opened h4")).to_have_text(
        [
            f"Made by audit from 1 record of {site.sums}:0 observed",
            f"Made by add from 2 records of {site.amounts}:0 observed",
        ]
    )
    expect(page.get_by_text("This record is a source.")).to_be_visible()


def test_hostile_keys_and_values_stay_text(page, site):
    page.goto(f"/#why?record={site.sums}:0:3")
    expect(page.locator(".subject")).to_contain_text("note 12345678901234567890")
    expect(page.locator(".plot option")).to_have_text(["amount", MARKUP, "note"])
    expect(page.locator(".readout")).to_contain_text("1 not plotted")
    expect(page.locator(".record")).to_have_count(4)
    for offset in range(4):
        page.locator(f"[data-address='{site.amounts}:0:{offset}'] > summary .address").click()
    expect(page.locator(".opened pre")).to_have_count(4)
    shown = page.locator(".opened pre").all_text_contents()
    assert [json.loads(shown[n]) for n in (0, 1, 3)] == [HOSTILE[n] for n in (0, 1, 3)]
    assert shown[1].replace("\n", "").isprintable()
    expect(page.get_by_text("This value is too long to show.")).to_be_visible()
    expect(page.locator(".opened dd code").first).to_have_text(json.dumps(MARKUP))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    card(page, ".add").locator(".face").click()
    expect(page.locator(".detail")).to_contain_text("<img src=x")
    assert page.locator("main img, main script").count() == 0

    page.get_by_label("A record's address").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.get_by_role("alert")).to_contain_text("is not an address")


def test_the_plot_marks_exactly_the_causative_samples(page, site):
    page.goto(f"/#why?record={site.peaks}:0:0")
    page.get_by_role("button", name="Show all 2 sources").click()
    # The rule takes 4.2 s to 5.4 s of ann's strips, which are at the even offsets.
    causes = [f"{site.strips}:0:8#{i}" for i in range(2, 10)]
    causes += [f"{site.strips}:0:10#{i}" for i in range(5)]
    expect(page.locator(".dot")).to_have_count(len(causes))
    assert [dot.get_attribute("data-address") for dot in page.locator(".dot").all()] == causes
    expect(page.locator(".context")).to_have_count(1)
    expect(page.locator(".edge[data-basis=declared] text").first).to_have_text("declared")
    expect(page.locator(".axes")).to_contain_text("12:00:05")
    expect(page.locator(".extremes")).to_contain_text(f"Highest 999 at {causes[-1]}")
    page.locator(".dot").last.click()
    expect(page.locator("h1")).to_have_text(causes[-1])
    expect_records(page, f"{site.peaks}:0:0")


def test_the_switch_shows_an_answer_without_its_rules(page, site):
    page.goto(f"/#why?record={site.peaks}:0:0")
    expect(page.locator(".edge[data-basis=declared]")).not_to_have_count(0)
    expect(page.locator(".assumed").first).to_contain_text("rule")
    with page.expect_request(lambda sent: '"rules":false' in (sent.post_data or "")):
        page.get_by_label("Apply the declared rules").click()
    expect(page).to_have_url(f"{site.url}#why?record={site.peaks}:0:0&rules=0")
    expect(page.get_by_label("Apply the declared rules")).not_to_be_checked()
    expect(page.locator(".edge text")).to_have_text(["observed"] * 2)
    expect(page.locator(".verdict")).to_have_text("Complete and exact1 source record.")
    page.get_by_label("Apply the declared rules").click()
    expect(page).to_have_url(f"{site.url}#why?record={site.peaks}:0:0")


def test_doubt_cells_and_assumptions_are_shown(page, site):
    """No worker crashes here, so the service's answers get what a crash would add."""

    def after_a_crash(route):
        answer = route.fetch().json()
        if answer.get("kind") == "impact":
            steps = next(n for n in answer["nodes"] if n.get("pe", "").endswith(".add"))
            steps |= {"lost": True, "pe": "(lost steps of a.b)"}
            cell = {"app": "ward", "table": "totals", "key": MARKUP, "live": False}
            answer |= {
                "exact": False,
                "doubtful": [{"topic": site.sums, "partition": 0, "ranges": [[2, 3]]}],
                "cells": [cell, cell | {"key": 7, "live": True, "window": [NOON + 0.0, NOON + 60]}],
                "settled": False,
                "widened_by": [{"message": MARKUP, "file": "a.py", "line": 3, "remedy": "Do so."}],
                "assumptions": [{"message": f"f{n} is pure."} for n in range(5)],
            }
        for record in answer.get("records", ()):
            record["aborted"] = record["offset"] == 0
        route.fulfill(json=answer)

    page.route("**/query", after_a_crash)
    page.goto(f"/#impact?record={site.amounts}:0:1")
    expect(page.locator(".verdict")).to_contain_text("6 derived records on 2 topics (2 doubtful)")
    expect(card(page, ".add")).to_contain_text("(lost steps of a.b)")
    expect(card(page, site.sums)).to_contain_text("2 doubtful")
    expect(page.locator(".wider")).to_have_text(f"Wider because{MARKUP} a.py:3 Do so.")
    expect(page.locator(".assumed")).to_have_count(3)
    page.get_by_text("2 more assumptions").click()
    expect(page.locator(".assumed")).to_have_count(5)
    expect(page.locator(".cells tbody tr").first.locator("td")).to_have_text(
        ["totals[7] 2026-03-01 12:00:00.000 to 2026-03-01 12:01:00.000", "live"]
    )
    expect(page.locator(".cells tr").last).to_contain_text("no longer depends on it")
    expect(page.locator(".settled")).to_contain_text("Not settled")
    card(page, site.sums).locator(".face").click()
    doubtful = page.locator(".record", has_text="doubtful")
    expect(doubtful.locator(".address")).to_have_text(["0:2", "0:3"])

    page.goto(f"/#find?topic={site.amounts}")
    expect(page.locator(".record", has_text="aborted").locator(".address")).to_have_text(["0:0"])


def expect_calls(place, *rows):
    expect(place.locator(".calls td")).to_have_text([cell for row in rows for cell in row])


def test_calls_and_variables_in_the_topology_and_in_both_directions(page, site):
    page.goto("/")
    expect(card(page, ".bill")).to_contain_text("calls sqlite")
    card(page, ".bill").click()
    expect(page.locator(".about dl")).to_contain_text(re.compile(r"sqlite \(\S*ward.py:\d+\)"))
    expect(page.locator(".about dl")).to_contain_text("With their values")

    page.goto(f"/#why?record={site.bills}:0:1")
    expect(page.locator(".verdict")).to_contain_text("2 source records and 2 outside reads")
    expect_calls(page, ["sqlite", "fees", "bill", "2"])
    expect(card(page, "external:sqlite")).to_contain_text("fees")
    expect(card(page, ".bill")).to_contain_text("2 steps · owed")
    card(page, ".bill").locator(".face").click()
    expect(page.locator(".detail dl")).to_contain_text(re.compile(r"owed \(\S*ward.py:\d+\)"))

    page.goto(f"/#impact?record={site.visits}:0:1")
    expect(page.locator(".verdict")).to_contain_text("2 derived records and 2 outside writes")
    card(page, "external:sqlite").locator(".face").click()
    expect(page.locator(".detail h2").first).to_have_text("sqlite")
    expect_calls(page, ["sqlite", "<img src=x onerror=alert(1)>", "bill", "2"])
    assert page.locator("main img").count() == 0

    page.goto(f"/#find?topic={site.bills}")
    page.locator(f"[data-address='{site.bills}:0:0'] > summary .address").click()
    expect_calls(page.locator(".opened"), ["sqlite", "fees", "bill", "1"])


def test_asking_by_a_written_value_and_by_a_reference(page, site):
    page.goto("/")
    question = page.get_by_label("A record's address")
    question.fill("V-1")
    page.get_by_role("button", name="Why written").click()
    expect(page).to_have_url(f"{site.url}#why?wrote=V-1")
    expect(page.locator("h1")).to_have_text("wrote V-1")
    expect(page.locator(".external small")).to_have_text(["fees", "<img src=x onerror=alert(1)>"])
    expect_records(page, f"{site.visits}:0:0")

    question.fill(site.reference)
    question.press("Enter")
    expect(page.locator("h1")).to_have_text(site.reference)
    expect(page.locator(".tabs a")).to_have_text(["Why", "Impact", "Step"])
    expect_records(page, f"{site.visits}:0:0", f"{site.visits}:0:1")

    page.goto("/#why?wrote=V-3&target=<img src=x onerror=alert(1)>")
    expect(page.locator("h1")).to_have_text("wrote V-3 to <img src=x onerror=alert(1)>")
    expect(page.locator(".verdict")).to_contain_text("3 source records")


def test_a_long_list_of_calls_and_withheld_targets(page, site):
    """The service's answer gets what a cache would add."""

    def with_a_cache(route):
        answer = route.fetch().json()
        if answer.get("kind") == "impact":
            write = answer["external"][0] | {"system": "redis"}
            answer["external"] = [write | {"target": f"k{n}", "count": 1} for n in range(5000)]
            hidden = {"target": None, "withheld": True, "doubtful": True, "count": 7}
            answer["external"].append(write | hidden)
            next(n for n in answer["nodes"] if n["kind"] == "external")["targets"] = []
        route.fulfill(json=answer)

    page.route("**/query", with_a_cache)
    page.goto(f"/#impact?record={site.visits}:0:1")
    expect(page.locator(".verdict")).to_contain_text("5,007 outside writes (7 doubtful)")
    expect(card(page, "external:sqlite")).to_contain_text("1 target (withheld)")
    rows = page.locator(".calls tbody tr")
    expect(rows).to_have_count(10)
    expect(rows.first).to_have_text("redisdoubtfulwithheld by the operatorbill7")
    button(page.locator(".calls"), "Next").click()
    expect(rows.first).to_have_text("redisk9bill1")
    button(page, "Target").click()
    button(page, "Target").click()
    page.reload()
    expect(rows.nth(1)).to_have_text("redisk4999bill1")
    assert len(download(page.locator(".calls"))) == 5001


def test_a_million_sources(page, site):
    page.goto(f"/#why?record={site.count}:0:0")
    expect(page.locator(".verdict")).to_have_text("Complete and exact1,000,000 source records.")
    expect(page.locator(".readout")).to_contain_text("100 of 1,000,000 records")
    expect_records(page, *(f"{site.ticks}:0:{offset}" for offset in MILLION[:25]))
    card(page, site.ticks).click()
    page.get_by_role("button", name="Last", exact=True).click()
    page.get_by_role("button", name="Back").click()
    expect_records(page, *(f"{site.ticks}:0:{offset}" for offset in MILLION[-50:-25]))
    expect(page.locator(".record .value")).to_have_text([str(n) for n in MILLION[-50:-25]])
    assert page.locator("*").count() < 1000


def test_the_minimal_records_come_first(page, site):
    page.goto(f"/#why?record={site.lasts}:0:3")
    expect(page.locator(".detail h2")).to_have_text("Minimal: 2 of 4 sources")
    expect(page.locator(".detail .record .value")).to_have_text(["n 2 value 12", "n 3 value 13"])
    page.get_by_role("button", name="Show all 4 sources").click()
    expect(page.locator(".detail .record")).to_have_count(4)
    page.get_by_role("button", name="Show the minimal records").click()
    expect(page.locator(".detail .record")).to_have_count(2)


def test_replayed_records_verify_and_what_if(page, site):
    page.goto(f"/#why?record={site.pairs}:0:1")
    expect(card(page, site.doubles)).to_contain_text("2 records · replayed")
    card(page, site.doubles).locator(".face").click()
    expect(page.locator(".record .value")).to_have_text(["n 2 twice 24", "n 3 twice 26"])
    page.get_by_role("link", name="Verify").click()
    expect(page.locator(".verdict strong")).to_have_text("Verified")

    page.goto(f"/#impact?record={site.doubles}:0:3")
    expect(page.locator(".subject")).to_contain_text("twice 26")

    page.goto(f"/#whatif?record={site.numbers}:0:2")
    editor = page.get_by_label("The corrected value")
    expect(editor).to_have_value(json.dumps({"n": 2, "value": 12}, indent=2))
    editor.fill("{")
    page.get_by_role("button", name="Replay with this value").click()
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    editor.fill('{"n": 2, "value": 100}')
    page.get_by_role("button", name="Replay with this value").click()
    # The pair, and both lists of the last two that held it.
    expect(page.locator(".verdict strong")).to_have_text("3 outputs would differ")
    pair = page.locator(".change", has_text=site.pairs).locator("dd")
    expect(pair).to_have_text(["sum 50", "sum 226"])
    page.get_by_role("link", name="Replay without it").click()
    expect(pair).to_have_text(["sum 50", "sum 26"])


def test_what_if_marks_what_differs_and_puts_doubt_first(page, site):
    note = "x" * 500

    def with_long_notes(answer):
        first = answer["changes"][0]
        sides = {
            side: {"key": None, "value": {"same": 1, "deep": {"note": note + end}}}
            for side, end in (("before", "old"), ("after", "new"))
        }
        answer["changes"] = [first, first | sides | {"doubtful": True}]
        answer |= {
            "status": "partial",
            "counts": {},
            "gaps": [{"kind": "limit", "message": "Cut."}],
        }

    amend(page, "whatif", with_long_notes)
    page.goto(f"/#whatif?record={site.numbers}:0:2&drop=1")
    expect(page.locator(".verdict strong")).to_have_text("Partial")
    expect(page.locator(".notice.gap")).to_contain_text("Cut.")
    first = page.locator(".change").first
    expect(first).to_contain_text("doubtful")
    expect(first.locator("mark")).to_have_text(
        [f'deep.note …{note[:30]}{end}"' for end in ("old", "new")]
    )


def test_a_replay_in_which_an_agent_raises_is_not_green(page, site):
    page.goto(f'/#whatif?record={site.numbers}:0:2&value={{"value":1}}')
    expect(page.locator(".caveats")).to_contain_text("double raised KeyError")
    expect(page.locator(".verdict.partial")).to_be_visible()


def test_a_search_takes_in_a_whole_day_or_minute_and_follows_its_menu(page, site):
    page.goto(f"/#find?topic={site.amounts}&time=2026-03-01")
    expect(page.locator(".record")).to_have_count(5)
    page.goto(f"/#find?topic={site.amounts}&time=2026-02-28")
    expect(link(page, "search by value")).to_be_visible()
    page.get_by_label("At or before").fill("9:05")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"time=\d{4}-\d\d-\d\d\+09:05$"))
    expect(page.locator(".record")).to_have_count(5)
    assert page.locator(".record .value").evaluate_all(
        "(all) => all.every((each) => each.scrollWidth <= each.clientWidth)"
    )

    page.goto(f"/#find?topic={site.amounts}")
    expect(page.get_by_label("At or before")).to_have_value("")
    page.get_by_label("Topic").select_option(site.doubles)
    expect(page.locator(".side .notice")).to_contain_text(f"discards the records of {site.doubles}")
    expect(page.locator(".record")).to_have_count(0)
    page.go_back()
    expect(page.locator(".record")).to_have_count(5)
