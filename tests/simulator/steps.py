"""Runs a PE's actions. Each tells the recorder what capture's hooks would, and moves the taint."""

from provenance_plugin.formats import flow, ops, stamp
from provenance_plugin.formats.ops import Port
from tests.simulator.calls import CALL_VERBS, make_call
from tests.simulator.tables import key_of, partition_of
from tests.simulator.taint import Step

MAX_HOPS = 3


class Activation:
    def __init__(self, worker, pe, trigger):
        self.worker, self.world, self.pe, self.trigger = worker, worker.world, pe, trigger
        self.tables, self.capture, self.rng = worker.tables, worker.capture, worker.world.rng
        self.recorder, self.new = worker.capture.recorder, worker.world.facts.new
        self.partition = trigger.record.partition if trigger else None
        self.step = Step(worker, pe.name, trigger)
        self.world.facts.steps.append(self.step)
        self.known = self.taken = self.new("takes", self.step, (trigger,) if trigger else ())
        self.selected = (self.taken,)  # all that an output uses, if the PE has a rule
        self.scanned, self.left = [], None  # what it last left in its variable
        # For a PE whose effects ignore reads: what all of them use, and the rest by position.
        self.position, self.always, self.read_at = 0, self.taken, {}

    def run(self):
        self._begin()
        for position, (verb, target) in enumerate(self.pe.actions):
            self.position = position
            self.worker.may_die()
            if verb == "pause" or verb in CALL_VERBS:
                if verb == "pause":
                    yield target or self.rng.choice((1, 20, 150, 400))
                else:
                    yield from make_call(self, verb, target)
                for table in self.scanned:
                    self._look_at_all(table)
            else:
                getattr(self, f"_{verb}")(target)
            self._share_variable()
            self.touch()
        self.recorder.settle(self.journaled)
        self.capture.open_steps.remove(self.journaled.id)
        self.step.views = {store: len(store.values) for store in self.step.views}

    def _begin(self):
        recorder, record = self.recorder, self.trigger and self.trigger.record
        if record:
            port = recorder.port(Port(self.pe.name, record.topic, record.partition))
            self.journaled = recorder.begin(port, record.offset, ops.STAMPED * bool(record.headers))
            if record.offset < self.worker.committed_before.get(record[:2], 0):
                self.step.broke.add("a")
        else:
            self.journaled = recorder.begin(recorder.port(Port(self.pe.name)), -1)
        self.capture.open_steps.add(self.journaled.id)
        self.worker.log(
            f"batch {self.capture.batch}: {self.pe.name} takes {self.trigger or 'a tick'}"
        )
        if self.pe.variable:
            cell = self.capture.variables, self.pe.variable.encode()
            recorder.access(self.journaled, ops.BORROW, *cell)
            recorder.hold(self.journaled, *cell)
            self.step.views[self.worker.variables] = None
            self.step.has_state = True
        self._share_variable()
        self.touch()

    def touch(self):
        self.step.batches.add(self.capture.batch)
        self.worker.check_ownership(self.step)

    def learn(self, label, *values):
        self.known = self.new(label, self.step, (self.known, *values))
        if self._group() and label.startswith("reads"):
            [self.read_at[self.position]] = values
        elif self.pe.ignores:
            self.always = self.new(label, self.step, (self.always, *values))

    def _group(self, position=None):
        position = self.position if position is None else position
        return (flow.FIRST_FREE + position) * any(read == position for _, read in self.pe.ignores)

    def _ignored(self):
        return [read for effect, read in self.pe.ignores if effect == self.position]

    def _used(self):
        """What the effect at hand depends on."""
        if not self._ignored():
            return (self.known,)
        return (self.always, *(v for at, v in self.read_at.items() if at not in self._ignored()))

    def _effect_bits(self):
        return flow.effect_bits({self._group(read): flow.IGNORES for read in self._ignored()})

    def _share_variable(self):
        if name := self.pe.variable:
            variables = self.worker.variables
            if (value := variables.cells.get(name)) and value is not self.left:
                self.learn(f"variable {name}", value)
            variables.cells[name] = self.left = self.known
            variables.values.append(self.known)

    def _key(self, table, *, writes):
        is_global, chance = table in self.worker.app.global_tables, self.world.conditions.cross_keys
        is_crossed = not self.tables.is_rocks and self.rng.random() < chance / (1 + 3 * writes)
        partition = self.partition
        if partition is None or is_crossed or (is_global and not writes):
            partition = self.rng.randrange(self.worker.partition_count)
        return key_of(partition, self.rng.randrange(self.world.conditions.keys))

    def _get(self, table, key):
        store = self.tables.store(table, partition_of(key))
        value = store and store.cells.get(key)
        if value:
            self.step.reads.append(value)
            self._note_read(table, store, [key])
        return value

    def _note_read(self, table, store, keys):
        self.step.has_state = True
        self.step.folders[store] = store.sequence
        if not self.tables.is_rocks and table not in self.worker.app.global_tables:
            copies = store.copies.intersection(keys)
            if any(store.recovered[key] not in self.worker.partitions for key in copies):
                self.step.broke.add("c")

    def _access(self, code, table, key):
        shard = self.tables.shard(table, partition_of(key))
        return self.recorder.access(self.journaled, code, shard, key)

    def _read(self, table, key=None):
        key = key or self._key(table, writes=False)
        if value := self._get(table, key):
            code = ops.READ | ops.LOOSE * bool(value.buffer) | flow.read_bits(self._group())
            self._access(code, table, key)
            self.learn(f"reads {table}[{key.decode()}]", value)
        return value

    def _update(self, table):
        key = self._key(table, writes=True)
        if old := self._get(table, key):
            self._set(ops.UPDATE, table, key, (*self._used(), old))
        else:
            self._set(ops.WRITE, table, key, self._used())

    def _write(self, table):
        self._set(ops.WRITE, table, self._key(table, writes=True), self._used())

    def _reset(self, table):
        self._set(ops.RESET, table, self._key(table, writes=True), ())

    def _delete(self, table):
        key = self._key(table, writes=True)
        if key in self.tables.store(table, self.partition).cells:
            self._access(ops.DELETE, table, key)
            self._store(table, key, None, None)  # a tombstone has no stamp

    def _buffer(self, table):
        key = self.trigger.record.key
        old = self._read(table, key)
        self.selected = (*(old.buffer if old else ()), self.taken)[-self.pe.last :]
        value = self._set(ops.WRITE | ops.LOOSE, table, key, (self.known,), self.selected)
        value.buffer = self.selected

    def _set(self, code, table, key, read, used=None):
        seq = self._access(code | self._effect_bits(), table, key)
        changelog = self.recorder.outlet(self.worker.app.changelogs[table], -1)
        value = self.new(f"{table}[{key.decode()}]", self.step, read, used)
        self._store(table, key, value, self.recorder.write_stamp(seq, changelog))
        return value

    def _store(self, table, key, value, header):
        worker = self.worker
        worker.log(f"  {'writes' if value else 'deletes'} {table}[{key.decode()}]")
        self.tables.put(self.tables.store(table, self.partition), key, value)
        self.world.cells.written(worker, table, self.partition, key, value)
        worker.producer.send_change(table, self.partition, key, value, self._headers(header))

    def _scan(self, table):
        tables = self.tables
        # Capture names every open folder, though Faust reads only the active ones.
        for partition in [p for t, p in tables.folders if t == table] if tables.is_rocks else [-1]:
            size = -1 if tables.is_rocks else len(tables.memory[table].cells)
            self.recorder.scan(self.journaled, tables.shard(table, partition), size)
            self.recorder.hold(self.journaled, tables.shard(table, partition), None)
            self.scanned.append(table)
        self._look_at_all(table)

    def _look_at_all(self, table):
        tables, is_global = self.tables, table in self.worker.app.global_tables
        stores = {p: folder for (t, p), folder in tables.folders.items() if t == table}
        for partition, store in (stores if tables.is_rocks else {-1: tables.memory[table]}).items():
            self.step.views[store] = None
            self._note_read(table, store, store.cells)
            if partition < 0 or is_global or partition in self.worker.partitions:
                self.learn(f"scans {table}", *store.cells.values())

    def _send(self, topic):
        seq, header = self.recorder.stamped_send(self.journaled, topic, 0, self._effect_bits())
        sent = self.new("sends", self.step, self._used(), self.selected if self.pe.last else None)
        sent.hops = self.trigger.hops + 1 if self.trigger else 1
        is_unused = self._ignored() and not self.pe.variable and self._used() == (self.taken,)
        sent.is_source = not (self.trigger or (self.step.has_state and not is_unused))
        self.worker.producer.send(topic, sent, seq, self._headers(header))

    def _feed_back(self, topic):
        if self.trigger.hops < MAX_HOPS:
            self._send(topic)

    def _headers(self, header):
        return ((stamp.HEADER, header),) if header and self.worker.is_captured else ()
