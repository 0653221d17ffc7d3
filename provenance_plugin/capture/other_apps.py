"""A send through another app of the same process belongs to the step that makes it."""

import asyncio
import time
from functools import partial
from typing import Any

from faust.agents import current_agent

from provenance_plugin.capture.run import RUNNING, Capture
from provenance_plugin.faust_private import hooks

_CLOSE_SECONDS = 2.0


def sending_capture(own: Capture | None) -> Capture | None:
    """The run whose step is sending, where `own` is that of the app that is sent through."""
    agent = current_agent()
    # An app that a step started inherits that step, which is not the cause of what its agents do.
    # Such an app's own steps are the inner ones, so the run that began last comes first.
    candidates = [
        capture
        for capture in reversed(RUNNING)
        if capture.current.get() is not None and (agent is None or agent.app is capture.app)
    ]
    live = (capture for capture in candidates if capture.live_step())
    return next(live, candidates[0] if candidates else own)


def shares_cluster(capture: Capture, app: Any) -> bool:
    """False where that cannot be told yet. Two clusters never share a broker's address."""
    if app not in capture.same_cluster and not hooks.known_brokers(app).isdisjoint(
        hooks.known_brokers(capture.app)
    ):
        capture.same_cluster.add(app)
    return app in capture.same_cluster


def await_ack(capture: Capture, seq: int, topic: str, future: Any) -> None:
    """The other app's hooks do not know this run, so the send's own future tells it."""
    capture.unacked.add(future)
    future.add_done_callback(partial(_journal_ack, capture, seq, topic))


async def last_acks(capture: Capture) -> None:
    """Waits a little as the run ends, since its own app does not flush another's producer."""
    deadline = time.monotonic() + _CLOSE_SECONDS
    while capture.unacked and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


def _journal_ack(capture: Capture, seq: int, topic: str, future: Any) -> None:
    capture.unacked.discard(future)
    if capture in RUNNING:
        with capture.guard():
            result = None if future.cancelled() or future.exception() else future.result()
            capture.journal_ack(seq, topic, result)
