"""Apps that pass values through stores outside Kafka, by hand and at random."""

import pytest

from provenance_plugin.trace.accounting import calls as lost_calls
from provenance_plugin.trace.calls import back, visibility
from tests.simulator.app import PE, App
from tests.simulator.checks import addresses
from tests.simulator.examiner import Examiner
from tests.simulator.explore import KINDS, explore, play
from tests.simulator.scripts import (
    crash_on_a_record,
    examined,
    gaps,
    new_world,
    outputs,
    processed,
    ready,
    settled,
    shed_a_record,
)
from tests.simulator.world import World

ANSWERED = ("exact", "complete")


def two_apps(write, read, **conditions):
    writer = App("app", [PE("writer", "in", ((write, "x"),))])
    reader = App("other", [PE("reader", "asks", ((read, "x"), ("send", "replies")))])
    world = World(writer, reader, **conditions)
    return world, ready(world, app=writer), ready(world, app=reader)


def spaced(world, topic):
    record = processed(world, topic)
    world.run(5)
    return record


def reply_to(world, ask):
    [reply] = outputs(world, ask)
    return reply


def external(result):
    return [
        (e["operation"], e["target"], e["agent"], e["count"]) for e in result.answer["external"]
    ]


@pytest.mark.parametrize(
    ("write", "read", "seen"), [("set", "get", 1), ("push", "get", 3), ("insert", "select", 3)]
)
def test_a_read_in_another_app_sees_the_writes_that_nothing_replaced(write, read, seen):
    world, _, _ = two_apps(write, read)
    written = [spaced(world, "in") for _ in range(3)]
    ask, later = spaced(world, "asks"), spaced(world, "in")
    examiner, reply = settled(world), reply_to(world, ask)
    result = examiner.why(reply)
    assert addresses(result.answer["sources"]) == {r.address for r in [ask, *written[-seen:]]}
    assert (result.grade, external(result)[0][::2]) == ("complete", ("read", "reader"))
    for record in [*written, later]:
        result = examiner.impact(record)
        assert addresses(result.answer["derived"]) == {
            reply.address for _ in outputs(world, record)
        }
        assert external(result)[0][::2] == ("write", "writer")
        assert result.answer["settled"] == (write == "set" and record is not later)


def test_a_key_that_is_read_and_replaced_keeps_its_history():
    world = new_world(PE("total", "in", (("get", "x"), ("set", "x"), ("send", "out"))))
    ready(world)
    records = [processed(world) for _ in range(4)]
    result = settled(world).why(outputs(world, records[2])[0])
    assert addresses(result.answer["sources"]) == {record.address for record in records[:3]}


def test_a_writer_whose_journal_is_late():
    world, writer, _ = two_apps("insert", "select")
    spaced(world, "in")
    writer.set_journal(is_down=True)
    record, ask = spaced(world, "in"), spaced(world, "asks")
    examiner = examined(world)
    assert gaps(examiner.why(reply_to(world, ask))) == {"late"}
    assert examiner.impact(record).answer["pending"]
    assert settled(world).why(reply_to(world, ask)).grade == "complete"


@pytest.mark.parametrize(
    ("lose", "kind"), [(shed_a_record, "shed"), (crash_on_a_record, "lost_tail")]
)
def test_a_writer_whose_journal_is_lost(lose, kind):
    world, writer, _ = two_apps("insert", "select", budget_bytes=2000)
    spaced(world, "in")
    before = spaced(world, "asks")
    record = lose(world, writer)
    after = spaced(world, "asks")
    examiner = settled(world)
    assert examiner.why(reply_to(world, before)).grade == "complete"
    assert gaps(examiner.why(reply_to(world, after))) == {kind}
    assert kind in gaps(examiner.impact(record))


def test_a_lost_readers_output_is_doubtful():
    world, _, reader = two_apps("insert", "select")
    spaced(world, "asks")
    record = spaced(world, "in")
    reader.set_journal(is_down=True)
    ask = processed(world, "asks")
    reader.kill()
    lost = reply_to(world, ask)
    result = settled(world).impact(record)
    assert (result.grade, addresses(result.answer["doubtful"])) == ("complete", {lost.address})


def test_a_crash_leaves_a_lookup_complete_where_the_app_writes_only_other_tables():
    actions = (("select", "x"), ("send", "out"), ("insert", "y"))
    world = new_world(PE("score", "in", actions))
    worker = ready(world)
    processed(world)
    crash_on_a_record(world, worker)
    ready(world)
    record = processed(world)
    result = settled(world).why(outputs(world, record)[0])
    assert result.grade == "exact"
    assert ("store", "app") in {(a["kind"], a.get("app")) for a in result.answer["assumptions"]}


def test_a_reference_explains_all_of_its_step_and_waits_for_its_end():
    actions = (("pause", 3000), ("select", "x"))
    world = new_world(PE("writer", "in", (("insert", "x"),)), PE("slow", "asks", actions))
    worker = ready(world)
    record, ask = processed(world), world.feed("asks")
    world.run(1)
    [step] = worker.capture.open_steps
    reference = f"@{worker.capture.recorder.run:011x}:0:{step}"
    early = Examiner(world).catch_up().answer("why", reference)
    assert [gap["kind"] for gap in early["gaps"]] == ["late"]
    examiner = settled(world)
    answer = examiner.answer("why", reference)
    assert answer["status"] == "complete"
    assert addresses(answer["sources"]) == {record.address, ask.address}
    assert "began the step" in examiner.answer("impact", reference)["warnings"][0]
    assert examiner.answer("why", f"{reference}0")["status"] == "not_found"


@pytest.fixture(scope="module")
def tally():
    return explore(range(60), has_calls=True)


def test_no_random_answer_is_wrong(tally):
    assert not tally.wrong, f"{tally}\n\n{tally.reports[tally.wrong[0]]}"


@pytest.mark.parametrize("kind", KINDS)
def test_restarts_and_rebalances_leave_every_answer_complete(tally, kind):
    assert tally.share("calm", kind, True, grades=ANSWERED) == 1


MUTATIONS = {
    "a write that began has ended": (visibility, "_so_far", lambda ends: ends * 0),
    "every writer is in the journal": (back, "check_writers", lambda *_: None),
    "lost steps write nothing": (lost_calls, "check_lost_writes", lambda *_, **__: None),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches_a_broken_trace_of_calls(name, monkeypatch):
    faults = ["kill", "outage"]
    with monkeypatch.context() as patch:
        patch.setattr(*MUTATIONS[name])
        seed = next((s for s in range(300) if play(s, faults, has_calls=True).wrong), None)
    assert seed is not None
    assert not play(seed, faults, has_calls=True).wrong
