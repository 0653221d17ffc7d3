"""Batches that go without their stamps, among crashes and retries."""

import pytest

from tests.simulator.app import PE
from tests.simulator.checks import addresses
from tests.simulator.explore import KINDS, explore
from tests.simulator.scripts import (
    LATEST,
    LOOKUP,
    RELAY,
    STORES,
    assert_finds,
    crash_on_a_record,
    gaps,
    new_world,
    outputs,
    processed,
    ready,
    restarted,
    settled,
    shed_an_address,
)

ALWAYS = {"oversize": 1}


@STORES
def test_acknowledgements_alone_trace_sends_and_recovered_values(store):
    world = new_world(LATEST, LOOKUP, store=store, chances=ALWAYS)
    first = ready(world)
    record = processed(world)
    first.stop()
    world.run(6)
    ready(world)
    ask = processed(world, "asks")
    examiner = settled(world)
    assert_finds(examiner, record, 2)
    why = examiner.why(outputs(world, ask)[0]).answer
    assert (why["exact"], addresses(why["sources"])) == (True, {record.address, ask.address})


def test_a_lost_steps_record_with_no_stamp_is_doubtful():
    world = new_world(RELAY, chances=ALWAYS)
    record = crash_on_a_record(world, ready(world))
    [lost] = outputs(world, record)
    examiner = settled(world)
    assert lost.address in addresses(examiner.impact(record).answer["doubtful"])
    assert gaps(examiner.why(lost)) == {"unstamped"}


def test_a_lost_steps_write_with_no_stamp_is_followed_to_the_next_worker():
    keep = PE("keep", "in", (("update", "t"),))
    world = new_world(keep, LOOKUP, chances=ALWAYS)
    worker = ready(world)
    record = processed(world)
    world.run(4)  # it is committed, so only the lost write carries it on
    crash_on_a_record(world, worker)
    world.run(6)
    ready(world)
    processed(world, "asks")
    [reply] = outputs(world, record)
    answer = settled(world).impact(record).answer
    assert addresses(answer["doubtful"]) == {reply.address}
    # A worker without capture would have left the same record, and its code is not known.
    [gap] = answer["gaps"]
    assert "no room for a stamp" in gap["message"]


@pytest.mark.parametrize(("chances", "is_doubted"), [({}, False), ({"oversize": 0}, True)])
def test_another_producers_record_is_doubted_only_where_a_stamp_may_lack_room(chances, is_doubted):
    world = new_world(RELAY, chances=chances)
    record = crash_on_a_record(world, ready(world))
    world.run(6)
    ready(world)
    world.run(6)
    foreign = world.feed("out")
    world.run(6)
    answer = settled(world).impact(record).answer
    assert (foreign.address in addresses(answer["derived"])) == is_doubted


@pytest.mark.parametrize("pes", [(RELAY,), (PE("keep", "in", (("update", "t"),)), LOOKUP)])
def test_a_shed_batch_holds_nothing_but_the_address_of_a_record_with_no_stamp(pes):
    world = new_world(*pes, chances=ALWAYS, budget_bytes=2000, delays_ms=(400,), keys=1)
    first = ready(world)
    world.run(3)
    record = shed_an_address(world, first)
    restarted(world, first)
    processed(world, pes[-1].source)
    answer = settled(world).impact(record).answer
    assert addresses(answer["doubtful"]) == {outputs(world, record)[0].address}


def test_a_retry_that_may_have_left_a_copy_is_a_gap():
    world = new_world(RELAY, chances=ALWAYS | {"retry": 1})
    ready(world)
    record = processed(world)
    assert len(outputs(world, record)) == 2
    assert gaps(settled(world).impact(record)) == {"unacknowledged"}


def test_restarts_and_rebalances_leave_every_answer_complete():
    tally = explore(range(10), ["oversize"])
    assert not tally.failed, min(tally.reports.values(), key=len)
    assert all(tally.share("calm", kind, True, grades=["partial"]) == 0 for kind in KINDS)


def test_no_answer_is_wrong_after_losses():
    seeds = [109, 150, 160, 191, 248, *range(10)]
    tally = explore(seeds, ["oversize", "kill", "shed", "outage", "zombie"])
    assert not tally.failed, min(tally.reports.values(), key=len)
