"""The state format, the tracking of tables, and the service's table of snapshots."""

import copy
import json
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import faust
import numpy as np
import pytest

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import objects
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.topology import Topology
from provenance_plugin.replay import marks, snapshot
from provenance_plugin.replay.groups import groups_of
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from provenance_plugin.replay.protocol import ReplayError
from provenance_plugin.replay.sandbox.restoring import RestoredPartition
from provenance_plugin.replay.snapshot import LayerWriter, Manifest
from provenance_plugin.replay.tracked_dict import TrackedDict
from provenance_plugin.service.store import RocksStore
from tests.support.memory import MemoryStore

FORMATS = Path(__file__).parents[1] / "formats"


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: tuple


@dataclass(frozen=True, slots=True)
class Box:
    size: Point


class Visit(faust.Record):
    page: str


def decode(data):
    return objects.decode(data, lambda _, name: globals()[name])


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 2**70, -0.0, float("inf"), "é\ud800", b"\xff", (1, [2, (3,)]), ["tuple"]),
        *({"b": 1, "a": {1: 2}}, {(1, 2): {3}}, frozenset({1, 2}), Counter("aab"), deque([1], 3)),
        *(
            defaultdict(list, a=[1]),
            OrderedDict(a=1),
            Decimal("1.10"),
            UUID(int=5),
            timedelta(1, 2),
        ),
        *(date(2020, 1, 2), datetime(2020, 1, 2, tzinfo=UTC), np.float32(1.5), np.eye(2)),
        *(datetime(2020, 6, 1, tzinfo=ZoneInfo("Europe/Oslo")), Colour.RED, Box(Point(1, (2,)))),
        Visit("home"),
    ],
    ids=ascii,
)
def test_a_value_comes_back_with_its_type(value):
    back = decode(objects.encode(value))
    assert type(back) is type(value)
    assert objects.encode(back) == objects.encode(value)
    assert isinstance(value, frozenset) or repr(back) == repr(value)
    json.loads(objects.displayed(objects.encode(value)) or b"null")


def test_what_has_no_form_is_refused():
    loop = []
    loop.append(loop)
    for value in (loop, len, iter([]), defaultdict(lambda: 1), Path("x").stat):
        with pytest.raises(objects.UnsupportedError):
            objects.encode(value)
    with pytest.raises(FormatError):
        decode(b'["object", "os", "system", {}]')


def written(entries):
    writer = LayerWriter("t", 0, entries)
    chunks = dict(writer.chunks())
    return writer.layer, chunks


def test_a_change_to_one_key_leaves_the_other_chunks_as_they_were():
    draw = random.Random(1)
    table = {b"%08d" % n: draw.randbytes(100) for n in range(0, 40_000, 2)}
    layer, chunks = written(table.items())
    assert layer.indexed
    assert dict(snapshot.layer_entries(layer, chunks.get)) == table
    table[b"%08d" % 1001] = b"new"
    assert len(written(sorted(table.items()))[1].keys() - chunks.keys()) <= 3 < len(chunks) / 10

    reads = []
    partition = RestoredPartition(layer, lambda digest: reads.append(digest) or chunks[digest])
    assert [partition.get(b"%08d" % n) for n in (3000, 3001)] == [table[b"00003000"], None]
    assert partition.get(b"") is None
    assert len(reads) == len(layer.chunks) + 1


@pytest.mark.parametrize("seed", range(20))
def test_frozen_changes_rebuild_a_table_in_order_however_late_they_are_read(seed):
    draw, table, taken = random.Random(seed), TrackedDict({}), []
    for step in range(200):
        key, action = draw.randrange(8), draw.random()
        if action < 0.4:
            table[key] = [step]
        elif action < 0.6 and key in table:
            table[key].append(step)
        elif action < 0.65:
            for value in table.values():
                value.append(step)
        elif action < 0.85:
            table.pop(key, None)
        else:
            whole = not taken or draw.random() < 0.2
            taken.append(
                (whole, table.freeze(whole=whole)[-1], copy.deepcopy([*dict.items(table)]))
            )
    rebuilt = {}
    for whole, entries, expected in taken:
        rebuilt = {} if whole else rebuilt
        for key, value in entries:
            rebuilt.pop(decode(key), None) if value is None else rebuilt.update(
                {decode(key): decode(value)}
            )
        assert list(rebuilt.items()) == expected


