"""The chaos run's judge, on hand-made records and journals. Times are in seconds."""

import json
from binascii import b2a_base64
from collections import defaultdict

import numpy as np
import pytest

from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.journal import Columns, Committed, Evidence, Header, StoreSequence
from provenance_plugin.formats.topology import Topology
from tests.chaos.doubt import Doubt
from tests.chaos.journaled import Journaled
from tests.chaos.tally import Tally
from tests.chaos.truth import Truth
from tests.support.cluster import Received

APP = "t-memory"
JOURNALED, LOST = 0, 10**6  # a send's seq
NO_LOSS = "it descends from no lost step or value"


class World:
    """A run's number is also its process's id. Every topic has one partition."""

    def __init__(self):
        self.logs = defaultdict(list)
        self._batches = defaultdict(int)

    def put(self, topic, at, value, run=None, seq=JOURNALED, key=b"k", sole=False):
        headers = ()
        if run:
            bits = stamp.fixed_bits(run, topic) | seq << stamp.SEQ_SHIFT | stamp.SOLE * sole
            headers = ((stamp.HEADER, b2a_base64(bits.to_bytes(21), newline=False)),)
        data = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
        log = self.logs[topic]
        log.append(Received(topic, 0, len(log), at * 1000, key, data, headers))
        return log[-1].address

    def reading(self, at, run=1, seq=JOURNALED):
        """Gives it and its copy, whose offsets are its id."""
        value = {"id": len(self.logs["t-readings"])}
        reading = self.put("t-readings", at, value)
        return reading, self.put(f"{APP}-by-user", at, value, run, seq, sole=True)

    def output(self, kind, at, run, steps, seq=JOURNALED):
        return self.put(f"{APP}-{kind}", at, {"steps": steps}, run, seq)

    def write(self, table, at, run, steps, seq=JOURNALED):
        self.put(f"{APP}-{table}-changelog", at, steps, run, seq, key=b'"k"')

    def seal(self, run, at, *events, stores=(), recovered=True):
        """A batch of one operation. All that the inputs hold by now is committed."""
        number = self._batches[run]
        self._batches[run] += 1
        kind = "positions" if recovered else "assigned"
        events = [*events, {"kind": kind, "generation": 1, "partitions": []}]
        inputs = ("t-readings", f"{APP}-by-user", f"{APP}-batches")
        header = Header(
            *(run, APP, number, number, at * 1000, 1),
            events=[e | {"seq": number, "ordinal": 9 * number + i} for i, e in enumerate(events)],
            topology=Topology(APP, f"host/{run}").to_json(),
            evidence=Evidence(
                stores=[StoreSequence("held", 0, sequence) for sequence in stores],
                committed=[Committed(topic, 0, len(self.logs[topic])) for topic in inputs],
            ),
        )
        columns = Columns(np.array([[ops.MARK], [number], [0], [0]]), np.zeros((3, 0), int), [])
        self.put("journal", at, journal.encode(header, journal.pack(columns, number)))

    def tally(self):
        def records(*kinds):
            return [record for kind in kinds for record in self.logs[f"{APP}-{kind}"]]

        truth = Truth(self.logs["t-readings"], records("by-user", "batches", "recents", "reports"))
        changelogs = records("held-changelog", "recent-changelog", "merged-changelog")
        doubt = Doubt(truth, changelogs, Journaled(self.logs["journal"]))
        return Tally(truth, doubt, set(truth.causes))

    def objections(self, reading, *doubtful):
        return self.tally()._doubt.unjustified(reading, doubtful)

    def faults(self, phase, reading, derived, **fields):
        tally = self.tally()
        tally.add(phase, "impact", str(reading), answer(derived, **fields))
        names = ("silent", "overclaimed", "unjustified")
        return {name: wrong[name] for wrong in tally.wrong for name in names if name in wrong}


def step(run, at, read, *ids):
    return f"{run}:{at * 1000}:0:{read.offset}:{'+'.join(map(str, ids or [read.offset]))},"


def opened(sequence):
    return {
        "kind": "opened",
        "table": "held",
        "partition": 0,
        "identity": "f",
        "sequence": sequence,
    }


def entries(addresses):
    return [{"topic": a.topic, "partition": 0, "ranges": [[a.offset] * 2]} for a in addresses]


