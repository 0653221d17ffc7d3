"""Keeps a query that kills the service from killing it for ever.

A query that runs for more than a moment is counted, beside its partition's committed offset, until
it is answered. Whoever gets the partition next finds the count. It is cleared on giving a partition
up, so only a crash leaves one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import faust

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.faust_private.commits import AnnotatedCommits
from provenance_plugin.formats import tries
from provenance_plugin.kafka.cluster import LATEST, Cluster
from provenance_plugin.settings import Topics

logger = logging.getLogger("faust_provenance")

_QUICK_SECONDS = 0.05  # a query that is answered by then costs no commit
_LEAVE_SECONDS = 3


class CrashedTwiceError(ProvenanceError):
    def __init__(self) -> None:
        super().__init__(
            "The service crashed twice while it ran this query, so it is not tried again. Ask for "
            "less, or ask again once the operator has found the cause, such as too little memory."
        )


@dataclass
class HeldPartition:
    """For as long as this replica holds it."""

    number: int
    acked: int  # the offset that Faust would commit
    end: int  # as it was on taking over. Queries before it may have been run already
    crashes: dict[int, int]  # by offset
    unanswered: set[int] = field(default_factory=set)
    counted: set[int] = field(default_factory=set)
    is_held: bool = True

    def to_commit(self) -> tuple[int, str]:
        """The consumer's thread calls it. Faust's first commit can pass an unanswered query."""
        offset, crashes = min([self.acked, *self.unanswered]), self.crashes.copy()
        counts = {at: crashes.get(at, 0) + 1 for at in self.counted.copy() if self.is_held}
        return offset, tries.to_text(offset, crashes | counts)


class Crashes:
    def __init__(self, app: faust.App, cluster: Cluster, topics: Topics) -> None:
        self.refusals = 0
        self._cluster, self._topics = cluster, topics
        self._commits = AnnotatedCommits(app, topics.queries, self._annotate)
        self._partitions: dict[int, HeldPartition] = {}
        self._second_try = asyncio.Lock()
        self._writing: set[asyncio.Task[bool]] = set()
        app.on_partitions_revoked.connect(self.leave)

    async def take(self, number: int, offset: int) -> HeldPartition:
        """Call it for each query, in their order."""
        if number not in self._partitions:
            name, committed, text, end = (self._topics.queries, number), -1, "", 0
            try:
                committed, text = await self._cluster.committed_with_text(self._topics.group, name)
                end = (await self._cluster.offsets([name], LATEST)).get(name, 0)
            except ProvenanceError as error:  # to answer matters more than to count
                logger.warning("Cannot read which queries were running. %s", error)
            crashes = tries.from_text(committed, text)
            first = offset if committed < 0 else min(committed, offset)
            self._partitions[number] = HeldPartition(number, first, end, crashes)
        self._partitions[number].unanswered.add(offset)
        return self._partitions[number]

    def answered(self, held: HeldPartition, offset: int) -> None:
        """One that was refused keeps its count, in case it is read again."""
        held.unanswered.discard(offset)
        if offset in held.counted:
            held.counted.remove(offset)
            held.crashes.pop(offset, None)
            self._write(held.number)

    @asynccontextmanager
    async def trying(self, held: HeldPartition, offset: int) -> AsyncIterator[None]:
        """Raises CrashedTwiceError. Second tries go one by one, so that the blame falls on one."""
        if (crashes := held.crashes.get(offset, 0)) >= tries.MOST_TRIES:
            self.refusals += 1
            raise CrashedTwiceError
        async with self._second_try if crashes else nullcontext():
            if offset < held.end:
                await self._count(held, offset)
                yield
                return
            timer = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._count, held, offset)
            try:
                yield
            finally:
                timer.cancel()

    async def leave(self, *_: Any, **__: Any) -> None:
        """Queries that change hands in good order have not crashed."""
        for held in self._partitions.values():
            held.is_held = False
        if self._partitions:
            await asyncio.wait([self._write(*self._partitions)], timeout=_LEAVE_SECONDS)
        self._partitions = {}

    def _count(self, held: HeldPartition, offset: int) -> "asyncio.Future[bool]":
        held.counted.add(offset)
        return asyncio.shield(self._write(held.number))

    def _write(self, *numbers: int) -> "asyncio.Task[bool]":
        task = asyncio.create_task(self._commits.commit(numbers))
        self._writing.add(task)
        task.add_done_callback(self._writing.discard)
        return task

    def _annotate(self, number: int, offset: int | None) -> tuple[int, str] | None:
        if (held := self._partitions.get(number)) is None:
            return None
        held.acked = max(held.acked, offset or 0)
        return held.to_commit()
