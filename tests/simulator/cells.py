"""What each cell has held, in the store of its present or last owner."""

from collections import defaultdict
from typing import Any, NamedTuple

from tests.simulator.tables import partition_of


class Held(NamedTuple):
    value: Any  # a fact, or None
    since_ms: int  # the later of the true time and the owner's


class Cells:
    def __init__(self):
        self._owners = {}
        self._histories = defaultdict(list)
        self._ownerless = set()  # written from several partitions, so no one store is the cell's

    def histories(self):
        """By app, table and key."""
        return {cell: held for cell, held in self._histories.items() if cell not in self._ownerless}

    def written(self, worker, table, partition, key, value):
        cell = worker.app.name, table, key
        if partition != partition_of(key):
            self._ownerless.add(cell)
        history = self._histories[cell]
        if not history:
            history.append(Held(None, 0))
        if self._owners.get((*cell[:2], partition)) is worker:
            history.append(_held(worker, value))

    def recovered(self, worker, table, partition):
        # A worker that was expelled before it recovered takes nothing from its successor.
        if worker.group.owners.get(partition, worker) is not worker:
            return
        self._owners[worker.app.name, table, partition] = worker
        cells = worker.tables.store(table, partition).cells
        for (app, name, key), history in self._histories.items():
            if (app, name, partition_of(key)) == (worker.app.name, table, partition):
                history.append(_held(worker, cells.get(key)))


def _held(worker, value):
    return Held(value, max(worker.scheduler.now_ms, worker.clock_ms()))
