"""Keeps the index level with the journal, and builds it again when it is lost or damaged."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.index.index import Index
from provenance_plugin.index.view import View
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.topics import create_journal
from provenance_plugin.service.store import RocksStore, remove_store
from provenance_plugin.settings import Topics

logger = logging.getLogger("faust_provenance")

_Result = TypeVar("_Result")
_CHECK_SECONDS = 2.0
_POLL_MS = 200
_GROUP_BYTES = 128 << 10  # of journal, indexed in one commit
_GROUP_RECORDS = 200
_COMPACT_SECONDS = 3600


class Indexer:
    def __init__(self, connection: Connection, topics: Topics, folder: Path) -> None:
        self.caught_up = asyncio.Event()
        self.lag = 0  # journal records not yet indexed
        self.store: RocksStore | None = None
        self._connection = connection
        self._topics = topics
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "index")
        self._index: Index | None = None
        self._changed = asyncio.Event()
        self._damage: FormatError | None = None
        self._reported_at = 0.0
        self._compacted_at = -float(_COMPACT_SECONDS)

    @property
    def view(self) -> View:
        if self._index is None:
            raise ProvenanceError("The provenance agent is still opening its index. Try again.")
        return self._index.view

    async def changed(self, seconds: float) -> None:
        """Waits for the next commit, but no longer than this."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)

    def report_damage(self, error: FormatError) -> None:
        if self.caught_up.is_set():
            self._damage = error
            self.caught_up.clear()

    async def run(self) -> None:
        """Raises only for what an operator must put right, such as a full disk."""
        async with Cluster(self._connection) as cluster:
            try:
                while True:
                    try:
                        await self._follow(cluster)
                    except FormatError as error:
                        logger.warning("%s Building it again from the journal.", error)
                        self.caught_up.clear()
                        await self._in_thread(self._discard)
            finally:
                self._thread.shutdown(cancel_futures=True)
                if self.store:
                    self.store.close()

    async def _follow(self, cluster: Cluster) -> None:
        journal = self._topics.journal
        extents = await self._extents(cluster)
        index = self._index = await self._in_thread(self._open, extents[0].topic_id)
        self._damage = None
        positions: dict[int, int] = {}
        checked_at = 0.0
        while True:
            if self._damage:
                raise self._damage
            if time.monotonic() > checked_at + _CHECK_SECONDS:
                extents = await self._extents(cluster) if checked_at else extents
                await self._reconcile(index, extents)
                checked_at = time.monotonic()
            for partition, extent in extents.items():
                start = max(extent.start, index.view.progress.positions.get(partition, 0))
                position = positions[partition] = max(start, positions.get(partition, 0))
                wait_ms = _POLL_MS // len(extents) if self.caught_up.is_set() else 0
                try:
                    records, positions[partition] = await cluster.poll(
                        journal, partition, position, wait_ms
                    )
                except ProvenanceError as error:
                    logger.warning("Cannot read the journal: %s", error)
                    await asyncio.sleep(1)
                    continue
                if records and records[0].offset > position:
                    await self._reconcile(
                        index, await self._extents(cluster)
                    )  # retention overtook us
                await self._add(index, records)
            self.lag = sum(max(0, extent.end - positions[p]) for p, extent in extents.items())
            self._report(extents)

    async def _extents(self, cluster: Cluster) -> dict[int, Extent]:
        journal = self._topics.journal
        while True:
            try:
                topic = (await cluster.topics([journal])).get(journal)
                if topic is None:
                    await create_journal(cluster, self._topics)
                elif found := await cluster.extents([(journal, p) for p in topic.leaders]):
                    return {partition: extent for (_, partition), extent in found.items()}
            except ProvenanceError as error:
                if self._index is None:
                    raise
                logger.warning("Cannot read the journal: %s", error)
                await asyncio.sleep(1)

    async def _reconcile(self, index: Index, extents: dict[int, Extent]) -> None:
        progress = index.view.progress
        if progress.journal_id != extents[0].topic_id or any(
            progress.positions.get(partition, 0) > extent.end
            for partition, extent in extents.items()
        ):
            raise FormatError("The index is of another journal than the one that Kafka now has.")
        starts = {partition: extent.start for partition, extent in extents.items()}
        if any(start != progress.starts.get(partition, 0) for partition, start in starts.items()):
            await self._in_thread(self._expire, index, starts)

    def _expire(self, index: Index, starts: dict[int, int]) -> None:
        index.expire(starts)
        index.add([])  # the commit after the last view has gone is the one that frees its pages
        if self.store and time.monotonic() > self._compacted_at + _COMPACT_SECONDS:
            self._compacted_at = time.monotonic()
            # RocksDB frees space as it is written to. A small index may be written too little.
            if self.store.size() < 256 << 20:
                self.store.compact()

    async def _add(self, index: Index, records: list[Record]) -> None:
        group: list[Record] = []
        size = 0
        for record in records:
            group.append(record)
            size += len(record.value or b"")
            if size >= _GROUP_BYTES or len(group) >= _GROUP_RECORDS or record is records[-1]:
                for error in (await self._in_thread(index.add, group))[:3]:
                    logger.warning("Skipped a journal record. %s", error)
                group, size = [], 0
                self._changed.set()
                self._changed = asyncio.Event()

    def _report(self, extents: dict[int, Extent]) -> None:
        if self.caught_up.is_set() or self._damage:
            return
        total = sum(extent.end - extent.start for extent in extents.values())
        if self.lag == 0:
            logger.info("Indexed the journal: %s records, 100%%.", f"{total:,}")
            self.caught_up.set()
        elif time.monotonic() > self._reported_at + _CHECK_SECONDS:
            self._reported_at = time.monotonic()
            done = total - self.lag
            logger.info(
                "Indexing the journal: %s of %s records, %d%%.",
                f"{done:,}",
                f"{total:,}",
                100 * done // total,
            )

    def _open(self, journal_id: str) -> Index:
        self.store = RocksStore(self._folder)
        return Index(self.store, journal_id)

    def _discard(self) -> None:
        if self.store:
            self.store.close()
        remove_store(self._folder)
        if self._folder.exists():
            raise ProvenanceError(
                f"Cannot remove {self._folder}. Remove it, or choose another --data-dir."
            )

    async def _in_thread(self, call: Callable[..., _Result], *args: Any) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)
