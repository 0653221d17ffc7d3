"""A random app on a simulated cluster, with crashes, rebalances and a journal that loses batches.

The oracle is taint: every value carries the set of records that it was computed from. It shares
nothing with the tracer, and it lives in the stores and the changelog, so it is lost and recovered
with them. The workers report to the real recorder, as capture does.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import journal, ops, stamp
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Table, Topology
from tests.support.memory import MemoryRecords, encoded

PARTITIONS = (0, 1)
TABLES = ("a", "b")
SOURCES = ("s0", "s1")
ACTIONS = ("update", "update", "read", "read", "write", "reset", "delete", "send", "pause")


def random_app(rng):
    """Each PE reads an earlier topic, and runs a few actions on each record."""
    topics, pes = list(SOURCES), {}
    for number in range(rng.randint(1, 4)):
        actions = [(rng.choice(ACTIONS), rng.choice(TABLES)) for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.15:
            actions.append((rng.choice(("scan", "variable")), rng.choice(TABLES)))
        rng.shuffle(actions)
        pes[f"pe{number}"] = (rng.choice(topics), f"t{number}", [*actions, ("send", None)])
        topics.append(f"t{number}")
    return pes


@dataclass
class Disk:
    identity: str
    sequence: int = 0
    applied: int = 0
    cells: dict = field(default_factory=dict)


class Worker:
    def __init__(self, world, disks, captured=True):
        self.world, self.rng, self.disks, self.captured = world, world.rng, disks, captured
        self.outbox, self.unsent, self.unacked, self.running = [], [], [], {}
        self.partitions, self.positions, self.stores = set(), {}, {}
        self.variable, self.shed = frozenset(), 0
        run = self.rng.randrange(1, 2**44)
        open_steps = lambda: sorted(step.id for step in self.running.values())  # noqa: E731
        self.recorder = Recorder(run, "app", self.outbox.append, open_steps, world.clock)
        for source, _, _ in world.pes.values():
            self.recorder.topic_number(source)
        self.topology = Topology(
            "app",
            "w",
            tuple(PE(name, "agent", (i,), (o,)) for name, (i, o, _) in world.pes.items()),
            tuple(Table(name, "rocksdb" if world.rocks else "memory") for name in TABLES),
            tuple(self.recorder.topics),
        )
        self.variables = self.recorder.shard(Shard(ops.VARIABLES))
        start = self.recorder.begin(self.recorder.port(Port("(start)")), -1)
        self.recorder.access(start, ops.RESET, self.variables, b"v")

    def shard(self, table, partition):
        return self.recorder.shard(Shard(table, partition if self.world.rocks else -1))

    def note_store(self, kind, table, partition):
        disk = self.stores[table, partition]
        if self.world.rocks:
            fields = {"identity": disk.identity, "sequence": disk.sequence}
            self.recorder.note(kind, table=table, partition=partition, **fields)

    def assign(self, partitions):
        world, recorder = self.world, self.recorder
        recorder.seal()
        recorder.generation = world.generation
        owned = [[topic, p] for topic in recorder.topics for p in sorted(partitions)]
        recorder.note("assigned", generation=world.generation, partitions=owned)
        self.flush(may_shed=False)
        for table in TABLES:
            for partition in self.partitions - partitions:
                self.note_store("closed", table, partition)
                if world.rocks:
                    del self.stores[table, partition]
            for partition in partitions:
                self.recover(table, partition)
        self.partitions = partitions
        self.positions = {
            (pe, p): world.committed[source, p]
            for pe, (source, _, _) in world.pes.items()
            for p in partitions
        }
        ends = [[t, p, world.committed[t, p], len(world.records.logs[t, p])] for t, p in owned]
        recorder.note("positions", generation=world.generation, partitions=ends)
        self.flush(may_shed=False)

    def recover(self, table, partition):
        if (table, partition) not in self.stores:
            disk = Disk(f"disk{self.rng.random()}")
            kept = self.disks.setdefault((table, partition), disk) if self.world.rocks else disk
            self.stores[table, partition] = kept
            self.note_store("opened", table, partition)
        disk, changelog = self.stores[table, partition], self.world.changelogs[table, partition]
        for key, taint, header in changelog[disk.applied :]:
            flags = ops.BLANK | ops.GONE if taint is None else 0
            origin = header and stamp.parse_stamp(header)
            self.recorder.apply(self.shard(table, partition), key, origin, flags)
            self.put(disk, key, taint)
        disk.applied = len(changelog)

    def put(self, disk, key, taint):
        disk.sequence += 1
        disk.cells.pop(key, None)
        if taint is not None:
            disk.cells[key] = taint

    def work(self):
        """Begins a step or resumes one. Returns whether there was anything to do."""
        logs, pes = self.world.records.logs, self.world.pes
        ready = [(pe, p) for (pe, p), at in self.positions.items() if at < len(logs[pes[pe][0], p])]
        if ready and (not self.running or (len(self.running) < 3 and self.rng.random() < 0.5)):
            pe, partition = self.rng.choice(ready)
            record = logs[pes[pe][0], partition][self.positions[pe, partition]]
            self.positions[pe, partition] += 1
            port = self.recorder.port(Port(pe, record.topic, partition))
            step = self.recorder.begin(port, record.offset, ops.STAMPED if record.headers else 0)
            task = self.step(step, pe, record)
            self.running[task] = step
        elif self.running:
            task = self.rng.choice(list(self.running))
        else:
            return False
        if next(task, "done") == "done":
            del self.running[task]
        return True

    def step(self, step, pe, record):
        recorder, partition = self.recorder, record.partition
        known = self.world.taints.get(record[:3], frozenset()) | {record[:3]}
        _, output, actions = self.world.pes[pe]
        if shares := any(action == "variable" for action, _ in actions):
            recorder.access(step, ops.BORROW, self.variables, b"v")
            recorder.hold(step, self.variables, b"v")
        for action, table in actions:
            key = b"%d-%d" % (partition, self.rng.randrange(3))
            if shares:
                known = self.variable = known | self.variable
            if action == "pause":
                yield
            elif action == "send":
                self.unsent.append((output, *recorder.stamped_send(step, output), known))
            elif action == "scan":
                stores = {p: disk for (name, p), disk in self.stores.items() if name == table}
                for number, disk in stores.items():
                    known = known.union(*disk.cells.values())
                    recorder.scan(step, self.shard(table, number), -1)
            elif action != "variable":
                known = self.use_cell(step, action, table, partition, key, known)

    def use_cell(self, step, action, table, partition, key, known):
        disk, shard = self.stores[table, partition], self.shard(table, partition)
        old = disk.cells.get(key)
        if action == "read":
            if old is not None:
                self.recorder.access(step, ops.READ, shard, key)
            return known | (old or frozenset())
        code, taint = {
            "update": (ops.WRITE if old is None else ops.UPDATE, known | (old or frozenset())),
            "write": (ops.WRITE, known),
            "reset": (ops.RESET, frozenset()),
            "delete": (ops.DELETE, None),
        }[action]
        seq = self.recorder.access(step, code, shard, key)
        self.put(disk, key, taint)
        header = self.recorder.write_stamp(seq, self.recorder.outlet("changelog", -1))
        self.unsent.append(((table, partition), key, header, taint))
        return known

    def produce(self, count):
        """The producer's buffer reaches the broker, and acknowledgements come later still."""
        world = self.world
        for seq, record in self.unacked:
            self.recorder.ack(seq, *record[:3])
        self.unacked = []
        for target, detail, header, taint in self.unsent[:count]:
            header = header if self.captured else None
            if isinstance(target, tuple):
                world.changelogs[target].append((detail, taint, header))
                self.stores[target].applied = len(world.changelogs[target])
                continue
            partition = self.rng.choice(PARTITIONS)
            for _ in range(2 if world.faulty and self.rng.random() < 0.02 else 1):  # a retry
                headers = [(stamp.HEADER, header)] if header else []
                record = world.records.append(target, partition, headers, time_ms=world.now_ms)
                world.taints[record[:3]] = taint
            self.unacked.append((detail, record))
        del self.unsent[:count]

    def flush(self, may_shed=True, closed=False):
        self.recorder.seal(closed=closed)
        for batch in self.outbox if self.captured else ():
            header = batch.header
            if may_shed and self.world.faulty and self.rng.random() < 0.03 and not closed:
                self.shed += max(1, batch.steps)
                self.recorder.repeat(header.events)
                continue
            header.shed = self.shed
            key = journal.run_name(header.run).encode()
            self.world.records.append(
                "journal",
                0,
                key=key,
                value=encoded(batch, self.topology),
                time_ms=self.world.now_ms,
            )
        self.outbox.clear()

    def settle(self):
        for task in list(self.running):
            list(task)
        self.running.clear()
        self.produce(len(self.unsent))
        self.produce(0)

    def commit(self):
        self.settle()
        # What a lone worker without capture leaves uncommitted is a stated limit: see limits.md.
        while not self.captured and self.work():
            self.settle()
        for source in self.recorder.topics:
            for p in self.partitions:
                readers = [pe for pe, spec in self.world.pes.items() if spec[0] == source]
                self.world.committed[source, p] = min(self.positions[pe, p] for pe in readers)

    def stop(self):
        self.commit()
        for table, partition in self.stores:
            self.note_store("closed", table, partition)
        self.flush(closed=True)


