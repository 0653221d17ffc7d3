"""Histories that take several faults at once, and that few seeds draw.

`examined` and `settled` ask every question there is, and hold each answer to the truth.
"""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.examiner import Examiner
from tests.simulator.membership import Membership
from tests.simulator.scripts import (
    CELL,
    LATEST,
    LOOKUP,
    RELAY,
    STORES,
    TOTAL,
    assert_finds,
    crash_on_a_record,
    deleted,
    examined,
    gaps,
    new_world,
    outputs,
    processed,
    ready,
    restarted,
    settled,
    shed_a_record,
    shed_an_address,
)
from tests.simulator.world import World


@pytest.mark.parametrize("is_captured", [True, False])
def test_a_worker_takes_over_a_folder_that_a_standby_filled_unseen(is_captured):
    world = World(App("app", (TOTAL,), "rocksdb", has_standbys=True), reshuffle=0)
    holder = ready(world)
    standby = ready(world, is_captured=is_captured)
    assert holder.partitions
    standby.set_journal(is_down=True)
    record = processed(world)
    world.run(1)
    standby.kill()
    world.drain()
    heir = ready(world, folders_of=standby)
    holder.stop()
    world.drain()
    processed(world)
    assert [fact.step.worker for fact in outputs(world, record)] == [holder, heir]
    assert_finds(settled(world), record, 2)


def test_a_standby_sheds_a_copy_and_another_run_takes_over_its_folder():
    world = World(App("app", (TOTAL,), "rocksdb", has_standbys=True), budget_bytes=2000)
    holder, standby = ready(world), ready(world)
    record = shed_a_record(world, standby)
    heir = restarted(world, standby)
    holder.stop()
    world.drain()
    processed(world)
    assert [fact.step.worker for fact in outputs(world, record)] == [holder, heir]
    assert_finds(settled(world), record, 2)


def test_a_cell_is_live_while_a_zombies_write_is_the_last_in_the_changelog():
    erase = PE("erase", "resets", (("reset", "t"),))
    world = new_world(TOTAL, erase)
    zombie = ready(world)
    zombie.cut_off(frozen_ms=8000)
    successor = world.start()
    world.run(5)
    record = world.feed("in")
    world.run(1)
    world.feed("resets")
    zombie.positions["resets", 0] = 1  # it never comes to the reset
    world.run(4)
    assert world.cluster.logs["app-t-changelog", 0][-1].step.worker is zombie
    assert successor.partitions
    cells = examined(world).impact(record).answer["cells"]
    # What the zombie has not journaled yet may have written any key.
    assert [(cell["key"], cell["live"]) for cell in cells] == [(None, True), ("k0-0", True)]


def test_a_global_table_reaches_a_partition_that_no_known_run_has_held():
    scan = PE("scan", "asks", (("scan", "t"), ("send", "replies")))
    world = World(App("app", (TOTAL, scan), global_tables=("t",)), partitions=2)
    unknown, known = ready(world, is_captured=False), ready(world)
    record = processed(world, partition=known.partitions[0])
    processed(world, "asks", unknown.partitions[0])
    world.run(3)
    assert len(outputs(world, record)) == 2
    assert "unjournaled" in gaps(examined(world).impact(record))


def test_a_zombie_without_a_journal_sends_many_records_after_the_last_watermarks():
    world = new_world(PE("burst", "in", (("send", "out"),) * 300))
    zombie = ready(world)
    zombie.cut_off()
    zombie.set_journal(is_down=True)
    successor = world.start()
    world.run(5)
    successor.frozen_until = world.now_ms + 1000
    record = world.feed("in")
    world.run(0.9)
    answer = Examiner(world).catch_up().impact(record).answer
    assert {fact.step.worker for fact in outputs(world, record)} == {zombie}
    assert addresses(answer["derived"]) == {fact.address for fact in outputs(world, record)}


