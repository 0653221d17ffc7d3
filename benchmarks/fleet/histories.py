"""The histories, each with the questions to ask of it and their true answers."""

import random
from typing import NamedTuple

from benchmarks.fleet.cluster import Cluster
from benchmarks.fleet.group import Group, agent
from benchmarks.fleet.worker import TABLE

_ROUNDS_A_DAY = 3
_STEPS_A_BATCH = 60  # a round trip through Kafka takes 5 ms, and capture flushes every 300


class Question(NamedTuple):
    title: str
    kind: str
    address: tuple | None
    fields: dict
    true: set


class History(NamedTuple):
    cluster: Cluster
    questions: list[Question]


def _why(cluster, title, address):
    return Question(f"why, {title}", "why", address, {}, cluster.sources(address))


def _why_table(group, title, partition, key):
    true = group.cluster.sources(group.owners[partition].store.cells[f'"{key}"'.encode()])
    return Question(f"why --table, {title}", "why", None, {"table": TABLE, "key": key}, true)


def _impact(cluster, title, address):
    return Question(f"impact, {title}", "impact", address, {}, cluster.derived(address))


class _Fleet:
    """`counts[key] += 1; send(counts[key])` in one agent, and `send(f(value))` in another.

    A round is one record on each partition of both inputs. Heartbeats, republishing and periodic
    watermarks are thinned to those around the rounds and the deploys.
    """

    def __init__(self, workers, partitions, store, journal_format):
        pes = [agent("count", "events", "totals", has_table=True), agent("map", "raw", "mapped")]
        self.group = Group(pes, partitions, workers, store, journal_format)
        self.cluster = self.group.cluster

    def round(self, victim=None):
        """The victim's steps reach Kafka, but not the journal, and its successors repeat them."""
        group = self.group
        group.flush()
        inputs = {p: [self.cluster.append(t, p) for t in group.inputs] for p in group.owners}
        for partition, records in inputs.items():
            self._process(partition, *records)
        if victim is not None:
            dead = group.workers.pop(victim)
            group.flush()
            self.cluster.now_ms += 45_000  # its session times out
            group.flush()
            group.rebalance()
            for partition in dead.partitions:
                self._process(partition, *inputs[partition])
        group.flush()
        group.commit()
        if victim is not None:
            group.start(victim)
            group.rebalance()

    def deploy(self):
        group = self.group
        for worker in group.workers.values():
            worker.republish()
        slots = sorted(group.workers)
        for slot in slots:
            group.workers.pop(slot).stop()
            group.rebalance()
            group.start(slot)
            group.rebalance()
            if slot == slots[len(slots) // 2]:
                self.round()

    def latest(self, topic):
        return topic, 0, len(self.cluster.logs[topic, 0]) - 1

    def _process(self, partition, event, raw):
        worker, key = self.group.owners[partition], b'"k%d"' % partition
        step = worker.begin("count", event)
        worker.write(step, partition, key, [event], adding=True)
        worker.send(step, "totals", partition, [event, *worker.read(step, partition, key)])
        worker.send(worker.begin("map", raw), "mapped", partition, [raw])


def deploys(workers, partitions, days, crashes, store, journal_format):
    fleet, chance = _Fleet(workers, partitions, store, journal_format), random.Random(1)
    group, cluster = fleet.group, fleet.cluster
    fleet.round()
    before = fleet.latest("events"), fleet.latest("totals")
    for _ in range(days):
        before = fleet.latest("events"), fleet.latest("totals")
        fleet.deploy()
        for crash in range(crashes):
            # Each day's first crash is of the worker that the questions are about.
            owner = next(slot for slot, w in group.workers.items() if w is group.owners[0])
            fleet.round(victim=chance.randrange(workers) if crash else owner)
        for _ in range(_ROUNDS_A_DAY):
            cluster.now_ms += 86_400_000 // _ROUNDS_A_DAY
            fleet.round()
    questions = [
        _why(cluster, "newest", fleet.latest("totals")),
        _why(cluster, "stateless", fleet.latest("mapped")),
        _why(cluster, "before the last deploy", before[1]),
        _why(cluster, "oldest", ("totals", 0, 0)),
        _why_table(group, "newest", 0, "k0"),
        _impact(cluster, "newest", fleet.latest("events")),
        _impact(cluster, "stateless", fleet.latest("raw")),
        _impact(cluster, "stateless, oldest", ("raw", 0, 0)),
        _impact(cluster, "before the last deploy", before[0]),
        _impact(cluster, "oldest", ("events", 0, 0)),
    ]
    return History(cluster, questions)


def _tick(group, number):
    group.cluster.now_ms += 5
    if number % _STEPS_A_BATCH == 0:
        group.flush()


def _both_ends(group, first, last):
    group.flush()
    group.commit()
    cluster = group.cluster
    return History(cluster, [_why(cluster, "last", last), _impact(cluster, "first", first)])


def two_cells(steps, store, journal_format):
    """`counts[a] = counts[b] + value; send(...)`, where a and b change places at each step."""
    group = Group([agent("swap", "events", "totals", has_table=True)], 1, 1, store, journal_format)
    worker, keys = group.owners[0], (b'"a"', b'"b"')
    for number in range(steps):
        _tick(group, number)
        event = group.cluster.append("events", 0)
        step = worker.begin("swap", event)
        parents = [event, *worker.read(step, 0, keys[number % 2])]
        worker.write(step, 0, keys[1 - number % 2], parents)
        last = worker.send(step, "totals", 0, parents)
    return _both_ends(group, ("events", 0, 0), last)


def feedback(steps, workers, journal_format):
    """An agent sends to its own input, and to the next worker's partition of it."""
    pes = [agent("start", "events", "loop"), agent("again", "loop", "loop")]
    group = Group(pes, workers, workers, "memory", journal_format)
    first, worker = group.cluster.append("events", 0), group.owners[0]
    last = worker.send(worker.begin("start", first), "loop", 0, [first])
    for number in range(1, steps):
        _tick(group, number)
        worker = group.owners[last[1]]
        last = worker.send(worker.begin("again", last), "loop", (last[1] + 1) % workers, [last])
    group.owners[last[1]].begin("again", last)
    return _both_ends(group, first, last)
