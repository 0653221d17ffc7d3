"""Rare histories in which one of an app's workers runs without capture.

`examined` and `settled` ask every question there is, and hold each answer to the truth.
"""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.membership import Membership
from tests.simulator.scripts import (
    CELL,
    RELAY,
    STORES,
    TOTAL,
    assert_finds,
    deleted,
    examined,
    gaps,
    new_world,
    outputs,
    processed,
    ready,
    restarted,
    settled,
)
from tests.simulator.world import World


def test_a_timer_reads_a_global_table_in_a_worker_with_no_capture_and_no_partition():
    report = PE("report", None, (("scan", "t"), ("send", "reports")))
    world = World(App("app", (TOTAL, report), global_tables=("t",)))
    ready(world)
    record = processed(world)
    idle = ready(world, is_captured=False)
    world.run(12)
    assert not idle.partitions
    assert idle in {fact.step.worker for fact in outputs(world, record)}
    assert examined(world).impact(record).answer["doubtful"]


def test_a_zombie_stops_cleanly_long_after_a_worker_without_capture_replaced_it():
    world = new_world(RELAY)
    zombie = ready(world)
    zombie.cut_off()
    world.start(is_captured=False)
    world.run(5)
    record = world.feed("in")
    world.run(6)
    zombie.stop()
    world.run(1)
    assert_finds(examined(world), record, 2)


def test_a_worker_without_capture_may_have_written_any_cell_until_another_recovers():
    world = new_world(TOTAL)
    ready(world).stop()
    world.run(1)
    ready(world, is_captured=False)
    record = processed(world)
    answer = examined(world).impact(record).answer
    assert ([cell["key"] for cell in answer["cells"]], answer["settled"]) == ([None], False)


def test_a_worker_without_capture_follows_workers_that_never_journaled_their_positions(monkeypatch):
    monkeypatch.setattr(Membership, "recovered", lambda _: None)
    world = new_world(TOTAL)
    first = ready(world)
    processed(world)
    first.stop()
    ready(world, is_captured=False)
    processed(world)
    ready(world)
    assert "unjournaled" in gaps(settled(world).why_cell(CELL))


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_rule_counts_back_to_inputs_of_a_worker_without_capture_that_are_read_again(is_deleted):
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=3)
    world = new_world(recent, commit_ms=600_000, revoke_commits=0)
    unknown = ready(world, is_captured=False)
    ready(world)
    first, _ = processed(world), processed(world)
    if is_deleted:
        deleted(world)
        ready(world)
    else:
        unknown.kill()
    assert "unjournaled" in gaps(settled(world).why(outputs(world, first)[2]))


def test_values_that_a_worker_without_capture_wrote_for_another_partition_are_taken_on_trust():
    count = PE("count", "in", (("update", "t"),))
    world = World(App("app", (count,), has_standbys=True), partitions=2, commit_ms=300)
    known, unknown = ready(world), ready(world, is_captured=False)
    record = processed(world, partition=known.partitions[0])
    processed(world, partition=unknown.partitions[0])
    answer = examined(world).impact(record).answer
    assert [assumption["kind"] for assumption in answer["assumptions"]] == ["ownership"]


@STORES
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("keeps_folders", [True, False])
def test_a_lone_worker_without_capture_leaves_a_rules_inputs_uncommitted(
    store, is_first, keeps_folders
):
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=3)
    world = new_world(recent, store=store, keys=1, commit_ms=60_000)
    earlier = None if is_first else ready(world)
    unknown = (
        restarted(world, earlier, is_captured=False) if earlier else ready(world, is_captured=False)
    )
    world.feed("in")
    second = world.feed("in")
    world.run(1)
    unknown.kill()
    ready(world, folders_of=unknown if keeps_folders else None)
    again = outputs(world, second)[1]  # of the first record, which now comes after the second
    answer = settled(world).why(again).answer
    assert answer["status"] == "partial" or second.address in addresses(answer["sources"])


def test_a_worker_without_capture_reads_an_old_record_again_into_a_variable():
    keep = PE("keep", "in", (("send", "out"),), variable="v")
    report = PE("report", None, (("read", "t"), ("send", "out")))
    world = new_world(keep, PE("store", "in", (("write", "t"),)), report, keys=1)
    worker = ready(world)
    record = processed(world)
    processed(world)
    worker.stop()
    world.run(3)
    world.groups["app"].delete()
    world.start(is_captured=False)
    world.run(1)
    answer = examined(world).impact(record).answer
    assert not answer["settled"] or "no_reset" in [each["kind"] for each in answer["assumptions"]]


def test_the_first_worker_has_no_capture_and_keeps_a_partition_and_its_variable():
    world = new_world(PE("keep", "in", (("send", "out"),), "v"), partitions=2, commit_ms=60_000)
    world.conditions.revoke_commits = 0
    unknown = ready(world, is_captured=False)
    record = processed(world, partition=1)
    known = ready(world)
    assert (unknown.partitions, known.partitions) == ([0], [1])
    world.run(5)
    processed(world, partition=0)
    assert [fact.step.worker for fact in outputs(world, record)].count(unknown) == 2
    result = settled(world).impact(record)
    assert addresses(result.answer["derived"]) >= {fact.address for fact in outputs(world, record)}
