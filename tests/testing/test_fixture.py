"""The fixture as a user meets it: in a project of its own, under a pytest of its own."""

import os
import re
import socket
import subprocess
import sys

import pytest

from provenance_plugin import ProvenanceError
from provenance_plugin.testing import Pipeline
from tests.support.data import CHECKOUT

LEAKY = """
import shelve
import faust

app = faust.App("leaky", broker="kafka://{decoy}")
ledger = shelve.Shelf({{}})
booked = app.topic("booked")

@app.agent(app.topic("alerts"))
async def book(stream):
    async for alert in stream:
        await booked.send(value=ledger.setdefault("first", alert["spent"]))
"""
TEST_LEAKY = """
import asyncio
import faust

class Order(faust.Record, include_metadata=False):
    amount: int

def test_a_gap_fails(module_provenance):
    module_provenance.start("shop", "leaky", partitions=2)

    async def send():
        return module_provenance.send("orders", Order(500), key="ann", partition=1, timestamp=5)

    order = asyncio.run(send())
    [booked] = module_provenance.read("booked", 1)
    assert (order.address, booked.value) == ("orders:1:0", 500)
    module_provenance.sources(booked)

def test_a_wait_ends(module_provenance):
    module_provenance.read("booked", 2, timeout=0.1)
"""


@pytest.fixture
def decoy():
    """Stands for a production cluster, which nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_manuals_example_passes_and_a_gap_fails(tmp_path, decoy):
    manual = (CHECKOUT / "docs" / "testing.md").read_text()
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", manual, re.DOTALL))
    files |= {"leaky.py": LEAKY.format(decoy=decoy), "test_leaky.py": TEST_LEAKY}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    developers = {"FAUST_PROVENANCE_BROKER": decoy, "FAUST_PROVENANCE_SECURITY_PROTOCOL": "SSL"}
    own = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", "--tb=short", f"--basetemp={tmp_path / 'tmp'}"],
        cwd=tmp_path,
        env={**own, **developers},
        capture_output=True,
        text=True,
    )
    report = done.stdout + done.stderr
    assert "PASSED test_shop.py::test_an_alert_rests_on_one_customers_orders" in report, report
    assert "2 failed, 1 passed" in report, report
    assert re.search(r"E +Gap: leaky.book uses ledger", report), report
    assert "booked has 1 of 2 records" in report
    assert "- The worker of leaky -" in report


def test_an_app_that_would_connect_elsewhere_is_refused(tmp_path, decoy, monkeypatch):
    source = f"import faust\napp = faust.App('stubborn', broker='kafka://{decoy}', env={{}})\n"
    (tmp_path / "stubborn.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with Pipeline(tmp_path) as pipeline:
        with pytest.raises(ProvenanceError, match=f"would connect to {decoy}"):
            pipeline.start("stubborn")
        with pytest.raises(ProvenanceError, match="Call start"):
            pipeline.send("orders", 1)
