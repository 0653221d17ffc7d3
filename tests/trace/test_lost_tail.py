"""A record whose step never reached the journal is known by its stamp alone."""

import pytest

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Topology, Variable
from provenance_plugin.index.index import Index
from tests.support.memory import MemoryRecords, MemoryStore, addresses, ask, encoded

DATABASE = Variable("db", "db", "app.py", 3, "a database client")


@pytest.mark.parametrize(
    ("reads", "opaque", "declared", "status"),
    [
        (False, (), {}, "complete"),
        (True, (), {}, "partial"),
        (False, (DATABASE,), {}, "partial"),
        (False, (), {"rules": {"version": 1}}, "partial"),
    ],
)
def test_the_stamp_is_enough_only_where_the_trigger_is_all(reads, opaque, declared, status):
    sealed, records = [], MemoryRecords()
    recorder = Recorder(7, "app", sealed.append, list, lambda: 1.0)
    recorder.seal()
    step = recorder.begin(recorder.port(Port("pe", "in", 0)), records.append("in", 0).offset)
    if reads:
        recorder.access(step, ops.READ, recorder.shard(Shard("t")), b"k")
    records.append("out", 0, [(stamp.HEADER, recorder.stamped_send(step, "out")[1])])
    pe = PE("pe", "agent", ("in",), ("out",), opaque=opaque)
    topology = Topology("app", "w", (pe,), topics=("in",), declared=declared)
    index = Index(MemoryStore())
    index.add([records.append("journal", 0, value=encoded(sealed[0], topology))])

    answer = ask(index.reader, records, 10**6, "why", ("out", 0, 0))
    assert (answer["status"], addresses(answer)) == (status, {("in", 0, 0)})
