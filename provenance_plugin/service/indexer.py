"""Keeps the index level with the journal."""

import time
from pathlib import Path

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.index.index import Index
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.topics import create_journal
from provenance_plugin.service.follower import CHECK_SECONDS, FollowedRange, TopicFollower, logger
from provenance_plugin.service.store import RocksStore
from provenance_plugin.settings import Topics

_COMPACT_SECONDS = 3600


class Indexer(TopicFollower):
    """`run` raises only for what an operator must put right, such as a full disk."""

    store_name = "The index"
    record_name = "a journal record"

    def __init__(self, connection: Connection, topics: Topics, folder: Path) -> None:
        super().__init__(connection, topics.journal, folder)
        self._topics = topics
        self._index: Index | None = None
        self._reported_at = 0.0
        self._compacted_at = -float(_COMPACT_SECONDS)

    @property
    def reader(self) -> IndexReader:
        return self._opened().reader

    def _opened(self) -> Index:
        if self._index is None:
            raise ProvenanceError("The service is still opening its index. Try again.")
        return self._index

    def _open(self, store: RocksStore, topic_id: str) -> None:
        self._index = Index(store, topic_id)

    def _followed(self) -> FollowedRange:
        progress = self.reader.progress
        return FollowedRange(progress.journal_id, progress.starts, progress.positions)

    def _add(self, records: list[Record]) -> list[FormatError]:
        return self._opened().add(records)

    def _expire(self, starts: dict[int, int]) -> None:
        index = self._opened()
        index.expire(starts)
        index.add([])  # the commit after the last reader has gone is the one that frees its pages
        if self.store and time.monotonic() > self._compacted_at + _COMPACT_SECONDS:
            self._compacted_at = time.monotonic()
            # RocksDB frees space as it is written to. A small index may be written too little.
            if self.store.size() < 256 << 20:
                self.store.compact()

    async def _on_missing_topic(self, cluster: Cluster) -> None:
        await create_journal(cluster, self._topics)

    def _on_unreadable_topic(self, error: ProvenanceError) -> None:
        if self._index is None:
            raise error
        logger.warning("Cannot read the journal: %s", error)

    def _on_failure(self, error: Exception) -> None:
        raise error

    def _on_progress(self, total: int) -> None:
        if self.lag == 0:
            logger.info("Indexed the journal: %s records, 100%%.", f"{total:,}")
        elif time.monotonic() > self._reported_at + CHECK_SECONDS:
            self._reported_at = time.monotonic()
            done = total - self.lag
            logger.info(
                "Indexing the journal: %s of %s records, %d%%.",
                f"{done:,}",
                f"{total:,}",
                100 * done // total,
            )