def test_an_idle_holder_keeps_its_partition_for_a_generation_and_then_loses_it():
    world = new_world(TOTAL, store="rocksdb", commit_ms=300)
    holder = ready(world)
    record = processed(world)
    unknown = ready(world, is_captured=False)
    world.run(3)
    world.groups["app"].owners = {0: unknown}
    world.groups["app"].rebalance()
    world.drain()
    processed(world)
    world.run(3)
    holder.stop()
    assert [fact.step.worker for fact in outputs(world, record)] == [holder, unknown]
    assert "unjournaled" in gaps(settled(world).impact(record))


def test_only_a_lost_tail_has_written_to_a_folder():
    world = new_world(TOTAL, store="rocksdb", commit_ms=30)
    worker = ready(world)
    worker.set_journal(is_down=True)
    record = processed(world)
    worker.kill()
    ready(world, folders_of=worker)
    assert not settled(world).impact(record).answer["settled"]


def test_a_running_worker_shed_only_the_address_of_a_send_that_has_a_rule():
    ruled = PE("ruled", "in", (("send", "out"),), variable="app.v", last=1)
    world = new_world(ruled, budget_bytes=2000, delays_ms=(400,))
    worker = ready(world)
    world.run(2)
    record = shed_an_address(world, worker)
    assert_finds(examined(world), record, 1)


def test_the_start_of_the_journal_moves_back():
    world = new_world(RELAY, republish_ms=2000)
    ready(world)
    began_ms = world.now_ms
    for _ in range(3):
        record = processed(world)
        world.run(5)
    processed(world)
    examiner = Examiner(world).catch_up()
    for before_ms in (world.now_ms - 4000, began_ms):
        world.expire_journal(before_ms)
        assert "expired" in gaps(examiner.catch_up().impact(record))


def test_an_idle_worker_joins_a_new_group_at_the_generation_where_the_old_one_ended():
    world = new_world(RELAY, commit_ms=600_000, revoke_commits=0)
    ready(world), ready(world)
    deleted(world)
    unknown = ready(world, is_captured=False)
    record = processed(world)
    ready(world)
    unknown.kill()
    assert "unjournaled" in gaps(settled(world).impact(record))


@pytest.mark.parametrize("generations", [1, 2])
def test_the_first_worker_of_a_new_group_sheds_every_write(generations):
    world = new_world(TOTAL, store="rocksdb", budget_bytes=2000)
    for _ in range(generations):
        ready(world)
    processed(world)
    deleted(world)
    world.start().set_journal(is_down=True)
    world.run(3)
    processed(world)
    assert "shed" in gaps(settled(world).why_cell(CELL))


def test_a_rule_that_counts_across_a_deleted_group_says_that_it_may_name_too_much():
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=2)
    world = new_world(recent)
    ready(world)
    record = processed(world)
    deleted(world)
    ready(world)
    answer = settled(world).why(outputs(world, record)[-1]).answer
    assert [cause["kind"] for cause in answer["widened_by"]] == ["overlap"]


def test_a_crash_brings_no_doubt_on_what_its_worker_had_only_as_a_standby():
    spread = PE("spread", "in", (("send", "parts"),) * 8)
    keep, erase = PE("keep", "parts", (("write", "t"),)), PE("erase", "resets", (("reset", "t"),))
    app = App("app", (spread, keep, erase, LOOKUP), has_standbys=True)
    world = World(app, partitions=2, commit_ms=300)
    _, standby = ready(world), ready(world)
    record = processed(world)
    assert {fact.record.partition for fact in outputs(world, record)} == {0, 1}
    processed(world, "resets", standby.partitions[0])
    world.run(3)
    standby.set_journal(is_down=True)
    processed(world, "asks", standby.partitions[0])
    standby.kill()
    assert settled(world).impact(record).grade == "exact"


def test_a_rule_has_no_gap_on_a_partition_that_is_new():
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=3)
    world = new_world(recent)
    ready(world)
    world.add_partition()
    record = world.feed("in", 1)
    assert settled(world).why(outputs(world, record)[0]).grade == "exact"


