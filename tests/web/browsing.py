"""Chromium, and what the tests of the page share."""

import contextlib
import csv
import io
import shutil

from playwright.sync_api import expect, sync_playwright

_OFFLINE = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Chromium reports these by itself: a refused query, and one that a test has cut off.
_HARMLESS = ("status of 40", "ERR_CONNECTION_REFUSED")


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on the PATH"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        yield browser
        browser.close()


@contextlib.contextmanager
def watched_page(browser, url, **options):
    """No test may meet a script's error, a dialog, a refusal by the policy, or another site."""
    context = browser.new_context(base_url=url, timezone_id="Asia/Kolkata", **options)
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
    page.on("console", lambda s: any(h in s.text for h in _HARMLESS) or faults.append(s.text))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    context.close()
    assert faults == []


def card(page, name):
    return page.locator(f".card[data-id$='{name}']")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def expect_records(place, *addresses):
    rows = place.locator(".record")
    expect(rows).to_have_count(len(addresses))
    for row, address in zip(rows.all(), addresses, strict=True):
        expect(row).to_have_attribute("data-address", str(address))


def download(place, label="Download CSV"):
    """The rows of the file that a button gives."""
    control = button(place, label)
    with control.page.expect_download() as started:
        control.click()
    text = started.value.path().read_bytes().decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


def amend(page, kind, change):
    """Has `change` alter the service's answers of a kind, to what is too rare to bring about."""

    def handle(route):
        if route.request.post_data_json["kind"] != kind:
            return route.fallback()
        answer = route.fetch().json()
        change(answer)
        return route.fulfill(json=answer)

    page.route("**/query", handle)