def test_the_shelf_stores_a_chunk_once_and_drops_it_with_its_last_copy(tmp_path):
    layer, chunks = written([(b"key", b"value")])
    [(digest, body)] = chunks.items()
    manifests = [Manifest(7, "u", seq, up, 1, 0, {}, (layer,)) for seq, up in ((5, None), (9, 5))]
    parts = [snapshot.pack(snapshot.CHUNK, body), b"junk"]
    parts += [snapshot.pack(snapshot.MANIFEST, manifest.to_bytes()) for manifest in manifests]
    records = [Record("s", 0, n, 0, None, data) for n, data in enumerate([*parts, parts[0]])]
    store = RocksStore(tmp_path)
    assert len(SnapshotStore(store, "id").add(records)) == 1
    assert len(store.items(b"c")) == 1

    shelf = SnapshotStore(store, "id")
    assert [shelf.latest(7, "u", seq) for seq in (4, 5, 8, 99)] == [None, 5, 5, 9]
    assert shelf.chain(7, "u", 9) == manifests
    shelf.expire(3)
    assert (shelf.chunk(digest), shelf.latest(7, "u", 8)) == (body, None)
    with pytest.raises(ReplayError, match="expired"):
        shelf.chain(7, "u", 9)
    shelf.expire(5)
    assert [key for key, _ in store.items(b"")] == [b"j"]
    with pytest.raises(FormatError):
        SnapshotStore(store, "another")
    store.close()


def test_the_stored_sample_still_opens():
    sample = json.loads((FORMATS / "snapshot-1.json").read_text())
    (_, chunk), (kind, body) = (snapshot.unpack(bytes.fromhex(text)) for text in sample["records"])
    manifest = Manifest.from_bytes(body)
    assert (kind, manifest.unit, manifest.seq, manifest.parent) == (1, "shop.tally", 40, 12)
    read = {snapshot.Chunk.of(chunk).digest: chunk}.get
    entries = snapshot.layer_entries(manifest.layers[0], read)
    assert [(decode(key), value and decode(value)) for key, value in entries] == [
        (("a", 1), {"seen": {date(2020, 1, 2)}}),
        ("b", None),
    ]
    assert marks.checksum(b"key", b"value") == sample["checksum"]
    assert marks.text_of(sample["window"]) == b'["tuple","a",["tuple",0.0,9.9]]'
    [group] = groups_of(Topology("shop", "", declared={"groups": sample["groups"]}))
    assert (group.discard, group.carries) == (("priced",), {"shop.tally": 3})


def test_a_large_chunk_or_manifest_goes_in_small_records():
    body = random.Random(0).randbytes(9 << 20)
    manifest = Manifest(7, "u", 5, None, 1, 0, {}, saved=(snapshot.Chunk.of(body).digest,) * 9000)
    parts = list(snapshot.to_records(snapshot.CHUNK, body))
    parts += snapshot.to_records(snapshot.MANIFEST, manifest.to_bytes())
    assert max(map(len, parts)) < 300_000
    records = [Record("s", 0, n, 0, None, data) for n, data in enumerate(parts)]
    store = MemoryStore()
    for some in (records[:9], records[9:]):  # the service restarts midway
        assert SnapshotStore(store, "id").add(some) == []
    shelf = SnapshotStore(store, "id")
    assert (shelf.chain(7, "u", 5), shelf.chunk(manifest.saved[0])) == ([manifest], body)
    [error] = SnapshotStore(MemoryStore(), "id").add(records[1:])
    assert "expired" in str(error)


def test_the_stored_sample_of_a_join_still_opens():
    sample = json.loads((FORMATS / "snapshot-2.json").read_text())
    shelf = SnapshotStore(MemoryStore(), "id")
    parts = enumerate(map(bytes.fromhex, sample["records"]))
    assert shelf.add(Record("s", 0, n, 0, None, data) for n, data in parts) == []
    assert shelf.chunk(sample["digest"]) == bytes(270_000) + b"end"


def test_a_later_or_damaged_format_is_refused():
    data = snapshot.pack(snapshot.MANIFEST, b"{}")
    for bad, complaint in [(b"FPS\x03" + data[4:], "Upgrade"), (data[:-3], "cut short")]:
        with pytest.raises(FormatError, match=complaint):
            snapshot.unpack(bad)
    with pytest.raises(FormatError):
        Manifest.from_bytes(Manifest(1, "u", 5, 5, 1, 0, {}).to_bytes())
