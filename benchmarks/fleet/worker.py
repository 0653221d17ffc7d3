"""One run: what Faust and capture's hooks would tell the real recorder, evidence included."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.fleet.cluster import CHANGELOG, TOPIC_ID
from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.journal import (
    Applied,
    Committed,
    Evidence,
    Fetched,
    StoreSequence,
    Watermark,
)
from provenance_plugin.formats.ops import Port, Shard

TABLE = "counts"
_FLUSH_MS = 300
_PE_FIELDS_OF_FORMAT_1 = "name kind inputs outputs tables variables opaque code".split()  # noqa: SIM905


@dataclass
class Store:
    """A table's local copy. On RocksDB it outlives the run."""

    name: str
    cells: dict = field(default_factory=dict)  # by key, the address of the value in the changelog
    recovered: Counter = field(default_factory=Counter)  # by partition, the next changelog offset
    sequences: Counter = field(default_factory=Counter)


class Worker:
    def __init__(self, group, run, store):
        self.partitions = []
        self.store = store
        self._group = group
        self._cluster = group.cluster
        self._recorder = Recorder(
            run, group.topology.app, self._write, list, lambda: self._cluster.now_ms / 1000
        )
        for topic in group.topology.topics:
            self._recorder.topic_number(topic)
        self._changelog = self._recorder.outlet(CHANGELOG, -1)
        self._confirmed_ms = self._revoked_ms = 0
        self._opened_ms = self._cluster.now_ms
        self._standing = []
        self._folders = {}  # by partition, the event that opened it
        self._publish = True
        self._journaled = set()  # the rows of evidence that need not be given again
        self._fetched, self._applied, self._watermarks = {}, {}, []

    def begin(self, pe, address):
        topic, partition, offset = address
        self._touch()
        self._fetched[topic, partition] = offset
        flags = ops.STAMPED if self._cluster.logs[topic, partition][offset].headers else 0
        return self._recorder.begin(self._recorder.port(Port(pe, topic, partition)), offset, flags)

    def read(self, step, partition, key):
        """Gives the value's address, in a list that is empty if the cell has none."""
        if key not in self.store.cells:
            return []
        self._recorder.access(step, ops.READ, self._shard(partition), key)
        return [self.store.cells[key]]

    def write(self, step, partition, key, parents, *, adding=False):
        code = ops.WRITE
        if adding and key in self.store.cells:
            code, parents = ops.UPDATE, [*parents, self.store.cells[key]]
        seq = self._recorder.access(step, code, self._shard(partition), key)
        stamped = self._recorder.write_stamp(seq, self._changelog)
        self._keep(self._cluster.append(CHANGELOG, partition, key, stamped, parents), key)

    def send(self, step, topic, partition, parents):
        seq, stamped = self._recorder.stamped_send(step, topic)
        address = self._cluster.append(topic, partition, None, stamped, parents)
        self._recorder.ack(seq, *address)
        return address

    def revoke(self):
        self._revoked_ms = self._confirmed_ms

    def assign(self, generation, partitions):
        recorder = self._recorder
        if not recorder.idle:
            self.flush()
        self._touch()
        recorder.generation, self.partitions = generation, partitions
        bound = {"after_ms": self._revoked_ms} if self._group.format > 1 else {}
        owned = [[*tp] for tp in self._inputs()]
        self._standing = [
            recorder.note("assigned", generation=generation, partitions=owned, **bound)
        ]
        self.flush()
        self._close_folders(self._folders.keys() - set(partitions))

    def recover(self, gained):
        self._touch()
        for partition in gained if self._group.topology.tables else ():
            if self._group.on_rocksdb:
                self._folders[partition] = self._note_folder("opened", partition)
            for record in self._cluster.logs[CHANGELOG, partition][
                self.store.recovered[partition] :
            ]:
                origin = stamp.parse_stamp(record.headers[0][1])
                self._recorder.apply(self._shard(partition), record.key, origin)
                self._applied[partition, origin.run] = record.offset
                self._keep(record[:3], record.key)
        if gained:
            self.take_watermarks()
        positions = [
            [*tp, self._group.committed.get(tp, 0), len(self._cluster.logs[tp])]
            for tp in self._inputs()
        ]
        self._standing.append(
            self._recorder.note(
                "positions", generation=self._recorder.generation, partitions=positions
            )
        )
        self.flush()

    def take_watermarks(self):
        self._watermarks = [
            Watermark(topic, TOPIC_ID, partition, 0, len(log), len(log))
            for (topic, partition), log in self._cluster.logs.items()
        ]

    def republish(self):
        self._publish = True
        self._journaled.clear()
        self._recorder.repeat([*self._standing, *self._folders.values()])
        self.take_watermarks()
        self.flush()

    def flush(self, *, closed=False):
        self._touch()
        self._recorder.seal(closed=closed)

    def stop(self):
        self._touch()
        self._close_folders(set(self._folders))
        self._publish = True
        self._journaled.clear()
        self.flush(closed=True)

    def _touch(self):
        """Stands for the flush ticks that found the recorder empty."""
        if self._recorder.idle:
            self._opened_ms = max(self._opened_ms, self._cluster.now_ms - _FLUSH_MS)

    def _inputs(self):
        return [(topic, p) for topic in self._group.inputs for p in self.partitions]

    def _shard(self, partition):
        return self._recorder.shard(Shard(TABLE, partition if self._group.on_rocksdb else -1))

    def _keep(self, address, key):
        _, partition, offset = self.store.cells[key] = address
        self.store.recovered[partition] = offset + 1
        self.store.sequences[partition] += 1

    def _note_folder(self, kind, partition):
        return self._recorder.note(
            kind,
            table=TABLE,
            partition=partition,
            identity=f"{self.store.name}-{partition}",
            sequence=self.store.sequences[partition],
        )

    def _close_folders(self, partitions):
        for partition in sorted(partitions):
            del self._folders[partition]
            self._note_folder("closed", partition)

    def _changed(self, rows):
        new = [row for row in rows if row not in self._journaled]
        self._journaled.update(new)
        return new

    def _evidence(self):
        committed, sequences = self._group.committed, self.store.sequences
        return Evidence(
            after_ms=self._confirmed_ms,
            opened_ms=self._opened_ms,
            stores=self._changed(StoreSequence(TABLE, p, sequences[p]) for p in self._folders),
            committed=self._changed(
                Committed(*tp, committed[tp]) for tp in self._inputs() if tp in committed
            ),
            fetched=[Fetched(*tp, 0, offset) for tp, offset in self._fetched.items()],
            applied=[Applied(CHANGELOG, *at, offset) for at, offset in self._applied.items()],
            watermarks=self._watermarks,
        )

    def _write(self, batch):
        header, topology, is_old = batch.header, self._group.topology, self._group.format == 1
        header.evidence = Evidence() if is_old else self._evidence()
        topics = {port.topic for port in header.ports.values() if port.partition >= 0}
        if self._publish:
            header.topology = _in_format_1(topology.to_json()) if is_old else topology.to_json()
            topics |= set(topology.topics)
        header.topic_ids = dict.fromkeys(sorted(topics), TOPIC_ID)
        data = journal.encode(header, batch.packed)
        if is_old:
            data = data[:3] + b"\1" + data[4:]  # the checksum does not cover the version
        self._cluster.now_ms += 1
        self._cluster.append_batch(journal.run_name(header.run).encode(), data)
        self._confirmed_ms = self._opened_ms = self._cluster.now_ms
        self._fetched, self._applied, self._watermarks, self._publish = {}, {}, [], False


def _in_format_1(topology):
    pes = [{name: pe[name] for name in _PE_FIELDS_OF_FORMAT_1} for pe in topology["pes"]]
    return {**topology, "version": 1, "pes": pes}
