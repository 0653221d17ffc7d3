"""What a trace has found so far: its edges, as arrays, and everything that it could not see."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provenance_plugin import memory
from provenance_plugin.formats.gaps import Assumption, Gap, GapKind, Widening
from provenance_plugin.index.rows import Ints, Rows, among, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import LimitError, TraceContext
from provenance_plugin.trace.pieces import kept, pieces, ranges_in_pieces

OBSERVED, DECLARED, REPLAYED, INFERRED = "observed", "declared", "replayed", "inferred"
MAX_EDGES = 20_000_000
MAX_SHOWN_RANGES = 1000
RANGE_BYTES = 220  # as a list in an answer, and as JSON
# For each edge: in the walks' sets of what they have seen, and to sort for the answer.
_SEEN_BYTES, _SORTING_BYTES = 12, 12
_MERGING_BYTES = 100


class Edges(NamedTuple):
    run: int
    rows: Rows
    basis: str = OBSERVED


def merged(edges: list[Edges]) -> list[Edges]:
    """One for each run and basis, so that what reads them has few rounds however long the walk."""
    memory.use(_MERGING_BYTES * sum(len(rows) for _, rows, _ in edges))
    return [Edges(run, Rows.join(rows), basis) for (run, basis), rows in _by_run(edges).items()]


def in_pieces(edges: list[Edges]) -> Iterator[Edges]:
    """As `merged`, but a run with many edges comes several times, and nothing large is copied."""
    for (run, basis), parts in _by_run(edges).items():
        yield from (Edges(run, rows, basis) for rows in pieces(parts))


def _by_run(edges: list[Edges]) -> dict[tuple[int, str], list[Rows]]:
    parts: dict[tuple[int, str], list[Rows]] = {}
    for run, rows, basis in edges:
        parts.setdefault((run, basis), []).append(rows)
    return parts


class Pending(NamedTuple):
    app: str
    state: str  # waiting, processing or sending
    pe: str | None = None
    topic: str | None = None
    partition: int | None = None


@dataclass
class LostSteps:
    """Steps that the journal lacks, with what they may have taken in and what they gave out."""

    took: dict[int, Ints] = field(default_factory=dict)  # offsets by log
    read: set[str] = field(default_factory=set)  # tables
    sent: dict[int, list[Ints]] = field(default_factory=dict)
    wrote: set[str] = field(default_factory=set)


class Lineage:
    def __init__(self, context: TraceContext) -> None:
        self.context = context
        self.index, self.now_ms, self.pace = context.index, context.now_ms, context.pace
        # Columns: step, port, offset, code. `port` says which PE took the record, and from where.
        self.consumed: list[Edges] = []
        # Columns: step, port, seq, log, offset. `port` is that of the step's trigger.
        self.produced: list[Edges] = []
        # Columns: step, port, seq, shard, cell. A scan's cell is 0.
        self.wrote: list[Edges] = []
        self.read: list[Edges] = []
        # Columns: step, port, seq, code, endpoint, cell and doubtful.
        self.called: list[Edges] = []
        self.lost: dict[tuple[str, int], LostSteps] = {}  # by app and run, or 0 for no known run
        # The answer's sources, or derived records, and the doubtful among those: offsets by log.
        self.found: dict[int, list[Ints]] = {}
        self.doubtful: dict[int, list[Ints]] = {}
        self.assumptions: dict[Hashable, Assumption] = {}
        self.widenings: dict[Hashable, Widening] = {}
        self.warnings: dict[str, None] = {}
        self.pending: dict[Pending, None] = {}
        # The journal may yet bring what this trace lacks, so it is worth trying again.
        self.behind = False
        self.edge_count = 0
        self._gaps: dict[Hashable, tuple[Gap, list[Ints]]] = {}

    def add(self, edges: list[Edges], run: Run, rows: Rows, basis: str = OBSERVED) -> None:
        if len(rows):
            memory.keep(len(rows) * _SEEN_BYTES)
            memory.use((self.edge_count + len(rows)) * _SORTING_BYTES)
            edges.append(Edges(run.id, kept(rows), basis))
            self.edge_count += len(rows)
        if self.edge_count > MAX_EDGES:
            raise LimitError(
                f"The trace passed the limit of {MAX_EDGES:,} edges. Ask again with a depth."
            )
        self.pace()

    def touch(self, edges: list[Edges], run: Run, shard: int, cells: Rows) -> Rows:
        """Adds accesses of cells as reads or writes, and returns them with their ports."""
        rows = self.index.with_ports(run, cells.only("step", "port", "seq", "cell", "code"))
        self.add(edges, run, rows.only("step", "port", "seq", "cell").plus(shard=shard))
        return rows

    def find(self, log: int, offsets: Ints, *, doubtful: bool = False) -> None:
        if len(offsets):
            self.found.setdefault(log, []).append(offsets)
            memory.keep(offsets.nbytes)
            if doubtful:
                self.doubtful.setdefault(log, []).append(offsets)

    def gap(self, kind: str, message: str, about: Hashable = None, **details: Any) -> list[Ints]:
        """Gaps of one kind with the same details and `about` are one, in the first one's words."""
        name = str(kind), about, *sorted(details.items())
        return self._gaps.setdefault(name, (Gap(kind, message, details), []))[1]

    def gap_at(
        self, kind: str, log: int, offsets: Ints, predicate: str, about: Hashable = None
    ) -> None:
        """A gap about some records of a log. `predicate` completes a sentence about them."""
        if len(offsets):
            topic, _, partition = self.index.catalog.logs[log]
            message = f"Records of {topic}:{partition} {predicate}"
            self.gap(kind, message, about, topic=topic, partition=partition).append(offsets)

    def gone(self, log: int, offsets: Ints, predicate: str, about: Hashable = None) -> None:
        """Records that could not be fetched. Replay says why, of those that it tried to make."""
        self.gap_at(GapKind.EXPIRED, log, self.not_replayed(log, offsets), predicate, about)

    def not_replayed(self, log: int, offsets: Ints) -> Ints:
        """Adds a gap for each record that replay failed to make, and returns the others."""
        failures = self.context.replay.failures(log) if self.context.replay else {}
        failed = among(offsets, ints(failures))
        for offset in offsets[failed].tolist():
            kind, reason = failures[offset].kind, failures[offset].message
            predicate = f"are not kept, and were not made again. {reason}"
            self.gap_at(kind, log, ints([offset]), predicate, about=reason)
        return offsets[~failed]

    @property
    def gap_kinds(self) -> set[str]:
        return {gap.kind for gap, _ in self._gaps.values()}

    def gaps(self) -> list[Gap]:
        found = []
        for gap, parts in self._gaps.values():
            offsets = union(parts)
            shown = {
                "count": len(offsets),
                "ranges": next(ranges_in_pieces(offsets, MAX_SHOWN_RANGES)).tolist(),
            }
            found.append(Gap(gap.kind, gap.message, gap.details | (shown if parts else {})))
        return sorted(found, key=lambda gap: (gap.kind, gap.message))

    def assume(self, kind: str, message: str, **details: Any) -> None:
        self.assumptions.setdefault(
            (kind, *sorted(details.items())), Assumption(kind, message, details)
        )

    def widen(self, kind: str, message: str, remedy: str, **details: Any) -> None:
        widening = Widening(kind, message, {"remedy": remedy, **details})
        self.widenings.setdefault((kind, *sorted(details.items())), widening)

    def warn(self, message: str) -> None:
        self.warnings[message] = None

    def adopt_notes(self, other: "Lineage") -> None:
        """Takes over the gaps, assumptions and pending work of a walk that was kept apart."""
        for name, (gap, parts) in other._gaps.items():  # noqa: SLF001
            self._gaps.setdefault(name, (gap, []))[1].extend(parts)
        self.assumptions |= other.assumptions
        self.pending |= other.pending
        self.behind |= other.behind

    def adopt_calls(self, other: "Lineage") -> None:
        for run, rows, _ in other.called:
            self.add(self.called, self.index.runs[run], rows)
        self.assumptions |= {k: v for k, v in other.assumptions.items() if "system" in v.details}

    def adopt_cells(self, other: "Lineage") -> None:
        for edges, found in ((self.read, other.read), (self.wrote, other.wrote)):
            for run, rows, _ in found:
                self.add(edges, self.index.runs[run], rows)
