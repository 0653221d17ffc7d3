"""A worker's tables, kept as Faust's memory and RocksDB stores keep them."""

import random
from base64 import b64encode
from dataclasses import dataclass, field

from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.ops import Shard


def key_of(partition, number):
    return b'"k%d-%d"' % (partition, number)


def partition_of(key):
    return int(key[2:].partition(b"-")[0])


@dataclass(eq=False)
class Store:
    """A RocksDB folder, which outlives its worker, or a memory table, for all partitions."""

    identity: str = ""
    cells: dict = field(default_factory=dict)
    values: list = field(default_factory=list)  # all that it ever held
    offsets: dict = field(default_factory=dict)  # where recovery goes on, by partition
    recovered: dict = field(default_factory=dict)  # key: the partition that it was applied from
    copies: set = field(default_factory=set)  # keys whose value was applied, not written here
    changes: list = field(default_factory=list)  # (worker, batch) for each write to a folder
    openers: list = field(default_factory=list)
    log: list = field(default_factory=list)  # each unflushed write's key, or None for the offset

    @property
    def sequence(self):
        return len(self.changes)

    def flush(self):
        """Empties the write-ahead log, and gives what an `opened` event could say of its end."""
        log, self.log = self.log, []
        rng = random.Random(f"{self.identity} {self.sequence}")
        length = min(len(log), rng.choice([0, rng.randint(1, 8), rng.randint(1, 64), 4096]))
        if not length:
            return {}
        after = self.sequence - length
        latest = {key: at for at, key in enumerate(log[-length:], after + 1) if key is not None}
        logged = sorted([at, b64encode(key).decode()] for key, at in latest.items())
        return {"logged_after": after, "logged": logged}


class Tables:
    def __init__(self, worker, disk):
        self.worker, self.world, self.app, self.disk = worker, worker.world, worker.app, disk
        self.is_rocks = self.app.store == "rocksdb"
        self.folders = {}  # those that are open
        self.memory = {table: Store() for table in self.app.changelogs}
        self.roles = {}  # (table, partition): active or standby

    def store(self, table, partition):
        return self.folders.get((table, partition)) if self.is_rocks else self.memory[table]

    def shard(self, table, partition):
        return self.worker.capture.recorder.shard(Shard(table, partition if self.is_rocks else -1))

    def assign(self, held, copied, others):
        roles = {}
        for table in self.app.changelogs:
            standbys = others if table in self.app.global_tables else copied
            roles |= {(table, p): "active" for p in held} | {
                (table, p): "standby" for p in standbys
            }
        for (table, partition), role in self.roles.items():
            if roles.get((table, partition)) != role:
                self.memory[table].offsets.pop(partition, None)
        self.roles = roles
        for name in [name for name in self.folders if name not in roles]:
            self.worker.capture.note_folder("closed", *name, self.folders.pop(name))
        for name in roles if self.is_rocks else ():
            if name not in self.folders:
                fresh = Store(f"{self.worker.name}-{name[0]}-{name[1]}")
                self.folders[name] = self.disk.setdefault(name, fresh)
                self.folders[name].openers.append(self.worker)
                self.worker.capture.note_folder("opened", *name, self.folders[name])

    def named(self, role):
        return [name for name, its in self.roles.items() if its == role]

    def catch_up(self, table, partition):
        recorder, store = self.worker.capture.recorder, self.store(table, partition)
        topic = self.app.changelogs[table]
        log = self.world.cluster.logs[topic, partition]
        waiting = log[store.offsets.get(partition, 0) :]
        for change in waiting:
            record = change.record
            origin = stamp.parse_stamp(record.headers[0][1]) if record.headers else None
            flags = ops.BLANK | ops.GONE if record.value is None else 0
            recorder.apply(self.shard(table, partition), record.key, origin, flags, record[:3])
            self.put(store, record.key, None if record.value is None else change.read[0])
            store.recovered[record.key] = partition
            store.copies.add(record.key)
        if waiting:
            self.worker.may_die()
            self._set_offset(store, partition, len(log))

    def drop_inactive(self):
        """After recovery, memory forgets what it applied for other partitions, but not its own."""
        for table, store in self.memory.items():
            for key, partition in list(store.recovered.items()):
                if table not in self.app.global_tables and partition not in self.worker.partitions:
                    store.cells.pop(key, None)
                    del store.recovered[key]

    def put(self, store, key, value):
        store.copies.discard(key)
        if value is None:
            store.cells.pop(key, None)
        else:
            store.cells[key] = value
            store.values.append(value)
        self._count(store, key)

    def acked(self, table, partition, offset):
        if folder := self.folders.get((table, partition)):
            self._set_offset(folder, partition, offset + 1)

    def _set_offset(self, store, partition, offset):
        store.offsets[partition] = offset
        self._count(store)

    def _count(self, store, key=None):
        if self.is_rocks:
            store.changes.append((self.worker, self.worker.capture.batch))
            store.log.append(key)
