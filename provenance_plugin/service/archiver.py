"""Copies the journal to the archive, mends what is damaged there, and deletes what has expired.

Replicas need not agree on who does this: the store takes only one part at each offset. A consumer
group, or a head start for whoever wrote last, only spares them the same work twice.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from itertools import takewhile
from typing import Any, TypeVar

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.draft import Draft
from provenance_plugin.archive.following import Damage
from provenance_plugin.archive.manifest import Chain, list_chains
from provenance_plugin.archive.writing import ChainWriter
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import journal
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.sharing import Share
from provenance_plugin.service.journal_reader import journal_extents, read_until
from provenance_plugin.settings import Topics, archive_days, archive_seconds

logger = logging.getLogger("faust_provenance")

_T = TypeVar("_T")
_DAY_MS = 86_400_000
# In the time between two parts. What is deleted has been stale for two listings of every replica.
_HEAD_START, _MENDING, _GRACE, _TIDYING = 1 / 3, 20, 40, 120


class Archiver:
    def __init__(self, connection: Connection, topics: Topics, bucket: Bucket) -> None:
        self.damage: set[Damage] = set()
        self.has_rewritten = False
        self.parts = self.errors = 0
        self.partitions: list[int] = []  # this replica's
        self._connection, self._topics, self._bucket = connection, topics, bucket
        self._period_ms = int(archive_seconds() * 1000)
        self._retention_ms = int(archive_days() * _DAY_MS)
        self._thread = ThreadPoolExecutor(1, "archiver")
        self._share = Share(connection, topics.journal, topics.archive_group)
        self._writers: dict[Chain, ChainWriter] = {}
        self._due_ms: dict[Chain, int] = {}
        self._seen_ms: dict[Chain, int] = {}
        self._tried_ms: dict[Damage, int] = {}
        self._tidied_ms = _now_ms() - (_TIDYING - _MENDING) * self._period_ms

    async def run(self) -> None:
        """It never ends, since queries can be answered while the store is away."""
        failure = ""
        try:
            async with Cluster(self._connection) as cluster, aclosing(self._share):
                while True:
                    try:
                        await self._work(cluster)
                        failure = ""
                    except Exception as error:
                        self.errors += 1
                        cause = None if isinstance(error, ProvenanceError) else error
                        if failure != (failure := str(error)[:40]):
                            message = "Cannot archive, and will try again. %s"
                            logger.warning(message, error, exc_info=cause)
                        await asyncio.sleep(self._period_ms / 3000)
                    due_ms = min(self._due_ms.values(), default=_now_ms() + 500)
                    await asyncio.sleep(min(2, max(0, due_ms - _now_ms()) / 1000))
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)

    async def _work(self, cluster: Cluster) -> None:
        extents = await journal_extents(cluster, self._topics)
        journal_id = extents[0].topic_id
        shared = await self._share.partitions(cluster) if len(extents) > 1 else None
        self.partitions = sorted(extents.keys() if shared is None else shared & extents.keys())
        chains = [Chain(journal_id, partition) for partition in self.partitions]
        self._due_ms = {chain: self._due_ms.get(chain, 0) for chain in chains}
        for chain in chains:
            if _now_ms() >= self._due_ms[chain]:
                writer = await self._writer(chain)
                await self._add_part(cluster, writer, extents[chain.partition], shared is not None)
        for damage in list(self.damage):
            is_due = _now_ms() > self._tried_ms.get(damage, 0) + _MENDING * self._period_ms
            if is_due and damage.chain in (Chain(journal_id, number) for number in extents):
                await self._mend(cluster, damage, extents[damage.chain.partition])
                self._tried_ms[damage] = _now_ms()
        if _now_ms() > self._tidied_ms + _TIDYING * self._period_ms:
            self._tidied_ms = _now_ms()
            await self._tidy(cluster, chains, extents, is_shared=shared is not None)

    async def _add_part(
        self, cluster: Cluster, writer: ChainWriter, extent: Extent, is_shared: bool
    ) -> None:
        now_ms, period_ms = _now_ms(), self._period_ms
        # The parts that others have added since may have been joined, and their manifests deleted.
        if now_ms > self._seen_ms[writer.chain] + _MENDING * period_ms:
            await self._in_thread(writer.find_end)
        await self._in_thread(writer.catch_up)
        self._seen_ms[writer.chain] = now_ms
        wait_ms = period_ms if is_shared or writer.wrote_last else period_ms * (1 + _HEAD_START)
        due_ms = int(min(writer.written_ms, now_ms) + wait_ms)
        # Another's clock may be ahead, and a backlog of its own does not wait.
        if now_ms < due_ms and not writer.wrote_last and writer.written_ms <= now_ms + period_ms:
            self._due_ms[writer.chain] = due_ms
        elif extent.end <= max(writer.end, extent.start):
            self._due_ms[writer.chain] = now_ms + period_ms // 3
        else:
            draft = writer.draft()
            await self._fill(
                cluster, writer.chain, draft, extent.start, extent.end, until_full=True
            )
            if draft.end > draft.first:
                await self._in_thread(writer.append, draft, now_ms)
                self.parts += writer.wrote_last
            is_backlog = draft.is_full and writer.end < extent.end
            self._due_ms[writer.chain] = now_ms + (0 if is_backlog else period_ms)

    async def _fill(
        self,
        cluster: Cluster,
        chain: Chain,
        draft: Draft,
        start: int,
        end: int,
        *,
        until_full: bool,
    ) -> None:
        name, number = self._topics.journal, chain.partition
        found = read_until(cluster, name, {number: max(start, draft.first)}, {number: end})
        async with aclosing(found):
            async for records in found:
                wanted = [record for record in records if record.offset < end]
                readable = list(takewhile(_can_be_archived, wanted))
                await self._in_thread(lambda own=readable: draft.add(own, until_full=until_full))
                if len(readable) < len(wanted) and draft.end == draft.first:
                    raise ProvenanceError(
                        f"{name} has a batch of a later format. Upgrade the service."
                    )
                if len(readable) < len(wanted) or (until_full and draft.is_full):
                    break
        if (await journal_extents(cluster, self._topics))[0].topic_id != chain.journal_id:
            raise ProvenanceError(f"{name} was made again.")

    async def _mend(self, cluster: Cluster, damage: Damage, extent: Extent) -> None:
        chain, first, end, start = damage
        if start is not None:
            await self._rewrite(cluster, await self._writer(chain), first, end, start)
            return
        partition = self._topics.journal, chain.partition
        kept = (await cluster.offsets([partition], max(0, _now_ms() - self._retention_ms)))[
            partition
        ]
        position = max(first, extent.start, kept) if kept >= 0 else end
        while position < min(end, extent.end):
            writer = await self._writer(chain)
            draft = Draft(position, await self._in_thread(writer.cursors_before, position))
            await self._fill(cluster, chain, draft, position, end, until_full=True)
            if draft.end == position:
                return
            await self._write_again(writer, draft)
            position = draft.end

    async def _rewrite(
        self, cluster: Cluster, writer: ChainWriter, first: int, end: int, start: int
    ) -> None:
        """Only if the journal still has every one of the records."""
        extent = (await journal_extents(cluster, self._topics))[writer.chain.partition]
        if extent.start <= start and end <= extent.end:
            draft = Draft(first, await self._in_thread(writer.cursors_before, first))
            await self._fill(cluster, writer.chain, draft, start, end, until_full=False)
            if (draft.start, draft.end) == (start, end):
                await self._write_again(writer, draft)

    async def _write_again(self, writer: ChainWriter, draft: Draft) -> None:
        await self._in_thread(writer.rewrite, draft, _now_ms())
        self.has_rewritten = True
        logger.info("Wrote %s again.", writer.chain.rows(draft.first, draft.end))

    async def _tidy(
        self, cluster: Cluster, chains: list[Chain], extents: dict[int, Extent], *, is_shared: bool
    ) -> None:
        journal_id, since_ms = extents[0].topic_id, _now_ms() - 3 * _TIDYING * self._period_ms
        for chain in chains:
            writer = await self._writer(chain)
            if is_shared or writer.wrote_last:
                for small in await self._in_thread(writer.small_parts, since_ms):
                    await self._rewrite(cluster, writer, *small[:3])
        if 0 in self.partitions:
            listed = await self._in_thread(list_chains, self._bucket)
            chains = [*chains, *(chain for chain in listed if chain.journal_id != journal_id)]
        settled_ms = _now_ms() - _GRACE * self._period_ms
        for chain in chains:
            tidy = (await self._writer(chain)).tidy
            is_current = chain.journal_id == journal_id
            await self._in_thread(tidy, settled_ms - self._retention_ms, settled_ms, is_current)

    async def _writer(self, chain: Chain) -> ChainWriter:
        if chain not in self._writers:
            self._writers[chain] = await self._in_thread(ChainWriter, self._bucket, chain)
            self._seen_ms[chain] = _now_ms()
        return self._writers[chain]

    async def _in_thread(self, call: Callable[..., _T], *args: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)


def _can_be_archived(record: Record) -> bool:
    """It would be a hole for good, so a batch that only a later release can read waits a day."""
    is_recent = abs(_now_ms() - record.timestamp_ms) < _DAY_MS
    return not (is_recent and journal.is_of_a_later_release(record.value or b""))


def _now_ms() -> int:
    return int(time.time() * 1000)
