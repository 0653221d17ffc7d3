"""What a run's batches say about the steps that may come after them, and be lost."""

import threading
from collections.abc import Mapping

from provenance_plugin.formats.journal import Committed, Fetched, Header, StoreSequence, Watermark
from provenance_plugin.kafka.batches import last_offsets_by_epoch

# By table, partition and the folder's identity.
Sequences = dict[tuple[str, int, str], int]


class PendingEvidence:
    """Goes into the next batch that is sealed, whichever thread seals it."""

    def __init__(self) -> None:
        self.after_ms = 0
        self.member_until_ms = 0  # when its session in the group may end. 0 before it has one
        self.committed: dict[tuple[str, int], int] = {}
        # These two are set just before a seal, since they are true only of that moment.
        self.stores: Sequences | None = None
        self.watermarks: list[Watermark] = []
        self.journaled_stores: Sequences = {}
        self.journaled_committed: dict[tuple[str, int], int] = {}
        self.journaled_watermarks: list[Watermark] = []

    def add_to(self, header: Header) -> None:
        evidence, committed = header.evidence, self.committed.copy()
        evidence.after_ms = self.after_ms
        evidence.lapsed_ms = max(0, header.time_ms - (self.member_until_ms or header.time_ms))
        evidence.committed = [
            Committed(*partition, offset)
            for partition, offset in committed.items()
            if self.journaled_committed.get(partition) != offset
        ]
        self.journaled_committed = committed
        if (stores := self.stores) is not None:
            evidence.stores = [
                StoreSequence(*folder[:2], sequence)
                for folder, sequence in stores.items()
                if self.journaled_stores.get(folder) != sequence
            ]
            self.journaled_stores, self.stores = stores, None
        if self.watermarks:
            evidence.watermarks = self.journaled_watermarks = self.watermarks
            self.watermarks = []

    def say_all_again(self) -> None:
        """For when earlier batches were shed, or will expire."""
        self.journaled_stores, self.journaled_committed, self.journaled_watermarks = {}, {}, []


class FetchedOffsets:
    """How far the app's consumer has got with each leader. Its thread writes, the sender reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsent: dict[tuple[str, int, int], int] = {}
        self._sent: dict[tuple[str, str, int, int], int] = {}  # the topic's id comes first

    def add(self, topic: str, partition: int, batches: bytes) -> None:
        for epoch, offset in last_offsets_by_epoch(batches).items():
            with self._lock:
                key = topic, partition, epoch
                self._unsent[key] = max(offset, self._unsent.get(key, -1))

    def unsent(self) -> list[Fetched]:
        with self._lock:
            return [Fetched(*key, offset) for key, offset in self._unsent.items()]

    def risen(self, rows: list[Fetched], topic_ids: Mapping[str, str]) -> list[Fetched]:
        return [
            row
            for row in rows
            if row.offset > self._sent.get((topic_ids.get(row.topic, ""), *row[:3]), -1)
        ]

    def repeated(self, topic_ids: Mapping[str, str]) -> list[Fetched]:
        """All that was journaled. A record's step can outlive the batch that told of its fetch."""
        sent = self._sent.items()
        return [
            Fetched(*key[1:], offset) for key, offset in sent if topic_ids.get(key[1]) == key[0]
        ]

    def sent(self, rows: list[Fetched], topic_ids: Mapping[str, str]) -> None:
        for row in self.risen(rows, topic_ids):
            self._sent[topic_ids.get(row.topic, ""), *row[:3]] = row.offset
        with self._lock:
            for row in rows:
                if self._unsent[row[:3]] == row.offset:
                    del self._unsent[row[:3]]
