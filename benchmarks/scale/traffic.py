"""The journal of a fleet of keyed counters, with the truth about some of its keys.

Each record adds to one key's count, on RocksDB, and the count is sent to any partition. Batches are
made a whole column at a time, and encoded by the journal's own encoder.
"""

from base64 import b64encode
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.journal import (
    Columns,
    Committed,
    Evidence,
    Fetched,
    Header,
    StoreSequence,
    Watermark,
)
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Table, Topology

TICK_MS = 300
_COMMIT_TICKS = 9  # Faust commits every 2.8 s
_REPUBLISH_TICKS = 2000
_OUTLET = 1000  # a port's number: the send's, and after it one for each partition


class Topics(NamedTuple):
    source: str
    out: str
    changelog: str


class Batch(NamedTuple):
    run: int
    time_ms: int
    value: bytes

    @property
    def key(self):
        return journal.run_name(self.run).encode()


class Step(NamedTuple):
    """Each record is a partition and an offset."""

    source: tuple[int, int]
    out: tuple[int, int]
    stamp: bytes


class Traffic:
    """`histories` has the steps of the first few keys, and `ends` each topic's by partition."""

    def __init__(self, topics, ids, now_ms, workers=30, partitions=128, keys=100_000, rate=10_000):
        self.topics, self.now_ms, self.steps = topics, now_ms, 0
        self.histories = defaultdict(list)
        self.ends = {topic: np.zeros(partitions, np.int64) for topic in topics}
        self._ids, self._rate, self._partitions = ids, rate, partitions
        self._random, self._ticks = np.random.default_rng(1), 0
        self._names, self._seen = [b'"user-%d"' % key for key in range(keys)], np.zeros(keys, bool)
        pe = PE("count", "agent", topics[:1], topics[1:2], ("counts",), is_fully_listed=True)
        table = Table("counts", "rocksdb", topics.changelog)
        self._topology = Topology("app", "worker", (pe,), (table,), topics[:1]).to_json()
        self._runs = [
            _Run((slot + 1) * 0x9E3779B97F4B % 2**44, range(slot, partitions, workers))
            for slot in range(workers)
        ]

    def start(self):
        """The workers join their group, and recover."""
        return [self._batch(run, events=self._events(run), watermarks=True) for run in self._runs]

    def tick(self):
        self.now_ms += TICK_MS
        self._ticks += 1
        keys = self._random.integers(len(self._names), size=self._rate * TICK_MS // 1000)
        source, out = (
            keys % self._partitions,
            self._random.integers(self._partitions, size=len(keys)),
        )
        taken, sent = self._append(self.topics.source, source), self._append(self.topics.out, out)
        self._append(self.topics.changelog, source)
        self.steps += len(keys)
        # The app takes watermarks every second for each 20 partitions, and its workers take turns.
        turn, phase = divmod(self._ticks, max(7, 3 * self._partitions * 50 // TICK_MS))
        steps, slots = np.stack([keys, source, taken, out, sent]), source % len(self._runs)
        return [
            self._batch(
                run,
                steps[:, slots == slot],
                watermarks=not phase and turn % len(self._runs) == slot,
            )
            for slot, run in enumerate(self._runs)
        ]

    def stop(self):
        self.now_ms += TICK_MS
        return [self._batch(run, closed=True, watermarks=True) for run in self._runs]

    def _append(self, topic, partitions):
        order, counts = np.argsort(partitions, kind="stable"), np.bincount(partitions)
        offsets = np.empty_like(partitions)
        offsets[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        offsets += self.ends[topic][partitions]
        self.ends[topic][: len(counts)] += counts
        return offsets

    def _events(self, run):
        held = [[self.topics.source, p] for p in run.partitions]
        folders = (
            {
                "kind": "opened",
                "table": "counts",
                "partition": p,
                "identity": f"f{p}",
                "sequence": 0,
            }
            for p in run.partitions
        )
        events = [
            {"kind": "assigned", "generation": 1, "partitions": held, "after_ms": 0},
            *folders,
            {"kind": "positions", "generation": 1, "partitions": [[*tp, 0, 0] for tp in held]},
        ]
        return [event | {"seq": 0, "ordinal": number} for number, event in enumerate(events)]

    def _batch(self, run, steps=None, *, events=(), watermarks=False, closed=False):
        steps = np.empty((5, 0), np.int64) if steps is None else steps
        (source, out, _), taken = self.topics, self.ends[self.topics.source].tolist()
        header = Header(run.id, "app", run.number, run.seq, self.now_ms, 1, closed=closed)
        header.events, header.topic_ids = list(events), {t: self._ids[t] for t in (source, out)}
        used = np.unique(steps[1]).tolist()
        header.ports = {p: Port("count", source, p) for p in used} | {_OUTLET: Port("", out)}
        header.ports |= {_OUTLET + 1 + p: Port("", out, p) for p in np.unique(steps[3]).tolist()}
        header.shards = {p: Shard("counts", p) for p in used}
        header.evidence = evidence = Evidence(run.confirmed_ms, run.confirmed_ms)
        evidence.stores = [StoreSequence("counts", p, taken[p]) for p in used]
        evidence.fetched = [Fetched(source, p, 0, taken[p] - 1) for p in used]
        if closed or not self._ticks % _COMMIT_TICKS:
            evidence.committed = [Committed(source, p, taken[p]) for p in run.partitions]
        if closed or not self._ticks % _REPUBLISH_TICKS:
            header.topology, evidence.has_room = (
                self._topology,
                dict.fromkeys(self.topics[1:], True),
            )
            header.events = self._events(run)
        if watermarks:
            evidence.watermarks = [
                Watermark(topic, self._ids[topic], p, 0, end, end)
                for topic, ends in self.ends.items()
                for p, end in enumerate(ends.tolist())
            ]
        data = journal.encode(header, journal.pack(self._columns(run, steps), run.seq))
        run.number, run.seq, run.confirmed_ms = (
            run.number + 1,
            run.seq + 4 * len(steps[0]),
            self.now_ms,
        )
        return Batch(run.id, self.now_ms, data)

    def _columns(self, run, steps):
        keys, source, taken, out, sent = steps
        begins = run.seq + 4 * np.arange(len(keys))
        used, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        write = np.full(len(keys), ops.UPDATE | ops.SOLE)
        write[firsts[~self._seen[used]]] = ops.WRITE | ops.SOLE
        self._seen[used] = True
        table = np.zeros((4, len(keys), 4), np.int64)
        table[0], table[1] = [ops.BEGIN, 0, ops.READ, ops.SEND], begins[:, None]
        table[0, :, 1], table[2], table[2, :, 3] = write, source[:, None], _OUTLET
        table[3, :, 0], table[3, :, 1:3] = taken, places[:, None]
        for at in np.flatnonzero(keys < 40).tolist():
            key, *addresses = steps[:, at].tolist()
            bits = stamp.fixed_bits(run.id, self.topics.out) | stamp.trigger_bits(0, addresses[0])
            bits |= int(begins[at] + 3) << stamp.SEQ_SHIFT | addresses[1]
            stamped = b64encode(bits.to_bytes(stamp.STAMP_BYTES))
            self.histories[key].append(Step((*addresses[:2],), (*addresses[2:],), stamped))
        acks = np.stack([begins + 3, _OUTLET + 1 + out, sent])
        return Columns(table.reshape(4, -1), acks, [self._names[key] for key in used.tolist()])


class _Run:
    def __init__(self, number, partitions):
        self.id, self.partitions = number, partitions
        self.number = self.seq = self.confirmed_ms = 0
