"""Where snapshots read Faust's stores, and where replay runs an app with no worker around it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import faust
from faust.agents import agent as agent_module
from faust.stores import base, memory, rocksdb
from faust.tables.objects import ChangeloggedObjectManager
from faust.types import TP, Message
from mode.utils.collections import LRUCache

OFFSET_KEY = rocksdb.Store.offset_key


def watch_writes(store: Any, touched: Callable[[int, bytes], None]) -> None:
    """Calls `touched(partition, key)` before each change that a RocksDB store makes itself."""
    set_, delete = store._set, store._del

    def _set(key: bytes, value: bytes | None) -> None:
        if (event := faust.current_event()) is not None:
            touched(event.message.partition, key)
        set_(key, value)

    def _del(key: bytes) -> None:
        known = store._key_index.data.get(key)
        for partition in [known] if known in store._dbs else store._dbs:
            touched(partition, key)
        delete(key)

    store._set, store._del = _set, _del


def watch_closing(store: Any, closing: Callable[[int], None]) -> None:
    """Adds to what `hooks.watch_databases` has set up."""
    observe = store._dbs.observe

    def both(kind: str, partition: int, db: Any) -> None:
        observe(kind, partition, db)
        if kind == "closed":
            closing(partition)

    store._dbs.observe = both


def window_clocks(table: Any) -> dict[int, float]:
    """The latest window's end on each partition, which is what `.now()` goes by."""
    clocks: dict[int, float] = table._partition_latest_timestamp
    return clocks


def open_windows(table: Any) -> Iterator[Any]:
    """The keys that have been written, and that Faust would expire."""
    return (key for keys in table._partition_timestamp_keys.values() for key in keys)


def stored_key(table: Any, key: Any) -> bytes | None:
    """None for a table in memory."""
    return table.data._encode_key(key) if isinstance(table.data, _StandInStore) else None


async def apply_change(table: Any, partition: int, key: bytes, value: bytes | None) -> None:
    """As recovery would, but a window is then one that the worker has written to."""
    place = table.changelog_topic_name, partition, 0
    message = settled_message(table.app, place, 0, key, value, [])
    is_stored = isinstance(table.data, _StandInStore)
    if is_stored:
        table.data._db_for_partition(partition).put(key, value)
    if not is_stored or table.window:
        event = await table.changelog_topic.decode(message, propagate=True)
        if not is_stored:
            table.apply_changelog_batch([event])
        if table.window:
            table._maybe_set_key_ttl(table._to_key(event.key), partition)


def detach(app: Any, producer: object) -> None:
    """Lets streams and tables run with no consumer, no sensors and no changelog."""
    unacked: set[Any] = set()
    app.consumer = SimpleNamespace(
        unacked=unacked, _unacked_messages=unacked, topic_partitions=lambda topic: None
    )
    app.producer = producer
    app.sensors._sensors.clear()
    app._attachments.enabled = False
    app.flow_control.resume()

    def send_changelog(partition: int | None, *_: Any, **__: Any) -> Any:
        if partition is None:
            event = faust.current_event()
            partition = event.message.partition if event else 0
        return SimpleNamespace(message=TP("", partition))

    for table in app.tables.values():
        table.send_changelog = send_changelog


def settled_message(
    app: faust.App,
    place: tuple[Any, int, int],
    timestamp: float,
    key: Any,
    value: Any,
    headers: Any,
) -> Message:
    """A message that a stream takes as current, and has no need to acknowledge."""
    message = Message(*place, timestamp, 0, headers, key, value, None)
    message.generation_id = app.consumer_generation_id
    message.acked = message.tracked = True
    return message


async def run_agent(agent: Any) -> None:
    """Runs one actor, with its sinks, and with no supervisor."""
    agent_module._current_agent.set(agent)
    actor = agent.actor_from_stream(None)
    await (actor if isinstance(actor, Awaitable) else agent._slurp(actor, aiter(actor)))


def collect_passively(stream: Any, collect: Callable[[Any], Any]) -> None:
    """Has the stream hand each value to `collect` in a task of its own, as `take` does."""
    stream.enable_acks = False
    stream.add_processor(collect)
    stream._enable_passive(aiter(stream.channel))


def use_memory(table: Any) -> None:
    """Gives the table an empty store in memory."""
    store: Any = memory.Store("memory://", table.app, table)
    if isinstance(table, faust.SetTable):
        manager: Any = table._new_store()
        manager._storage = store
        store = manager
    table._data = store
    _forget_windows(table)


def set_manager(table: Any) -> Any:
    return table.data if isinstance(table.data, ChangeloggedObjectManager) else None


class Database:
    """What Faust asks of a RocksDB partition, over a mapping."""

    def __init__(self, contents: Any) -> None:
        self.get, self.put, self.delete = contents.get, contents.put, contents.delete
        self.items = contents.items

    def key_may_exist(self, key: bytes) -> bool:
        return True


class _StandInStore(rocksdb.Store):
    """Faust's own way of finding a key among partitions, with nothing on disk."""

    def __init__(self, table: Any, open_partition: Callable[[int], Any]) -> None:
        names = ("key_type", "value_type", "key_serializer", "value_serializer")
        formats = {name: getattr(table, name) for name in names}
        base.SerializedStore.__init__(self, "rocksdb://", table.app, table, **formats)
        self.use_rocksdict = True
        self._dbs = {}
        self._key_index = LRUCache(limit=table.app.conf.table_key_index_size)
        self._open = open_partition

    def _open_for_partition(self, partition: int) -> Any:
        return Database(self._open(partition))

    def _dbs_for_actives(self) -> Iterator[Any]:
        return iter(list(self._dbs.values()))

    def _visible_keys(self, db: Any) -> Iterator[bytes]:
        return (key for key, _ in db.items())


def use_partitions(table: Any, open_partition: Callable[[int], Any], opened: Iterable[int]) -> None:
    """Gives the table a store that behaves as RocksDB does, over what `open_partition` returns."""
    table._data = store = _StandInStore(table, open_partition)
    _forget_windows(table)
    for partition in opened:
        store._db_for_partition(partition)


def _forget_windows(table: Any) -> None:
    table._partition_timestamp_keys = defaultdict(set)
    table._partition_timestamps = defaultdict(list)
    table._partition_latest_timestamp = defaultdict(int)
