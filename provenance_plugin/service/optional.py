"""Follows a topic that only some apps write. No failure stops the service, which can do without."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import Generic, Protocol, TypeVar

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.service.follower import CHECK_SECONDS, FollowedRange, TopicFollower, logger
from provenance_plugin.service.store import RocksStore


class Table(Protocol):
    topic_id: str
    start: int
    position: int

    def add(self, records: Iterable[Record]) -> list[FormatError]: ...

    def expire(self, start: int) -> None: ...


_Table = TypeVar("_Table", bound=Table)


class OptionalFollower(TopicFollower, Generic[_Table]):
    contents: str  # for the log: "snapshots"
    kind: Callable[[RocksStore, str], _Table]
    table: _Table | None = None
    failure = ""  # why it cannot follow the topic now

    def start(self, exits: AsyncExitStack) -> None:
        following = asyncio.create_task(self.run())
        exits.push_async_callback(asyncio.wait, [following])
        exits.callback(following.cancel)

    def _opened(self) -> _Table:
        assert self.table is not None
        return self.table

    def _open(self, store: RocksStore, topic_id: str) -> None:
        self.table = self.table or self.kind(store, topic_id)

    def _release(self) -> RocksStore | None:
        self.table = None
        return super()._release()

    def _followed(self) -> FollowedRange:
        table = self._opened()
        return FollowedRange(table.topic_id, {0: table.start}, {0: table.position})

    def _add(self, records: list[Record]) -> list[FormatError]:
        # Workers write to partition 0 alone, however many the topic was given.
        errors = self._opened().add(record for record in records if record.partition == 0)
        self.failure = ""
        return errors

    def _expire(self, starts: dict[int, int]) -> None:
        if starts[0] > self._opened().start:
            self._opened().expire(starts[0])

    async def _on_missing_topic(self, cluster: Cluster) -> None:
        self.failure = ""
        self.caught_up.set()  # no worker has written to it yet
        await asyncio.sleep(CHECK_SECONDS / 4)

    def _on_unreadable_topic(self, error: ProvenanceError) -> None:
        raise error

    def _on_failure(self, error: Exception) -> None:
        if self.failure != str(error):
            self.failure = str(error)
            cause = None if isinstance(error, ProvenanceError) else error
            logger.warning("Cannot keep %s: %s", self.contents, error, exc_info=cause)
        self.caught_up.set()  # queries then say what they lack
