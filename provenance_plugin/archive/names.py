"""The archive's numbers for names: hashes, so that every writer gives a name the same one."""

import json
import threading
from hashlib import blake2b
from itertools import count
from typing import Any

import numpy as np

from provenance_plugin.index.calls import add_usage
from provenance_plugin.index.catalog import Catalog, InputPort, Name, Names, Usage
from provenance_plugin.index.rows import NO_INTS, Ints

LEAST_ID = 1 << 61  # no run, offset or count is this large


def stable_id(table: int, name: object) -> int:
    digest = blake2b(json.dumps([table, name]).encode(), digest_size=8).digest()
    return int.from_bytes(digest) % LEAST_ID + LEAST_ID


class _StableNames(Names[Name]):
    def __init__(self, table: int) -> None:
        super().__init__()
        self._table, self._by_id = table, dict[int, Name]()

    def id(self, name: Name) -> int:
        if (number := self.ids.get(name)) is None:
            number = self.ids[name] = stable_id(self._table, name)
            self._by_id[number] = name
            self.names.append(name)
        return number

    def __getitem__(self, number: int) -> Name:
        return self._by_id[number]


def stable_catalog() -> Catalog:
    """For one part."""
    return Catalog(_StableNames)


class Translation:
    """From the archive's numbers to those of an index's catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._local: dict[int, int] = {}
        self._logs: list[int] = []  # the archive's number for each
        self._counts = [0] * len(catalog.tables())
        self._sorted = NO_INTS, NO_INTS
        self._lock = threading.Lock()

    def learn(self, tables: list[list[Any]]) -> dict[int, int]:
        """Adds a part's names to the catalog. Gives the numbers of all names."""
        catalog = self._catalog
        for (names, restore), found in zip(catalog.tables(), tables, strict=True):
            self._refresh()
            for name in map(restore, found):
                if isinstance(name, Usage):
                    links = (e.link for e in catalog.endpoints.names if e.system == name.system)
                    add_usage(catalog, name, next(links, ""))
                elif isinstance(name, InputPort) and name.log >= 0:
                    names.id(name._replace(log=self._local[name.log]))
                else:
                    names.id(name)
        self._refresh()
        return self._local

    def apply(self, values: Ints) -> None:
        """In place. What is no name's number stays as it is."""
        self._refresh()
        stable, local = self._sorted
        if len(at := np.flatnonzero(values >= LEAST_ID)) and len(stable):
            places = np.minimum(stable.searchsorted(values[at]), len(stable) - 1)
            values[at] = np.where(stable[places] == values[at], local[places], values[at])

    def _refresh(self) -> None:
        with self._lock:
            tables = [names for names, _ in self._catalog.tables()]
            # The last first, so that the log of every port that is counted is counted too.
            counts = [len(names.names) for names in reversed(tables)][::-1]
            if counts == self._counts:
                return
            for table, names, first, end in zip(count(), tables, self._counts, counts):
                for number, name in enumerate(names.names[first:end], first):
                    if isinstance(name, InputPort) and name.log >= 0:
                        name = name._replace(log=self._logs[name.log])
                    self._local[stable := stable_id(table, name)] = number
                    if names is self._catalog.logs:
                        self._logs.append(stable)
            self._counts = counts
            stable_ids, local = np.array(sorted(self._local.items())).T
            self._sorted = stable_ids.copy(), local.copy()
