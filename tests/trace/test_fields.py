"""What an answer says of itself: assumptions, why it is wide, its cells, and a cell at a time."""

from dataclasses import replace

import pytest

from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import PE, Site, Variable
from provenance_plugin.trace.context import NotYetError
from tests.support.memory import addresses
from tests.trace.written import Written

TOTAL = PE("total", "agent", ("in",), ("out",), ("t",), table_sites=(Site("t", "app.py", 12),))


def add(history, key, code=ops.UPDATE, read=ops.READ):
    step = history.take("total")
    history.use(step, code, "t", key)
    history.use(step, read, "t", key)
    return history.send(step)[:3]


def offsets(answer):
    return sorted(offset for _, _, offset in addresses(answer))


def test_constants_and_library_calls_are_assumptions():
    pe = replace(
        TOTAL, constants=(Site("model", "app.py", 3),), pure_calls=(Site("np.mean", "app.py", 9),)
    )
    history = Written(pe)
    output = add(history, "ann", ops.WRITE)
    history.seal(closed=True)
    for answer in (history.ask("why", output), history.ask("impact", ("in", 0, 0))):
        in_code = [each for each in answer["assumptions"] if each["kind"] != "no_reset"]
        found = [(a["kind"], a["name"], a["file"], a["line"]) for a in in_code]
        assert found == [("constant", "model", "app.py", 3), ("pure_call", "np.mean", "app.py", 9)]
        assert (answer["exact"], answer["widened_by"]) == (True, [])


def test_a_container_a_scan_and_a_variable_each_say_where_they_widen_an_answer():
    history = Written(replace(TOTAL, variables=(Variable("v", "recent", "app.py", 5, "changed"),)))
    add(history, "ann", ops.WRITE | ops.LOOSE, ops.READ | ops.LOOSE)
    step = history.take("total")
    history.use(step, ops.BORROW | ops.MAYBE, ops.VARIABLES, b"v")
    history.recorder.scan(step, history.recorder.shard(ops.Shard("t")), 1)
    output = history.send(step)
    history.seal(closed=True)
    for answer in (history.ask("why", output[:3]), history.ask("impact", ("in", 0, 0))):
        found = {(each["kind"], each["file"], each["line"]) for each in answer["widened_by"]}
        assert found >= {("cell", "app.py", 12), ("scan", "app.py", 12)}
        assert ("variable", "app.py", 5) in found
        assert (answer["status"], answer["exact"]) == ("complete", False)
        assert all("rule" in each["remedy"] for each in answer["widened_by"])


def test_an_impact_is_settled_once_its_cell_is_reset():
    history = Written(TOTAL)
    add(history, "ann", ops.WRITE)
    add(history, ("bob", 7), ops.WRITE)
    history.seal()
    before = history.ask("impact", ("in", 0, 0))
    history.use(history.take("total"), ops.RESET, "t", "ann")
    history.seal()
    after, other = (history.ask("impact", ("in", 0, offset)) for offset in (0, 1))
    cell = {"app": "app", "table": "t", "key": "ann"}
    assert (before["cells"], before["settled"]) == ([cell | {"live": True}], False)
    assert (after["cells"], after["settled"]) == ([cell | {"live": False}], True)
    assert (other["cells"], other["settled"]) == ([cell | {"key": ["bob", 7], "live": True}], False)


def test_a_cell_is_as_it_was_at_the_time_asked_for():
    history = Written(TOTAL)
    for history.now, code in ((1010, ops.WRITE), (1020, ops.UPDATE), (1030, ops.WRITE)):
        add(history, "ann", code)
        history.seal()
    at = {
        time: history.ask("why", table="t", key="ann", time=time)
        for time in (1015, 1025, 1029.9, 1035)
    }
    assert {time: offsets(answer) for time, answer in at.items()} == {
        1015: [0],
        1025: [0, 1],
        1029.9: [0, 1, 2],
        1035: [2],
    }
    assert [time for time, answer in at.items() if not answer["exact"]] == [1029.9]
    with pytest.raises(NotYetError, match="at that time"):
        history.ask("why", table="t", key="ann", time=1005)
