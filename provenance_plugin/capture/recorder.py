"""Turns what a worker does into journal batches. This is the hot path.

Each call appends a few integers to one flat buffer, and nothing is kept for a key beyond the batch
that names it. The lock is for apps that touch tables or send from other threads; it is cheaper
than asking which thread is calling.
"""

import itertools
import struct
from binascii import b2a_base64
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from provenance_plugin.capture import compiled
from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.calls import Endpoint
from provenance_plugin.formats.journal import Applied, Columns, Evidence, Header
from provenance_plugin.formats.keys import bounded, memory_key
from provenance_plugin.formats.ops import BEGIN, FEEDS, LATE, SEND, SOLE, WRITES, Port, Shard
from provenance_plugin.formats.stamp import NO_TRIGGER, SEQ_SHIFT, STAMP_BYTES

# Keeps a batch well under the broker's default limit of 1 MB, whatever the keys are.
MAX_INTS = 4 * 16384
MAX_KEYS = 4096
_MAX_HELD = 256
_op, _ack = struct.Struct("4q").pack, struct.Struct("3q").pack
_OP_BYTES, MAX_BYTES = 4 * 8, MAX_INTS * 8


class Step:
    """One activation of a PE. It lasts while `owner.current_event is token`."""

    __slots__ = ("held", "id", "offset", "owner", "port", "sole", "token")

    id: int
    port: int
    offset: int
    sole: int  # SOLE until the step takes in more than its trigger
    # What it can still see change: shard, key (none for a whole shard), and the read's flow bits.
    held: dict[tuple[int, Hashable, int], None] | None
    owner: Any
    token: object


@dataclass
class Sealed:
    header: Header
    packed: bytes
    steps: int
    oldest_send: int  # none of its acknowledgements is for a send with an earlier seq


