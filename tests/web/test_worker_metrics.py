"""A worker's metrics must never stand in the app's way."""

import asyncio
import socket

import faust
import pytest

from provenance_plugin.capture.metrics import expose
from provenance_plugin.capture.outbox import Counters
from provenance_plugin.local.process import free_port, port_is_free
from tests.web.plain_http import scrape

AWKWARD = 'a"b\\n\nc'


@pytest.fixture
def app(broker):
    return faust.App(AWKWARD, broker=f"kafka://{broker}")


async def test_counters_are_served_until_stopped(app, monkeypatch):
    port = free_port()
    monkeypatch.setenv("FAUST_PROVENANCE_METRICS_PORT", str(port))
    stop = await expose(app, lambda: Counters(steps=9, shed_steps=4, buffered_bytes=70))
    value = await asyncio.to_thread(scrape, port)
    await stop()
    names = ("steps_total", "shed_steps_total", "buffered_bytes")
    assert [value(f"capture_{name}", app=AWKWARD) for name in names] == [9, 4, 70]
    assert port_is_free(port)


async def test_a_bad_or_busy_port_is_a_warning(app, monkeypatch, caplog):
    await (await expose(app, Counters))()
    assert not caplog.text
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for setting in ("http", "70000", "0", str(taken.getsockname()[1])):
            caplog.clear()
            monkeypatch.setenv("FAUST_PROVENANCE_METRICS_PORT", setting)
            await (await expose(app, Counters))()
            assert "metrics are off" in caplog.text
            assert setting in caplog.text
