"""Long loops: few rounds, the same answers, and a time limit that every part obeys."""

import itertools
import random

import pytest

from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import PE
from provenance_plugin.trace import lookahead
from provenance_plugin.trace.context import LimitError
from tests.simulator.examiner import Examiner
from tests.simulator.explore import explore
from tests.simulator.history import History
from tests.support.memory import addresses, ask
from tests.trace.written import Written

TURNS = 3000


def two_cells(turns):
    """Each step reads one cell and writes the other. Others, on a third key, are no part of it."""
    history, rng, chain = (
        Written(PE("pe", "agent", ("in",), ("out",), ("t",))),
        random.Random(1),
        [],
    )
    for turn in range(turns):
        step = history.take("pe")
        if turn:
            history.use(step, ops.READ, "t", turn % 2)
        history.use(step, ops.WRITE, "t", (turn + 1) % 2)
        chain.append((("in", 0, step.offset), history.send(step)[:3]))
        if rng.random() < 0.3:
            history.use(other := history.take("pe"), ops.WRITE, "t", 2)
            history.send(other)
        if rng.random() < 0.01:
            history.seal()
    history.seal(closed=True)
    return history, {source for source, _ in chain}, [output for _, output in chain]


def feedback(turns):
    history, outputs = Written(PE("pe", "agent", ("in", "out"), ("out",))), [None]
    for _ in range(turns):
        outputs.append(history.send(history.take("pe", outputs[-1])))
    history.seal(closed=True)
    return history, {("in", 0, 0)}, [record[:3] for record in outputs[1:]]


@pytest.mark.parametrize("written", [two_cells, feedback])
def test_a_long_loop_does_not_take_a_round_for_each_turn(written):
    history, sources, outputs = written(TURNS)
    paces = itertools.count()
    why = history.ask("why", outputs[-1], pace=lambda: next(paces))
    impact = history.ask("impact", ("in", 0, 0), pace=lambda: next(paces))
    assert (why["exact"], addresses(why)) == (True, sources)
    assert (impact["exact"], addresses(impact)) == (True, set(outputs))
    assert next(paces) < TURNS / 3


def test_looking_ahead_at_every_round_gives_no_wrong_answer(monkeypatch):
    monkeypatch.setattr(lookahead, "PATIENCE", 0)
    tally = explore(range(1000, 1015))
    assert not tally.failed, min(tally.reports.values(), key=len)


def test_a_trace_that_is_stopped_anywhere_is_partial():
    history = History(2, faults=("kill", "outage", "uncaptured"))
    world = history.played()
    examiner = Examiner(world).catch_up()
    source = examiner.questions()[examiner.impact][0].address

    def stopped_after(count):
        paces = itertools.count()

        def pace():
            if next(paces) >= count:
                raise LimitError("The limit.")

        answer = ask(
            examiner.index.reader, world.cluster, world.now_ms, "impact", source, pace=pace
        )
        return answer, next(paces)

    _, total = stopped_after(10**9)
    assert total > 20
    for count in range(0, total, max(1, total // 25)):
        answer, calls = stopped_after(count)
        assert ("limit" in {gap["kind"] for gap in answer["gaps"]}, answer["settled"]) == (
            True,
            False,
        )
        assert calls == count + 1
