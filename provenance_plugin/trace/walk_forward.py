"""From inputs forward through steps and cells, as far as the sends that they helped to cause."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import Run, StoreSession
from provenance_plugin.index.rows import (
    NEVER,
    Ints,
    Rows,
    Seen,
    covered,
    distinct,
    firsts,
    has,
)
from provenance_plugin.trace import gaps, spells, tenure
from provenance_plugin.trace.history import (
    FIRST_SPAN,
    GROWTH,
    History,
    by_session,
    filled_unseen_after,
    sessions_of,
    successors,
)
from provenance_plugin.trace.lineage import Edges, Lineage


class WalkForward:
    """Nothing is visited twice, however many times `run` is called."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._view = lineage.view
        self._seen_effects: dict[int, Seen] = defaultdict(Seen)
        self._seen_reads: dict[int, Seen] = defaultdict(Seen)
        self._steps: dict[int, list[Rows]] = defaultdict(list)
        # Columns: cell; seq, just after which the cell's value was affected.
        self._values: dict[tuple[int, int], list[Rows]] = defaultdict(list)
        self._later: list[Callable[[], None]] = []
        self._sends: list[Edges] = []

    def add_steps(self, run: Run, steps: Rows) -> None:
        """Columns: step, port, and seq, the operation from which on the step is affected."""
        if len(steps):
            self._steps[run.id].append(steps.only("step", "port", "seq"))

    def run(self) -> list[Edges]:
        """Walks until nothing is left, and returns the sends reached, as rows of `steps`."""
        while self._steps or self._values or self._later:
            while self._steps:
                number, parts = self._steps.popitem()
                self._expand_steps(self._view.runs[number], Rows.join(parts))
            while self._later:
                self._later.pop()()
            values, self._values = self._values, defaultdict(list)
            for (number, shard), parts in values.items():
                run, affected = self._view.runs[number], Rows.join(parts)
                for session, part in by_session(
                    sessions_of(self._lineage, run, shard), affected, affected.seq
                ):
                    self._follow(run, shard, session, part)
        sends, self._sends = self._sends, []
        return sends

    def _expand_steps(self, run: Run, affected: Rows) -> None:
        affected = affected.sorted_by("step")
        starts = np.flatnonzero(firsts(affected.step))
        steps, bounds = affected.step[starts], np.minimum.reduceat(affected.seq, starts)
        self._check_steps(run, affected)
        members = self._view.series("steps", run.id).select(steps)
        after = members.seq > bounds[np.searchsorted(steps, members.step)]
        is_effect = (members.code & ops.KIND == ops.SEND) | (
            members.code & (ops.WRITES | ops.BLANK) == ops.WRITES
        )
        effects = members[is_effect & (after | has(members.code, ops.LATE))]
        effects = effects[self._seen_effects[run.id].add(effects.seq)]
        is_send = effects.code & ops.KIND == ops.SEND
        if is_send.any():
            self._sends.append(Edges(run.id, self._view.with_ports(run, effects[is_send])))
        for shard, writes in effects[~is_send].groups("a"):
            writes = writes.plus(cell=writes.b)
            self._wrote(run, shard, writes)
            self._values[run.id, shard].append(writes.only("cell", "seq"))

    def _check_steps(self, run: Run, affected: Rows) -> None:
        lineage, ports = self._lineage, self._view.catalog.ports
        gaps.check_ports(lineage, run, affected.port)
        for hole in tenure.holes_of(lineage, run):
            if np.isin(affected.step, hole.open_steps).any():
                gaps.hole_gap(lineage, run, hole)
        for number, rows in affected[affected.port >= 0].groups("port"):
            port = ports[number]
            for stray, last in run.strays.items():
                # Code outside any step reaches a step's data only through cells, unless it is
                # in a thread that the step gave work to.
                anywhere = not ports[stray].pe and ports[stray].role == ops.UNSEEN
                if last > rows.seq.min() and (anywhere or ports[stray].pe == port.pe):
                    gaps.stray_gap(lineage, stray)
            unfinished = port.log >= 0 and np.isin(rows.step, run.open_steps).any()
            if unfinished and tenure.is_live(lineage, run):
                lineage.pending.append({"app": run.app, "pe": port.pe, "state": "processing"})

    def _wrote(self, run: Run, shard: int, writes: Rows) -> None:
        """Notes affected writes, and finds the other stores that their changelog reached."""
        if not len(writes):
            return
        lineage = self._lineage
        lineage.exact &= not has(writes.code, ops.LOOSE).any()
        own = writes[writes.code & ops.KIND == ops.CELL]
        lineage.touch(lineage.wrote, run, shard, own)
        applied = self._view.unexpired(
            self._view.series("applied", run.id).select(distinct(own.seq))
        )
        for number, in_run in applied.groups("run"):
            for target, rows in in_run[self._seen_effects[number].add(in_run.seq)].groups("shard"):
                self._values[number, target].append(rows.only("cell", "seq"))
        self._check_writes(run, shard, int(writes.seq.min()))

    def _check_writes(self, run: Run, shard: int, first: int) -> None:
        lineage = self._lineage
        name = self._view.catalog.shards[shard].table
        for stray, last in run.strays.items():
            pe = run.topology and run.topology.pe(self._view.catalog.ports[stray].pe)
            reads = not pe or name in pe.tables or (name == ops.VARIABLES and pe.variables)
            if last > first and reads:
                gaps.stray_gap(lineage, stray)
        table = run.topology and run.topology.table(name)
        if not table:
            return
        if table.changelog in self._view.catalog.topics.ids:
            message = f"An agent reads {table.changelog}, and impact does not follow changelogs."
            lineage.gap("untraced", message, app=run.app, table=table.name)
        # After a crash or a failed send, any write may be the last that the changelog has.
        unsure = not (run.closed or tenure.is_live(lineage, run)) or run.events_of(
            "changelog_failed"
        )
        if table.is_global or unsure:
            self._check_other_runs(run, shard, first)

    def _check_other_runs(self, run: Run, shard: int, seq: int) -> None:
        """Looks for a run that may have got a write from the changelog, and used it, unseen."""
        table = self._view.catalog.shards[shard].table
        for other, hole in tenure.holes_since(self._lineage, run, seq):
            if hole.kind != "lost_tail" or self._tail_may_use_changelog(other, table):
                gaps.hole_gap(self._lineage, other, hole)
        spells.check_since(self._lineage, run, seq)
        if filled_unseen_after(self._lineage, shard, run.generation_at(seq)):
            spells.add_gap(self._lineage, run.app)

    def _tail_may_use_changelog(self, run: Run, name: str) -> bool:
        """Once recovery is over and journaled, only a global table or a scan sees what arrives."""
        table = run.topology and run.topology.table(name)
        recovered = any(e["generation"] == run.generation for e in run.events_of("positions"))
        scans = any(
            self._view.series("scans", run.id, shard).segments
            for shard in run.shards
            if self._view.catalog.shards[shard].table == name
        )
        return not table or table.is_global or not recovered or scans

    def _follow(self, run: Run, shard: int, session: StoreSession, values: Rows) -> None:
        end, span = run.next_seq if session.end is None else session.end, FIRST_SPAN
        while len(values):
            high = min(end, int(values.seq.max()) + span)
            values = self._follow_in(run, shard, values, high)
            if high == end:
                break
            span *= GROWTH
        if not len(values):
            return
        lineage = self._lineage
        for hole in tenure.holes_of(lineage, run):
            if hole.kind == "lost_tail" and session.end is None:
                gaps.hole_gap(lineage, run, hole)
        if self._view.catalog.shards[shard].table != ops.VARIABLES:
            self._check_other_runs(run, shard, end)
        for later in successors(lineage, shard, session):
            self._later.append(self._resumption(shard, later, values))

    def _resumption(self, shard: int, session: StoreSession, values: Rows) -> Callable[[], None]:
        run = self._view.runs[session.run]
        return lambda: self._follow(run, shard, session, values.plus(seq=session.first - 1))

    def _follow_in(self, run: Run, shard: int, values: Rows, high: int) -> Rows:
        """Finds who saw the values before `high`, and returns those that are still there."""
        lineage = self._lineage
        low = int(values.seq.min()) + 1
        history = History(lineage, run, shard, distinct(values.cell), low, max(low, high))
        rows = history.rows
        start = history.place(values.cell, values.seq)
        cell_end = history.place(values.cell, np.full(len(values), NEVER))
        breaks = np.append(history.write_places[~history.continues], NEVER)
        next_break = np.searchsorted(breaks, start, "right")
        alive = breaks[next_break] > cell_end
        stop = np.minimum(breaks[next_break], cell_end)
        until = np.where(
            alive, high, np.append(history.writes.seq[~history.continues], 0)[next_break]
        )
        gaps.check_spans(lineage, run, values.seq + 1, until)
        self._check_rebalances(run, shard, values.seq, until)

        first, end = (
            np.searchsorted(history.places, start, "right"),
            np.searchsorted(history.places, stop),
        )
        reached = rows[covered(first, end, len(rows))]
        writes = reached[has(reached.code, ops.WRITES)]
        self._wrote(run, shard, writes[self._seen_effects[run.id].add(writes.seq)])
        self._read(run, shard, reached[has(reached.code, ops.FEEDS)])

        scans = self._view.series("scans", run.id, shard).between(low, high - 1)
        first, end = np.searchsorted(scans.seq, [values.seq + 1, until])
        scans = scans[covered(first, end, len(scans))]
        self._read(run, shard, scans.plus(cell=0, code=ops.LOOSE))
        return Rows.of(cell=distinct(values.cell[alive]), seq=high - 1)

    def _check_rebalances(self, run: Run, shard: int, written: Ints, until: Ints) -> None:
        """A value that lived through a rebalance may have gone to a run with holes."""
        if self._view.catalog.shards[shard].table == ops.VARIABLES:
            return
        for event in run.events_of("assigned"):
            if ((written < event["seq"]) & (event["seq"] <= until)).any():
                self._check_other_runs(run, shard, event["seq"])

    def _read(self, run: Run, shard: int, reads: Rows) -> None:
        reads = reads[self._seen_reads[run.id].add(reads.seq)]
        if len(reads):
            reads = self._view.with_ports(run, reads)
            self._lineage.exact &= not has(reads.code, ops.LOOSE).any()
            self._lineage.touch(self._lineage.read, run, shard, reads)
            self.add_steps(run, reads)
