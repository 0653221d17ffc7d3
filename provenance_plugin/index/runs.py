"""What the index knows of each run, beside its operations."""

from bisect import bisect_right
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.ops import Shard
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index.catalog import numbered
from provenance_plugin.index.rows import NEVER

TopicPartition = tuple[str, int]
# For each open step, the fields of its trigger's port, and then the id of that topic.
OpenPorts = dict[int, list[Any]]
Order = tuple[int, int]  # an era, and a generation within it


@dataclass(eq=False)
class Hole:
    """A stretch of a run that the journal lacks, with what is known of either side of it."""

    kind: str  # shed, unreadable, expired or lost_tail
    first: int
    end: int
    open_steps: list[int] = field(default_factory=list)
    ended_ms: int = 0  # by the worker's clock, for messages
    # For each port, the last offset taken before the hole and the first after it.
    before: dict[int, int] = field(default_factory=dict)
    after: dict[int, int] = field(default_factory=dict)
    # Append times of the journal, between which its steps happened.
    after_ms: int = 0
    until_ms: int = NEVER

    @property
    def is_tail(self) -> bool:
        return self.end == NEVER


class Position(NamedTuple):
    committed: int
    end: int


@dataclass(frozen=True, eq=False)
class Assignment:
    """A run's place in one generation of its app's consumer group."""

    run: int
    seq: int
    ordinal: int
    era: int  # counts the times that the group was deleted, and began again at generation 1
    generation: int
    partitions: frozenset[TopicPartition]
    time_ms: int  # by the worker's clock
    # Append times of the journal, between which the run joined the generation.
    after_ms: int
    until_ms: int
    # The seq and the append time by which its tables were recovered, and where it then stood.
    recovered_at: int = NEVER
    recovered_ms: int = NEVER
    positions: dict[TopicPartition, Position] = field(default_factory=dict)
    # An append time before its session lapsed, if it did. The group may have gone on without it.
    lapsed_after_ms: int = NEVER
    # The last offsets that it is known to have committed. Filled in when the next one begins.
    committed: dict[TopicPartition, int] = field(default_factory=dict)
    # How many partitions its topics had, by the first watermarks that it took. 0 until then.
    group_size: int = 0

    @property
    def order(self) -> Order:
        return self.era, self.generation

    @property
    def is_recovered(self) -> bool:
        return self.recovered_at != NEVER

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "partitions": sorted(self.partitions),
            "positions": [[*name, *position] for name, position in self.positions.items()],
            "committed": _listed(self.committed),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Assignment":
        restored: dict[str, Any] = {
            "partitions": frozenset(map(tuple, data["partitions"])),
            "positions": {(t, p): Position(*rest) for t, p, *rest in data["positions"]},
            "committed": _paired(data["committed"]),
        }
        return cls(**data | restored)


class StoreSession(NamedTuple):
    """A time for which a run had one RocksDB folder open.

    RocksDB's own id and sequence number say whether anything touched it between two sessions.
    """

    run: int
    first: int
    end: int | None = None
    identity: str = ""
    opened_at: int = 0
    closed_at: int | None = None
    opened_ms: int = 0  # the journal's append time
    ordinal: int = 0
    # The folder's last writes before it was opened: each cell with the sequence number of its
    # latest. They are all that came after the sequence number `logged_after`.
    logged_after: int = NEVER
    logged: tuple[tuple[int, int], ...] = ()