class Recorder:
    # The compiled hooks read these.
    __slots__ = (
        "__dict__",
        "_acks",
        "_blank_stamps",
        "_first",
        "_keys",
        "_latest",
        "_lock",
        "_ops",
        "_outlets",
        "_triggers",
        "placers",
    )

    def __init__(
        self,
        run: int,
        app: str,
        on_sealed: Callable[[Sealed], None],
        open_steps: Callable[[], list[int]],
        clock: Callable[[], float],
    ) -> None:
        self.run = run
        self.app = app
        self.generation = 0
        self.number = 0  # of the batch that is filling
        self.ports: list[Port] = []
        self.shards: list[Shard] = []
        self.endpoints: list[Endpoint] = []
        self.topics: list[str] = []
        # Of the PEs in whose steps some read does not reach some effect: by name, and by port.
        self.placer_of: dict[str, Any] = {}
        self.placers: list[Any] = []
        self._on_sealed = on_sealed
        self._open_steps = open_steps
        self._clock = clock
        self._lock = self.lock = compiled.new_lock()
        self._port_ids: dict[Port, int] = {}
        self._outlets: dict[str | tuple[str, int], int] = {}  # of sends, and of acks
        self._shard_ids: dict[Shard, int] = {}
        self._triggers: list[int | None] = []
        self._stamp_bits: list[int] = []
        self._blank_stamps: list[bytes] = []  # the same, for the compiled hooks
        self._ops, self._acks = bytearray(), bytearray()
        self._keys: dict[Hashable, int] = {}
        self._events: list[dict[str, Any]] = []
        self._ordinals = itertools.count()
        self._first = 0
        self._applied: dict[tuple[str, int, int], int] = {}
        self._opened_ms = int(clock() * 1000)
        self._latest: Step | None = None

    @property
    def seq(self) -> int:
        """The number that the next operation will have."""
        return self._first + len(self._ops) // _OP_BYTES

    @property
    def idle(self) -> bool:
        return not (self._ops or self._acks or self._events)

    def seen_idle(self) -> bool:
        """Whether it is idle. If so, the batch's first operation will be later than now."""
        with self._lock:
            if idle := self.idle:
                self._opened_ms = int(self._clock() * 1000)
            return idle

    def first_unsent(self) -> int:
        """`seq`, for a thread other than the recorder's own."""
        with self._lock:
            return self.seq

    def port(self, port: Port) -> int:
        with self._lock:
            if port not in self._port_ids:
                trigger = None
                if port.pe and port.topic:
                    trigger = stamp.trigger_bits(self.topic_number(port.topic), port.partition)
                self._port_ids[port] = len(self.ports)
                self.ports.append(port)
                self._triggers.append(trigger)
                self.placers.append(None if port.role else self.placer_of.get(port.pe))
                self._stamp_bits.append(stamp.fixed_bits(self.run, port.topic))
                self._blank_stamps.append(self._stamp_bits[-1].to_bytes(STAMP_BYTES))
            return self._port_ids[port]

    def outlet(self, topic: str, partition: int) -> int:
        return self.port(Port("", topic, partition))

    def topic_number(self, topic: str) -> int:
        if topic not in self.topics:
            self.topics.append(topic)
        return self.topics.index(topic)

    def shard(self, shard: Shard) -> int:
        with self._lock:
            if shard not in self._shard_ids:
                self._shard_ids[shard] = len(self.shards)
                self.shards.append(shard)
            return self._shard_ids[shard]

    def endpoint(self, endpoint: Endpoint) -> int:
        with self._lock:
            if endpoint not in self.endpoints:
                self.endpoints.append(endpoint)
            return self.endpoints.index(endpoint)

    def begin(self, port: int, offset: int, flags: int = 0) -> Step:
        step = Step()
        step.port = port
        step.offset = offset
        step.sole = SOLE
        step.held = None
        with self._lock:
            if len(self._ops) >= MAX_BYTES:
                self._seal_full()
            buffer = self._ops
            step.id = seq = self._first + len(buffer) // _OP_BYTES
            buffer += _op(BEGIN | flags, seq, port, offset)
            self._latest = step
        return step

    def add_input(self, step: Step, port: int, offset: int, flags: int = 0) -> None:
        step.sole = 0
        self._append(step, ops.INPUT | flags, port, offset)

    def access(self, step: Step, code: int, shard: int, key: Hashable) -> int:
        """Journals a read or a write of a cell, and returns its seq.

        A key that is not yet bytes is spelled when the batch is sealed, once for all its uses.
        """
        with self._lock:
            if self._latest is not step:
                self._resume(step)
            keys = self._keys
            if len(self._ops) >= MAX_BYTES or len(keys) >= MAX_KEYS:
                self._seal_full()
            buffer = self._ops
            seq = self._first + len(buffer) // _OP_BYTES
            if code & FEEDS:
                step.sole = 0
            elif code & WRITES and not code & LATE:
                code |= step.sole
            buffer += _op(code, step.id, shard, keys.setdefault(key, len(keys)))
            return seq

    def call(
        self,
        step: Step,
        endpoint: int,
        reads: Sequence[str | bytes],
        writes: Sequence[str | bytes],
        read_code: int,
        write_code: int,
    ) -> int:
        """Journals a call's targets, one straight after another. Gives the first seq."""
        with self._lock:
            if self._latest is not step:
                self._resume(step)
            first, keys = self._first + len(self._ops) // _OP_BYTES, self._keys
            if left := len(reads):
                step.sole = 0
            for target in (*reads, *writes) if writes else reads:
                if len(self._ops) >= MAX_BYTES or len(keys) >= MAX_KEYS:
                    self._seal_full()
                if isinstance(target, str):
                    target = target.encode("utf-8", "backslashreplace")
                elif type(target) is not bytes:
                    target = bytes(target)
                code, left = read_code if left > 0 else write_code, left - 1
                self._ops += _op(code, step.id, endpoint, keys.setdefault(target, len(keys)))
            return first

    def call_ended(self, step: Step, first: int, count: int, flags: int) -> None:
        """It takes nothing in, so it does not resume the step, which may be over."""
        with self._lock:
            if len(self._ops) >= MAX_BYTES:
                self._seal_full()
            self._ops += _op(ops.RETURN | flags, step.id, count, first)

    def hold(self, step: Step, shard: int, key: Hashable, bits: int = 0) -> None:
        """Notes that the step keeps a live view of a cell, which other steps may change."""
        if step.held is None:
            step.held = {}
        step.held[shard, key if len(step.held) < _MAX_HELD else None, bits] = None

    def scan(self, step: Step, shard: int, size: int, bits: int = 0) -> None:
        step.sole = 0
        self._append(step, ops.SCAN | bits, shard, size)

    def hand_off(self, step: Step, topic: str, detail: int = 0, bits: int = 0) -> int:
        """Journals a value that stays in this process as if it were a record. Gives its offset."""
        seq, _ = self.stamped_send(step, topic, detail, bits)
        self.ack(seq, topic, 0, seq)
        return seq

    def mark(self, step: Step, label: int, value: int, bits: int = 0) -> int:
        return self._append(step, ops.MARK | bits, label, value)

    def settle(self, step: Step) -> None:
        """Ends a step that may have copied one held value into another, unseen."""
        with self._lock:
            if self._latest is not step and step.held and len(step.held) > 1:
                self._resume(step)

    def stamped_send(
        self, step: Step, topic: str, detail: int = 0, bits: int = 0
    ) -> tuple[int, bytes]:
        """Journals a send to Kafka, and gives its seq and the stamp for its record."""
        port = self._outlets.get(topic)
        if port is None:
            port = self._outlets[topic] = self.outlet(topic, -1)
        seq = self._append(step, SEND | bits, port, detail)
        trigger = self._triggers[step.port]
        if trigger is None or not 0 <= step.offset < 2**40:
            trigger = NO_TRIGGER
        elif step.sole:
            trigger |= step.offset | stamp.SOLE
        else:
            trigger |= step.offset
        whole = self._stamp_bits[port] | seq << SEQ_SHIFT | trigger
        return seq, b2a_base64(whole.to_bytes(STAMP_BYTES), newline=False)

    def write_stamp(self, seq: int, port: int) -> bytes:
        """The stamp of a changelog record, by which a recovered value finds its write."""
        bits = self._stamp_bits[port] | seq << SEQ_SHIFT | NO_TRIGGER
        return b2a_base64(bits.to_bytes(STAMP_BYTES), newline=False)

    def ack(self, seq: int, topic: str, partition: int, offset: int) -> None:
        """Notes where a send went. The partition and offset of a failed one are -1."""
        port = self._outlets.get((topic, partition))
        if port is None:
            port = self._outlets[topic, partition] = self.outlet(topic, partition)
        with self._lock:
            self._acks += _ack(seq, port, offset)
            if len(self._acks) >= MAX_BYTES:
                self._seal_full()

    def ack_write(self, seq: int, topic: str, partition: int, offset: int) -> None:
        """Notes where a write's changelog record went, for one that bears no stamp."""
        port = self.port(Port("", topic, partition, ops.CHANGELOG))
        with self._lock:
            self._acks += _ack(seq, port, offset)

    def apply(
        self,
        shard: int,
        key: Hashable,
        origin: stamp.Stamp | None,
        flags: int = 0,
        record: tuple[str, int, int] | None = None,
    ) -> None:
        """Journals a value that came from a changelog, or, with no origin, from who knows where.

        `record` is the changelog record's address.
        """
        run, seq = (origin.run, origin.seq) if origin else (0, 0)
        record = None if flags & ops.GONE else record  # a deletion passes nothing on
        named = ops.ORIGIN, run, 0, seq
        if record is not None and origin is None:
            port = self.port(Port("", record[0], record[1], ops.CHANGELOG))
            named = ops.ORIGIN | ops.ADDRESSED, 0, port, record[2]
        with self._lock:
            keys = self._keys
            if len(self._ops) >= MAX_BYTES or len(keys) >= MAX_KEYS:
                self._seal_full()
            key_id = keys.setdefault(key, len(keys))
            self._ops += _op(ops.APPLY | WRITES | flags, run, shard, key_id) + _op(*named)
            self._latest = None
            if record is not None:
                source = record[0], record[1], run
                self._applied[source] = max(record[2], self._applied.get(source, -1))

    def note(self, kind: str, **fields: Any) -> dict[str, Any]:
        with self._lock:
            event = {"kind": kind, "seq": self.seq, "ordinal": next(self._ordinals), **fields}
            self._events.append(event)
            return event

    def repeat(self, events: list[dict[str, Any]]) -> None:
        """Sends earlier events again, because their batch was shed or will expire."""
        with self._lock:
            self._events += [event for event in events if event not in self._events]

    def seal(self, *, closed: bool = False, also_open: int | None = None) -> None:
        with self._lock:
            table = np.frombuffer(self._ops, np.int64).reshape(-1, 4).T
            acks = np.frombuffer(self._acks, np.int64).reshape(-1, 3).T
            kind, a = table[0] & ops.KIND, table[2]
            has_port = (kind <= ops.INPUT) | (kind == SEND) | (table[0] & ops.ADDRESSED > 0)
            ports = np.concatenate([a[has_port], acks[1]])
            shards = a[(kind == ops.CELL) | (kind == ops.SCAN) | (kind == ops.APPLY)]
            called = a[kind == ops.CALL]
            header = Header(
                run=self.run,
                app=self.app,
                number=self.number,
                first=self._first,
                time_ms=int(self._clock() * 1000),
                generation=self.generation,
                ports={i: self.ports[i] for i in np.bincount(ports).nonzero()[0].tolist()},
                shards={i: self.shards[i] for i in np.bincount(shards).nonzero()[0].tolist()},
                endpoints={i: self.endpoints[i] for i in np.bincount(called).nonzero()[0].tolist()},
                open_steps=self._open_steps() + ([] if also_open is None else [also_open]),
                events=self._events,
                closed=closed,
                evidence=Evidence(
                    opened_ms=self._opened_ms,
                    applied=[Applied(*source, offset) for source, offset in self._applied.items()],
                ),
            )
            keys = [bounded(k) if type(k) is bytes else memory_key(k) for k in self._keys]
            packed = journal.pack(Columns(table, acks, keys), self._first)
            self._first += len(kind)
            self.number += 1
            self._opened_ms = header.time_ms
            self._ops, self._acks, self._events = bytearray(), bytearray(), []
            self._keys.clear()
            self._applied.clear()
            steps = int(np.count_nonzero(kind == BEGIN))
            self._on_sealed(Sealed(header, packed, steps, int(acks[0].min(initial=header.first))))

    def _seal_full(self) -> None:
        # The latest step may be so new that its owner does not yet show it as open.
        self.seal(also_open=self._latest.id if self._latest else None)

    def _append(self, step: Step, code: int, a: int, b: int) -> int:
        with self._lock:
            if self._latest is not step:
                self._resume(step)
            if len(self._ops) >= MAX_BYTES:
                self._seal_full()
            buffer = self._ops
            seq = self._first + len(buffer) // _OP_BYTES
            buffer += _op(code, step.id, a, b)
            return seq

    def _resume(self, step: Step) -> None:
        """Other steps have run since this one's last operation, so it reads what it holds anew."""
        self._latest = step
        for shard, key, bits in step.held or ():
            if key is None:
                self.scan(step, shard, ops.RESCAN, bits)
            else:
                self.access(step, ops.REREAD | bits, shard, key)
