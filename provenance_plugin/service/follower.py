"""Keeps a local store level with a topic that only some apps write.

It builds the store again when that is lost or damaged. No failure stops the service, which can do
without it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.store import RocksStore, remove_store

logger = logging.getLogger("faust_provenance")

CHECK_SECONDS = 2.0

_POLL_MS = 200
_COMMIT_BYTES = 128 << 10
_COMMIT_RECORDS = 200


class Table(Protocol):
    topic_id: str
    start: int
    position: int

    def add(self, records: Iterable[Record]) -> list[FormatError]: ...

    def expire(self, start: int) -> None: ...


_T = TypeVar("_T")
_Table = TypeVar("_Table", bound=Table)


class TopicFollower(Generic[_Table]):
    """Workers write to partition 0 alone, however many the topic was given."""

    store_name: str  # for the log: "The store of snapshots"
    record_name: str  # likewise: "a snapshot"
    contents: str  # and "snapshots"
    kind: Callable[[RocksStore, str], _Table]

    def __init__(self, connection: Connection, topic: str, folder: Path) -> None:
        self.caught_up = asyncio.Event()
        self.table: _Table | None = None
        self.failure = ""  # why it cannot follow the topic now
        self.lag = 0  # records not yet in the store
        self.store: RocksStore | None = None
        self._connection, self._topic, self._folder = connection, topic, folder
        self._thread = ThreadPoolExecutor(1, folder.name)
        self._changed = asyncio.Event()
        self._damage: FormatError | None = None

    def start(self, exits: AsyncExitStack) -> None:
        following = asyncio.create_task(self.run())
        exits.push_async_callback(asyncio.wait, [following])
        exits.callback(following.cancel)

    async def changed(self, seconds: float) -> None:
        """Waits for the next commit, but no longer than this."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)

    def report_damage(self, error: FormatError) -> None:
        if self.caught_up.is_set():
            self._damage = error
            self.caught_up.clear()

    async def run(self) -> None:
        try:
            while True:
                try:
                    async with Cluster(self._connection) as cluster:
                        await self._follow_and_rebuild(cluster)
                except Exception as error:
                    self._note_failure(error)
                    await asyncio.sleep(1)
        finally:
            self._thread.shutdown(cancel_futures=True)
            self._close()

    def _note_failure(self, error: Exception) -> None:
        if self.failure != str(error):
            self.failure = str(error)
            cause = None if isinstance(error, ProvenanceError) else error
            logger.warning("Cannot keep %s: %s", self.contents, error, exc_info=cause)
        self.caught_up.set()  # queries then say what they lack

    async def _follow_and_rebuild(self, cluster: Cluster) -> None:
        while True:
            try:
                await self._follow(cluster)
            except FormatError as error:
                logger.warning("%s Building it again from %s.", error, self._topic)
                self.caught_up.clear()
                await self._in_thread(self._close)
                await self._in_thread(remove_store, self._folder)

    async def _follow(self, cluster: Cluster) -> None:
        extent = await self._extent(cluster)
        table = await self._in_thread(self._open, extent.topic_id)
        self._damage = None
        position, checked_at = 0, 0.0
        while True:
            if self._damage:
                raise self._damage
            if time.monotonic() > checked_at + CHECK_SECONDS:
                extent = await self._extent(cluster) if checked_at else extent
                await self._reconcile(table, extent)
                checked_at = time.monotonic()
            first = max(position, extent.start, table.position)
            wait_ms = _POLL_MS if self.caught_up.is_set() else 0
            records, position = await cluster.poll(self._topic, 0, first, wait_ms)
            if records and records[0].offset > first:  # retention overtook us
                await self._reconcile(table, await self._extent(cluster))
            await self._commit(table, records)
            self.lag = max(0, extent.end - position)
            if not (self.lag or self._damage):
                self.caught_up.set()

    async def _extent(self, cluster: Cluster) -> Extent:
        while not (found := await cluster.extents([(self._topic, 0)])):
            self.failure = ""
            self.caught_up.set()  # no worker has written to it yet
            await asyncio.sleep(CHECK_SECONDS / 4)
        return found[self._topic, 0]

    async def _reconcile(self, table: _Table, extent: Extent) -> None:
        if table.topic_id != extent.topic_id or table.position > extent.end:
            raise FormatError(f"{self.store_name} is of another topic than Kafka now has.")
        if extent.start > table.start:
            await self._in_thread(table.expire, extent.start)

    async def _commit(self, table: _Table, records: list[Record]) -> None:
        group: list[Record] = []
        size = 0
        for record in records:
            group.append(record)
            size += len(record.value or b"")
            if size >= _COMMIT_BYTES or len(group) >= _COMMIT_RECORDS or record is records[-1]:
                for error in (await self._in_thread(table.add, group))[:3]:
                    logger.warning("Skipped %s. %s", self.record_name, error)
                group, size, self.failure = [], 0, ""
                self._changed.set()
                self._changed = asyncio.Event()

    def _open(self, topic_id: str) -> _Table:
        self.store = self.store or RocksStore(self._folder)
        self.table = self.table or self.kind(self.store, topic_id)
        return self.table

    def _close(self) -> None:
        store, self.store, self.table = self.store, None, None
        if store:
            store.close()

    async def _in_thread(self, call: Callable[..., _T], *args: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)