def answer(derived, doubtful=(), **fields):
    lists = {"derived": entries(derived), "doubtful": entries(doubtful), "pending": [], "gaps": []}
    return {"status": "complete", "exact": False, "as_of": 10**9, **lists, **fields}


@pytest.fixture
def world():
    world = World()
    world.seal(1, 0)
    return world


@pytest.fixture
def chain(world):
    """A reading, and the copy, batch and report that it led to, with nothing lost."""
    reading, copy = world.reading(1)
    batch = world.output("batches", 2, 1, step(1, 2, copy))
    report = world.output("reports", 3, 1, step(1, 3, batch, 0))
    world.seal(1, 4)
    return reading, copy, batch, report


def waiting(pe, kind, **changed):
    entry = {"app": APP, "pe": f"app.{pe}", "state": "waiting", "topic": f"{APP}-{kind}"}
    return [entry | {"partition": 0} | changed]


def test_once_all_is_quiet_nothing_excuses_a_missing_record(world, chain):
    reading, copy, batch, report = chain
    assert world.faults("after", reading, [copy, batch, report], exact=True) == {}
    excuses = {"as_of": 0, "pending": waiting("merge", "batches")}
    assert world.faults("after", reading, [copy, batch], **excuses) == {"silent": [str(report)]}
    assert world.faults("after", reading, [copy], status="partial") == {}


def test_during_the_faults_as_of_excuses_only_what_was_sent_from_then_on(world, chain):
    reading, copy, batch, _ = chain
    assert world.faults("during", reading, [copy], as_of=2000) == {}
    assert world.faults("during", reading, [copy], as_of=2001) == {"silent": [str(batch)]}


@pytest.mark.parametrize(
    ("pending", "excuses"),
    [
        (waiting("gather", "by-user"), True),
        ([{"app": APP, "pe": "app.gather", "state": "processing"}], True),
        ([{"app": APP, "state": "sending", "topic": f"{APP}-batches"}], True),
        ([{"app": APP, "state": "sending", "topic": f"{APP}-recents"}], False),
        (waiting("gather", "by-user", app="t-other"), False),
        (waiting("gather", "by-user", partition=1), False),
        (waiting("merge", "batches"), False),
    ],
)
def test_pending_excuses_only_what_comes_of_the_unfinished_work(world, chain, pending, excuses):
    reading, copy, batch, report = chain
    expected = {} if excuses else {"silent": [str(batch), str(report)]}
    assert world.faults("during", reading, [copy], pending=pending) == expected


def test_an_answer_is_faulted_for_false_exactness_and_for_needless_doubt(world, chain):
    reading, *derived = chain
    _, other = world.reading(5)
    assert world.faults("after", reading, [*derived, other]) == {}
    faults = world.faults("after", reading, [*derived, other], exact=True)
    assert faults == {"overclaimed": [str(other)]}
    faults = world.faults("after", reading, derived, doubtful=derived[-1:])
    assert faults == {"unjustified": [f"{derived[-1]}: {NO_LOSS}"]}


def test_a_lost_output_and_its_descendants_may_be_doubted_and_their_neighbours_not(world, chain):
    _, copy = world.reading(5, seq=LOST)
    orphan = world.output("batches", 5, 1, step(1, 3, chain[1]), seq=LOST)
    world.seal(2, 6)
    child = world.output("reports", 7, 2, step(2, 7, orphan, 0))
    neighbour = world.output("batches", 7, 2, step(2, 7, copy))
    reading, _ = world.reading(4)
    world.seal(2, 8)
    found = world.objections(reading, orphan, child, neighbour, copy)
    assert found == {neighbour: NO_LOSS, copy: NO_LOSS}  # the copy's stamp names its only cause


def test_what_comes_of_a_lost_write_may_be_doubted(world, chain):
    world.write("merged", 5, 1, "", seq=LOST)
    _, copy = world.reading(5)
    world.seal(2, 6)
    added_to = world.output("batches", 7, 2, step(1, 5, copy) + step(2, 7, copy))
    from_lost_blank = world.output("reports", 7, 2, step(2, 7, chain[2], 0))
    world.write("merged", 8, 2, "")
    from_known_blank = world.output("reports", 9, 2, step(2, 9, chain[2], 0))
    reading, _ = world.reading(4)
    world.seal(2, 10)
    found = world.objections(reading, added_to, from_lost_blank, from_known_blank)
    assert found == {from_known_blank: NO_LOSS}


