"""Where capture reaches into Faust."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

import faust
import faust.streams
from faust.agents.agent import Agent
from faust.tables.base import Collection
from faust.tables.sets import SetWindowSet
from faust.tables.wrappers import WindowSet, WindowWrapper
from faust.transport.drivers.aiokafka import Transport, credentials_to_aiokafka_auth, server_list
from faust.types import TP
from faust.types.tuples import FutureMessage

EventIn = Callable[[TP, int, Any, Any], Any]
Published = Callable[[Any, Any, FutureMessage, Any, Any], None]

# Frames that only pass a table access on, so the call site that matters is further up.
PASSING_CODE: list[CodeType] = [
    function.__code__
    for function in (
        Mapping.get,
        faust.Table._get_key,
        faust.Table._set_key,
        Collection._set_windowed,
        Collection._windowed_now,
        Collection._windowed_timestamp,
        Collection._windowed_delta,
        WindowWrapper.__setitem__,
        WindowSet.__getitem__,
        WindowSet.__setitem__,
        WindowSet.value,
        WindowSet.now,
        WindowSet.current,
        WindowSet.delta,
    )
]
CURRENT_EVENT = faust.streams._current_event  # holds a weak reference, or None
YIELDED_CODE = Agent._slurp.__code__  # hands what an agent yields to its sinks
WINDOW_UPDATE_CODE = Collection._apply_window_op.__code__
SET_WINDOW_UPDATE_CODE = SetWindowSet._apply_set_operation.__code__


def wrap_event_in(stream: Any, wrap: Callable[[EventIn], EventIn]) -> None:
    """Faust calls this for each event, just before the stream's processors.

    A sensor would see the same, but Faust calls every sensor for every other hook too.
    """
    stream._on_stream_event_in = wrap(stream._on_stream_event_in)


def wrap_published(wrap: Callable[[Published], Published]) -> None:
    """Faust calls this when any send has ended, as (topic, fut, message=, producer=, state=)."""
    topic: Any = faust.Topic
    topic._on_published = wrap(topic._on_published)


def forwards(stream: Any) -> bool:
    """Whether the stream only feeds a group_by or a through."""
    return bool(stream._passive and stream._next is not None)


def collects(stream: Any) -> bool:
    """Whether the stream only feeds a take."""
    return bool(stream._passive and stream._next is None)


def previous_stream(stream: Any) -> Any:
    return stream._prev


def user_callbacks(stream: Any) -> list[Any]:
    """The app's own functions that a stream runs on each event: processors, filters and keys."""
    found = []
    for processor in stream._processors:
        if getattr(processor, "__func__", None) is Agent._maybe_unwrap_reply_request:
            continue
        if getattr(processor, "__module__", "") != faust.Stream.__module__:
            found.append(processor)
            continue
        cells = dict(zip(processor.__code__.co_freevars, processor.__closure__ or (), strict=True))
        found += [cells[name].cell_contents for name in ("key", "fun") if name in cells]
    return found


def remove_processor(stream: Any, processor: object) -> None:
    if processor in stream._processors:
        stream._processors.remove(processor)


def channel_root(channel: Any) -> Any:
    return channel if channel._root is None else channel._root


def recovered_key(table: Any, key: Any) -> Any:
    return table._to_key(key)


def store_kind(table: Any) -> str:
    """Known without making the store, which would create its folders."""
    return str((table._store or table.app.conf.store).scheme)


def key_encoder(store: Any) -> Callable[[Any], bytes]:
    encode: Callable[[Any], bytes] = store._encode_key
    return encode


def open_partitions(store: Any) -> list[int]:
    """The RocksDB partitions that iteration covers."""
    active = {id(db) for db in store._dbs_for_actives()}
    return [partition for partition, db in store._dbs.items() if id(db) in active]


def partition_holding(store: Any, key: bytes) -> int | None:
    """The RocksDB partition that a read finds a key in, when no event picks one."""
    known = store._key_index.data.get(key)
    if known in store._dbs:
        return int(known)
    return next((number for number, db in store._dbs.items() if db.get(key) is not None), None)


class _WatchedDatabases(dict[int, Any]):
    def __init__(self, observe: Callable[[str, int, Any], None]) -> None:
        self.observe = observe

    def __setitem__(self, partition: int, db: Any) -> None:
        super().__setitem__(partition, db)
        self.observe("opened", partition, db)

    def pop(self, partition: int, default: Any = None) -> Any:
        if partition in self:
            self.observe("closed", partition, self[partition])
        return super().pop(partition, default)

    def clear(self) -> None:
        for partition in list(self):
            self.pop(partition)


def watch_databases(store: Any, observe: Callable[[str, int, Any], None]) -> dict[int, Any]:
    """Calls `observe("opened" or "closed", partition, db)`. It must not keep the handle.

    Gives the store's own dict of those that are open.
    """
    already, watched = store._dbs, _WatchedDatabases(observe)
    store._dbs = watched
    for partition, db in already.items():
        watched[partition] = db
    return watched


def before_opening(store: Any, prepare: Callable[[int], None]) -> None:
    """Calls `prepare(partition)` before each attempt to open a RocksDB folder, which may fail."""
    open_folder = store._open_for_partition

    def _open_for_partition(partition: int) -> Any:
        prepare(partition)
        return open_folder(partition)

    store._open_for_partition = _open_for_partition


def databases(store: Any) -> Iterable[tuple[int, Any]]:
    return list(store._dbs.items())


def other_driver(app: faust.App) -> str:
    """The module of the app's Kafka driver, unless that is aiokafka's or is derived from it."""
    return "" if isinstance(app.transport, Transport) else type(app.transport).__module__


def producer_connection(app: faust.App) -> tuple[list[str], Mapping[str, Any]]:
    """The servers that the app sends to, and aiokafka's arguments for its credentials."""
    auth = credentials_to_aiokafka_auth(app.conf.broker_credentials, app.conf.ssl_context)
    return _servers(app.producer), auth


def _servers(producer: Any) -> list[str]:
    """Not the setting `broker_producer`, which Faust takes and does not use."""
    return server_list(producer.transport.url, producer.transport.default_port)


def known_brokers(app: Any) -> set[str]:
    """The addresses that the app's producer starts from, and those that its cluster has given."""
    producer = app.producer
    addresses = set(_servers(producer))
    if client := getattr(getattr(producer, "_producer", None), "client", None):
        addresses |= {f"{broker.host}:{broker.port}" for broker in client.cluster.brokers()}
    return addresses


def ensure_open(store: Any, partition: int) -> None:
    """Opens a RocksDB partition that Faust is about to open, so the journal has that first."""
    if partition not in store._dbs:
        with suppress(Exception):  # Faust tries again at once, and raises what it meets
            store._db_for_partition(partition)
