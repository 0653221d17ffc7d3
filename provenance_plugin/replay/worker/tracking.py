"""Notes which keys of a table change, and freezes its contents in a moment.

Freezing copies no values. What it returns is read later, a little at a time, and still gives the
table as it was.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Protocol
from weakref import WeakSet

from provenance_plugin.faust_private import hooks, replay
from provenance_plugin.formats.objects import UnsupportedError
from provenance_plugin.replay.snapshot import Entry
from provenance_plugin.replay.tracked_dict import MAX_CHANGED_KEYS, TrackedDict

_RESCUED_ENTRIES = 20_000


class Tracker(Protocol):
    overflowed: bool  # which keys have changed is no longer known

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        """Entries by partition: all of them, or those changed since the last call."""

    def applying(self, batch: list[Any]) -> None: ...


class _RocksScan:
    """A RocksDB iterator sees its database as it was. It also keeps that database locked."""

    def __init__(self, db: Any, keys: set[bytes] | None) -> None:
        self._entries: Iterator[Entry] | None = _read(db.iter(), keys)
        self._rescued: deque[Entry] = deque()
        self._is_cut = False

    def release(self) -> None:
        if self._entries is not None:
            self._rescued.extend(islice(self._entries, _RESCUED_ENTRIES))
            self._is_cut = next(self._entries, None) is not None
            self._entries = None

    def __iter__(self) -> Iterator[Entry]:
        while self._entries is not None and (entry := next(self._entries, None)):
            yield entry
        if self._is_cut:
            raise UnsupportedError("a partition that was closed before it had all been read")
        yield from self._rescued


def _read(cursor: Any, keys: set[bytes] | None) -> Iterator[Entry]:
    if keys is None:
        cursor.seek_to_first()
        while cursor.valid():
            if (key := cursor.key()) != replay.OFFSET_KEY:
                yield key, cursor.value()
            cursor.next()
    for key in sorted(keys or ()):
        cursor.seek(key)
        yield key, cursor.value() if cursor.valid() and cursor.key() == key else None
    cursor.status()


class RocksTracker:
    def __init__(self, store: Any) -> None:
        self.overflowed = False
        self._store = store
        self._changed: dict[int, set[bytes]] = defaultdict(set)
        self._cursors: dict[int, WeakSet[_RocksScan]] = defaultdict(WeakSet)
        replay.watch_writes(store, self._change)
        replay.watch_closing(store, self._release)

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        changed, self._changed, self.overflowed = self._changed, defaultdict(set), False
        active = set(hooks.open_partitions(self._store))
        frozen: dict[int, Iterable[Entry]] = {}
        for partition, db in hooks.databases(self._store):
            if partition in active and (whole or partition in changed):
                cursor = frozen[partition] = _RocksScan(db, None if whole else changed[partition])
                self._cursors[partition].add(cursor)
        return frozen

    def applying(self, batch: list[Any]) -> None:
        if self._store.table.is_global:  # any other gets only standby partitions, or recovers
            for event in batch:
                self._change(event.message.partition, event.message.key)

    def _change(self, partition: int, key: bytes) -> None:
        keys = self._changed[partition]
        keys.add(key)
        if len(keys) > MAX_CHANGED_KEYS:
            keys.clear()
            self.overflowed = True

    def _release(self, partition: int) -> None:
        for cursor in self._cursors.pop(partition, ()):
            cursor.release()


def track(table: Any) -> Tracker | None:
    """None for a store whose contents cannot be frozen."""
    kind = hooks.store_kind(table)
    if kind == "memory" or replay.set_manager(table) is not None:
        tracked = table.data.data = TrackedDict(table.data.data)
        return tracked
    return RocksTracker(table.data) if kind == "rocksdb" and table.data.use_rocksdict else None
