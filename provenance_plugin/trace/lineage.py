"""What a trace has found so far: its edges, as arrays, and everything that it could not see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import Ints, Rows
from provenance_plugin.index.view import View

OBSERVED = "observed"
MAX_EDGES = 20_000_000


class LimitError(ProvenanceError):
    """A trace ran past a limit. What it found until then still holds."""


class Edges(NamedTuple):
    run: int
    rows: Rows
    basis: str = OBSERVED


@dataclass
class Gap:
    kind: str
    message: str
    details: dict[str, Any]
    offsets: list[Ints] = field(default_factory=list)


@dataclass
class Lineage:
    view: View
    now_ms: int
    # Called often. It may wait, to let other queries go first, or raise LimitError.
    pace: Callable[[], None] = lambda: None

    # Columns: step, port, offset, code. `port` says which PE took the record, and from where.
    consumed: list[Edges] = field(default_factory=list)
    # Columns: step, port, seq, log, offset. `port` is that of the step's trigger.
    produced: list[Edges] = field(default_factory=list)
    # Columns: step, port, seq, shard, cell. A scan's cell is 0.
    wrote: list[Edges] = field(default_factory=list)
    read: list[Edges] = field(default_factory=list)
    # The answer's sources, or derived records: offsets by log.
    found: dict[int, list[Ints]] = field(default_factory=dict)
    gaps: dict[tuple[str, str], Gap] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    pending: list[dict[str, Any]] = field(default_factory=list)
    exact: bool = True
    # The journal may yet bring what this trace lacks, so it is worth trying again.
    behind: bool = False
    edge_count: int = 0

    def add(self, edges: list[Edges], run: Run, rows: Rows, basis: str = OBSERVED) -> None:
        if len(rows):
            edges.append(Edges(run.id, rows, basis))
            self.edge_count += len(rows)
        if self.edge_count > MAX_EDGES:
            raise LimitError(
                f"The trace passed the limit of {MAX_EDGES:,} edges. Ask again with a depth."
            )
        self.pace()

    def touch(self, edges: list[Edges], run: Run, shard: int, cells: Rows) -> None:
        """Adds rows of the series `cells` as reads or writes."""
        rows = self.view.with_ports(run, cells.only("step", "port", "seq", "cell"))
        self.add(edges, run, rows.plus(shard=shard))

    def find(self, log: int, offsets: Ints) -> None:
        if len(offsets):
            self.found.setdefault(log, []).append(offsets)

    def gap(self, kind: str, message: str, **details: Any) -> Gap:
        return self.gaps.setdefault((kind, message), Gap(kind, message, details))

    def gap_at(self, kind: str, log: int, offsets: Ints, predicate: str) -> None:
        """A gap about some records of a log. `predicate` completes a sentence about them."""
        if len(offsets):
            topic, _, partition = self.view.catalog.logs[log]
            message = f"Records of {topic}:{partition} {predicate}"
            self.gap(kind, message, topic=topic, partition=partition).offsets.append(offsets)

    def warn(self, message: str) -> None:
        self.warnings[message] = None
