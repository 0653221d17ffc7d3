"""Values on their way from a worker's log to an answer, when some of them never arrive."""

import base64
import datetime as dt
import json
import uuid
import zlib
from decimal import Decimal
from types import SimpleNamespace

import pytest

from provenance_plugin.calls import Request
from provenance_plugin.capture.call_values import ValueLog
from provenance_plugin.formats import objects, ops
from provenance_plugin.formats.calls import Endpoint
from provenance_plugin.formats.query import QueryError, query_from_fields
from provenance_plugin.formats.topology import PE, Site
from provenance_plugin.index.call_values import CallStore, RecordedValues
from provenance_plugin.replay.plan.recordings import Recordings
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.protocol import RecordedCall
from provenance_plugin.trace.context import NotYetError, TraceContext
from tests.support.data import CHECKOUT
from tests.support.memory import MemoryRecords, MemoryStore, addresses, new_tracing
from tests.trace.written import Written

REDIS = Endpoint("redis", "key", "")
SAVER = PE("app.save", "agent", ("in",), calls=(Site("redis", "app.py", 1),))
PLAIN = [
    *(None, True, 2**70, -0.5, "é\ud800", b"\xff", (1, [2]), {1: {"a"}}, frozenset([b"x"])),
    *(Decimal("1.10"), uuid.UUID(int=7), dt.date(2026, 1, 2), dt.time(3), dt.timedelta(4, 5)),
    dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC),
]


class Worker(Written):
    def __init__(self, budget=2**20, calls="values"):
        super().__init__(SAVER, calls=calls)
        self.log = ValueLog(SimpleNamespace(recorder=self.recorder), "key", budget)
        self.stored = MemoryStore()
        self.store = CallStore(self.stored, "id")

    def save(self, value, *parts):
        self.step = step = self.take(SAVER.name)
        number = self.recorder.endpoint(REDIS)
        seq = self.recorder.call(step, number, (), ("k",), ops.CALL_READ, ops.CALL_WRITE)
        reply = self.log.begin(step, seq, REDIS, Request(writes=("k",), parameters=value))
        for part in parts:
            reply.add(part)
        reply.end(None)
        self.recorder.call_ended(step, seq, 1, 0)
        return reply

    def deliver(self):
        self.log.flush()
        while self.log.batches:
            assert not self.store.add([self.records.append("calls", 0, value=self.log.batches[0])])
            self.log.sent()

    def context(self, asked_ms=None):
        now_ms = round(self.now * 1000)
        values = RecordedValues(CallStore(self.stored, "id"), asked_ms=asked_ms or now_ms)
        return TraceContext(self._index.reader, self.records, now_ms, call_values=values)

    def wrote(self, value, asked_ms=None):
        query = query_from_fields({"id": "q", "kind": "why", "wrote": value})
        self.answer, self.waits = new_tracing().answer(query, self.context(asked_ms))
        offsets = sorted(offset for _, _, offset in addresses(self.answer))
        return offsets, {gap["kind"] for gap in self.answer["gaps"]}

    def recording(self, step):
        context = self.context()
        logged = Logged(step.id, SAVER.name, "", last=step.id + 2)
        return Recordings(context).of(context.index.runs[7], logged)

    def reply(self):
        self.deliver()
        self.seal()
        (call,) = map(RecordedCall._make, self.recording(self.step).calls)
        return call.ending, objects.decode(call.parts, None)


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ((17,), "17"),
        (["17"], 17),
        (b'{"a": [{"b": 17.0}]}', 17),
        ({b"field": Decimal("12.50")}, 12.5),
        ({b"field": 1}, "field"),
        ({(1, 2): {uuid.UUID(int=7)}}, str(uuid.UUID(int=7))),
        ([dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC)], "2026-01-02T03:00:00+00:00"),
        (["é".encode(), 2**70], "é"),
        ([2**70], 2**70),
        ([True], True),
        (None, "k"),
    ],
    ids=range(11),
)
def test_a_value_is_found_in_any_form(given, asked):
    worker = Worker()
    worker.save(given)
    worker.deliver()
    worker.seal()
    assert worker.wrote(asked) == ([0], set())
    for other in (1.7, "017", 2**70 + 1, "Decimal"):
        with pytest.raises(NotYetError, match="No recorded write"):
            worker.wrote(other)


def test_what_the_app_changes_afterwards_is_not_recorded():
    worker, given, rows = Worker(), ["before"], [[1]]
    reply = worker.save(given, rows)
    given[0], rows[0][0] = "after", 2
    worker.deliver()
    reply.add(PLAIN)
    assert worker.reply() == ("", [[[1]], PLAIN])
    assert worker.wrote("before") == ([0], set())


@pytest.mark.parametrize(
    ("parts", "ending"),
    [([object()], "not plain"), (["x" * 200_000] * 2, "too large"), ([[0] * 10**6], "too large")],
    ids=range(3),
)
def test_a_reply_that_cannot_be_kept_is_noted(parts, ending):
    worker = Worker()
    worker.save("a", *parts)
    assert worker.reply()[0] == ending