def test_a_recovery_brings_a_zombies_value_and_its_positions_are_never_journaled(monkeypatch):
    world = new_world(LATEST, PE("other", "others", (("write", "t"),)))
    zombie = ready(world)
    zombie.cut_off(frozen_ms=7000)
    successor = world.start()
    world.run(5)
    record = world.feed("in")
    world.run(0.5)
    world.feed("others")
    zombie.positions["others", 0] = 1  # it never comes to that record
    world.run(3)
    monkeypatch.setattr(Membership, "recovered", lambda _: None)
    zombie.reconnect()
    assert successor.partitions
    assert record.address in addresses(settled(world).why_cell(CELL).answer["sources"])


def test_a_rules_history_passes_to_a_worker_that_seems_to_be_of_the_deleted_group():
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=3)
    world = new_world(recent)
    ready(world)
    deleted(world)
    holder = ready(world)
    record = processed(world)
    unheard = world.start()
    unheard.set_journal(is_down=True)
    world.groups["app"].owners = {0: unheard}
    world.drain()
    world.run(1)
    processed(world)
    assert [fact.step.worker for fact in outputs(world, record)] == [holder, unheard]
    assert "unordered" in gaps(settled(world).impact(record))


@pytest.mark.parametrize("silent_s", [0, 40])
def test_a_zombie_comes_back_unheard_and_has_the_last_word_on_a_cell(silent_s):
    keep = PE("keep", "in", (("write", "t"), ("send", "out")), variable="v")
    world = new_world(keep, PE("erase", "resets", (("reset", "t"),)))
    zombie = ready(world)
    record = processed(world)
    zombie.set_journal(is_down=True)
    zombie.cut_off()
    successor = world.start()
    world.run(5)
    world.feed("resets")
    world.run(3)
    successor.stop()
    zombie.reconnect()
    world.run(6)
    world.feed("in")
    world.run(1 + silent_s)
    assert zombie.partitions
    assert not examined(world).impact(record).answer["settled"]


def test_a_lost_step_carries_on_a_recovered_cell_of_an_agent_with_a_rule():
    world = new_world(PE("ruled", "in", TOTAL.actions, last=1))
    first = ready(world)
    record = processed(world)
    processed(world)
    crash_on_a_record(world, restarted(world, first))
    ready(world)
    answer = settled(world).impact(record).answer
    assert (answer["status"], answer["settled"]) == ("complete", False)


def test_an_acknowledgement_arrives_after_the_log_is_cut_and_the_new_leader_is_known():
    world = new_world(RELAY)
    ready(world)
    world.conditions.delays_ms = (8000,)
    lost = world.feed("in")
    while not outputs(world, lost):
        world.run(0.1)
    world.elect("out", 0, end=0)
    other = world.feed("out")
    assert other.address == outputs(world, lost)[0].address
    assert other.address not in addresses(settled(world).impact(lost).answer["derived"])


def test_a_rules_step_on_a_record_expires_before_a_slower_agents_does():
    recent = PE("recent", "in", (("buffer", "t"), ("send", "out")), last=2)
    slow = PE("slow", "in", (("pause", 4000),))
    world = new_world(recent, slow, partitions=2, republish_ms=1000)
    ready(world)
    world.feed("in", 1)  # keeps the slow agent busy
    world.run(0.05)
    older, fed_ms = world.feed("in", 0), world.now_ms
    world.drain()
    [output] = outputs(world, processed(world))
    assert output in outputs(world, older)
    world.expire_journal(fed_ms + 2000)
    answer = settled(world).why(output).answer
    assert answer["status"] == "partial" or older.address in addresses(answer["sources"])


