"""Keeps the index level with the journal.

It reads in rounds, each to the end of every partition. Many batches at once cost far less than one
at a time, so it rests between rounds until a query asks for one.
"""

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
from provenance_plugin.formats.times import iso_time
from provenance_plugin.index.index import Index
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.kafka.cluster import LATEST, Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service import heap
from provenance_plugin.service.disk import Disk
from provenance_plugin.service.index_store import IndexStore
from provenance_plugin.service.journal_reader import journal_extents, read_until
from provenance_plugin.service.store import DiskFullError, remove_store
from provenance_plugin.settings import Topics

logger = logging.getLogger("faust_provenance")

_T = TypeVar("_T")
_REST_SECONDS = 2.0
_FRESH_SECONDS = 0.05  # a round that began so lately serves a query too
_LEVEL_SECONDS = 10.0
_FULL_AGAIN_SECONDS = 60


class Indexer:
    """`run` raises only for what an operator must put right."""

    source = "the journal"  # of a new index, for the log

    def __init__(self, connection: Connection, topics: Topics, data_dir: Path) -> None:
        self.caught_up = asyncio.Event()
        self.lag = 0  # records not yet in the index
        self.dropped_parts = 0  # for want of disk
        self.disk = Disk(data_dir)
        self.store: IndexStore | None = None
        self._connection, self._topics, self._folder = connection, topics, data_dir / "index"
        self._thread = ThreadPoolExecutor(1, "index")
        self._index: Index | None = None  # the one that reads the journal
        self._reader: IndexReader | None = None
        self._extents: dict[int, Extent] = {}
        self._positions: dict[int, int] = {}
        self._damage: FormatError | None = None
        self._failure = ""  # why the last round did not end
        self._wake, self._round_over = asyncio.Event(), asyncio.Event()
        self._asked_at = self._level_at = self._checked_at = self._reported_at = -float("inf")

    @property
    def reader(self) -> IndexReader:
        if self._reader is None:
            raise ProvenanceError("The service is still opening its index. Try again.")
        return self._reader

    @property
    def behind_ms(self) -> int:
        """How much older than the journal the reader may be, when no query has asked for it."""
        return 0

    def figures(self) -> dict[str, tuple[int, str]]:
        """For the metrics, each with its meaning."""
        parts = self._reader.part_count if self._reader else 0
        return {
            "index_bytes": (self.store.size() if self.store else 0, "The index's size on disk."),
            "index_parts": (parts, "Parts that the index knows, each of which takes some memory."),
            "disk_used_bytes": (self.disk.used(), "What the service keeps on local disk."),
            "disk_cap_bytes": (self.disk.cap(), "What it may keep there."),
            "dropped_parts_total": (self.dropped_parts, "Parts dropped for want of disk."),
        }

    async def level(self) -> None:
        """Waits until `reader` has all that the journal had when this was called."""
        self._asked_at = asked_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LEVEL_SECONDS):
                while self._level_at < asked_at - _FRESH_SECONDS and self.caught_up.is_set():
                    self._wake.set()
                    if self._failure:
                        break
                    await self._round_over.wait()
                else:
                    return
        # One partition as it was some time ago is still a whole journal. Several are not.
        if len(self._extents) > 1:
            raise ProvenanceError(
                f"The service has not read every partition of {self._topics.journal} up to now. "
                f"{self._failure or 'It is catching up.'} Ask again soon."
            )

    async def changed(self, seconds: float) -> None:
        """Waits for more of the journal, but no longer than this."""
        known, deadline = self._reader, time.monotonic() + seconds
        while self._reader is known and time.monotonic() < deadline:
            await asyncio.sleep(_FRESH_SECONDS)
            await self.level()

    def report_damage(self, error: FormatError) -> None:
        if self.caught_up.is_set():
            self._damage = error
            self.caught_up.clear()
            self._wake.set()

    async def run(self) -> None:
        full_at = -float("inf")
        try:
            async with Cluster(self._connection) as cluster:
                while True:
                    try:
                        await self._follow(cluster)
                    except (FormatError, DiskFullError) as error:
                        if isinstance(error, DiskFullError):
                            if time.monotonic() < full_at + _FULL_AGAIN_SECONDS:
                                raise
                            full_at = time.monotonic()
                        logger.warning("%s Building it again from %s.", error, self.source)
                        self.caught_up.clear()
                        await self._in_thread(self._close, False)
                        await self._in_thread(remove_store, self._folder)
        finally:
            self._thread.shutdown(cancel_futures=True)
            self._close(True)

    async def _follow(self, cluster: Cluster) -> None:
        self._extents = await journal_extents(cluster, self._topics)
        await self._in_thread(self._open)
        self._damage, self._checked_at = None, -float("inf")
        await self._make_rounds(cluster)

    async def _make_rounds(self, cluster: Cluster) -> None:
        while True:
            self._wake.clear()
            if self._damage:
                raise self._damage
            try:
                await self._round(cluster)
                self._failure = ""
            except (FormatError, DiskFullError):
                raise
            except ProvenanceError as error:
                if self._failure != str(error):
                    logger.warning("Cannot read the journal: %s", error)
                self._failure, self._checked_at = str(error), -float("inf")
            self._round_over.set()
            self._round_over = asyncio.Event()
            await asyncio.sleep(0.5 * bool(self._failure))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _REST_SECONDS)

    async def _round(self, cluster: Cluster) -> None:
        began, name = time.monotonic(), self._topics.journal
        if began > self._checked_at + _REST_SECONDS:
            await self._check(cluster)
            ends = {partition: extent.end for partition, extent in self._extents.items()}
        else:
            found = await cluster.offsets([(name, p) for p in self._extents], LATEST)
            ends = {p: found.get((name, p), -1) for p in self._extents}
            if any(end < self._positions.get(p, 0) for p, end in ends.items()):
                await self._check(cluster)
                ends = {partition: extent.end for partition, extent in self._extents.items()}
        if not (index := await self._reading(ends)):
            return
        known = index.reader.progress.positions
        positions = self._positions = {
            p: max(extent.start, known.get(self._number(p), 0), self._positions.get(p, 0))
            for p, extent in self._extents.items()
        }
        async for records in read_until(cluster, name, positions, ends):
            firsts = {record.partition: record.offset for record in reversed(records)}
            if any(first > positions[p] for p, first in firsts.items()):  # retention overtook us
                await self._check(cluster)
                if self._index is not index:
                    return
            for error in (await self._in_thread(self._add, index, records))[:3]:
                logger.warning("Skipped a journal record. %s", error)
            self.lag = sum(max(0, end - positions[p]) for p, end in ends.items())
            self._offer(index)
            self._report_progress()
        self.lag, self._reader, self._level_at = 0, index.reader, began
        self._report_progress()
        if not self._damage:
            self.caught_up.set()

    async def _check(self, cluster: Cluster) -> None:
        self._extents = await journal_extents(cluster, self._topics)
        await self._in_thread(self._reconcile)
        if self.caught_up.is_set():
            await self._in_thread(heap.give_back)  # what the last part's sorting took
        self._checked_at = time.monotonic()

    async def _reading(self, ends: dict[int, int]) -> Index | None:
        """The index to read the journal into, if there is any need to."""
        return self._index

    def _offer(self, index: Index) -> None:
        """No query may see several partitions that are read up to different times."""
        if len(self._extents) == 1 or not self.caught_up.is_set():
            self._reader = index.reader

    def _report_progress(self) -> None:
        total = sum(extent.end - extent.start for extent in self._extents.values())
        if self.caught_up.is_set():
            return
        if self.lag == 0:
            logger.info("Indexed the journal: %s records, 100%%.", f"{total:,}")
        elif time.monotonic() > self._reported_at + _REST_SECONDS:
            self._reported_at, done = time.monotonic(), max(0, total - self.lag)
            counts = f"{done:,}", f"{total:,}", 100 * done // max(total, 1)
            logger.info("Indexing the journal: %s of %s records, %d%%.", *counts)

    async def _in_thread(self, call: Callable[..., _T], *args: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)

    # The rest runs in the index's thread.

    def _open(self) -> None:
        self._index = self._opened("")
        self._reader, self._positions = self._index.reader, {}

    def _opened(self, archive: str) -> Index:
        self.store = self.store or IndexStore(self._folder)
        index = Index(self.store, self._extents[0].topic_id, archive)
        if index.reader.progress.archive != archive:
            raise FormatError("The index was made with another --archive.")
        return index

    def _number(self, partition: int) -> int:
        """The index's for a partition of today's journal."""
        return partition

    def _reconcile(self) -> None:
        index = self._index
        assert index
        progress, extents = index.reader.progress, self._extents
        is_cut = any(progress.positions.get(p, 0) > extent.end for p, extent in extents.items())
        if is_cut or progress.journal_ids != [extents[0].topic_id]:
            raise FormatError("The index is of another topic than Kafka now has.")
        if any(extent.start > progress.starts.get(p, 0) for p, extent in extents.items()):
            # No run says when the records went of a partition that is now empty.
            now_ms = int(time.time() * 1000)
            empty = {p: now_ms for p, e in extents.items() if e.start == e.end and len(extents) > 1}
            index.expire({p: extent.start for p, extent in extents.items()}, empty)
        self._make_room(index)

    def _add(self, index: Index, records: list[Record]) -> list[FormatError]:
        if offset := self._number(0):
            records = [record._replace(partition=offset + record.partition) for record in records]
        return index.add(records, lambda: self._make_room(index))

    def _make_room(self, index: Index) -> None:
        if surplus := self.disk.surplus(index.sizes):
            logger.warning(
                "The index is near its cap of %s MB, so it drops the history from before %s. "
                "Give it more disk, or an archive.",
                f"{self.disk.cap() >> 20:,}",
                iso_time(ended_ms := max(part.ended_ms for part in surplus)),
            )
            starts: dict[int, int] = {}
            for part in surplus:
                starts |= {p: max(end, starts.get(p, 0)) for p, end in part.ends.items()}
            self.dropped_parts += len(surplus)
            del surplus, part  # or else they could not be freed
            index.expire(starts, dict.fromkeys(starts, ended_ms) if ended_ms else {})
            self._offer(index)
        index.free()

    def _close(self, is_kept: bool) -> None:
        index, self._index, store, self.store = self._index, None, self.store, None
        if index and is_kept:
            with suppress(ProvenanceError):
                index.commit()
        if store:
            store.close()