def test_parameters_that_are_too_large_are_a_gap():
    worker = Worker()
    worker.save(["a", "x" * 300_000])
    worker.deliver()
    worker.seal()
    assert worker.wrote("a") == ([], {"unrecorded"})


def test_past_the_budget_values_are_shed_and_answers_say_so():
    worker, steps = Worker(budget=1), []
    for _ in range(50):
        worker.save("a", "reply")
        worker.log.flush()
        steps.append(worker.step)
    assert len(worker.log.batches) == 1
    worker.deliver()
    worker.save("a")
    worker.deliver()
    worker.seal()
    assert worker.wrote("a") == ([0, 50], {"shed"})
    assert "shed" in worker.recording(steps[1]).lack
    assert worker.recording(steps[0]).calls and worker.recording(worker.step).calls


def test_late_values_are_awaited_unless_they_are_newer_than_the_query():
    worker = Worker()
    worker.save("a")
    worker.deliver()
    worker.save("a")
    worker.seal()
    assert (worker.wrote("a"), worker.waits) == (([0], {"late"}), True)
    assert worker.wrote("a", asked_ms=999_000) == ([0], set())
    assert worker.answer["as_of"] <= 999_000
    worker.deliver()
    assert worker.wrote("a") == ([0, 1], set())


@pytest.mark.parametrize("is_closed", [False, True])
def test_values_that_a_stopped_worker_never_wrote_are_a_gap(is_closed):
    worker = Worker()
    worker.save("a")
    worker.deliver()
    worker.seal()
    worker.save("a")
    if is_closed:
        worker.seal(closed=True)
    worker.now += 3600
    assert worker.wrote("a") == ([0], {"lost_tail"})


def test_expiry_leaves_a_gap_and_in_the_end_nothing_stored():
    worker = Worker()
    for _ in range(2):
        worker.save({"a": "b"})
        worker.deliver()
    worker.seal(closed=True)
    worker.now += 3600
    worker.store.expire(1)
    assert worker.wrote("b") == ([1], {"expired"})
    worker.store.expire(2)
    assert worker.wrote("b") == ([], {"expired"})
    assert list(worker.stored) == [b"j"]


def test_a_batch_that_is_sent_twice_counts_once():
    worker = Worker()
    worker.save("a", 1)
    worker.deliver()
    worker.store.add(
        [worker.records.append("calls", 0, value=worker.records.logs["calls", 0][0].value)]
    )
    assert worker.reply() == ("", [1])


def test_where_nothing_records_values_the_error_has_the_remedy():
    worker = Worker(calls="names")
    worker.seal()
    with pytest.raises(NotYetError, match="FAUST_PROVENANCE_CALLS=values"):
        worker.wrote("a")


@pytest.mark.parametrize("fields", [{"wrote": [1]}, {"wrote": "a", "target": ""}, {"target": "t"}])
def test_a_wrong_question_is_refused(fields):
    with pytest.raises(QueryError, match=r"It must be|Give wrote"):
        query_from_fields({"id": "q", "kind": "why", **fields})


def batch(*rows, **changes):
    header = {"run": 7, "number": 0, "first": 0, "end": 1, "pes": {}} | changes
    return b"FPC\1" + zlib.compress(json.dumps([header, rows]).encode())


def test_damaged_batches_are_skipped():
    request = [0, 1, 1, 0, "redis", "key", 1, "d", [[], ["k"], None]]
    damaged = [
        *(None, b"FPC", b"FPC\2", b"FPC\1junk", batch()[:-9], batch(run=-1), batch(pes=[])),
        *(batch(7), batch([0, 1, {}]), batch(request[:-1]), batch([2**70, *request[1:]])),
        *(batch([*request[:-1], content]) for content in ([], "abc", [[], [1], 0], [0, 0, 0])),
        b"FPC\1" + zlib.compress(b"[" * 10**7),
    ]
    store, records = CallStore(MemoryStore(), "id"), MemoryRecords()
    errors = store.add([records.append("c", 0, value=data) for data in [*damaged, batch(request)]])
    assert len(errors) == len(damaged) and "Upgrade" in str(errors[2])
    assert len(list(store.with_terms(["k"]))) == 1


def test_the_sample_of_version_1():
    """Never make it again. Its digest must also be what this release makes of the same request."""
    sample = json.loads((CHECKOUT / "tests" / "formats" / "calls-1.json").read_text())
    worker = Worker()
    worker.save(("SET", "k", b'{"id": 17}'))
    worker.seal()
    worker.store.add([worker.records.append("c", 0, value=base64.b64decode(b)) for b in sample])
    assert worker.wrote(17) == ([0], set())
    (call,) = map(RecordedCall._make, worker.recording(worker.step).calls)
    assert objects.decode(call.parts, None) == [PLAIN]
    worker.log.flush()
    assert call.digest.encode() in zlib.decompress(worker.log.batches[0][4:])
