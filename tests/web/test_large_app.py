"""The page on forty agents with long names, from a service that has no app's code."""

import csv
import io
import json
import re
import signal
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from provenance_plugin.formats import evidence_file
from provenance_plugin.formats.topology import PE
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.render.spreadsheet import write_csv
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.web.browsing import amend, button, card, chromium, download, link, watched_page
from tests.web.history import write_counter
from tests.web.plain_http import port_of

SOURCE = "acme.payments.europe.card_transactions.authorised.v2"
TEAMS = (
    *("fraud_screening", "chargeback_forecast", "loyalty_points", "merchant_settlement"),
    *("currency_conversion", "sanctions_watchlist", "customer_notices", "regulatory_reports"),
    "ledger_postings",
)
STAGES = ("normalise", "enrich_with_history", "score_and_classify", "publish_decision", "archive")
SPIKE = 3  # an even sample of 400 of the 700 has offsets 2 and 4
IS_CUT = """(all) => all.filter((each) => each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.textContent)"""


def agents():
    """Nine teams read the source, and their agents' names end alike."""
    for number, team in enumerate(TEAMS):
        topic = SOURCE
        for stage in STAGES[: 5 if number < 4 else 4]:
            output = f"acme.payments.europe.{team}.{stage}.v1"
            yield PE(f"acme.payments.{team}.agents.{stage}", "agent", (topic,), (output,), ())
            topic = output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It has a broker of its own, since a test stops that."""
    folder = tmp_path_factory.mktemp("large")
    with Kafka(folder / "kafka") as kafka, Rig(kafka.address, folder) as rig:
        service = rig.serve(wait=False)
        rig.kafka.create_topics(SOURCE, "count")
        values = ({"level": 999 if n == SPIKE else n % 5} for n in range(700))
        rig.kafka.produce(SOURCE, [Message(value, b"k") for value in values])
        service.wait_ready()
        write_counter(rig, SOURCE, "count", range(700), others=tuple(agents()), is_filled=True)
        written = rig.cli("why", "count:0:0", "--format", "csv").out
        url = f"http://127.0.0.1:{port_of(service)}/"
        yield SimpleNamespace(url=url, kafka=kafka, written=written)


@pytest.fixture(scope="module")
def browser(site):
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with watched_page(browser, site.url) as page:
        yield page


@pytest.mark.parametrize("width", [1280, 1920])
def test_it_fits_with_whole_names_and_its_panels_are_in_sight(page, width):
    page.set_viewport_size({"width": width, "height": 720})
    page.goto(f"/#find?topic={SOURCE}")
    names = {name for pe in agents() for name in (pe.name, *pe.inputs, *pe.outputs)}
    expect(page.locator(".agent")).to_have_count(41)
    assert names <= set(page.locator(".card strong").all_text_contents())
    pane, is_fitted = page.locator(".pane"), "(pane) => pane.scrollWidth <= pane.clientWidth"
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    assert pane.evaluate(is_fitted)
    assert page.locator(".face, .face *").evaluate_all(IS_CUT) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for _ in range(3):
        button(page, "Zoom in").click()
    assert not pane.evaluate(is_fitted)
    button(page, "Fit the width").click()
    assert pane.evaluate(is_fitted)

    lowest = "acme.payments.loyalty_points.agents.archive"
    card(page, lowest).click()
    expect(page.locator(".about h2")).to_have_text(lowest)
    expect(page.locator(".about dl")).to_be_in_viewport(ratio=0.99)
    page.reload()
    expect(page.locator(".about h2")).to_have_text(lowest)


def test_the_plot_has_a_lone_spike_among_700_sources(page):
    page.goto("/#why?record=count:0:0")
    expect(page.locator(".extremes")).to_contain_text(f"Highest 999 at {SOURCE}:0:{SPIKE}")
    expect(page.locator(".readout")).to_contain_text("700 causative samples")
    assert len(download(page.locator(".records"))) == 700
    script = """async () => {
        const { thinned } = await import("/static/samples.js");
        const ys = Array.from({ length: 50000 }, (_, x) => ({ 777: 9, 40001: -9 })[x] ?? x % 2);
        return thinned(ys.map((y, x) => ({ x, y })), 100).map(({ y }) => y);
    }"""
    kept = page.evaluate(script)
    assert (len(kept), max(kept), min(kept)) == (200, 9, -9)


def test_replay_is_not_offered_without_the_code(page):
    page.goto("/#why?record=count:0:0")
    expect(page.locator(".tabs a")).to_have_text(["Why", "Impact", "Why not", "Step"])
    expect(page.locator(".detail h2")).to_have_text("Sources")
    link(page, "Select records").click()
    expect(page.locator("main form button")).to_have_text(["Search", "Why", "Impact", "Erasure"])


def test_links_that_lack_something(page):
    for view in ("whatif", "why", "verify", "whynot", "step", "erasure", "backtest"):
        page.goto(f"/#{view}")
        expect(page.locator("h1")).to_have_text(re.compile(f"^{' ?'.join(view)}$", re.I))
        expect(page.get_by_role("alert")).to_contain_text("This needs a")
    page.goto(f"/#whatif?record={SOURCE}:0:2&drop=0")
    expect(page.get_by_label("The corrected value")).to_be_visible()
    assert page.locator(".columns > *").count() == 1


@pytest.mark.parametrize("again", ["button:text-is('Try again')", ".tabs [aria-current]"])
def test_asking_again_after_an_outage(page, again):
    page.goto("/#step?record=count:0:0")
    expect(page.locator(".sent")).to_contain_text("count:0:0")

    def refuse(route):
        is_why = route.request.post_data_json["kind"] == "why"
        return route.abort("connectionrefused") if is_why else route.fallback()

    page.route("**/query", refuse)
    link(page.locator(".tabs"), "Why").click()
    expect(page.get_by_role("alert")).to_contain_text("The service cannot be reached")
    page.unroute("**/query")
    page.locator(again).click()
    expect(page.locator(".verdict")).to_contain_text("700 source records")


def test_a_why_gives_its_evidence_file(page):
    page.goto("/#why?record=count:0:0")
    with page.expect_download() as started:
        button(page, "Evidence file").click()
    assert started.value.suggested_filename == "evidence.json"
    assert evidence_file.decode(started.value.path().read_bytes(), "it")["record"] == "count:0:0"


def test_downloads_keep_text_as_text_just_as_the_command_does(page, site):
    page.goto("/#why?record=count:0:0")
    assert download(page, "Download the answer") == list(csv.DictReader(io.StringIO(site.written)))

    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", 'a;=1,"b"', "007", "1e5", "a\nb"]
    calls = [
        {"system": text, "operation": "write", "target": text, "agent": "a", "app": "b", "count": 1}
        for text in texts
    ]
    amend(page, "why", lambda answer: answer.update(external=calls))
    page.reload()
    rows, file = download(page.locator(".calls")), io.StringIO()
    write_csv({"status": "complete", "exact": True, "sources": [], "external": calls}, file, None)
    expected = list(csv.DictReader(io.StringIO(file.getvalue())))
    for column in ("system", "target"):
        assert [row[column] for row in rows] == [row[column] for row in expected]
    assert [json.loads(row["target"]) for row in rows] == texts


def test_a_silent_broker_is_not_taken_for_a_stopped_worker(page, site):
    broker, health = site.kafka.brokers[0].child, page.locator(".health")
    broker.signal(signal.SIGSTOP)
    try:
        page.goto(f"/#find?topic={SOURCE}")
        expect(health).to_contain_text("Kafka cannot be reached")
        assert "no worker" not in health.text_content()
    finally:
        broker.signal(signal.SIGCONT)
    expect(health).to_contain_text("no worker")
    expect(health).not_to_contain_text("Kafka")
