"""Histories written out by hand. Each asks every question there is, and then its own."""

import pytest

from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.scripts import (
    CELL,
    LATEST,
    LOOKUP,
    RELAY,
    STORES,
    TOTAL,
    assert_finds,
    crash_on_a_record,
    examined,
    gaps,
    new_world,
    outputs,
    processed,
    ready,
    restarted,
    settled,
    shed_a_record,
)
from tests.simulator.worker import UNDECODABLE
from tests.simulator.world import World


def test_a_worker_without_capture_finishes_a_record_that_only_some_agents_had_taken():
    world = new_world(RELAY, PE("slow", "in", (("pause", 900), ("send", "late"))))
    first = ready(world)
    world.feed("in")
    record = world.feed("in")
    world.run(0.2)
    restarted(world, first, is_captured=False)
    makers = {(fact.step.pe, fact.step.worker.is_captured) for fact in outputs(world, record)}
    assert makers == {("relay", True), ("relay", False), ("slow", False)}
    # It ran alone and committed nothing that has no step, so its outputs could be anyone's.
    answer = settled(world).impact(record).answer
    unstamped = {f.address for f in outputs(world, record) if not f.step.worker.is_captured}
    assert answer["status"] == "complete"
    assert unstamped <= addresses(answer["doubtful"])


def test_all_that_one_agent_did_was_shed():
    world = new_world(TOTAL, LOOKUP, budget_bytes=2000)
    worker = ready(world)
    record = processed(world)
    shed_a_record(world, worker, "asks")
    assert_finds(settled(world), record, 2)


@STORES
def test_a_worker_without_capture_follows_one_that_shed_a_batch(store):
    world = new_world(TOTAL, store=store, budget_bytes=2000)
    worker = ready(world)
    shed = shed_a_record(world, worker)
    restarted(world, worker, is_captured=False)
    unseen = processed(world)
    assert len(outputs(world, shed)) == 2
    assert "unjournaled" in gaps(settled(world).impact(unseen))


def test_a_store_is_opened_twice_with_no_operation_between():
    world = new_world(TOTAL, store="rocksdb", partitions=2)
    first = ready(world)
    records = [processed(world, partition=partition) for partition in (0, 1)]
    for _ in range(2):
        other = ready(world)
        assert len(first.partitions) == 1
        other.stop()
        world.drain()
    for partition in (0, 1):
        processed(world, partition=partition)
    examiner = settled(world)
    for record in records:
        assert_finds(examiner, record, 2)
        assert examiner.why(outputs(world, record)[-1]).grade == "exact"


def test_a_worker_dies_before_it_writes_to_a_store_and_the_next_ones_use_it():
    world = new_world(TOTAL, store="rocksdb")
    first = ready(world)
    first.kill()
    second = ready(world, folders_of=first)
    record = processed(world)
    restarted(world, second)
    processed(world)
    assert_finds(settled(world), record, 2)


def test_a_worker_without_capture_recovers_a_store_and_leaves_it_to_the_next():
    world = new_world(TOTAL, store="rocksdb")
    first = ready(world)
    record = processed(world)
    first.stop()
    restarted(world, ready(world, is_captured=False))
    processed(world)
    assert len(outputs(world, record)) == 2
    assert settled(world).why(outputs(world, record)[-1]).grade == "partial"


def after_a_group_reset(world):
    worker = ready(world)
    for _ in range(2):
        worker = restarted(world, worker)
    processed(world)
    worker.stop()
    world.run(60)
    world.groups["app"].delete()
    successor = ready(world)
    assert successor.generation < worker.generation
    return successor


@STORES
def test_the_journal_has_a_deleted_groups_worker_only_after_its_successor(store):
    world = new_world(LATEST, store=store)
    workers, records = [], []
    for _ in range(2):
        workers.append(world.start())
        workers[-1].set_journal(is_down=True)
        world.run(0.8)
        records.append(world.feed("in"))
        world.run(0.2)
        if len(workers) == 1:
            workers[0].stop()
            world.run(0.4)
            world.groups["app"].delete()
    for worker in reversed(workers):
        worker.set_journal()
        world.run(1)
    assert records[1].address in addresses(settled(world).why_cell(CELL).answer["sources"])


