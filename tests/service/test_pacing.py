import threading

import pytest

from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.index.index import Index
from provenance_plugin.service import pacing
from provenance_plugin.trace.context import LimitError, TraceContext
from tests.simulator.history import History
from tests.support.memory import MemoryStore, new_tracing


def test_only_a_long_query_needs_a_slow_slot(monkeypatch):
    slots, stopping = threading.Semaphore(1), threading.Event()
    monkeypatch.setattr(pacing, "_QUICK_SECONDS", 0)
    with pacing.Pace(slots, 600, stopping) as huge:
        huge()
        assert not slots.acquire(blocking=False)
        with (
            pytest.raises(LimitError, match=r"0\.2 seconds"),
            pacing.Pace(slots, 0.2, stopping) as second,
        ):
            second()
        monkeypatch.setattr(pacing, "_QUICK_SECONDS", 600)
        with pacing.Pace(slots, 600, stopping) as small:
            small()
    assert slots.acquire(blocking=False)


def test_a_trace_that_passes_its_time_limit_is_partial_and_says_so():
    world, index = History(1, faults=()).played(), Index(MemoryStore())
    index.add(record for record, _ in world.cluster.journal)
    pace = pacing.Pace(threading.Semaphore(1), -1, threading.Event())
    query = query_from_fields({"id": "q", "kind": "why", "record": "up0-out:0:0"})
    answer, behind = new_tracing().answer(
        query, TraceContext(index.reader, world.cluster, world.now_ms, pace)
    )
    assert (answer["status"], [gap["kind"] for gap in answer["gaps"]], behind) == (
        "partial",
        ["limit"],
        False,
    )
