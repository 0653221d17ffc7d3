"""Kafka records as the core sees them, and the interface through which it asks for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...] = ()


def size_in_memory(records: Iterable[Record]) -> int:
    return sum(
        300
        + len(key or b"")
        + len(value or b"")
        + (sum(200 + len(held or b"") for _, held in headers) if headers else 0)
        for _, _, _, _, key, value, headers in records
    )


class Extent(NamedTuple):
    """What a partition holds now. `topic_id` changes when a topic is deleted and made again."""

    topic_id: str
    start: int
    end: int  # one past the last record
    leader_epoch: int = 0  # it rises whenever the partition gets a leader, even the same one


class Records(Protocol):
    """Blocking access to the cluster, for code that runs off the event loop."""

    def extents(self, partitions: Sequence[tuple[str, int]]) -> Mapping[tuple[str, int], Extent]:
        """The extent of each partition that exists."""

    def partitions(self, topics: Sequence[str]) -> list[tuple[str, int]]:
        """Every partition of those of these topics that exist."""

    def fetch(self, topic: str, partition: int, offsets: Sequence[int]) -> Mapping[int, Record]:
        """The records at exactly these offsets. Those that are gone are left out."""

    def scan(self, topic: str, partition: int, start: int, end: int) -> Iterator[list[Record]]:
        """The records from start up to end that are still there, a batch at a time."""

    def offset_at(self, topic: str, partition: int, time_ms: int) -> int:
        """Every record before it has an earlier timestamp. Past the end, if all have."""

    def epoch_end(self, topic: str, partition: int, leader_epoch: int) -> int:
        """Where later leaders' records begin, or will begin.

        A record that was written in this epoch, at that offset or above, was cut from the log.
        """

    def aborted(self, topic: str, partition: int, offsets: Sequence[int]) -> set[int]:
        """Those of these offsets that hold a record of an aborted transaction."""
