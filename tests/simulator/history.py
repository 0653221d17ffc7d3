"""Draws a history from a seed: short, and dense in whichever faults the seed turns on."""

import random

from tests.simulator.app import App, random_apps, with_flow
from tests.simulator.calls import with_calls
from tests.simulator.scheduler import START_MS
from tests.simulator.worker import UNDECODABLE
from tests.simulator.world import World

# A history's class is that of its worst fault. A calm one has only restarts and rebalances.
CLASSES = {
    "harmless": ("skew", "retry", "group_reset", "new_partition", "late_positions", "undecodable"),
    "lossy": ("kill", "zombie", "outage", "shed"),
    "blind": ("uncaptured", "truncation", "expiry", "foreign", "unlisted"),
}
FAULTS = tuple(fault for faults in CLASSES.values() for fault in faults)
# No seed draws these, so that each keeps its history. They are played where they are named.
NAMED_FAULTS = ("oversize",)
MAX_WORKERS = 8
_EVENTS = ("kill", "zombie", "outage", "shed", "group_reset", "new_partition", "truncation")
_RETENTION_MS = 8000
_BESIDE_RESETS = {
    "uncaptured": 0.45,
    "kill": 0.5,
    "zombie": 0.25,
    "shed": 0.1,
    "late_positions": 0.15,
    "expiry": 0.05,
    "skew": 0.1,
}


def random_faults(rng):
    luck = rng.random()
    if luck < 0.1:
        return set()
    if luck < 0.4:
        return {rng.choice((*FAULTS, "kill", "kill", "zombie"))}
    pool = FAULTS if luck < 0.7 else (*CLASSES["harmless"], *CLASSES["lossy"])
    return {*rng.sample(pool, rng.randint(2, 6)), *["kill"] * (rng.random() < 0.5)}


def _changed(app, change, rng):
    pes = [change(pe, rng) for pe in app.pes]
    return App(app.name, pes, app.store, app.global_tables, app.has_standbys)


