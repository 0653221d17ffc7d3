"""A crash casts no doubt on a record whose value was written over long before.

In each history the group has a generation that the journal lacks. Any run that died may have been
its member, and have recovered whatever the changelog then held.
"""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.scripts import STORES, TOTAL, outputs, processed, ready, settled
from tests.simulator.tables import Tables
from tests.simulator.world import World

ERASE = PE("erase", "resets", (("reset", "t"),))


@pytest.fixture
def standbys_stall(monkeypatch):
    """As Faust's can."""
    named = Tables.named
    monkeypatch.setattr(Tables, "named", lambda t, role: named(t, role) * (role == "active"))


def new_world(store, **conditions):
    app = App("app", (TOTAL, ERASE), store, has_standbys=True)
    return World(app, **{"partitions": 2, "commit_ms": 300} | conditions)


def erase(world, partition):
    world.run(3)
    processed(world, "resets", partition)
    processed(world, partition=partition)
    world.run(30)


def crash_together(world):
    for worker in world.running():
        worker.set_journal(is_down=True)
        world.feed("in", worker.partitions[0])
    world.run(0.05)
    for worker in world.running():
        worker.kill()
    world.run(5)


def assert_exact(world, record):
    result = settled(world).impact(record)
    assert result.grade == "exact", result
    assert addresses(result.answer["derived"]) == {f.address for f in outputs(world, record)}


@STORES
def test_a_commit_shows_that_a_crashed_run_had_sent_the_new_value(store):
    world = new_world(store)
    ready(world)
    record = processed(world)
    erase(world, 0)
    crash_together(world)
    assert_exact(world, record)


def test_without_a_commit_the_new_value_may_have_come_too_late():
    world = new_world("memory", commit_ms=600_000)
    ready(world)
    record = processed(world)
    erase(world, 0)
    crash_together(world)
    assert settled(world).impact(record).answer["doubtful"]


def test_a_standby_takes_over_an_old_folder_and_catches_up():
    world = new_world("rocksdb")
    first = ready(world)
    record = processed(world)
    first.stop()
    world.run(1)
    ready(world)
    erase(world, 0)
    ready(world, folders_of=first)
    world.run(3)
    crash_together(world)
    assert_exact(world, record)


@pytest.mark.usefixtures("standbys_stall")
@pytest.mark.parametrize("takes_it_back", [False, True])
def test_a_former_holder_dies_with_the_old_value_in_its_folder(takes_it_back):
    world = new_world("rocksdb")
    first = ready(world)
    records = [processed(world, partition=partition) for partition in (0, 1)]
    second = ready(world)
    [moved] = second.partitions
    erase(world, moved)
    if takes_it_back:
        second.stop()
        world.conditions.delays_ms = (100,)
        while moved not in first.partitions:
            world.run(0.01)
        world.run(0.03)  # the journal gets the assignment, and nothing of the recovery
        world.conditions.delays_ms = (2,)
        first.set_journal(is_down=True)
        world.run(0.5)
    crash_together(world)
    assert_exact(world, records[moved])


@STORES
def test_a_later_run_dies_while_its_recovery_passes_the_old_value(store, monkeypatch):
    world = new_world(store, partitions=1)
    ready(world)
    record = processed(world)
    erase(world, 0)
    crash_together(world)
    ready(world).stop()
    world.run(30)

    def first_record_only(tables, table, partition):
        log = world.cluster.logs["app-t-changelog", 0]
        rest, log[1:] = log[1:], []
        catch_up(tables, table, partition)
        log += rest
        world.conditions.delays_ms = (5000,)

    catch_up = Tables.catch_up
    with monkeypatch.context() as patch:
        patch.setattr(Tables, "catch_up", first_record_only)
        slow = world.start()
        world.run(2)
    slow.kill()
    world.conditions.delays_ms = (2,)
    assert_exact(world, record)
