"""What a release stored must open in every later one. Never make these samples again."""

import base64
import contextlib
import itertools
import json
from pathlib import Path

import pytest

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import stamp
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index.index import Index
from tests.support.memory import MemoryRecords, MemoryStore, addresses, ask

FORMATS = Path(__file__).parents[1] / "formats"


def sample(name):
    return json.loads((FORMATS / name).read_text())


def stored(name):
    return MemoryStore({bytes.fromhex(k): base64.b64decode(v) for k, v in sample(name).items()})


def records_of(history):
    records = MemoryRecords()
    for topic, partition, header in history["records"]:
        records.append(topic, partition, [(stamp.HEADER, header.encode())] if header else [])
    return records


def check_impacts(index, history):
    """The history has a crash, so these need the evidence of version 2."""
    assert any(case["doubtful"] for case in history["impacts"])
    for case in history["impacts"]:
        answer = ask(index, records_of(history), history["now_ms"], "impact", case["record"])
        doubtful = addresses({"derived": answer["doubtful"]})
        assert (answer["status"], doubtful) == ("complete", set(map(tuple, case["doubtful"])))
        assert addresses(answer) == doubtful | set(map(tuple, case["true"]))


def check_answers(index, history):
    records = records_of(history)
    assert len(history["causes"]) > 5
    for output, causes in history["causes"]:
        answer = ask(index, records, history["now_ms"], "why", output)
        assert (answer["status"], addresses(answer)) == ("complete", set(map(tuple, causes)))
        assert tuple(output) in addresses(
            ask(index, records, history["now_ms"], "impact", causes[0])
        )


def test_journal_1():
    history, journal = sample("journal-1.json"), MemoryRecords()
    index = Index(MemoryStore())
    assert not index.add(
        journal.append("j", 0, value=base64.b64decode(b)) for b in history["batches"]
    )
    check_answers(index.reader, history)


def test_index_1():
    store = stored("index-1.json")
    check_answers(Index(store).reader, sample("journal-1.json"))
    assert store[b"v"] == b"6"
    check_answers(Index(store).reader, sample("journal-1.json"))
    store[b"v"] = b"7"
    with pytest.raises(FormatError):
        Index(store)


def indexed(name):
    index, journal = Index(MemoryStore()), MemoryRecords()
    assert not index.add(
        journal.append("j", 0, value=base64.b64decode(batch), time_ms=time_ms)
        for time_ms, batch in sample(name)["batches"]
    )
    return index.reader


def test_journal_2():
    check_impacts(indexed("journal-2.json"), sample("journal-2.json"))


def test_index_2():
    check_impacts(Index(stored("index-2.json")).reader, sample("journal-2.json"))


def check_calls(index):
    """Two steps set one key, a third writes a table, and a fourth reads both and a service."""
    history = sample("journal-3.json")
    why, impact = (
        ask(index, records_of(history), history["now_ms"], *question)
        for question in (("why", "out:0:0"), ("impact", "in:0:1"))
    )
    assert (why["status"], addresses(why)) == ("complete", {("in", 0, n) for n in (1, 2, 3)})
    assert [e["target"] for e in why["external"]] == ["GET http://scores/v1", "rate:EUR", "shops"]
    assert (impact["status"], addresses(impact)) == ("complete", {("out", 0, 0)})
    assert [entry["target"] for entry in impact["external"]] == ["rate:EUR", "alerts"]


def test_journal_3():
    check_calls(indexed("journal-3.json"))


def test_index_3():
    check_calls(Index(stored("index-3.json")).reader)


def check_flow(index):
    """Three steps each read a cell, overwrite it, and send the difference."""
    history = sample("journal-4.json")
    why, impact = (
        ask(index, records_of(history), history["now_ms"], *question)
        for question in (("why", "out:0:2"), ("impact", "in:0:0"))
    )
    assert (why["exact"], addresses(why)) == (True, {("in", 0, 1), ("in", 0, 2)})
    assert (impact["exact"], addresses(impact)) == (True, {("out", 0, 0), ("out", 0, 1)})


def test_journal_4():
    check_flow(indexed("journal-4.json"))


def test_index_4():
    check_flow(Index(stored("index-4.json")).reader)


def test_index_5():
    check_impacts(Index(stored("index-5.json")).reader, sample("journal-2.json"))


def test_index_6():
    """It has a directory, and two runs of another app that share the values they recovered."""
    check_impacts(index := Index(stored("index-6.json")).reader, sample("journal-2.json"))
    for run, keys in ((index.runs[100], [b"a", b"b", b"c"]), (index.runs[101], [b"a", b"c"])):
        rows = index.accesses(run, *run.shards, None, 0, run.next_seq).sorted_by("seq")
        assert [index.key_of(run, *each) for each in rows.tuples("seq", "cell")] == keys


@pytest.mark.parametrize("writes", range(12))
def test_a_migration_that_is_cut_short_goes_on(writes):
    class Dying(MemoryStore):
        def write(self, changes):
            if next(left) == 0:
                raise KeyboardInterrupt
            super().write(changes)

    left, store = itertools.count(writes, -1), Dying(stored("index-3.json"))
    with contextlib.suppress(KeyboardInterrupt):
        Index(store)
    check_calls(Index(store := MemoryStore(store)).reader)
    assert not {key[:1] for key in store} & {b"s", b"g", b"k", b"p"}


def test_topology_4():
    [pe] = Topology.from_json(sample("topology-4.json")).pes
    assert [(site.name, site.line) for site in pe.unsure] == [("has a function as its sink", 24)]


def test_topology_3():
    topology = Topology.from_json(sample("topology-3.json"))
    [pe] = topology.pes
    assert (topology.calls, len(topology.call_key)) == ("values", 32)
    assert [(each.name, each.line) for each in (*pe.calls, *pe.sinks)] == [
        ("redis", 22),
        ("influx", 9),
    ]


def test_topology_2():
    topology = Topology.from_json(sample("topology-2.json"))
    [pe] = topology.pes
    assert topology.table("sums").uses_partitioner
    assert (pe.file, pe.line, pe.is_fully_listed, pe.hands_off) == ("app.py", 15, True, False)
    sites = (*pe.table_sites, *pe.constants, *pe.pure_calls)
    assert [(site.name, site.line) for site in sites] == [
        ("sums", 17),
        ("model", 18),
        ("numpy.mean", 19),
    ]


def test_stamp_1():
    value = sample("stamp-1.json")["stamp"].encode()
    assert stamp.find_stamp([("_prv", value)], "alerts") == value
    assert stamp.parse_stamp(value) == stamp.Stamp(
        0xABCDEF12345, 1234567, stamp.Trigger(0, 3, 41), True
    )


def test_topology_1():
    topology = Topology.from_json(sample("topology-1.json"))
    assert topology.pe("app.alert").opaque[0].line == 12
    assert topology.pe("app.alert").variables[0].name == "seen"
    assert topology.table("sums").window == (60, 10)
    assert topology.topics == ("readings",)
    assert not topology.pe("app.alert").is_fully_listed
    with pytest.raises(FormatError, match="Upgrade"):
        Topology.from_json({"version": 5})