@STORES
def test_a_cells_last_write_expires_before_an_earlier_one_that_was_journaled_late(store):
    world = new_world(LATEST, store=store, keys=1, republish_ms=2000)
    first = world.start()
    first.set_journal(is_down=True)
    processed(world)
    first.stop()
    second = world.start()
    world.run(1)
    world.feed("in")
    world.run(1)
    written_ms = world.now_ms
    second.stop()  # so nothing shows which of the two came first
    world.run(1)
    first.set_journal()
    world.run(3)
    examiner = examined(world)
    world.expire_journal(written_ms)
    assert gaps(examiner.catch_up().why_cell(CELL)) == {"expired"}


def test_a_lost_standbys_copy_casts_no_doubt_though_its_writer_once_had_every_partition():
    world = World(App("app", (TOTAL,), has_standbys=True), partitions=2, reshuffle=0)
    first = ready(world)
    records = [processed(world, partition=partition) for partition in (0, 1)]
    world.run(4)
    standby = ready(world)
    world.run(4)
    [kept] = first.partitions
    crash_on_a_record(world, standby)
    answer = settled(world).impact(records[kept]).answer
    assert (answer["status"], answer["doubtful"]) == ("complete", [])


def test_an_inputs_fetch_expires_before_its_step_does_and_its_log_is_then_cut():
    slow = PE("slow", "in", (("pause", 1000), ("send", "out")))
    world = new_world(slow, republish_ms=2000)
    worker = ready(world)
    world.feed("in")
    waiting, fed_ms = world.feed("in"), world.now_ms
    world.drain()
    world.run(3)
    worker.stop()
    world.run(1)
    [output] = outputs(world, waiting)
    world.expire_journal(fed_ms + 700)
    world.elect("in", 0, end=1)
    assert world.feed("in").address == waiting.address
    assert gaps(Examiner(world).catch_up().why(output)) == {"truncated"}


@STORES
def test_a_step_that_waits_twice_with_a_table_in_view_sees_what_came_and_went(store):
    slow = PE("slow", "asks", (("scan", "t"), ("pause", 300), ("pause", 300), ("send", "replies")))
    world = new_world(LATEST, slow, store=store)
    ready(world)
    processed(world)
    world.feed("asks")
    world.run(0.1)
    passing = world.feed("in")
    world.run(0.3)
    world.feed("in")
    assert_finds(settled(world), passing, 2)


def test_a_zombie_without_a_journal_may_have_left_a_value_that_nobody_has_recovered_yet():
    world = new_world(LATEST, PE("erase", "resets", (("reset", "t"),)))
    zombie = ready(world)
    zombie.cut_off(frozen_ms=8000)
    zombie.set_journal(is_down=True)
    world.start()
    world.run(5)
    record = world.feed("in")
    world.run(1)
    world.feed("resets")
    zombie.positions["resets", 0] = 1  # it never comes to the reset
    world.run(4)
    assert world.cluster.logs["app-t-changelog", 0][-1].step.worker is zombie
    answer = examined(world).impact(record).answer
    assert any(cell["live"] for cell in answer["cells"])
    assert not answer["settled"]


def test_a_rule_reaches_expired_steps_that_took_records_which_were_then_given_out_again():
    keep = PE("keep", "in", (("buffer", "t"), ("send", "out")), last=3)
    world = new_world(keep, commit_ms=60_000, revoke_commits=0, republish_ms=2000)
    ready(world)
    processed(world)
    processed(world)
    expired_ms = world.now_ms
    ready(world)  # nothing was committed, so the rebalance gives both out again
    world.settle()
    world.expire_journal(expired_ms)
    again = world.cluster.logs["out", 0][2]
    assert gaps(examined(world).why(again)) == {"expired"}


def test_a_zombie_writes_over_a_value_that_an_unknown_worker_has_recovered():
    world = new_world(LATEST, PE("erase", "resets", (("reset", "t"),)), store="rocksdb")
    zombie = ready(world)
    record = processed(world)
    world.run(3)
    zombie.cut_off()
    unknown = world.start(is_captured=False)
    world.run(5)
    unknown.kill()
    world.feed("resets")
    world.run(1)
    answer = examined(world).impact(record).answer
    assert [cell["live"] for cell in answer["cells"]] == [True]