class History:
    def __init__(self, seed, faults=None, *, has_calls=False):
        self.rng = rng = random.Random(f"history {seed}")
        drawn = random_faults(rng)
        self.faults = faults = drawn if faults is None else set(faults)
        self.kind = ["calm", *(name for name, its in CLASSES.items() if faults & set(its))][-1]
        # A buffer is a key's last few inputs only while every write reaches the changelog in turn.
        may_buffer = not faults & {"kill", "zombie", "truncation"}
        apps = random_apps(rng, may_buffer=may_buffer, may_be_unlisted="unlisted" in faults)
        if has_calls:
            apps = [_changed(a, with_calls, random.Random(f"calls {seed} {a.name}")) for a in apps]
        if (flows := random.Random(f"flow {seed}")).random() < 0.5:
            apps = [_changed(app, with_flow, flows) for app in apps]
        chances = {"retry": 0.12, "late_positions": 0.6, "oversize": 0.3}
        chances = {fault: chance for fault, chance in chances.items() if fault in faults}
        self.world = World(
            *apps,
            seed=seed,
            partitions=rng.randint(1, 4),
            journal_partitions=rng.randint(1, 2),
            keys=rng.randint(1, 2),
            delays_ms=rng.choice(((1, 3, 8), (2, 10, 40), (2, 20, 250))),
            commit_ms=rng.choice((700, 2800)),
            republish_ms=_RETENTION_MS // 4 if "expiry" in faults else 600_000,
            budget_bytes=rng.choice((2000, 5000)) if "shed" in faults else 64 << 20,
            revoke_commits=rng.choice((0.3, 0.9)),
            reshuffle=rng.choice((0.0, 0.5)),
            cross_keys=rng.choice((0.0, 0.0, 0.2)),
            chances=chances | ({"alias": 0.15} if has_calls else {}),
        )
        written = {topic for app in apps for topic in app.outputs}
        self.sources = [topic for topic in apps[0].inputs if topic not in written]
        self.shared = sorted(written) if "foreign" in faults else []

    def play(self):
        """Yields at moments when questions can be asked. The last is once all has settled."""
        rng, world = self.rng, self.world
        for app in world.apps:
            count = rng.choice((*[1, 2] * 7, 1, 1, 3, 3, 4, rng.randint(5, MAX_WORKERS)))
            for _ in range(count if len(world.apps) == 1 else min(count, MAX_WORKERS // 2)):
                self._start(app)
        self._feed(rng.randint(0, 2))
        world.run(rng.uniform(0.5, 1.5))
        events = [fault for fault in _EVENTS if fault in self.faults]
        rounds = rng.choice((2, 2, 3))
        asked = rng.sample(range(rounds), 2)
        for number in range(rounds):
            self._feed(rng.randint(1, 3))
            event = rng.choice(events) if events and rng.random() < 0.8 else "deploy"
            getattr(self, f"_{event}")(rng.choice(world.apps))
            self._feed(rng.randint(0, 2))
            world.run(rng.choice((0.05, 0.4, 1.5, 3.6)))
            if number in asked:
                self._expire(world.now_ms, 0.3)
                yield
        self._feed(rng.randint(0, 2))
        world.run(rng.uniform(0, 2))
        mended_ms = world.now_ms
        world.settle(stops=rng.random() < 0.95)
        self._expire(mended_ms + _RETENTION_MS // 2, 1)
        yield

    def played(self):
        for _ in self.play():
            pass
        return self.world

    def _feed(self, count):
        rng, world = self.rng, self.world
        for _ in range(count):
            topic = rng.choice(self.shared if self.shared and rng.random() < 0.3 else self.sources)
            is_bad = "undecodable" in self.faults and rng.random() < 0.2
            partition = rng.randrange(world.cluster.partition_count)
            key = rng.randrange(world.conditions.keys)
            world.feed(topic, partition, key, UNDECODABLE if is_bad else b"1")
            world.run(rng.choice((0.001, 0.02, 0.1, 0.3)))

    def _expire(self, now_ms, chance):
        if "expiry" in self.faults and self.rng.random() < chance:
            self.world.expire_journal(self.rng.randint(START_MS, max(START_MS, now_ms - 4000)))

    def _later(self, low, high, function, *args):
        def unless_mended():
            if not self.world.is_settling:
                function(*args)

        self.world.scheduler.call(round(self.rng.uniform(low, high) * 1000), unless_mended)

    def _start(self, app):
        rng, world = self.rng, self.world
        if len(world.running()) >= MAX_WORKERS:
            return
        busy = [id(worker.tables.disk) for worker in world.workers if worker.is_alive]
        left = [w for w in world.workers if w.app is app and id(w.tables.disk) not in busy]
        is_skewed = "skew" in self.faults and rng.random() < 0.7
        worker = world.start(
            app,
            folders_of=rng.choice(left[-2:]) if left and rng.random() < 0.7 else None,
            is_captured=not ("uncaptured" in self.faults and rng.random() < 0.35),
            skew_seconds=rng.uniform(-1, 1) * rng.choice((2, 60, 300)) if is_skewed else 0,
        )
        if "outage" in self.faults and rng.random() < 0.15:
            self._lose_journal(worker)
        if "kill" in self.faults and rng.random() < 0.15:
            worker.kill_within(rng.randrange(8))
            self._later(1, 3, self._start, app)

    def _pick(self, app):
        running = self.world.running(app)
        owners = [worker for worker in running if worker.partitions]
        if not running:
            self._start(app)
            return None
        return self.rng.choice(owners if owners and self.rng.random() < 0.8 else running)

    def _replace(self, app):
        if not self.world.running(app) or self.rng.random() < 0.7:
            self._later(0.1, 1.5, self._start, app)

    def _deploy(self, app):
        if self.rng.random() < 0.3:
            self._start(app)
        elif worker := self._pick(app):
            worker.stop()
            self._replace(app)

    def _kill(self, app):
        rng = self.rng
        if worker := self._pick(app):
            if rng.random() < 0.2:  # in a rebalance
                self._start(app)
                self._later(0.2, 0.9, worker.kill)
            elif rng.random() < 0.6:
                worker.kill_within(rng.randrange(12))
                self._later(0.5, 1, worker.kill)
            else:
                worker.kill()
            self._later(0.6, 1, self._replace, app)

    def _zombie(self, app):
        rng = self.rng
        if not (worker := self._pick(app)):
            return
        worker.cut_off(rng.choice((0, 0, 3500)))
        if rng.random() < 0.4:
            worker.set_journal(is_down=True)
        self._later(4, 7, rng.choice((worker.kill, worker.stop, worker.reconnect)))
        if len(self.world.running(app)) == 1:
            self._start(app)
        self._feed(1)
        self.world.run(rng.uniform(2.8, 4))
        self._feed(2)

    def _lose_journal(self, worker):
        if self.rng.random() < 0.7:
            worker.set_journal(is_down=True)
        else:
            worker.set_journal(latency_ms=self.rng.randint(400, 2000))
        self._later(1, 8, worker.set_journal)

    def _outage(self, app):
        if worker := self._pick(app):
            self._lose_journal(worker)
            self._feed(2)
            if self.rng.random() < 0.5:
                (self._kill if "kill" in self.faults else self._deploy)(app)

    def _shed(self, app):
        if worker := self._pick(app):
            worker.set_journal(is_down=True)
            self._later(1, 2.5, worker.set_journal)
            self.world.run(0.4)
            self._feed(3)

    def _group_reset(self, app):
        world, group = self.world, self.world.groups[app.name]
        for _ in range(200):
            for worker in world.running(app):
                is_killed = "kill" in self.faults and self.rng.random() < 0.3
                (worker.kill if is_killed else worker.stop)()
            world.run(0.2)
            if not group.members:
                group.delete()
                break
        for _ in range(self.rng.randint(1, 2)):
            self._start(app)

    def _new_partition(self, app):
        self.world.add_partition()
        self.world.feed(self.rng.choice(self.sources), self.world.cluster.partition_count - 1)

    def _truncation(self, app):
        rng, cluster = self.rng, self.world.cluster
        filled = [tp for tp in cluster.partitions([*app.inputs, *app.outputs]) if cluster.end(*tp)]
        if not filled:
            return
        self.world.elect(*rng.choice(filled))
        self._feed(1)
        topic, partition = rng.choice(filled)
        self.world.elect(
            topic, partition, max(0, cluster.end(topic, partition) - rng.randint(1, 3))
        )
        for _ in range(rng.randint(0, 3) if topic in self.sources else 0):
            self.world.feed(topic, partition)
        if rng.random() < 0.4:
            self._deploy(app)


class ResetHistory(History):
    """Dense in deleted groups and late journals, which put the order of runs in doubt."""

    def __init__(self, seed, faults=None, *, has_calls=False):
        self._luck = luck = random.Random(f"dense {seed}")
        drawn = {fault for fault, chance in _BESIDE_RESETS.items() if luck.random() < chance}
        faults = {"group_reset", "outage", *(drawn if faults is None else faults)}
        super().__init__(seed, faults, has_calls=has_calls)

    def _start(self, app):
        count = len(self.world.workers)
        super()._start(app)
        if len(self.world.workers) > count and self._luck.random() < 0.3:
            self._lose_journal(self.world.workers[-1])

    def _outage(self, app):
        super()._outage(app)
        if self._luck.random() < 0.5:
            self._group_reset(app)
