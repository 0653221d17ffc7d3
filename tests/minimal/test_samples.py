"""A test that a release wrote must pass with every later one. Never make these samples again."""

import runpy
from pathlib import Path

import pytest

from provenance_plugin.testing import replay

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("TEST_NAME", "sample")
    monkeypatch.setenv("TEST_BROKER", "127.0.0.1:1")


@pytest.mark.parametrize("name", ["price", "window"])
def test_regression_1(name):
    written = runpy.run_path(str(FORMATS / f"regression-1-{name}.txt"))
    [test] = (function for name, function in written.items() if name.startswith("test_"))
    test()


def test_a_call_with_no_reply_fails_the_test():
    written = runpy.run_path(str(FORMATS / "regression-1-price.txt"))
    del written["RECORDS"][0]["calls"]
    with pytest.raises(AssertionError, match=r"no reply for .*price's call to sqlite for 'prices'"):
        replay(written["RECORDS"], written["SETUP"])


def test_the_app_sees_the_clock_as_it_was():
    stamp = "tests.minimal.shop.stamp"
    setup = {"version": 1, "app": "tests.minimal.shop", "topic": "sample-stamps", "tables": {}}
    setup |= {"agents": [stamp], "readers": [[stamp, "", "sample-stamped"]]}
    [sent] = replay([{"address": "sample-stamped:0:0", "timestamp": 10**12, "value": 1}], setup)
    assert (sent["value"]["at"], sent["value"]["meta"]["year"]) == (10**9, 2001)