@dataclass(eq=False)
class Run:
    id: int
    app: str
    started_ms: int
    journal_partition: int
    position: int = -1  # of its latest batch in the journal
    next_number: int = 0
    next_seq: int = 0
    floor: int = 0  # what lies below has expired
    latest_ms: int = 0  # by the worker's clock, as `started_ms` is
    appended_ms: int = 0  # the journal's time of its latest batch
    after_ms: int = 0  # an append time before all that it did after that batch
    clock_lead_ms: int = -NEVER  # at least how far its clock is ahead of the journal's
    lapsed_ms: int = 0  # for how long before its latest batch another may have had its partitions
    has_evidence: bool = False  # journal format 1 has none
    notes_failures: bool = False  # formats 1 to 3 do not say which steps raised
    generation: int = 0
    shed: int = 0
    closed: bool = False
    changelog_failed: bool = False
    open_steps: list[int] = field(default_factory=list)
    open_ports: OpenPorts = field(default_factory=dict)
    holes: list[Hole] = field(default_factory=list)
    latest: dict[int, int] = field(default_factory=dict)  # offset by port, since the rebalance
    highest: dict[int, int] = field(default_factory=dict)
    strays: dict[int, int] = field(default_factory=dict)  # the last seq of each stray port
    leader_epochs: dict[int, int] = field(default_factory=dict)  # the latest fetched, by log
    committed: dict[TopicPartition, int] = field(default_factory=dict)  # since the rebalance
    sequences: dict[tuple[str, int], int] = field(default_factory=dict)  # of its open folders
    shards: list[int] = field(default_factory=list)
    topic_ids: dict[str, str] = field(default_factory=dict)
    # By topic: whether its size limit has always left room for the run's stamps.
    has_room: dict[str, bool] = field(default_factory=dict)
    # These three are large and seldom change. They are replaced whole, and stored apart.
    topology: Topology | None = None
    assignments: tuple[Assignment, ...] = ()
    sessions: dict[Shard, tuple[StoreSession, ...]] = field(default_factory=dict)

    def copy(self) -> "Run":
        """A copy for ingest to change while queries read this one."""
        return replace(
            self,
            holes=[replace(hole, after=dict(hole.after)) for hole in self.holes],
            latest=dict(self.latest),
            highest=dict(self.highest),
            strays=dict(self.strays),
            leader_epochs=dict(self.leader_epochs),
            committed=dict(self.committed),
            sequences=dict(self.sequences),
            shards=list(self.shards),
            topic_ids=dict(self.topic_ids),
        )

    @property
    def missing(self) -> list[Hole]:
        """What the journal lacks before its latest batch, oldest first."""
        return [Hole(GapKind.EXPIRED, 0, self.floor), *self.holes] if self.floor else self.holes

    @property
    def tail(self) -> Hole:
        """Whatever it did after its latest batch."""
        return Hole(
            GapKind.LOST_TAIL,
            self.next_seq,
            NEVER,
            self.open_steps,
            self.latest_ms,
            self.latest,
            after_ms=self.after_ms,
        )

    @property
    def journaled_until_ms(self) -> int:
        """When it last sealed a batch as a member, by its own clock or the journal's if earlier."""
        return self.latest_ms - self.lapsed_ms - max(0, self.clock_lead_ms)

    def may_omit_stamps(self, topic: str) -> bool:
        """Format 1 never did."""
        return self.has_evidence and not self.has_room.get(topic)

    def assignment_at(self, seq: int) -> Assignment | None:
        at = bisect_right(self.assignments, seq, key=lambda assignment: assignment.seq)
        return self.assignments[at - 1] if at else None

    def order_at(self, seq: int) -> Order:
        return assignment.order if (assignment := self.assignment_at(seq)) else (0, 0)

    def next_assignment(self, assignment: Assignment) -> Assignment | None:
        at = self.assignments.index(assignment) + 1
        return self.assignments[at] if at < len(self.assignments) else None

    def to_json(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if name not in _STORED_APART}
        return stored | {
            "holes": [asdict(hole) for hole in self.holes],
            "committed": _listed(self.committed),
            "sequences": _listed(self.sequences),
        }

    def history_to_json(self) -> dict[str, Any]:
        return {
            "assignments": [assignment.to_json() for assignment in self.assignments],
            "sessions": list(self.sessions.items()),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], history: dict[str, Any]) -> "Run":
        run = cls(**data)
        run.latest, run.highest, run.strays, run.leader_epochs = map(
            numbered, (run.latest, run.highest, run.strays, run.leader_epochs)
        )
        run.open_ports = {int(step): port for step, port in run.open_ports.items()}
        run.committed = _paired(data.get("committed", ()))
        run.sequences = _paired(data.get("sequences", ()))
        run.holes = [Hole(**hole) for hole in data["holes"]]
        for hole in run.holes:
            hole.before, hole.after = numbered(hole.before), numbered(hole.after)
        run.assignments = tuple(map(Assignment.from_json, history.get("assignments", ())))
        run.sessions = {
            Shard(*shard): tuple(StoreSession._make([*s, tuple(map(tuple, w))]) for *s, w in found)
            for shard, found in history.get("sessions", ())
        }
        return run


_STORED_APART = ("topology", "assignments", "sessions")


def _listed(by_partition: dict[tuple[str, int], int]) -> list[tuple[str, int, int]]:
    return [(*name, value) for name, value in by_partition.items()]


def _paired(rows: Any) -> dict[tuple[str, int], int]:
    return {(name, partition): value for name, partition, value in rows}
