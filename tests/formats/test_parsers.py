"""Whatever is written reads back, and anything else is refused with a clear error."""

import contextlib
import json
import random
import re
import string
import struct
import zlib

import numpy as np
import pytest

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.address import Address, parse_address
from provenance_plugin.formats.answer import PART_BYTES, merge, new_answer, split, to_bytes
from provenance_plugin.formats.ops import Port
from provenance_plugin.formats.query import KINDS, QueryError, parse_query
from provenance_plugin.formats.records import Record
from provenance_plugin.index.index import Index
from tests.simulator.history import History
from tests.support.memory import MemoryStore


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
    return bytes(data)


def random_json(rng, depth=0):
    kinds = [
        lambda: None,
        lambda: rng.random() < 0.5,
        lambda: rng.choice((0, 1, -1, 7, 2**31, 2**63, 10**40)),
        lambda: rng.choice((0.5, 1e308, float("inf"), float("nan"))),
        lambda: rng.choice(("", "a", "t:0:1", "why", "full", "\ud800", "2026-01-01", "x" * 300)),
        lambda: [random_json(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {"k": random_json(rng, depth + 1)},
    ]
    return rng.choice(kinds if depth < 3 else kinds[:5])()


def test_addresses_read_back():
    rng = random.Random(1)
    for _ in range(2000):
        topic = "".join(rng.choices(string.ascii_letters + "0._-", k=rng.randint(1, 249)))
        element = rng.choice((None, rng.randrange(2**31)))
        address = Address(topic, rng.randrange(2**31), rng.randrange(2**62), element)
        assert parse_address(f" {address}\r\n") == address
        with contextlib.suppress(ProvenanceError):
            other = parse_address(mutated(rng, str(address).encode()).decode(errors="replace"))
            assert parse_address(str(other)) == other


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a",
        "a:0",
        "a:0:",
        "a:-1:0",
        "a:0:1:2",
        "a b:0:1",
        "a:0:1#",
        "a:0:\u0663",
        "a:0:" + "9" * 19,
    ],
)
def test_a_malformed_address_is_quoted_back(text):
    with pytest.raises(ProvenanceError, match=re.escape(repr(text))):
        parse_address(text)


def test_stamps_read_back_and_fit_32_bytes():
    rng = random.Random(2)
    for _ in range(1000):
        run, seq = rng.randrange(1, 2**44), rng.randrange(2**42)
        partition, offset = rng.randrange(2**15), rng.randrange(2**41)
        recorder = Recorder(run, "app", None, list, lambda: 0)
        step = recorder.begin(recorder.port(Port("pe", "in", partition)), offset)
        step.sole = sole = rng.random() < 0.5
        recorder._first = seq - 1
        sent, value = recorder.stamped_send(step, "out")
        assert sent == seq
        fits = partition < 2**14 and offset < 2**40
        trigger = stamp.Trigger(0, partition, offset) if fits else None
        assert stamp.parse_stamp(value) == stamp.Stamp(run, seq, trigger, sole and fits)
        assert len(stamp.HEADER) + len(value.decode("ascii")) == 32
        assert stamp.find_stamp([("x", None), (stamp.HEADER, value)], "out") == value
        assert stamp.find_stamp([(stamp.HEADER, value)], "elsewhere") is None
        damaged = mutated(rng, value)
        assert stamp.parse_stamp(damaged) is None or len(damaged) == len(value)


