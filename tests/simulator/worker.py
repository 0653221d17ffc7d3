"""One life of a Faust worker: it joins, recovers, consumes and commits, and may fail anywhere."""

from collections import defaultdict, deque

from provenance_plugin.formats import ops
from provenance_plugin.formats.ops import Port
from tests.simulator.capture import Capture
from tests.simulator.producer import Producer
from tests.simulator.scheduler import KilledError, as_process
from tests.simulator.steps import Activation
from tests.simulator.tables import Store, Tables

UNDECODABLE = b"\xff"
_TIMER_TICKS = 3


class Worker:
    def __init__(self, world, app, name, *, disk, is_captured, skew_ms):
        self.world, self.app, self.name, self.rng = world, app, name, world.rng
        self.group, self.scheduler = world.groups[app.name], world.scheduler
        self.is_captured, self.skew_ms = is_captured, skew_ms
        self.is_alive, self.is_stopping, self.is_closed = True, False, False
        self.is_joining = self.is_flowing = self.is_cut_off = self._is_fetching = False
        self._has_lost_session = False
        self.frozen_until, self._fuse, self._is_revoked = 0, None, False
        self.generation, self.partitions, self._turn = -1, [], 0
        self.partition_count = world.cluster.partition_count  # as far as it has noticed
        self.positions, self.committed, self.committed_before = {}, {}, {}
        self._unfinished, self._queues, self._busy = {}, defaultdict(deque), defaultdict(int)
        self._timers = [pe for pe in app.pes if not pe.source]
        self.variables, self.tables = Store(), Tables(self, disk)
        self.producer = Producer(self)
        self.capture = Capture(self, self.rng.randrange(1, 2**44))
        if is_captured:
            self.capture.start()
        self.spawn(self._rejoin(), self.rng.randint(20, 400))
        self.spawn(self._commit_often())

    def spawn(self, process, after_ms=0):
        self.scheduler.spawn(process, after_ms, self)

    def call(self, after_ms, function, *args):
        self.spawn(as_process(function, *args), after_ms)

    def log(self, text):
        self.scheduler.log(f"{self.name} {text}")

    def clock_ms(self):
        return self.scheduler.now_ms + self.skew_ms

    @property
    def is_idle(self):
        cluster = self.world.cluster
        return (
            self.is_flowing
            and self.group.is_current(self)
            and not (self.producer.queues or self.capture.open_steps or any(self._busy.values()))
            and all(at >= cluster.end(*tp) for tp, at in self.positions.items())
        )

    # What can be done to it.

    def kill(self):
        if self.is_alive:
            self.log(f"is killed, in batch {self.capture.batch}")
            self.is_alive = False
            self.group.miss_heartbeats(self)

    def kill_within(self, points):
        """Dies at one of the next points where it can: within a step, a send or a recovery."""
        self._fuse = points

    def may_die(self):
        if self._fuse is not None:
            self._fuse -= 1
            if self._fuse < 0:
                self.kill()
                raise KilledError

    def stop(self):
        if self.is_alive and not self.is_stopping:
            self.log("is told to stop")
            self.is_stopping = True
            self.spawn(self._stop())

    def cut_off(self, frozen_ms=0):
        """It loses the coordinator, and goes on as a zombie. It may first stand still."""
        self.log(f"loses the coordinator, frozen for {frozen_ms} ms")
        self.is_cut_off, self.frozen_until = True, self.scheduler.now_ms + frozen_ms
        self.group.miss_heartbeats(self)

    def reconnect(self):
        if self.is_cut_off:
            self.log("finds the coordinator")
            self.is_cut_off = False
            self.call(1, self.heartbeat)

    def set_journal(self, *, is_down=False, latency_ms=4):
        sender = self.capture.sender
        if (is_down, latency_ms) != (sender.is_down, sender.latency_ms):
            self.log("loses the journal" if is_down else f"reaches the journal in {latency_ms} ms")
        sender.is_down, sender.latency_ms = is_down, latency_ms

    def notice_partitions(self):
        if self.partition_count < self.world.cluster.partition_count:
            self.log("notices the new partitions")
            self.partition_count = self.world.cluster.partition_count
            if self.group.members[:1] == [self]:
                self._start_rejoining()

    # The group.

    def heartbeat(self):
        if self.group.is_rebalancing or not self.group.is_current(self):
            self._start_rejoining()

    def check_ownership(self, step):
        owners, step.is_zombie = self.group.owners, self._has_lost_session
        if not self.is_captured and any(owners.get(p, self) is not self for p in self.partitions):
            step.broke.add("b")

    def lose_session(self):
        """The latest that a worker's last heartbeat could let it believe that it is a member."""
        self.capture.evidence.member_until_ms, self._has_lost_session = self.clock_ms(), True

    def _start_rejoining(self):
        if not self.is_cut_off:
            self.spawn(self._rejoin())

    def _rejoin(self):
        if self._is_revoked or self.is_stopping:
            return
        self.capture.membership.joining()
        yield from self._revoke(commits=self.rng.random() < self.world.conditions.revoke_commits)
        self.is_joining = True
        while self.is_cut_off:
            yield 100
        if not self.is_stopping:
            self.group.join(self)

    def _revoke(self, *, commits):
        self._turn += 1
        self._is_revoked, self.is_flowing = True, False
        self._queues.clear()
        while any(self._busy.values()):
            yield 10
        yield from self._commit() if commits else self.producer.flush()

    def take_assignment(self, generation, held, copied, others):
        if self.is_stopping:
            return
        self.may_die()
        self.generation, self.partitions, self.is_joining = generation, held, False
        self.positions, self._unfinished = {}, {}
        self.committed = {tp: at for tp, at in self.committed.items() if tp[1] in held}
        self.partition_count = max(self.partition_count, len(held) + len(others))
        self._is_revoked, turn = False, self._turn
        if self.group.is_current(self):
            self.capture.evidence.member_until_ms = 0
        self.capture.membership.assigned(generation, held)
        self.tables.assign(held, copied, others)
        self.call(self.rng.randint(5, 500), self.heartbeat)
        for name in [*self.tables.named("active"), None]:
            yield self.rng.choice(self.world.conditions.delays_ms)
            if self._turn != turn:
                return
            if name:
                self.tables.catch_up(*name)
                self.world.cells.recovered(self, *name)
        self.tables.drop_inactive()
        self._resume()

    def _resume(self):
        group = self.group
        held = [(topic, p) for topic in self.app.inputs for p in self.partitions]
        self.committed = {tp: group.committed[tp] for tp in held if tp in group.committed}
        self.committed_before = dict(group.highest_committed)
        self.positions = {tp: self.committed.get(tp, 0) for tp in held}
        self._unfinished = {tp: {} for tp in held}
        self.is_flowing = True
        self.capture.membership.committed(self.committed)
        self.capture.membership.recovered()
        self.log(f"is ready in generation {self.generation}, at {self.positions}")
        while self._timers:
            self.spawn(self._tick(self._timers.pop()))
        self.wake()

    def _commit_often(self):
        while True:
            yield self.world.conditions.commit_ms
            if self.is_flowing:
                yield from self._commit()

    def _commit(self):
        generation = self.generation
        done = {tp: min(self._unfinished[tp], default=at) for tp, at in self.positions.items()}
        offsets = {tp: at for tp, at in done.items() if at > self.committed.get(tp, 0)}
        yield from self.producer.flush()
        offsets = {tp: at for tp, at in offsets.items() if at > self.committed.get(tp, 0)}
        if offsets and generation == self.generation and self.group.commit(self, offsets):
            self.log(f"commits {offsets}")
            self.may_die()
            self.committed |= offsets
            self.capture.membership.committed(offsets)

    def _stop(self):
        yield from self._revoke(commits=True)
        while self.capture.open_steps or self.producer.queues:
            yield 10
        if self.is_cut_off:
            self.group.miss_heartbeats(self)
        else:
            self.group.leave(self)
        yield self.rng.randint(1, 100)
        self.may_die()
        self.is_closed = True
        if self.is_captured:
            yield from self.capture.close()
        self.log("has stopped")
        self.is_alive = False

    # Records.

    def wake(self):
        if self.is_flowing and not self._is_fetching:
            self._is_fetching = True
            self.call(self.rng.choice(self.world.conditions.delays_ms), self._fetch)

    def _fetch(self):
        self._is_fetching = False
        if not self.is_flowing:
            return
        for name in self.tables.named("standby"):
            self.tables.catch_up(*name)
        # After a truncation, Faust drops what comes before the offset that it had reached.
        for tp, at in self.positions.items():
            for fact in self.world.cluster.logs[tp][at:]:
                self._deliver(tp, fact)

    def _deliver(self, tp, fact):
        offset, recorder = fact.record.offset, self.capture.recorder
        self.positions[tp] = offset + 1
        self.capture.sender.fetched(fact)
        if fact.record.value == UNDECODABLE:
            recorder.begin(recorder.port(Port("", *tp, ops.UNDECODABLE)), offset)
            return
        readers = [pe for pe in self.app.pes if pe.source == tp[0]]
        self._unfinished[tp][offset] = len(readers)
        for pe in readers:
            self._queues[pe.name].append(fact)
            if self._busy[pe.name] < pe.concurrency:
                self._busy[pe.name] += 1
                self.spawn(self._consume(pe), self.rng.choice(self.world.conditions.delays_ms))

    def _consume(self, pe):
        while self._queues[pe.name]:
            fact = self._queues[pe.name].popleft()
            yield from Activation(self, pe, fact).run()
            unfinished = self._unfinished[fact.record[:2]]
            unfinished[fact.record.offset] -= 1
            if not unfinished[fact.record.offset]:
                del unfinished[fact.record.offset]
            yield self.rng.randint(1, 30)
        self._busy[pe.name] -= 1

    def _tick(self, pe):
        for _ in range(_TIMER_TICKS):
            yield self.rng.randint(300, 4000)
            if self.is_stopping or self.world.is_settling:
                return
            yield from Activation(self, pe, None).run()
