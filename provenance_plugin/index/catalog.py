"""What the index knows of names, and how far it has read. All of it is kept in memory."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from provenance_plugin.formats.calls import Endpoint


class PartitionLog(NamedTuple):
    """A partition of one incarnation of a topic."""

    topic: str
    topic_id: str
    partition: int


class InputPort(NamedTuple):
    """A port, as the index names it across runs. `log` is -1 for a step with no trigger."""

    app: str
    pe: str
    role: str
    log: int


class TableShard(NamedTuple):
    app: str
    table: str
    partition: int


class Usage(NamedTuple):
    """A PE has been seen to read, or to write, a family of targets."""

    app: str
    pe: str
    system: str
    is_write: bool
    family: str


class Raised(NamedTuple):
    error: str
    file: str
    line: int


Name = TypeVar("Name")


class Names(Generic[Name]):
    """Numbers names. It only grows, so queries share it with ingest, and may add to it."""

    def __init__(self) -> None:
        self.names: list[Name] = []
        self.ids: dict[Name, int] = {}
        self._lock = threading.Lock()

    def id(self, name: Name) -> int:
        if (number := self.ids.get(name)) is not None:
            return number
        with self._lock:
            if name not in self.ids:
                self.names.append(name)
                self.ids[name] = len(self.names) - 1
            return self.ids[name]

    def __getitem__(self, number: int) -> Name:
        return self.names[number]


def numbered(mapping: dict[Any, int]) -> dict[int, int]:
    """JSON makes text of a dict's keys."""
    return {int(key): value for key, value in mapping.items()}


@dataclass
class Progress:
    """How far the index has read the journal, and what it met on the way."""

    # An archive outlives its journal. Later journals' partitions are numbered by `partition_of`.
    journal_ids: list[str] = field(default_factory=list)
    archive: str = ""  # the address of the one that the index follows
    positions: dict[int, int] = field(default_factory=dict)  # the next offset, by partition
    starts: dict[int, int] = field(default_factory=dict)
    # By the record's key, which is the run's name: the partition and offset of the latest.
    unreadable: dict[str, list[int]] = field(default_factory=dict)
    skipped: int = 0
    duplicates: int = 0
    steps: int = 0
    next_part: int = 0
    # By partition, once some of it has expired: an append time no earlier than what went.
    horizons: dict[int, int] = field(default_factory=dict)

    def partition_of(self, journal_id: str, partition: int) -> int:
        """The number that the index has for a partition of a journal."""
        if journal_id not in self.journal_ids:
            self.journal_ids.append(journal_id)
        return self.journal_ids.index(journal_id) << 16 | partition

    def copy(self) -> "Progress":
        return replace(
            self,
            journal_ids=list(self.journal_ids),
            positions=dict(self.positions),
            starts=dict(self.starts),
            unreadable=dict(self.unreadable),
            horizons=dict(self.horizons),
        )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Progress":
        progress = cls(**data)
        progress.positions, progress.starts = map(numbered, (progress.positions, progress.starts))
        progress.horizons = numbered(progress.horizons)
        return progress


class Catalog:
    def __init__(self, names: Callable[[int], Names[Any]] = lambda _: Names()) -> None:
        """`names` is given each list's place among `tables`."""
        self.logs: Names[PartitionLog] = names(0)
        self.ports: Names[InputPort] = names(1)
        self.shards: Names[TableShard] = names(2)
        self.topics: Names[str] = names(3)
        self.apps: Names[str] = names(5)
        self.writers: Names[tuple[str, str]] = names(4)  # an app, and a topic that it sends to
        self.endpoints: Names[Endpoint] = names(6)
        self.systems: Names[str] = names(7)
        self.usages: Names[Usage] = names(8)
        self.errors: Names[Raised] = names(9)

    def log(self, topic: str, topic_id: str, partition: int) -> int:
        return self.logs.id(PartitionLog(topic, topic_id, partition))

    def topic_of(self, port: int) -> str:
        """Empty for a step with no trigger."""
        log = self.ports[port].log
        return self.logs[log].topic if log >= 0 else ""

    def tables(self) -> list[tuple[Names[Any], Any]]:
        """Each list of names, with the function that restores one from JSON."""
        return [
            (self.logs, PartitionLog._make),
            (self.ports, InputPort._make),
            (self.shards, TableShard._make),
            (self.topics, str),
            (self.writers, tuple),
            (self.apps, str),
            (self.endpoints, Endpoint._make),
            (self.systems, str),
            (self.usages, Usage._make),
            (self.errors, Raised._make),
        ]
