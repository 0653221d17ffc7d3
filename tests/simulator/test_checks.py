"""The checks pass a right answer, and catch each way of spoiling it."""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import Check
from tests.simulator.oracle import Oracle
from tests.simulator.world import World

CRASH = {"kind": "crash"}
OWNERSHIP = [{"kind": "ownership"}]


def outs(*offsets):
    return [{"topic": "out", "partition": 0, "ranges": [[at, at] for at in offsets]}]


def faults(world, source, **fields):
    answer = {
        "status": "complete",
        "exact": False,
        "gaps": [],
        "pending": [],
        "external": [],
        "as_of": world.now_ms,
        "widened_by": [CRASH],
        "derived": outs(1, 2),
        "cells": [{"app": "app", "table": "t", "key": "k0-0", "live": True}],
        **fields,
    }
    verdict = Check(Oracle(world), answer, rules=True).impact(source)
    return {kind for kind, _ in verdict.faults} or verdict.excused


def after_one_record(**options):
    world = World(App("app", [PE("pe", "in", (("write", "t"), ("send", "out")))]))
    worker = world.start(**options)
    world.feed("in")
    world.run(4)
    return world, worker


@pytest.fixture(scope="module")
def crashed():
    """The step that made out:0:1 is lost, and its repeat made out:0:2."""
    world, worker = after_one_record()
    worker.set_journal(is_down=True)
    source = world.feed("in")
    world.run(0.05)
    worker.kill()
    world.settle()
    return world, source


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 0),
        ({"doubtful": outs(1)}, 0),
        ({"derived": outs(2)}, {"missing"}),
        ({"derived": outs(2), "assumptions": OWNERSHIP}, {"missing"}),
        ({"derived": outs(2), "as_of": 0}, {"missing"}),
        ({"derived": outs(0, 1, 2)}, {"false and not doubtful"}),
        ({"derived": outs(0, 1, 2), "widened_by": [{"kind": "scan"}]}, 0),
        ({"derived": outs(0, 1, 2), "exact": True}, {"not exact"}),
        ({"derived": outs(0, 1, 2), "doubtful": outs(0)}, {"needless doubt"}),
        ({"doubtful": outs(2)}, {"needless doubt"}),
        ({"doubtful": outs(7)}, {"doubtful outside derived"}),
        ({"doubtful": outs(1), "exact": True}, {"not exact"}),
        ({"widened_by": []}, {"no widened_by"}),
        ({"cells": []}, {"live cell"}),
        ({"settled": True}, {"settled"}),
        ({"pending": [{"app": "app", "pe": "pe"}]}, {"pending at the end"}),
    ],
)
def test_an_impact_after_a_crash(crashed, fields, expected):
    assert faults(*crashed, **fields) == expected


def test_midway_only_what_is_late_or_pending_may_be_missing():
    world, _ = after_one_record()
    source = world.feed("in")
    world.run(1)
    waiting = {"app": "app", "pe": "pe", "state": "waiting", "topic": "in", "partition": 0}
    assert faults(world, source, derived=[]) == {"missing"}
    assert faults(world, source, derived=[], as_of=source.true_ms) == 0
    assert faults(world, source, derived=[], pending=[waiting]) == 0
    assert faults(world, source, derived=[], pending=[waiting | {"pe": "other"}]) == {"missing"}
    assert faults(world, source, derived=[], pending=[waiting | {"partition": 1}]) == {"missing"}


def test_only_an_answer_that_assumes_ownership_may_lack_an_uncaptured_zombies_output():
    world, zombie = after_one_record(is_captured=False)
    zombie.cut_off()
    world.start()
    world.run(6)
    source = world.feed("in")
    world.run(1)
    world.settle()
    seen = outs(*(f.address[2] for f in world.cluster.logs["out", 0] if f.step.worker != zombie))
    assert faults(world, source, derived=seen) == {"missing"}
    assert faults(world, source, derived=seen, assumptions=OWNERSHIP) == 1
    assert faults(world, source, derived=[], assumptions=OWNERSHIP) == {"missing"}
