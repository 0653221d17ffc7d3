"""The memory that queries share, and that what they are charged covers what they allocate."""

import json
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from benchmarks.counter import batches
from provenance_plugin import memory
from provenance_plugin.formats.answer import split, to_bytes
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.index.index import Index
from provenance_plugin.index.rows import Rows
from provenance_plugin.service import heap
from provenance_plugin.service.budget import Budget
from provenance_plugin.trace import pieces
from provenance_plugin.trace.context import LimitError, TraceContext
from tests.simulator.examiner import Examiner
from tests.simulator.history import History
from tests.support.memory import TOPIC_ID, MemoryRecords, MemoryStore, addresses, ask, new_tracing
from tests.support.waiting import wait_until

MB = 2**20
STEPS = 120_000


class Counter(MemoryRecords):
    """A counter's topics. Every other step has the key 0."""

    def extents(self, partitions):
        return dict.fromkeys(partitions, Extent(TOPIC_ID, 0, STEPS))


@pytest.fixture(scope="module")
def index():
    keys, index = np.arange(STEPS) % 2, Index(MemoryStore())
    journal = batches(keys, "in", "out", {"in": TOPIC_ID, "out": TOPIC_ID})
    index.add([Record("j", 0, n, 1, m.key, m.value) for n, m in enumerate(journal)])
    return index.reader


@contextmanager
def charged(budget):
    with budget.account() as account, account.in_this_thread():
        yield account


QUERIES = {"why": f"out:0:{STEPS - 2}", "impact": "in:0:0"}


@pytest.mark.parametrize(("kind", "packed"), [("why", True), ("why", False), ("impact", True)])
def test_a_query_is_charged_what_it_allocates(index, kind, packed):
    query = query_from_fields({"id": "q", "kind": kind, "record": QUERIES[kind], "packed": packed})
    context, tracing = TraceContext(index, Counter(), 10**6), new_tracing()
    tracing.answer(query, context)  # fills the index's cache, which is no query's
    with charged(Budget(1024 * MB, 1)) as account:
        tracemalloc.start()
        try:
            answer, _ = tracing.answer(query, context)
            list(map(to_bytes, split(answer)))
            allocated = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(addresses(answer)) == STEPS // 2
    assert allocated < account.peak < 3 * allocated


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", QUERIES)
def test_a_trace_past_the_budget_says_so(index, kind, size):
    budget = Budget(size * MB, 1)
    with charged(budget) as account:
        answer = ask(index, Counter(), 10**6, kind, QUERIES[kind], packed=True, graph="full")
    assert (answer["status"], {gap["kind"] for gap in answer["gaps"]}) == ("partial", {"limit"})
    assert all(f"service's {size} MB" in gap["message"] for gap in answer["gaps"])
    assert "FAUST_PROVENANCE_MEMORY_MB" in json.dumps(answer["gaps"])
    assert all(offset % 2 == 0 for *_, offset in addresses(answer))
    assert (account.peak <= size * MB, budget.charged, budget.refusals) == (True, 0, 1)


def test_large_queries_take_turns_and_small_ones_go_by():
    budget, order, may_end = Budget(64 * MB, 8), [], threading.Event()

    def query(name, size, wait=lambda: None):
        with charged(budget):
            memory.keep(size)
            order.append((name, budget.charged))
            wait()

    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(query, "first", 40 * MB, may_end.wait)]
        wait_until(lambda: order)
        for count, name in enumerate(("second", "third"), 1):
            asked.append(pool.submit(query, name, 40 * MB))
            wait_until(lambda count=count: budget.waiting == count)
        query("small", MB)
        may_end.set()
        for each in asked:
            each.result(60)
    assert order == [
        ("first", 40 * MB),
        ("small", 41 * MB),
        ("second", 40 * MB),
        ("third", 40 * MB),
    ]


def test_many_growing_queries_all_finish_within_the_budget():
    budget, seen = Budget(64 * MB, 32), []

    def query(seed):
        with charged(budget) as account:
            for size in np.random.default_rng(seed).integers(1, 4 * MB >> seed % 6, 10).tolist():
                (memory.use if size % 2 else memory.keep)(size)
                seen.append(budget.charged)
                time.sleep(0)
            account.settle(account.kept // 3)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(query, range(300), timeout=120))
    assert (max(seen) <= 64 * MB, budget.charged, budget.waiting) == (True, 0, 0)


def test_a_query_that_runs_out_of_time_in_the_line_says_why():
    budget = Budget(64 * MB, 8)

    def late():
        raise LimitError("Time is up.")

    def second():
        with budget.account() as account, account.in_this_thread(late):
            memory.keep(40 * MB)

    with charged(budget), ThreadPoolExecutor(1) as pool:
        memory.keep(40 * MB)
        with pytest.raises(LimitError, match="waited for memory"):
            pool.submit(second).result(60)
    assert (budget.charged, budget.waiting) == (0, 0)


def test_memory_that_nobody_charged_stops_a_slow_query():
    heap.give_back()
    with Budget(16 * MB, 1).account() as account:
        uncharged = b"x" * (64 * MB)
        with pytest.raises(LimitError, match="16 MB"):
            account.check()
    del uncharged


def test_kept_rows_come_back_the_same():
    draw, count = np.random.default_rng(1), 5000
    rows = Rows.of(
        hashes=draw.integers(-(2**63), 2**63 - 1, count),
        ends=np.resize([-(2**63), 0, 2**63 - 1], count),
        rising=2**40 + np.cumsum(draw.integers(0, 129, count)),
        falling=-np.cumsum(draw.integers(0, 129, count)),
        same=-1,
    )
    kept = pieces.kept(rows)
    assert kept is not rows
    assert {name: (c.dtype, c.tolist()) for name, c in kept.columns.items()} == {
        name: (c.dtype, c.tolist()) for name, c in rows.columns.items()
    }


def test_a_trace_in_pieces_gives_the_same_answer(monkeypatch):
    def answers(examiner):
        questions = examiner.questions()
        return [
            json.dumps(ask(each).answer, sort_keys=True)
            for ask in (examiner.why, examiner.impact)
            for each in questions[ask][::5]
        ]

    examiners = [Examiner(History(seed).played()).catch_up() for seed in range(6)]
    whole = list(map(answers, examiners))
    monkeypatch.setattr(pieces, "PIECE_ROWS", 2)
    monkeypatch.setattr(pieces, "_FEW_ROWS", 1)
    monkeypatch.setattr(pieces, "_STRETCH_BITS", 3)
    monkeypatch.setattr(pieces, "_MOST_STRETCHES", 1)
    assert list(map(answers, examiners)) == whole
    assert sum(map(len, whole)) > 30