class World:
    def __init__(self, seed, faulty):
        self.rng = rng = random.Random(seed)
        self.faulty = faulty
        self.pes = random_app(rng)
        self.rocks = rng.random() < 0.5
        self.records = MemoryRecords()
        self.taints = {}
        self.changelogs = defaultdict(list)
        self.committed = defaultdict(int)
        self.generation, self.now_ms = 0, 1_000_000
        self.workers = [Worker(self, {}, captured=not (faulty and rng.random() < 0.15))]

    def clock(self):
        self.now_ms += 1
        return self.now_ms / 1000

    def rebalance(self):
        self.generation += 1
        owners = {p: self.rng.choice(self.workers) for p in PARTITIONS}
        for worker in self.workers:
            # Most do not commit, so some records are processed again.
            (worker.settle if worker.captured else worker.commit)()
        for worker in self.workers:
            worker.assign({p for p in PARTITIONS if owners[p] is worker})

    def disturb(self):
        rng = self.rng
        if len(self.workers) < 2 and rng.random() < 0.3:
            self.workers.append(Worker(self, {}))
        else:
            gone = self.workers.pop(rng.randrange(len(self.workers)))
            if clean := not (self.faulty and gone.captured) or rng.random() < 0.4:
                gone.stop()
            if not self.workers or rng.random() < 0.7:
                # Capture that goes off straight after a crash is a stated limit: see limits.md.
                captured = not (self.faulty and clean and rng.random() < 0.2)
                self.workers.append(
                    Worker(self, gone.disks if rng.random() < 0.6 else {}, captured)
                )
        self.rebalance()

    def run(self, ticks):
        rng = self.rng
        self.rebalance()
        for _ in range(ticks):
            worker, luck = rng.choice(self.workers), rng.random()
            if luck < 0.12:
                self.records.append(
                    rng.choice(SOURCES), rng.choice(PARTITIONS), time_ms=self.now_ms
                )
            elif luck < 0.65:
                worker.work()
            elif luck < 0.85:
                worker.produce(rng.randint(1, 6))
            elif luck < 0.95:
                worker.flush()
            elif luck < 0.985:
                worker.commit()
            else:
                self.disturb()
        if not all(worker.captured for worker in self.workers):
            for worker in self.workers:
                worker.stop()
            self.workers = [Worker(self, self.workers[0].disks)]
            self.rebalance()
        while any([worker.work() or worker.unsent for worker in self.workers]):  # noqa: C419
            for worker in self.workers:
                worker.settle()
        for worker in self.workers:
            worker.stop()
        return self
