"""Keeps the table of snapshots level with their topic."""

import asyncio
from pathlib import Path

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from provenance_plugin.service.follower import CHECK_SECONDS, FollowedRange, TopicFollower, logger
from provenance_plugin.service.store import RocksStore
from provenance_plugin.settings import Topics


class SnapshotFollower(TopicFollower):
    """No failure stops the service, which can trace without snapshots."""

    store_name = "The table of snapshots"
    record_name = "a snapshot's record"

    def __init__(self, connection: Connection, topics: Topics, folder: Path) -> None:
        super().__init__(connection, topics.snapshots, folder)
        self.snapshots: SnapshotStore | None = None
        self._last_failure = ""

    def _opened(self) -> SnapshotStore:
        assert self.snapshots is not None
        return self.snapshots

    def _open(self, store: RocksStore, topic_id: str) -> None:
        self.snapshots = self.snapshots or SnapshotStore(store, topic_id)

    def _release(self) -> RocksStore | None:
        self.snapshots = None
        return super()._release()

    def _followed(self) -> FollowedRange:
        snapshots = self._opened()
        return FollowedRange(snapshots.topic_id, {0: snapshots.start}, {0: snapshots.position})

    def _add(self, records: list[Record]) -> list[FormatError]:
        # Workers write to partition 0 alone, however many the topic was given.
        return self._opened().add(record for record in records if record.partition == 0)

    def _expire(self, starts: dict[int, int]) -> None:
        if starts[0] > self._opened().start:
            self._opened().expire(starts[0])

    async def _on_missing_topic(self, cluster: Cluster) -> None:
        self.caught_up.set()  # no group has run yet
        await asyncio.sleep(CHECK_SECONDS / 4)

    def _on_unreadable_topic(self, error: ProvenanceError) -> None:
        raise error

    def _on_failure(self, error: Exception) -> None:
        if self._last_failure != str(error):
            self._last_failure = str(error)
            cause = None if isinstance(error, ProvenanceError) else error
            logger.warning("Cannot keep snapshots: %s", error, exc_info=cause)
        self.caught_up.set()  # queries then say that they lack one