@STORES
def test_a_cell_has_what_was_written_after_its_group_was_deleted(store):
    world = new_world(TOTAL, store=store)
    after_a_group_reset(world)
    processed(world)
    result = settled(world).why_cell(CELL)
    assert result.grade == "exact"
    assert addresses(result.answer["sources"]) == {("in", 0, 0), ("in", 0, 1)}


def test_a_crash_after_a_group_was_deleted_hides_no_output():
    world = new_world(RELAY)
    record = crash_on_a_record(world, after_a_group_reset(world))
    assert_finds(settled(world), record, 2)


@pytest.mark.parametrize("fate", ["kill", "stop", "reconnect"])
@pytest.mark.parametrize("journals", [True, False])
def test_a_zombie_takes_records_beside_its_successor(fate, journals):
    world = new_world(TOTAL)
    zombie = ready(world)
    processed(world)
    zombie.cut_off()
    zombie.set_journal(is_down=not journals)
    successor = world.start()
    world.run(8)
    record = world.feed("in")
    world.run(1)
    assert {fact.step.worker for fact in outputs(world, record)} == {zombie, successor}
    examined(world)
    getattr(zombie, fate)()
    world.run(6)
    assert settled(world).impact(record).answer["status"] == "complete"


def test_a_worker_whose_clock_is_ahead_is_killed():
    world = new_world(RELAY, partitions=2)
    ahead = ready(world, skew_seconds=300)
    ready(world)
    record = crash_on_a_record(world, ahead)
    world.drain()
    world.run(40)
    assert_finds(examined(world), record, 2)
    assert_finds(settled(world), record, 2)


def test_a_healthy_worker_whose_clock_is_behind_leaves_no_gap():
    world = new_world(TOTAL)
    ready(world, skew_seconds=-60)
    first, last = processed(world), processed(world)
    examiner = examined(world)
    assert [examiner.impact(record).grade for record in (first, last)] == ["exact", "exact"]
    assert examiner.why_cell(CELL).grade == "exact"


def test_the_crash_of_an_idle_worker_leaves_its_folder_in_no_doubt():
    world = new_world(TOTAL, LOOKUP, store="rocksdb")
    worker = ready(world)
    record = processed(world)
    world.run(6)
    worker.kill()
    ready(world, folders_of=worker)
    processed(world, "asks")
    examiner = settled(world)
    assert examiner.why(outputs(world, record)[-1]).grade == "exact"
    assert examiner.why_cell(CELL).grade == "exact"
    assert_finds(examiner, record, 2)


def test_a_record_reaches_a_new_partition_before_the_worker_notices_it():
    world = new_world(TOTAL)
    ready(world)
    world.add_partition(noticed_within=20)
    record = world.feed("in", 1)
    world.run(3)
    early = examined(world).impact(record)
    assert not outputs(world, record)
    assert (early.answer["status"], bool(early.answer["pending"])) == ("complete", True)
    world.run(20)
    assert settled(world).impact(record).grade == "exact"
    assert outputs(world, record)


@pytest.mark.parametrize("topic", ["in", "out"])
def test_a_truncated_log_gives_its_offsets_to_other_records(topic):
    world = new_world(RELAY)
    worker = ready(world)
    records = [processed(world) for _ in range(4)]
    worker.stop()
    world.run(1)
    world.elect(topic, 0, end=2)
    for _ in range(2):
        world.feed("in")
    examiner = settled(world)
    assert examiner.why(outputs(world, records[0])[0]).grade == "exact"
    if topic == "in":
        assert "truncated" in gaps(examiner.why(outputs(world, records[3])[0]))
    else:
        assert ("out", 0, 3) not in addresses(examiner.impact(records[3]).answer["derived"])


def test_an_offset_is_used_twice_while_its_worker_is_cut_off_from_the_journal():
    world = new_world(RELAY, commit_ms=300)
    unheard = world.start()
    unheard.set_journal(is_down=True)
    world.run(2)
    lost = processed(world)
    world.elect("out", 0, end=0)
    [output] = outputs(world, processed(world))
    assert output.address == outputs(world, lost)[0].address
    unheard.cut_off()
    successor = world.start()
    world.run(6)
    later = world.feed("in")
    world.run(1)
    assert successor in {fact.step.worker for fact in outputs(world, later)}
    assert lost.address not in addresses(settled(world).why(output).answer["sources"])


def test_an_undecodable_record_is_not_blamed_on_capture():
    world = new_world(RELAY)
    worker = ready(world)
    record = world.feed("in", value=UNDECODABLE)
    processed(world)
    restarted(world, worker)
    assert "unjournaled" not in gaps(settled(world).impact(record))


