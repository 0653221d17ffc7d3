"""A cluster with apps on it, and the verbs from which histories and scenarios are written."""

import random
from dataclasses import dataclass, field

from tests.simulator.cells import Cells
from tests.simulator.cluster import Cluster
from tests.simulator.group import Group
from tests.simulator.scheduler import START_MS, Scheduler
from tests.simulator.tables import key_of
from tests.simulator.taint import Facts
from tests.simulator.worker import Worker

# Longer than it takes the service to give up on a silent worker.
SILENCE_SECONDS = 35


@dataclass
class Conditions:
    """By default all is prompt, and nothing goes wrong unless a script says so."""

    partitions: int = 1
    journal_partitions: int = 1
    keys: int = 1  # in each partition
    delays_ms: tuple = (2,)  # of a fetch, a send, an acknowledgement or a table's recovery
    commit_ms: int = 2800
    republish_ms: int = 600_000
    budget_bytes: int = 64 << 20
    revoke_commits: float = 1.0  # the chance that a worker commits before it rejoins
    reshuffle: float = 0.0  # that a partition moves though it need not
    cross_keys: float = 0.0  # that a step uses another partition's key in a memory table
    chances: dict = field(default_factory=dict)  # of `retry` and `late_positions`


class World:
    def __init__(self, *apps, seed=0, **conditions):
        self.apps, self.conditions = apps, Conditions(**conditions)
        self.rng, self.scheduler = random.Random(seed), Scheduler()
        self.facts, self.cells = Facts(self.scheduler), Cells()
        topics = {topic for app in apps for topic in app.topics}
        count = self.conditions.partitions
        self.cluster = Cluster(self.scheduler, self.facts, topics, count, self._appended)
        self.groups = {app.name: Group(self, app) for app in apps}
        self.stores, self.calls = {}, []
        self.workers = []  # the dead too
        self.bare_copies = set()  # the addresses of a retry's first copies that have no stamp
        self.is_settling = self.is_settled = False

    @property
    def now_ms(self):
        return self.scheduler.now_ms

    def running(self, app=None):
        return [
            worker
            for worker in self.workers
            if worker.is_alive and not worker.is_stopping and app in (None, worker.app)
        ]

    def happens(self, fault):
        chance = self.conditions.chances.get(fault)
        return bool(chance) and not self.is_settling and self.rng.random() < chance

    def run(self, seconds):
        self.scheduler.run(round(seconds * 1000))

    def start(self, app=None, *, folders_of=None, is_captured=True, skew_seconds=0):
        assert not (folders_of and folders_of.is_alive), "RocksDB locks its folder"
        app, name = app or self.apps[0], f"w{len(self.workers)}"
        disk = folders_of.tables.disk if folders_of else {}
        skew_ms = round(skew_seconds * 1000)
        worker = Worker(self, app, name, disk=disk, is_captured=is_captured, skew_ms=skew_ms)
        notes = [
            f"run {worker.capture.recorder.run:011x}" if is_captured else "WITHOUT CAPTURE",
            f"clock {skew_seconds:+.1f} s" * bool(skew_ms),
            f"folders of {folders_of.name}" if folders_of else "",
        ]
        worker.log(f"of {app.name} starts: {', '.join(filter(None, notes))}")
        self.workers.append(worker)
        return worker

    def feed(self, topic, partition=0, key=0, value=b"1"):
        """A record from a producer that is no part of any app."""
        fact = self.cluster.append(topic, partition, key_of(partition, key), value=value)
        self.scheduler.log(f"a foreign producer appends {fact}" + f" {value}" * (value != b"1"))
        return fact

    def add_partition(self, noticed_within=4.0):
        self.cluster.partition_count += 1
        self.scheduler.log(f"every topic gets partition {self.cluster.partition_count - 1}")
        for worker in self.running():
            wait = self.rng.uniform(noticed_within / 4, noticed_within)
            worker.call(round(wait * 1000), worker.notice_partitions)

    def elect(self, topic, partition, end=None):
        self.cluster.elect(topic, partition, end)
        cut = "" if end is None else f", and is TRUNCATED to {end} records"
        epoch = self.cluster.epochs[topic, partition]
        self.scheduler.log(f"{topic}:{partition} gets leader epoch {epoch}{cut}")

    def expire_journal(self, before_ms):
        self.cluster.expire_journal(before_ms)
        self.scheduler.log(f"the journal now starts at {self.cluster.journal_starts}")

    def drain(self):
        """Runs until every running worker has done all that there is to do."""
        for _ in range(6000):
            self.run(0.1)
            busy = any(g.is_rebalancing or self._has_dead_member(g) for g in self.groups.values())
            if not busy and all(w.is_idle for w in self.workers if w.is_alive):
                return
        raise AssertionError(f"The simulation does not come to rest.\n{self.story()}")

    def settle(self, *, stops=True):
        """Mends everything and lets captured workers finish, so that nothing is left pending."""
        self.is_settling = True
        self.scheduler.log("all is mended")
        for worker in self.running():
            worker.kill_within(None)
            worker.reconnect()
            worker.set_journal()
            worker.notice_partitions()
            if not worker.is_captured:
                worker.stop()
        for app in self.apps:
            if not self.running(app):
                self.start(app)
        self.drain()
        for group in self.groups.values():
            if len(group.owners) < self.cluster.partition_count:
                group.rebalance()
        self.drain()
        for worker in self.running() if stops else ():
            worker.stop()
        self.run(SILENCE_SECONDS)
        self.is_settled = True

    def story(self):
        lines = [*map(str, self.apps), str(self.conditions)]
        lines += [f"{(at - START_MS) / 1000:8.3f} {text}" for at, text in self.scheduler.events]
        return "\n".join([*lines, f"Times are seconds after {START_MS} ms."])

    def _has_dead_member(self, group):
        return any(not member.is_alive for member in group.members)

    def _appended(self, topic, partition):
        for worker in self.workers:
            if worker.is_alive and topic in worker.app.topics:
                worker.wake()
