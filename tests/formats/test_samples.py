"""What release 0.1 stored must open in every later one. Never make these samples again."""

import base64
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


def check_answers(view, history):
    records = MemoryRecords()
    for topic, partition, header in history["records"]:
        records.append(topic, partition, [(stamp.HEADER, header.encode())] if header else [])
    assert len(history["causes"]) > 5
    for output, causes in history["causes"]:
        answer = ask(view, records, history["now_ms"], "why", output)
        assert (answer["status"], addresses(answer)) == ("complete", set(map(tuple, causes)))
        assert tuple(output) in addresses(
            ask(view, records, history["now_ms"], "impact", causes[0])
        )


def test_journal_1():
    history, journal = sample("journal-1.json"), MemoryRecords()
    index = Index(MemoryStore())
    assert not index.add(
        journal.append("j", 0, value=base64.b64decode(b)) for b in history["batches"]
    )
    check_answers(index.view, history)


def test_index_1():
    store = MemoryStore(
        {bytes.fromhex(k): base64.b64decode(v) for k, v in sample("index-1.json").items()}
    )
    check_answers(Index(store).view, sample("journal-1.json"))
    store[b"v"] = b"3"
    with pytest.raises(FormatError):
        Index(store)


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
    with pytest.raises(FormatError, match="Upgrade"):
        Topology.from_json({"version": 3})
