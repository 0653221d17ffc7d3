"""Gives the app's tables, in a replay process, the contents that a snapshot holds."""

import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import faust

from provenance_plugin.faust_private import replay
from provenance_plugin.formats import keys, objects
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.protocol import SAVED, Cell, Restore, TableChange
from provenance_plugin.replay.snapshot import Layer, Manifest, ReadChunk
from provenance_plugin.replay.tracked_dict import TrackedDict, encode_cell
from provenance_plugin.replay.worker.declare import Declaration, declarations


def find_class(module: str, name: str) -> type[Any]:
    """Only among modules that the app has imported."""
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = vars(found)[part]
    if not isinstance(found, type):
        raise LookupError(name)
    return found


def decode(data: bytes | None) -> Any:
    return None if data is None else objects.decode(data, find_class)


class RestoredPartition:
    """A RocksDB partition: a sorted layer, read where it is needed, and what has changed since."""

    def __init__(self, base: Layer | None, read: ReadChunk) -> None:
        index = snapshot.chunk_index(base, read) if base else []
        self.changes: dict[bytes, bytes | None] = {}
        self.touched: set[bytes] = set()
        self._firsts = [first for first, _ in index]
        self._chunk = lru_cache(maxsize=256)(
            lambda at: dict(snapshot.entries_in(read(index[at][1])))
        )

    def get(self, key: bytes) -> bytes | None:
        if key in self.changes:
            return self.changes[key]
        at = bisect_right(self._firsts, key)
        return self._chunk(at - 1).get(key) if at else None

    def put(self, key: bytes, value: bytes | None) -> None:
        self.changes[key] = value
        self.touched.add(key)

    def delete(self, key: bytes) -> None:
        self.put(key, None)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        merged: dict[bytes, bytes | None] = {}
        for at in range(len(self._firsts)):
            merged |= self._chunk(at)
        merged |= self.changes
        return ((key, value) for key, value in sorted(merged.items()) if value is not None)


class Windows:
    """Finds a window's key by the journal's spelling of it. Outside groups it has no other."""

    def __init__(self) -> None:
        self._keys: dict[tuple[str, bytes], Any] = {}
        self._spelled: set[tuple[str, Any]] = set()

    def find(self, table: Any, cell: bytes) -> Any:
        for key in replay.open_windows(table) if (table.name, cell) not in self._keys else ():
            if (table.name, key) not in self._spelled:
                self._spelled.add((table.name, key))
                stored = replay.stored_key(table, key)
                self._keys[table.name, keys.bounded(stored) if stored else keys.memory_key(key)] = (
                    key
                )
        return self._keys.get((table.name, cell))


class State:
    def __init__(self, app: faust.App, order: Restore, read: ReadChunk) -> None:
        self._app, self._read = app, read
        self._memory: dict[str, TrackedDict] = {}
        self._partitions: dict[tuple[str, int], RestoredPartition] = {}
        self._group = _group_of(app, order.pes)
        manifests = [Manifest.from_bytes(body) for body in order.manifests]
        bases = {(x.table, x.partition): x for m in manifests[:1] for x in m.layers}
        stores = dict(order.stores)
        for name in app.tables:
            self._open(name, stores.get(name, "memory"), bases)
        for number, manifest in enumerate(manifests):
            for layer in manifest.layers:
                if number or layer.table in self._memory:
                    for key, value in snapshot.layer_entries(layer, read):
                        self._write((layer.table, layer.partition, key), value)
        for name, partition, clock in manifests[-1].clocks if manifests else ():
            replay.window_clocks(app.tables[name])[partition] = clock
        self._is_saved = bool(manifests) and manifests[-1].saved is not None
        if self._is_saved:
            self._write((SAVED, -1, b""), b"".join(map(read, manifests[-1].saved or ())))
        for cell, value in order.patch:
            if cell[0] == SAVED or cell[0] in self._memory or cell[:2] in self._partitions:
                self._write(cell, value)
        self.touched()

    def touched(self) -> list[Cell]:
        cells: list[Cell] = [(SAVED, -1, b"")] if self._is_saved else []
        for name, tracked in self._memory.items():
            changed = tracked if tracked.overflowed else tracked.changed
            cells += [(name, -1, objects.encode(key)) for key in changed]
            tracked.changed, tracked.overflowed = {}, False
        for (name, number), partition in self._partitions.items():
            cells += [(name, number, key) for key in partition.touched]
            partition.touched = set()
        return cells

    def read(self, cell: Cell) -> bytes | None:
        name, number, key = cell
        if name == SAVED:
            return self._group.save() if self._group and self._group.save else None
        if name not in self._memory:
            return self._partition(name, number, None).get(key)
        tracked, decoded = self._memory[name], decode(key)
        return encode_cell(dict.get(tracked, decoded)) if decoded in tracked else None

    async def apply(self, change: TableChange) -> None:
        if change.table in self._app.tables:
            await replay.apply_change(self._app.tables[change.table], *change[1:])

    def _open(self, name: str, store: str, bases: dict[tuple[str, int], Layer]) -> None:
        table: Any = self._app.tables[name]
        if store == "rocksdb" and not isinstance(table, faust.SetTable):
            opened = [number for owner, number in bases if owner == name]
            replay.use_partitions(
                table, lambda at: self._partition(name, at, bases.get((name, at))), opened
            )
        else:
            replay.use_memory(table)
            table.data.data = self._memory[name] = TrackedDict({})

    def _partition(self, name: str, number: int, base: Layer | None) -> RestoredPartition:
        if (name, number) not in self._partitions:
            self._partitions[name, number] = RestoredPartition(base, self._read)
        return self._partitions[name, number]

    def _write(self, cell: Cell, value: bytes | None) -> None:
        name, number, key = cell
        if name == SAVED:
            if self._group is None or self._group.restore is None:
                raise LookupError("the group no longer has a restore")
            self._group.restore(value or b"")
        elif name not in self._memory:
            self._partition(name, number, None).put(key, value)
        elif value is None:
            self._memory[name].pop(decode(key), None)
        elif (sets := replay.set_manager(self._app.tables[name])) is not None:
            sets[decode(key)].sync_from_storage(decode(value))
        else:
            dict.__setitem__(self._memory[name], decode(key), decode(value))


def _group_of(app: faust.App, pes: Sequence[str]) -> Declaration | None:
    return next((group for group in declarations(app) if set(group.members) & set(pes)), None)