@STORES
def test_a_rule_follows_a_rolling_buffer_across_a_restart(store):
    world = new_world(PE("recent", "in", (("buffer", "t"), ("send", "out")), last=2), store=store)
    worker = ready(world)
    records = [processed(world) for _ in range(2)]
    restarted(world, worker)
    records.append(processed(world))
    examiner, output = settled(world), outputs(world, records[-1])[0]
    ruled, observed = examiner.why(output), examiner.why(output, rules=False)
    assert (ruled.grade, observed.grade) == ("exact", "complete")
    assert addresses(ruled.answer["sources"]) == {record.address for record in records[1:]}


@STORES
def test_a_timer_reads_what_its_standby_got_in_a_shed_batch(store):
    timer = PE("timer", None, (("read", "t"), ("send", "ticks")))
    world = World(App("app", (TOTAL, timer), store, has_standbys=True), budget_bytes=2000)
    workers = ready(world), ready(world)
    standby = next(worker for worker in workers if not worker.partitions)
    record = shed_a_record(world, standby)
    world.run(10)
    assert any(fact.step.worker is standby for fact in outputs(world, record))
    assert settled(world).impact(record).answer["status"] == "complete"


def test_a_recovery_that_passes_through_an_old_value_brings_it_no_doubt():
    world = new_world(LATEST)
    first = ready(world)
    record = processed(world)
    processed(world)
    first.stop()
    world.run(10)
    unheard = world.start()
    unheard.set_journal(is_down=True)
    processed(world)
    unheard.kill()
    ready(world)
    assert_finds(settled(world), record, 1)


def test_a_worker_that_died_long_ago_is_not_blamed_for_another_ones_folder():
    world = new_world(LATEST, LOOKUP, store="rocksdb")
    ready(world).kill()
    world.run(10)
    second = ready(world)
    record = processed(world)
    processed(world)
    world.run(10)
    crash_on_a_record(world, second)
    ready(world, folders_of=second)
    processed(world, "asks")
    answer = settled(world).impact(record).answer
    assert (answer["status"], answer["doubtful"], answer["widened_by"]) == ("complete", [], [])


def test_outputs_of_a_worker_that_journaled_nothing_are_sought_before_any_watermark():
    world = new_world(RELAY)
    unheard = world.start()
    unheard.set_journal(is_down=True)
    record = processed(world)
    unheard.kill()
    successor = world.start()
    world.run(0.1)
    successor.set_journal(is_down=True)
    world.drain()
    assert len(outputs(world, record)) == 2
    assert "lost_tail" in gaps(examined(world).impact(record))


def test_a_record_is_not_settled_while_a_worker_cut_off_from_the_journal_may_remember_it():
    remember = PE("remember", "in", (("send", "out"),), variable="app.v")
    world = new_world(remember, partitions=2, commit_ms=300)
    unheard = ready(world)
    unheard.set_journal(is_down=True)
    records = [processed(world, partition=partition) for partition in (0, 1)]
    successor = ready(world)
    answer = examined(world).impact(records[successor.partitions[0]]).answer
    assert (answer["status"], answer["settled"]) == ("complete", False)


def test_answers_are_as_of_when_an_unaware_zombie_was_replaced_by_a_worker_without_capture():
    world = new_world(TOTAL)
    zombie = ready(world)
    processed(world)
    zombie.cut_off()
    world.start(is_captured=False)
    world.run(8)
    fed_ms, record = world.now_ms, world.feed("in")
    world.run(3)
    examiner = examined(world)
    assert examiner.impact(record).answer["as_of"] < fed_ms
    answer = examiner.why_cell(CELL).answer
    assert answer["as_of"] < fed_ms
    assert addresses(answer["sources"]) == {("in", 0, 0)}


def test_a_worker_takes_over_a_copy_that_it_got_in_a_shed_batch():
    world = World(App("app", (TOTAL,), "rocksdb", has_standbys=True), budget_bytes=2000)
    holder, standby = sorted((ready(world), ready(world)), key=lambda w: not w.partitions)
    record = shed_a_record(world, standby)
    holder.stop()
    world.drain()
    processed(world)
    assert [fact.step.worker for fact in outputs(world, record)] == [holder, standby]
    assert_finds(settled(world), record, 2)
