"""Observed effects: from inputs forward through steps and cells, to the sends that follow."""

from collections import defaultdict
from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import (
    NEVER,
    NO_INTS,
    Ints,
    Rows,
    Seen,
    among,
    covered,
    distinct,
    has,
    ints,
    union,
)
from provenance_plugin.index.runs import Hole, Run, StoreSession, TopicPartition
from provenance_plugin.trace import dependence, folders, notes
from provenance_plugin.trace.affected import Affected, AffectedState, Partitions
from provenance_plugin.trace.calls.forward import ReadsAhead
from provenance_plugin.trace.copies import Copies
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.history import FIRST_SPAN, GROWTH, LAST_SPAN, CellHistory, next_span
from provenance_plugin.trace.lineage import Edges, Lineage, Pending
from provenance_plugin.trace.lookahead import Lookahead
from provenance_plugin.trace.pieces import kept, pieces_of_steps


class _Copy(NamedTuple):
    """A value from a changelog that no step has used."""

    seq: int
    origin: Partitions  # whose steps may have written it


class WalkForward:
    """Nothing is visited twice, however many times it is asked. It leaves in `affected` what lost
    steps could have seen. If it `postpones`, values wait at a hole for `add_postponed`.

    Past `most_edges` it follows no value further, and takes it to be there still.
    """

    def __init__(
        self,
        lineage: Lineage,
        affected: Affected,
        *,
        explained: Container[str] = (),
        across_topics: bool = False,
        most_edges: int = NEVER,
        postpones: bool = False,
    ) -> None:
        self._lineage, self._index, self._affected = lineage, lineage.index, affected
        self._explained, self._most_edges = explained, most_edges
        self._lookahead = Lookahead(lineage, forwards=True, across_topics=across_topics)
        self._seen_effects: dict[int, Seen] = defaultdict(Seen)
        self._seen_reads: dict[int, Seen] = defaultdict(Seen)
        self._steps: dict[int, list[Rows]] = defaultdict(list)
        # Columns: cell; seq, just after which the cell's value was affected.
        self._values: dict[tuple[int, int], list[Rows]] = defaultdict(list)
        self._later: list[Callable[[], None]] = []
        self._unsure: list[Callable[[], None]] = []
        self._postponed: list[Callable[[], None]] | None = [] if postpones else None
        self._resumed: dict[tuple[int, StoreSession], Seen] = defaultdict(Seen)
        self._copies = Copies(lineage)
        self._stores = ReadsAhead(lineage, affected)
        self._sends: list[Edges] = []

    def explains(self, run: Run, port: int) -> bool:
        return True

    def covers(self, run: Run, pe: str) -> bool:
        return False

    def effects(self, inputs: Batch) -> list[Edges]:
        lineage = self._lineage
        for run, rows in inputs:
            lineage.add(lineage.consumed, run, rows.only("step", "port", "offset").plus(code=0))
            self.add_steps(run, rows)
        while self.has_work:
            if self._most_edges == NEVER:
                for run, rows in self._lookahead.beyond(self._steps):
                    self.add_steps(run, self._index.with_ports(run, rows))
            while self._steps:
                number, parts = self._steps.popitem()
                for piece in pieces_of_steps(parts):
                    self._expand_steps(self._index.runs[number], piece)
            while self._later:
                self._later.pop()()
            values, self._values = self._values, defaultdict(list)
            for (number, shard), parts in values.items():
                run, rows = self._index.runs[number], Rows.join(parts)
                sessions = folders.sessions_of(self._index, run, shard)
                for session, part in folders.by_session(sessions, rows, rows.seq):
                    self._follow(run, shard, session, part)
            # These wait for all else, since each round reads the history of its targets.
            if not (self._steps or self._values or self._later):
                for run, rows in self._stores.reads():
                    self.add_steps(run, rows)
            # And these come last, so that one that is reached in a sure way too widens nothing.
            if not (self._steps or self._values or self._later):
                while self._unsure:
                    self._unsure.pop()()
        sends, self._sends = self._sends, []
        return sends

    @property
    def has_work(self) -> bool:
        return bool(self._steps or self._values or self._later or self._stores or self._unsure)

    # These give the next `effects` more to start from.

    def add_postponed(self) -> None:
        self._later += self._postponed or ()
        self._postponed = None

    def add_steps(self, run: Run, steps: Rows) -> None:
        """Columns: step, port, and seq, an affected read, or where lost ones end."""
        if len(steps):
            self._steps[run.id].append(kept(steps.only("step", "port", "seq")))

    def add_copies(self, copies: Rows, origin: Partitions) -> None:
        """Values that came from a changelog, written by steps of the partitions in `origin`."""
        found = self._copies.sort(copies)
        for (number, shard), seq in found.replaced.items():
            _note_last(self._state(shard).copied_over, self._store(number, shard), seq)
        for shard, session, cell, seq in found.left:
            run = self._index.runs[session.run]
            self._pass_on(run, shard, session, ints([cell]), _Copy(seq, origin))
        for number, in_run in found.to_follow.groups("run"):
            for shard, rows in in_run.groups("shard"):
                self._values[number, shard].append(rows.only("cell", "seq"))

    def add_cells(self, shard: int, session: StoreSession, seq: int, cells: Ints | None) -> None:
        """These cells, or all, as a session had them just after an operation."""
        run = self._index.runs[session.run]
        if cells is None:
            self._later.append(lambda: self._follow_all(run, shard, session, seq, NO_INTS))
        elif len(cells):
            values = Rows.of(cell=cells, seq=seq)
            self._later.append(lambda: self._follow(run, shard, session, values))

    def _state(self, shard: int) -> AffectedState:
        app, table, _ = self._index.catalog.shards[shard]
        return self._affected.states[app, table]

    def _store(self, run: int, shard: int) -> tuple[int, int]:
        return run, self._index.catalog.shards[shard].partition

    def _expand_steps(self, run: Run, affected: Rows) -> None:
        self._lineage.pace()
        self._check_steps(run, affected)
        members = self._index.steps(run, distinct(affected.step))
        follows, is_unsure = dependence.effects(members, affected)
        if is_unsure.any():
            self._unsure.append(
                partial(self._give, run, members[is_unsure], members, is_unsure=True)
            )
        self._give(run, members[follows & ~is_unsure], members)

    def _give(
        self, run: Run, effects: Operations, members: Operations, *, is_unsure: bool = False
    ) -> None:
        """Follows some of the effects among all of their steps' operations."""
        effects = effects[self._seen_effects[run.id].add(effects.seq)]
        if is_unsure:
            notes.check_flow(self._lineage, run, effects)
        if len(sends := effects.sends):
            self._sends.append(Edges(run.id, kept(self._index.with_ports(run, sends))))
        if has(effects.code, ops.CALL).any():
            self._stores.add_writes(run, effects.calls, members)
        for shard, writes in effects.cells.groups("shard") if len(sends) < len(effects) else ():
            self._wrote(run, shard, writes)
            self._values[run.id, shard].append(writes.only("cell", "seq"))

    def _check_steps(self, run: Run, affected: Rows) -> None:
        lineage, ports = self._lineage, self._index.catalog.ports
        notes.check_ports(lineage, run, affected.port, self._explained)
        holes = self._index.holes(run, lineage.now_ms)
        is_live = self._index.is_live(run, lineage.now_ms)
        for number, rows in affected.groups("port"):
            pe, log = (ports[number].pe, ports[number].log) if number >= 0 else ("", -1)
            known = run.topology.pe(pe) if run.topology and pe not in self._explained else None
            if known and not ports[number].role:
                notes.check_sinks(lineage, run, known)
            for hole in holes:
                # The hole has part of such a step: a send, or a value that it went on to change.
                began_within = (rows.step >= hole.first) & (rows.step < hole.end)
                if began_within.any() or np.isin(rows.step, hole.open_steps).any():
                    self._affected.interrupted.add(((run.id, hole.end), pe))
            for stray, last in run.strays.items() if number >= 0 else ():
                # Code outside any step reaches a step's data only through cells, unless it is
                # in a thread that the step gave work to.
                anywhere = not ports[stray].pe and ports[stray].role == ops.UNSEEN
                if last > rows.seq.min() and (anywhere or ports[stray].pe == pe):
                    notes.stray_gap(lineage, stray)
            if is_live and log >= 0 and run.open_steps and np.isin(rows.step, run.open_steps).any():
                lineage.pending[Pending(run.app, "processing", pe)] = None

    def _wrote(self, run: Run, shard: int, writes: Rows) -> None:
        """Notes affected writes, and finds the other stores that their changelog reached."""
        if not len(writes):
            return
        lineage, state = self._lineage, self._state(shard)
        own = lineage.touch(lineage.wrote, run, shard, writes[writes.code & ops.KIND == ops.CELL])
        notes.check_looseness(lineage, run, shard, own)
        written = own.only("cell", "seq", "port").plus(doubtful=self._affected.is_doubting)
        self._affected.written[run.id, shard].append(kept(written))
        first, seqs = int(writes.seq.min()), distinct(own.seq)
        state.users.add(run.id)
        state.since = min(state.since, run.order_at(first))
        state.writes.setdefault(run.id, []).append(seqs)
        catalog, partitions = self._index.catalog, set[TopicPartition]()
        for port in distinct(own.port).tolist():
            if (topic := catalog.topic_of(port) if port >= 0 else "") and not is_channel(topic):
                partitions.add((topic, catalog.logs[catalog.ports[port].log].partition))
            else:
                partitions.update(*(assignment.partitions for assignment in run.assignments))
        state.partitions |= partitions
        self.add_copies(self._index.copies(run.id, seqs), frozenset(partitions))
        self._check_writes(run, shard, first)

    def _check_writes(self, run: Run, shard: int, first: int) -> None:
        lineage, catalog = self._lineage, self._index.catalog
        name = catalog.shards[shard].table
        for stray, last in run.strays.items():
            pe = run.topology and run.topology.pe(catalog.ports[stray].pe)
            reads = not pe or name in pe.tables or (name == ops.VARIABLES and pe.variables)
            if last > first and reads:
                notes.stray_gap(lineage, stray)
        table = run.topology and run.topology.table(name)
        if table and table.changelog in catalog.topics.ids:
            message = f"An agent reads {table.changelog}, and impact does not follow changelogs."
            lineage.gap(GapKind.UNTRACED, message, app=run.app, table=table.name)

    def _follow(self, run: Run, shard: int, session: StoreSession, values: Rows) -> None:
        end = folders.end_of(self._index, session)
        for hole in run.holes if self._is_sure else ():
            if hole.first < min(hole.end, end) and (before := values.seq < hole.first).any():
                if len(left := self._follow_until(run, shard, values[before], hole.first)):
                    self._postpone(run, hole, partial(self._follow, run, shard, session, left))
                    self._cross(run, shard, ints([hole.first]), ints([hole.end]))
                values = values[~before]
        if len(values := self._follow_until(run, shard, values, end)):
            self._pass_on(run, shard, session, values.cell)

    def _follow_until(self, run: Run, shard: int, values: Rows, end: int) -> Rows:
        span = FIRST_SPAN
        while len(values):
            if self._lineage.edge_count > self._most_edges:
                self._affected.live[run.id, shard].append(values.cell)
                return values[:0]
            high = min(end, int(values.seq.max()) + span)
            count = self._lineage.edge_count
            values = self._follow_in(run, shard, values, high)
            if high == end:
                break
            span = next_span(span, self._lineage.edge_count - count)
        return values

    def _pass_on(
        self,
        run: Run,
        shard: int,
        session: StoreSession,
        cells: Ints,
        copy: _Copy | None = None,
    ) -> None:
        self._leave(run, shard, session, cells, copy)
        for later in folders.successors(self._index, shard, session):
            new = cells[self._resumed[shard, later].add(cells)]
            changed = folders.inheritance(self._index, shard, later).unexplained
            is_kept = ~among(new, new if changed is None else changed) | (not self._is_sure)
            self.add_cells(shard, later, later.first - 1, new[is_kept])
            if not is_kept.all():
                resume = partial(self.add_cells, shard, later, later.first - 1, new[~is_kept])
                self._postpone(run, run.tail, resume)

    @property
    def _is_sure(self) -> bool:
        return self._postponed is not None

    def _postpone(self, run: Run, hole: Hole, resume: Callable[[], None]) -> None:
        """Lost steps may have replaced these values, so what comes of them now is doubtful."""
        assert self._postponed is not None
        self._postponed.append(resume)
        notes.widened_by_hole(self._lineage, run, hole)

    def _follow_all(
        self, run: Run, shard: int, session: StoreSession, seq: int, replaced: Ints
    ) -> None:
        """Any cell but those `replaced` may be affected, so each is followed from its next use."""
        lineage, index = self._lineage, self._index
        end, low, span = folders.end_of(index, session), seq + 1, FIRST_SPAN
        self._cross(run, shard, np.array([low]), np.array([end]))
        self._read(run, shard, index.scans(run, shard, low, end - 1).plus(cell=0, code=ops.LOOSE))
        while low < end:
            lineage.pace()
            cells = distinct(index.accesses(run, shard, None, low, min(end, low + span)).cell)
            self.add_cells(shard, session, low - 1, cells[~among(cells, replaced)])
            replaced, low, span = (
                union([replaced, cells]),
                low + span,
                min(span * GROWTH, LAST_SPAN),
            )
        self._leave(run, shard, session, None)
        for later in folders.successors(index, shard, session):
            self._follow_all(index.runs[later.run], shard, later, later.first - 1, replaced)

    def _leave(
        self,
        run: Run,
        shard: int,
        session: StoreSession,
        cells: Ints | None,
        copy: _Copy | None = None,
    ) -> None:
        """The session ended, or its journal does, with affected values in these cells."""
        state, end = self._state(shard), folders.end_of(self._index, session)
        # A recovery passes through old values, so one that is cut short can leave any.
        last = run.assignments[-1] if run.assignments else None
        is_passing = copy and last and not last.is_recovered and copy.seq >= last.seq
        if cells is not None and not is_passing:
            stores = {self._store(run.id, shard)}
            if copy and copy.origin and stores == {(run.id, -1)}:
                stores = {(run.id, number) for _, number in copy.origin}
            for store in stores:
                _note_last(state.left, store, end - (session.end is not None))
        if session == folders.sessions_of(self._index, run, shard)[-1]:
            self._affected.live[run.id, shard].append(cells)
        if session.end is None and not run.closed:
            if copy and self._index.catalog.shards[shard].partition < 0:
                state.copied.add(((run.id, NEVER), copy.origin))
            else:
                state.holes.add(((run.id, NEVER), shard))

    def _cross(self, run: Run, shard: int, firsts: Ints, ends: Ints) -> None:
        for hole in notes.crossed_holes(run.holes, firsts, ends):
            self._state(shard).holes.add(((run.id, hole.end), shard))

    def _follow_in(self, run: Run, shard: int, values: Rows, high: int) -> Rows:
        """Finds who saw the values before `high`, and returns those that are still there."""
        low = int(values.seq.min()) + 1
        history = CellHistory(self._lineage, run, shard, distinct(values.cell), low, max(low, high))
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
        self._cross(run, shard, values.seq + 1, until)
        if not alive.all():
            self._note_ends(run, shard, history.writes[~history.continues][next_break[~alive]])

        first, end = (
            np.searchsorted(history.places, start, "right"),
            np.searchsorted(history.places, stop),
        )
        reached = rows[covered(first, end, len(rows))]
        writes = reached[has(reached.code, ops.WRITES)]
        self._wrote(run, shard, writes[self._seen_effects[run.id].add(writes.seq)])
        self._read(run, shard, reached[has(reached.code, ops.FEEDS)])

        if self._index.has_scans(run, shard):
            scans = self._index.scans(run, shard, low, high - 1)
            first, end = np.searchsorted(scans.seq, [values.seq + 1, until])
            scans = scans[covered(first, end, len(scans))]
            if not alive.all():
                scans = Rows.join([scans, self._kept_in_view(run, shard, distinct(until[~alive]))])
            self._read(run, shard, scans.unique("seq").plus(cell=0, code=ops.LOOSE))
        return Rows.of(cell=distinct(values.cell[alive]), seq=high - 1)

    def _note_ends(self, run: Run, shard: int, writes: Rows) -> None:
        """These writes replaced affected values."""
        state, is_copy = self._state(shard), writes.code & ops.KIND == ops.APPLY
        if is_copy.any():
            _note_last(state.copied_over, self._store(run.id, shard), writes.seq[is_copy].max())
        if len(own := writes[~is_copy]):
            _note_last(state.replaced, run.id, own.seq.max())
            # The group may have gone on without the run, and with the value that it had before.
            if run.assignments and (lapsed_ms := run.assignments[-1].lapsed_after_ms) < NEVER:
                is_late = self._index.batches_of(run, own.seq).appended_ms > lapsed_ms
                if is_late.any():
                    self._affected.live[run.id, shard].append(own.cell[is_late])

    def _kept_in_view(self, run: Run, shard: int, ends: Ints) -> Rows:
        """The scans of steps that were waiting, with the table in view, when values ended."""
        first, last = int(ends[0]), int(ends[-1])
        later = self._index.scans(run, shard, first, NEVER, begun_before=last)
        spans = ends.searchsorted(later.step) < ends.searchsorted(later.seq)
        found = later[(later.size == ops.RESCAN) & spans]
        # The journal may lack the scan with which such a step goes on.
        holes = (hole for hole in [*run.holes, run.tail] if hole.end > first)
        if len(waiting := ints(step for hole in holes for step in hole.open_steps)):
            earlier = self._index.scans(run, shard, int(waiting[0]), last)
            found = Rows.join([found, earlier[among(earlier.step, waiting)]])
        return found

    def _read(self, run: Run, shard: int, reads: Rows) -> None:
        if len(reads) and len(reads := reads[self._seen_reads[run.id].add(reads.seq)]):
            lineage = self._lineage
            reads = lineage.touch(lineage.read, run, shard, reads)
            notes.check_looseness(lineage, run, shard, reads)
            self._state(shard).users.add(run.id)
            self.add_steps(run, reads)


def _note_last(seqs: dict[Any, int], name: object, seq: int) -> None:
    seqs[name] = max(int(seq), seqs.get(name, 0))