@pytest.mark.parametrize("sequence", [7, 8])
def test_a_folders_values_may_be_doubted_only_if_a_lost_tail_wrote_to_it(world, sequence):
    world.seal(1, 1, opened(0))
    (reading, _), (_, copy) = world.reading(2), world.reading(2)
    world.seal(1, 4, stores=[7])
    world.seal(2, 6, opened(sequence))
    from_folder = world.output("batches", 7, 2, step(1, 3, copy) + step(2, 7, copy))
    begun_later = world.output("batches", 9, 2, step(2, 8, copy) + step(2, 9, copy))
    world.seal(2, 10)
    found = world.objections(reading, from_folder, begun_later)
    assert set(found) == ({begun_later} if sequence == 8 else {begun_later, from_folder})


@pytest.mark.parametrize(
    ("after", "logged", "is_justified"),
    [
        (7, {9: b'"k"'}, True),
        (7, {9: b'["k",[0,5]]'}, True),
        (7, {9: b'"other"'}, False),
        (0, {7: b'"k"', 9: b'"other"'}, False),
        (8, {9: b'"other"'}, True),
    ],
)
def test_a_folders_log_leaves_doubt_only_for_the_tails_keys(world, after, logged, is_justified):
    world.seal(1, 1, opened(0))
    (reading, _), (_, copy) = world.reading(2), world.reading(2)
    world.seal(1, 4, stores=[7])
    listed = [[at, b2a_base64(key, newline=False).decode()] for at, key in logged.items()]
    world.seal(2, 6, opened(9) | {"logged_after": after, "logged": listed})
    output = world.output("batches", 7, 2, step(1, 3, copy) + step(2, 7, copy))
    world.seal(2, 10)
    assert world.objections(reading, output) == ({} if is_justified else {output: NO_LOSS})


@pytest.mark.parametrize(("ends_noted_at", "is_justified"), [(50, False), (200, True)])
def test_a_run_that_died_long_before_a_reading_cannot_have_seen_it(
    world, chain, ends_noted_at, is_justified
):
    orphan = world.output("batches", 5, 1, step(1, 5, chain[1]), seq=LOST)
    reading, _ = world.reading(100)
    world.seal(2, ends_noted_at)
    expected = {} if is_justified else {orphan: "the loss was long before the reading"}
    assert world.objections(reading, orphan) == expected


@pytest.mark.parametrize("keeper", [None, "a cell", "a recovery", "earlier doubt"])
def test_a_history_that_ended_long_before_a_crash_cannot_have_been_seen(world, keeper):
    (reading, copy), (_, other) = world.reading(1), world.reading(1)
    world.write("held", 2, 1, step(1, 2, copy))
    if keeper != "a cell":
        world.write("held", 3, 1, None)
    world.seal(1, 4)
    if keeper == "earlier doubt":
        world.write("held", 5, 1, step(1, 5, other), seq=LOST)
    world.seal(2, 100, recovered=keeper != "a recovery")
    orphan = world.output("batches", 101, 2, step(2, 101, other), seq=LOST)
    expected = {} if keeper else {orphan: "the reading's history had ended long before the loss"}
    assert world.objections(reading, orphan) == expected


@pytest.mark.parametrize("has_partition_again", [False, True])
def test_memory_keeps_a_value_that_only_another_worker_replaced(world, has_partition_again):
    (reading, copy), (_, other) = world.reading(1), world.reading(1)
    world.write("held", 2, 1, step(1, 2, copy))
    world.write("held", 3, 2, "")
    if has_partition_again:
        world.write("held", 4, 1, "")
    world.seal(2, 5)
    world.seal(1, 100)
    orphan = world.output("batches", 101, 1, step(1, 101, other), seq=LOST)
    assert bool(world.objections(reading, orphan)) == has_partition_again


def test_the_report_says_how_much_wider_inexact_answers_are(world, chain):
    reading, *derived = chain
    others = [world.reading(5)[1] for _ in range(9)]
    tally = world.tally()
    for count in range(10):
        tally.add("after", "impact", str(reading), answer([*derived, *others[:count]]))
    tally.add("after", "impact", str(reading), answer(derived, exact=True))
    assert (
        "impact after, 10 complete and not exact: extra records median 4, p90 8, max 9; "
        "given / true median 2.33, p90 3.67, max 4.00"
    ) in tally.report()
