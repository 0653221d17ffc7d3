"""What the index knows of names and runs. It is small, and all of it is kept in memory."""

import threading
from bisect import bisect_right
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from provenance_plugin.formats.topology import Topology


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


Name = TypeVar("Name")


class Names(Generic[Name]):
    """Numbers names. It only grows, so queries share it with ingest, and may add to it."""

    def __init__(self) -> None:
        self.names: list[Name] = []
        self.ids: dict[Name, int] = {}
        self._lock = threading.Lock()

    def id(self, name: Name) -> int:
        with self._lock:
            if name not in self.ids:
                self.names.append(name)
                self.ids[name] = len(self.names) - 1
            return self.ids[name]

    def __getitem__(self, number: int) -> Name:
        return self.names[number]


@dataclass
class Hole:
    """A stretch of a run that the journal lacks, with what is known of either side of it."""

    kind: str  # shed, unreadable, expired or lost_tail
    first: int
    end: int
    open_steps: list[int] = field(default_factory=list)
    generations: tuple[int, int] = (0, 0)
    ended_ms: int = 0
    # For each port, the last offset taken before the hole and the first after it.
    before: dict[int, int] = field(default_factory=dict)
    after: dict[int, int] = field(default_factory=dict)


class StoreSession(NamedTuple):
    """A time for which a run had one RocksDB directory open.

    RocksDB's own id and sequence number say whether anything touched it between two sessions.
    """

    run: int
    first: int
    end: int | None
    identity: str
    opened_at: int
    closed_at: int | None


@dataclass
class Run:
    id: int
    app: str
    started_ms: int
    journal_partition: int
    position: int = -1  # of its latest batch in the journal
    next_number: int = 0
    next_seq: int = 0
    floor: int = 0  # what lies below has expired
    latest_ms: int = 0
    generation: int = 0
    shed: int = 0
    closed: bool = False
    open_steps: list[int] = field(default_factory=list)
    holes: list[Hole] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    latest: dict[int, int] = field(default_factory=dict)  # offset by port, since the rebalance
    highest: dict[int, int] = field(default_factory=dict)
    strays: dict[int, int] = field(default_factory=dict)  # the last seq of each stray port
    shards: list[int] = field(default_factory=list)
    topic_ids: dict[str, str] = field(default_factory=dict)
    topology: Topology | None = None

    def copy(self) -> "Run":
        """A copy for ingest to change while queries read this one."""
        return replace(
            self,
            holes=[replace(hole, after=dict(hole.after)) for hole in self.holes],
            events=list(self.events),
            latest=dict(self.latest),
            highest=dict(self.highest),
            strays=dict(self.strays),
            shards=list(self.shards),
            topic_ids=dict(self.topic_ids),
        )

    def events_of(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["kind"] == kind]

    def sessions(self, shard: TableShard) -> list[StoreSession]:
        """Oldest first. The memory store has none."""
        sessions: list[StoreSession] = []
        for event in self.events:
            if (event.get("table"), event.get("partition")) != shard[1:]:
                continue
            if event["kind"] == "opened":
                sessions.append(
                    StoreSession(
                        self.id, event["seq"], None, event["identity"], event["sequence"], None
                    )
                )
            elif (
                event["kind"] == "closed"
                and sessions
                and sessions[-1].identity == event["identity"]
            ):
                sessions[-1] = sessions[-1]._replace(end=event["seq"], closed_at=event["sequence"])
        return sessions

    def generation_at(self, seq: int) -> int:
        """The group's generation at an operation, or 0 if that is not known."""
        assignments = self.events_of("assigned")
        at = bisect_right([event["seq"] for event in assignments], seq)
        return int(assignments[at - 1]["generation"]) if at else 0

    def to_json(self) -> dict[str, Any]:
        """All but the topology, which is large and seldom changes."""
        return {**vars(self), "holes": [asdict(hole) for hole in self.holes], "topology": None}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Run":
        run = cls(**data)
        run.latest, run.highest, run.strays = map(_numbered, (run.latest, run.highest, run.strays))
        run.holes = [Hole(**hole) for hole in data["holes"]]
        for hole in run.holes:
            hole.before, hole.after = _numbered(hole.before), _numbered(hole.after)
            hole.generations = (hole.generations[0], hole.generations[1])
        return run


def _numbered(mapping: dict[Any, int]) -> dict[int, int]:
    return {int(key): value for key, value in mapping.items()}


@dataclass
class Progress:
    """How far the index has read the journal, and what it met on the way."""

    journal_id: str = ""
    positions: dict[int, int] = field(default_factory=dict)  # the next offset, by partition
    starts: dict[int, int] = field(default_factory=dict)
    # By the record's key, which is the run's name: the partition and offset of the latest.
    unreadable: dict[str, list[int]] = field(default_factory=dict)
    skipped: int = 0
    duplicates: int = 0
    steps: int = 0
    next_segment: int = 0

    def copy(self) -> "Progress":
        return replace(
            self,
            positions=dict(self.positions),
            starts=dict(self.starts),
            unreadable=dict(self.unreadable),
        )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Progress":
        progress = cls(**data)
        progress.positions, progress.starts = map(_numbered, (progress.positions, progress.starts))
        return progress


class Catalog:
    def __init__(self) -> None:
        self.logs: Names[PartitionLog] = Names()
        self.ports: Names[InputPort] = Names()
        self.shards: Names[TableShard] = Names()
        self.topics: Names[str] = Names()
        self.writers: Names[tuple[str, str]] = Names()  # an app, and a topic that it sends to

    def tables(self) -> list[tuple[Names[Any], Any]]:
        """Each list of names, with the function that restores one from JSON."""
        return [
            (self.logs, PartitionLog._make),
            (self.ports, InputPort._make),
            (self.shards, TableShard._make),
            (self.topics, str),
            (self.writers, tuple),
        ]
