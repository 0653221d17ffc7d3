"""Notes which keys of a table change, and freezes its contents in a moment.

Freezing copies no values. What it returns is read later, a little at a time, and still gives the
table as it was.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Protocol
from weakref import WeakSet

from faust.tables.sets import ChangeloggedSet

from provenance_plugin.faust_private import hooks, replay
from provenance_plugin.replay import objects
from provenance_plugin.replay.objects import SCALARS, UnsupportedError
from provenance_plugin.replay.snapshot import Entry

MAX_CHANGED_KEYS = 200_000
_RESCUED_ENTRIES = 20_000
_ABSENT = object()


class Tracker(Protocol):
    overflowed: bool  # which keys have changed is no longer known

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        """Entries by partition: all of them, or those changed since the last call."""

    def applying(self, batch: list[Any]) -> None: ...


def encode_cell(value: Any) -> bytes:
    return objects.encode(value.data if isinstance(value, ChangeloggedSet) else value)


class _Frozen:
    """A shallow copy. A value that the app is about to get hold of is encoded first."""

    def __init__(self, contents: dict[Any, Any], moved: set[Any]) -> None:
        self._contents, self._moved = contents, moved
        self._encoded: dict[Any, bytes | UnsupportedError] = {}

    def preserve(self, key: Any) -> None:
        value = self._contents.get(key, _ABSENT)
        if value is not _ABSENT and key not in self._encoded:
            try:
                self._encoded[key] = encode_cell(value)
            except UnsupportedError as error:
                self._encoded[key] = error

    def __iter__(self) -> Iterator[Entry]:
        for key, value in self._contents.items():
            spelled = objects.encode(key)
            if value is _ABSENT or key in self._moved:
                yield spelled, None  # so that a key that came back goes to the end, as it did
            if value is not _ABSENT:
                encoded = self._encoded.get(key) or encode_cell(value)
                if isinstance(encoded, UnsupportedError):
                    raise encoded
                yield spelled, encoded
        self._contents = {}


class TrackedDict(dict[Any, Any]):
    """Stands in for the memory store's dict. Whoever gets a mutable value may change it."""

    def __init__(self, contents: dict[Any, Any]) -> None:
        super().__init__(contents)
        self.overflowed = False
        self.changed: dict[Any, bool] = {}  # whether the key is new, in the order of insertion
        self._unread: WeakSet[_Frozen] = WeakSet()

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        changed, self.changed, self.overflowed = self.changed, {}, False
        if whole:
            frozen = _Frozen(dict.copy(self), set())
        else:
            contents = {key: dict.get(self, key, _ABSENT) for key in changed}
            frozen = _Frozen(contents, {key for key, is_new in changed.items() if is_new})
        self._unread.add(frozen)
        return {-1: frozen}

    def applying(self, batch: list[Any]) -> None:
        """The store applies a changelog through this dict's own methods."""

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if type(value) not in SCALARS:
            self._lend(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self:
            self.changed.pop(key, None)
            self.changed[key] = True
        self._change(key)
        super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self._change(key)

    def pop(self, key: Any, *default: Any) -> Any:
        self._lend(key)
        return super().pop(key, *default)

    def update(self, *args: Any, **named: Any) -> None:
        for key, value in dict(*args, **named).items():
            self[key] = value

    def clear(self) -> None:
        self.overflowed = True
        super().clear()

    def items(self) -> Any:
        self._lend_all()
        return super().items()

    def values(self) -> Any:
        self._lend_all()
        return super().values()

    def _lend_all(self) -> None:
        for key, value in super().items():
            if type(value) not in SCALARS:
                self._lend(key)

    def _lend(self, key: Any) -> None:
        self._change(key)
        if self._unread:
            for frozen in self._unread:
                frozen.preserve(key)

    def _change(self, key: Any) -> None:
        self.changed.setdefault(key, False)
        if len(self.changed) > MAX_CHANGED_KEYS:
            self.changed, self.overflowed = {}, True


class _Cursor:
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
        self._cursors: dict[int, WeakSet[_Cursor]] = defaultdict(WeakSet)
        replay.watch_writes(store, self._change)
        replay.watch_closing(store, self._release)

    def freeze(self, *, whole: bool) -> dict[int, Iterable[Entry]]:
        changed, self._changed, self.overflowed = self._changed, defaultdict(set), False
        active = set(hooks.open_partitions(self._store))
        frozen: dict[int, Iterable[Entry]] = {}
        for partition, db in hooks.databases(self._store):
            if partition in active and (whole or partition in changed):
                cursor = frozen[partition] = _Cursor(db, None if whole else changed[partition])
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
