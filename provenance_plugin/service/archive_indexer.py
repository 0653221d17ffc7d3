"""The indexer of a service that has an archive.

Its index follows the archive. A fork of that reads the journal's tail, from where the archive ends,
but only while queries need it. So each record is sorted once, by the replica that archives it.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.archive.checkpoints import Checkpoints
from provenance_plugin.archive.following import Follower
from provenance_plugin.archive.manifest import Chain, DamagedError
from provenance_plugin.errors import ArchiveError
from provenance_plugin.index.index import Index
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.archiver import Archiver
from provenance_plugin.service.indexer import Indexer
from provenance_plugin.settings import Topics, archive_days, archive_seconds
from provenance_plugin.tasks import first_to_end

logger = logging.getLogger("faust_provenance")

_A = TypeVar("_A")
_T = TypeVar("_T")
_AWAKE_SECONDS = 10  # after a query
_LOOK_SECONDS = 2
# In the time between two parts:
_STALLED, _LISTING = 3, 20
_CHECKPOINT = 40  # an older one may stand among small parts that have since been joined and deleted


class ArchiveIndexer(Indexer):
    source = "the archive"

    def __init__(
        self, connection: Connection, topics: Topics, data_dir: Path, bucket: Bucket
    ) -> None:
        super().__init__(connection, topics, data_dir)
        self.archiver = Archiver(connection, topics, bucket)
        self.cache = DiskCache(data_dir / "cache", self.disk.cap() // 2)
        self.disk.cache = self.cache
        self.follower: Follower | None = None
        self.archive_lag = 0  # records of the journal that are in no part yet
        self.read_errors = 0
        self._bucket, self._seconds, self._days = bucket, archive_seconds(), archive_days()
        self._fetching = ThreadPoolExecutor(16, "archive")
        self._base: Index | None = None
        self._forked_from: object = None
        self._is_loaded = asyncio.Event()
        self._advanced_at = time.monotonic()
        self._journal_id, self._offset = "", 0
        self._checkpoints = Checkpoints(
            bucket, int(_CHECKPOINT * self._seconds * 1000), int(self._days * 86_400_000)
        )
        self._may_write = True  # not after a failure, until the next listing

    @property
    def behind_ms(self) -> int:
        return 0 if self._is_reading() else int(1500 * self._seconds)

    def figures(self) -> dict[str, tuple[int, str]]:
        archiver = self.archiver
        # A chain's beginning is mostly missing because it has expired.
        damage = [each for each in archiver.damage if each.first or each.start is not None]
        return super().figures() | {
            "archive_lag_records": (self.archive_lag, "Journal records not yet in the archive."),
            "archive_partitions": (len(archiver.partitions), "Those that this replica archives."),
            "archive_parts_total": (archiver.parts, "Parts that this replica has added."),
            "archive_errors_total": (archiver.errors + self.read_errors, "Failures of the store."),
            "archive_damaged_parts": (
                len(damage),
                "Parts found missing or damaged, and not mended.",
            ),
        }

    async def run(self) -> None:
        try:
            await first_to_end(super().run(), self.archiver.run())
        finally:
            self._fetching.shutdown(wait=False, cancel_futures=True)

    async def _make_rounds(self, cluster: Cluster) -> None:
        make_rounds = super()._make_rounds

        async def once_loaded() -> None:
            await self._is_loaded.wait()
            await make_rounds(cluster)

        await first_to_end(self._follow_archive(), once_loaded())

    async def _follow_archive(self) -> None:
        listed_at, failure, journal_id = -float("inf"), "", self._journal_id
        while True:
            is_due = time.monotonic() > listed_at + _LISTING * self._seconds
            is_due |= self.archiver.has_rewritten or journal_id != self._journal_id
            try:
                if is_due:
                    listed_at, self.archiver.has_rewritten = time.monotonic(), False
                    journal_id = self._journal_id
                await self._look(everywhere=is_due)
                failure = ""
            except DamagedError:
                listed_at = -float("inf")
            except ArchiveError as error:
                listed_at = -float("inf") if is_due else listed_at
                self.read_errors += 1
                if failure != (failure := str(error)[:80]):
                    logger.warning("Cannot follow the archive. %s", error)
            # What the store has is better than nothing. With neither, it would seem to be empty.
            if not failure or (self._base and self._base.reader.part_count):
                self._is_loaded.set()
            if self._base and not failure:
                await self._keep_checkpoint(self._base)
            await asyncio.sleep(min(_LOOK_SECONDS, self._seconds / 2))

    async def _look(self, *, everywhere: bool) -> None:
        if not self._is_loaded.is_set():
            await self._restore()
        self._may_write |= everywhere
        follower, base = self.follower, self._base
        assert follower
        assert base
        chains = [Chain(self._journal_id, partition) for partition in self._extents]
        found = follower.look(chains, everywhere=everywhere)
        while news := await asyncio.to_thread(next, found, None):
            await self._in_thread(follower.apply, news, len(chains))
            self._advanced_at = time.monotonic()
            if take_in := await self._write(follower.list_parts, int(time.time() * 1000)):
                await self._in_thread(take_in)
                self._checkpoints.is_due = True
            if not self._is_loaded.is_set() and time.monotonic() > self._reported_at + 2:
                self._reported_at = time.monotonic()
                logger.info("Opening the archive: %s parts so far.", f"{base.reader.part_count:,}")
        if everywhere:
            await self._in_thread(follower.expire, int(time.time() * 1000))
            await self._in_thread(base.commit)
            await self._write(self._checkpoints.tidy, int(time.time() * 1000))
        self.archiver.damage = set(follower.damage)

    async def _restore(self) -> None:
        base = self._base
        assert base
        is_empty = not base.reader.progress.positions
        if is_empty and (items := await asyncio.to_thread(self._checkpoints.take)):
            logger.info("Starting from the archive's checkpoint.")
            await self._in_thread(base.restore, items)
            await self._in_thread(self._open)

    async def _keep_checkpoint(self, base: Index) -> None:
        """With no directory, the manifests are few enough to read."""
        if self._may_write and self._checkpoints.is_due and base.has_directories:
            await self._write(self._checkpoints.put, await self._in_thread(base.checkpoint))

    async def _write(self, call: Callable[[_A], _T], argument: _A) -> _T | None:
        """A store that refuses writes costs memory and time, but no answer."""
        try:
            return await asyncio.to_thread(call, argument) if self._may_write else None
        except ArchiveError as error:
            self._may_write, self.read_errors = False, self.read_errors + 1
            logger.warning("Cannot keep the index in the archive, and will try again. %s", error)
            return None

    def _is_reading(self) -> bool:
        """Also while the archive stands still, or a query could have hours of it to wait for."""
        now = time.monotonic()
        is_stalled = self.archive_lag and now > self._advanced_at + _STALLED * self._seconds
        is_asked = now < self._asked_at + _AWAKE_SECONDS or not self.caught_up.is_set()
        return bool(is_asked or is_stalled or self._is_ahead())

    def _is_ahead(self) -> bool:
        """Whether the fork has had to make parts of its own, and the archive is short of them."""
        if not (self._index and self._base):
            return False
        archived = self._base.reader.progress.positions
        ends = self._index.committed.items()
        return any(end > archived.get(p, 0) for p, end in ends if p & ~0xFFFF == self._offset)

    async def _reading(self, ends: dict[int, int]) -> Index | None:
        base = self._base
        assert base
        archived = base.reader.progress.positions
        self.archive_lag = sum(
            max(0, end - max(self._extents[p].start, archived.get(self._number(p), 0)))
            for p, end in ends.items()
        )
        if not self.archive_lag:
            self._advanced_at = time.monotonic()
        if self._forked_from is not base.reader and not self._is_ahead():
            await self._in_thread(self._fork)
        if self._is_reading():
            return self._index
        self._reader = self._index.reader if self._index else base.reader
        self._level_at = -float("inf")
        return None

    # The rest runs in the index's thread.

    def _open(self) -> None:
        self._base = base = self._opened(self._bucket.url)
        self.follower = Follower(base, self._bucket, self.cache, self._fetching, self._days)
        self._reader, self._index, self._forked_from = base.reader, None, None
        self._is_loaded.clear()
        self._reconcile()

    def _fork(self) -> None:
        base = self._base
        assert base
        self._index, self._forked_from, self._positions = base.fork(), base.reader, {}
        known = base.reader.progress.positions
        starts = {self._number(p): extent.start for p, extent in self._extents.items()}
        if starts := {p: start for p, start in starts.items() if start and p not in known}:
            self._index.expire(starts)

    def _number(self, partition: int) -> int:
        return self._offset + partition

    def _reconcile(self) -> None:
        base = self._base
        assert base
        if (journal_id := self._extents[0].topic_id) != self._journal_id or not self._index:
            self._offset, self._journal_id = base.partition_of(journal_id, 0), journal_id
            self._index, self._forked_from = None, None
        self._make_room(self._index or base)

    def _close(self, is_kept: bool) -> None:
        self._index, self._base = self._base, None
        super()._close(is_kept)
