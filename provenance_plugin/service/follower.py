"""Keeps a local store level with a topic, and builds it again when it is lost or damaged."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.store import RocksStore, remove_store

logger = logging.getLogger("faust_provenance")

CHECK_SECONDS = 2.0

_T = TypeVar("_T")
_POLL_MS = 200
_COMMIT_BYTES = 128 << 10
_COMMIT_RECORDS = 200


class FollowedRange(NamedTuple):
    """The part of a topic that a store holds, by partition."""

    topic_id: str
    starts: Mapping[int, int]
    positions: Mapping[int, int]


class TopicFollower(ABC):
    """A subclass says what the store holds. Its `_open`, `_add` and `_expire` run in one thread."""

    store_name: str  # for the log: "The index"
    record_name: str  # likewise: "a journal record"

    def __init__(self, connection: Connection, topic: str, folder: Path) -> None:
        self.caught_up = asyncio.Event()
        self.lag = 0  # records not yet in the store
        self.store: RocksStore | None = None
        self._connection, self._topic, self._folder = connection, topic, folder
        self._thread = ThreadPoolExecutor(1, folder.name)
        self._changed = asyncio.Event()
        self._damage: FormatError | None = None

    @abstractmethod
    def _open(self, store: RocksStore, topic_id: str) -> None: ...

    @abstractmethod
    def _followed(self) -> FollowedRange: ...

    @abstractmethod
    def _add(self, records: list[Record]) -> list[FormatError]:
        """Returns what was wrong with the records that it skipped."""

    @abstractmethod
    def _expire(self, starts: dict[int, int]) -> None: ...

    @abstractmethod
    async def _on_missing_topic(self, cluster: Cluster) -> None: ...

    @abstractmethod
    def _on_unreadable_topic(self, error: ProvenanceError) -> None:
        """The read is tried again, unless this raises."""

    @abstractmethod
    def _on_failure(self, error: Exception) -> None:
        """The following starts again, unless this raises."""

    def _on_progress(self, total: int) -> None:  # noqa: B027
        """Called until the store has caught up with a topic of this many records."""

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
                    self._on_failure(error)
                    await asyncio.sleep(1)
        finally:
            self._thread.shutdown(cancel_futures=True)
            if store := self._release():
                store.close()

    def _release(self) -> RocksStore | None:
        store, self.store = self.store, None
        return store

    async def _follow_and_rebuild(self, cluster: Cluster) -> None:
        while True:
            try:
                await self._follow(cluster)
            except FormatError as error:
                logger.warning("%s Building it again from %s.", error, self._topic)
                self.caught_up.clear()
                await self._in_thread(self._discard, self._release())

    async def _follow(self, cluster: Cluster) -> None:
        extents = await self._extents(cluster)
        await self._in_thread(self._open_store, extents[0].topic_id)
        self._damage = None
        positions: dict[int, int] = {}
        checked_at = 0.0
        while True:
            if self._damage:
                raise self._damage
            if time.monotonic() > checked_at + CHECK_SECONDS:
                extents = await self._extents(cluster) if checked_at else extents
                await self._reconcile(extents)
                checked_at = time.monotonic()
            for partition, extent in extents.items():
                start = max(extent.start, self._followed().positions.get(partition, 0))
                position = positions[partition] = max(start, positions.get(partition, 0))
                wait_ms = _POLL_MS // len(extents) if self.caught_up.is_set() else 0
                try:
                    records, positions[partition] = await cluster.poll(
                        self._topic, partition, position, wait_ms
                    )
                except ProvenanceError as error:
                    self._on_unreadable_topic(error)
                    await asyncio.sleep(1)
                    continue
                if records and records[0].offset > position:  # retention overtook us
                    await self._reconcile(await self._extents(cluster))
                await self._commit(records)
            self.lag = sum(max(0, extent.end - positions[p]) for p, extent in extents.items())
            if not self.caught_up.is_set() and not self._damage:
                self._on_progress(sum(extent.end - extent.start for extent in extents.values()))
                if self.lag == 0:
                    self.caught_up.set()

    async def _extents(self, cluster: Cluster) -> dict[int, Extent]:
        while True:
            try:
                topic = (await cluster.topics([self._topic])).get(self._topic)
                if topic is None:
                    await self._on_missing_topic(cluster)
                elif found := await cluster.extents([(self._topic, p) for p in topic.leaders]):
                    return {partition: extent for (_, partition), extent in found.items()}
            except ProvenanceError as error:
                self._on_unreadable_topic(error)
                await asyncio.sleep(1)

    async def _reconcile(self, extents: dict[int, Extent]) -> None:
        followed = self._followed()
        if followed.topic_id != extents[0].topic_id or any(
            followed.positions.get(partition, 0) > extent.end
            for partition, extent in extents.items()
        ):
            raise FormatError(f"{self.store_name} is of another topic than Kafka now has.")
        starts = {partition: extent.start for partition, extent in extents.items()}
        if any(start != followed.starts.get(partition, 0) for partition, start in starts.items()):
            await self._in_thread(self._expire, starts)

    async def _commit(self, records: list[Record]) -> None:
        group: list[Record] = []
        size = 0
        for record in records:
            group.append(record)
            size += len(record.value or b"")
            if size >= _COMMIT_BYTES or len(group) >= _COMMIT_RECORDS or record is records[-1]:
                for error in (await self._in_thread(self._add, group))[:3]:
                    logger.warning("Skipped %s. %s", self.record_name, error)
                group, size = [], 0
                self._changed.set()
                self._changed = asyncio.Event()

    def _open_store(self, topic_id: str) -> None:
        self.store = self.store or RocksStore(self._folder)
        self._open(self.store, topic_id)

    def _discard(self, store: RocksStore | None) -> None:
        if store:
            store.close()
        remove_store(self._folder)
        if self._folder.exists():
            raise ProvenanceError(
                f"Cannot remove {self._folder}. Remove it, or choose another --data-dir."
            )

    async def _in_thread(self, call: Callable[..., _T], *args: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)