def test_columns_read_back():
    rng = np.random.default_rng(3)
    for count in (0, 1, 2, 50, 5000):
        first = int(rng.integers(2**41))
        header = journal.Header(1, "app", 0, first, 0, 0)
        header.ports = {0: Port("pe", "in", 0), 1: Port("", "out")}
        header.shards = {0: ops.Shard("t")}
        code = rng.choice([ops.BEGIN, ops.INPUT, ops.UPDATE, ops.SEND, ops.MARK], count)
        b = np.where(
            code == ops.UPDATE, rng.integers(3, size=count), rng.integers(-(2**62), 2**62, count)
        )
        step = first + np.arange(count) - rng.integers(min(first, 1000), size=count)
        acks = np.stack(
            [rng.integers(2**41, size=count), np.ones(count, int), rng.integers(-1, 2**62, count)]
        )
        columns = journal.Columns(
            np.stack([code, step, code == ops.SEND, b]), acks, [b"", b"a", b"\0\xff"]
        )
        read_header, read = journal.decode(journal.encode(header, journal.pack(columns, first)))
        assert (read_header, read.keys) == (header, columns.keys)
        assert (read.ops.tolist(), read.acks.tolist()) == (columns.ops.tolist(), acks.tolist())


def resealed(rng, data):
    """Damage that a checksum does not catch, as from a faulty or hostile writer."""
    (length,) = struct.unpack_from(">I", data, 8)
    head, columns = zlib.decompress(data[12 : 12 + length]), zlib.decompress(data[12 + length :])
    if rng.random() < 0.5:
        columns = mutated(rng, columns)
    else:
        fields = target = json.loads(head)
        while isinstance(inner := target[key := rng.choice(list(_keys(target)))], dict | list):
            if not inner or rng.random() < 0.3:
                break
            target = inner
        target[key] = random_json(rng)
        head = json.dumps(fields).encode()
    head = zlib.compress(head)
    body = head + zlib.compress(columns)
    return data[:4] + struct.pack(">II", zlib.crc32(body), len(head)) + body


def _keys(container):
    return container if isinstance(container, dict) else range(len(container))


def test_a_damaged_batch_is_refused_and_never_breaks_the_index():
    rng = random.Random(4)
    batches = [record.value for record, _ in History(5, faults=()).played().cluster.journal]
    refused = 0
    for _ in range(1000):
        batch = rng.choice(batches)
        if (damaged := mutated(rng, batch)) != batch:
            with pytest.raises(FormatError):
                journal.decode(damaged)
        store = MemoryStore()
        index = Index(store)
        refused += len(index.add([Record("journal", 0, 0, 0, b"k", resealed(rng, batch))]))
        index.commit()
        assert Index(store).reader.progress.positions == {0: 1}
    assert refused > 500


def test_a_query_is_understood_or_refused_with_its_id():
    rng = random.Random(5)
    names = sorted({name for fields in KINDS.values() for name in fields} | {"timeout", "other"})
    accepted = 0
    for _ in range(4000):
        fields = {"id": "q", "kind": rng.choice([*KINDS, random_json(rng)]), "record": "t:0:1"}
        fields |= {rng.choice(names): random_json(rng) for _ in range(rng.randrange(3))}
        data = json.dumps(fields).encode()
        try:
            assert parse_query(data).kind == fields["kind"]
            accepted += 1
        except QueryError as error:
            refusal = error
            assert (refusal.query_id, len(str(refusal)) < 400) == ("q", True)
        with contextlib.suppress(QueryError):
            parse_query(mutated(rng, data))
    assert accepted > 300


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_query_reads_as_editors_save_it(encoding):
    data = '{"id": "é", "kind": "why",\r\n "record": "t:0:1"}\r\n'.encode(encoding)
    assert parse_query(data).id == "é"


def test_a_large_answer_comes_back_whole_from_its_parts():
    ranges = [[n * 3, n * 3 + 1] for n in range(200_000)]
    sources = [{"topic": "t", "partition": p, "ranges": ranges[: 10**p]} for p in (6, 1, 5)]
    answer = new_answer("q", "complete", sources=sources, nodes=[{"id": "x" * 1000}] * 2000)
    expected = json.loads(to_bytes(answer))
    parts = [to_bytes(part) for part in split(answer)]
    assert len(parts) > 5
    assert max(map(len, parts)) <= PART_BYTES + 10
    parsed = [json.loads(part) for part in parts]
    assert [(p["part"], p["last"]) for p in parsed] == [
        (n, n == len(parts) - 1) for n in range(len(parts))
    ]
    assert merge(parsed) == expected
