"""An app's consumer group, with sticky assignment and no standbys."""

import itertools

from benchmarks.fleet.cluster import CHANGELOG, Cluster
from benchmarks.fleet.worker import TABLE, Store, Worker
from provenance_plugin.formats.topology import PE, Table, Topology

_REBALANCE_MS = 5000


def agent(name, reads, writes, *, has_table=False):
    tables = (TABLE,) if has_table else ()
    return PE(name, "agent", (reads,), (writes,), tables, is_fully_listed=True, hands_off=False)


class Group:
    def __init__(self, pes, partitions, workers, store, journal_format):
        tables = (Table(TABLE, store, CHANGELOG),) if any(pe.tables for pe in pes) else ()
        self.inputs = tuple(pe.inputs[0] for pe in pes)
        self.topology = Topology("app", "worker", tuple(pes), tables, self.inputs)
        topics = {*self.inputs, *(pe.outputs[0] for pe in pes), *(t.changelog for t in tables)}
        self.cluster = Cluster(sorted(topics), partitions)
        self.on_rocksdb = store == "rocksdb"
        self.format = journal_format
        self.committed = {}
        self.workers = {}  # by slot: a pod's name, which its volume keeps
        self.owners = dict.fromkeys(range(partitions))
        self._volumes = {}
        self._runs = itertools.count(1)
        self._generation = 0
        self._turns = itertools.count()
        for slot in range(workers):
            self.start(slot)
        self.rebalance()

    def start(self, slot):
        store = Store(f"pod-{slot}")
        if self.on_rocksdb:
            store = self._volumes.setdefault(slot, store)
        # Real runs' numbers are random, so these are not in order either.
        run = next(self._runs) * 0x9E3779B97F4B % 2**44
        self.workers[slot] = Worker(self, run, store)

    def rebalance(self):
        self._generation += 1
        held = {worker: list(worker.partitions) for worker in self.workers.values()}
        for worker in held:
            worker.revoke()
        for partition, owner in self.owners.items():
            if owner not in held:
                min(held.values(), key=len).append(partition)
        while len(max(held.values(), key=len)) > len(min(held.values(), key=len)) + 1:
            min(held.values(), key=len).append(max(held.values(), key=len).pop())
        self.cluster.now_ms += _REBALANCE_MS
        for worker, partitions in held.items():
            worker.assign(self._generation, sorted(partitions))
        for worker, partitions in held.items():
            worker.recover([p for p in partitions if self.owners[p] is not worker])
            self.owners |= dict.fromkeys(partitions, worker)

    def flush(self):
        for worker in self.workers.values():
            worker.flush()

    def commit(self):
        """All input so far is done. The next heartbeats say so, one of them with watermarks."""
        logs = self.cluster.logs
        self.committed |= {tp: len(log) for tp, log in logs.items() if tp[0] in self.inputs and log}
        self.cluster.now_ms += 2000
        workers = list(self.workers.values())
        workers[next(self._turns) % len(workers)].take_watermarks()
        self.flush()
