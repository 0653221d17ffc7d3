"""Observed causes: from sends back through steps and cells, to the records that they took in."""

from collections import defaultdict
from collections.abc import Callable, Container
from functools import partial

import numpy as np

from provenance_plugin.formats import ops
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
)
from provenance_plugin.index.runs import Run, StoreSession
from provenance_plugin.trace import dependence, folders, notes
from provenance_plugin.trace.calls.back import WritesBehind
from provenance_plugin.trace.calls.naming import add_calls
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.history import FIRST_SPAN, CellHistory, next_span
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.lookahead import Lookahead
from provenance_plugin.trace.pieces import pieces_of_steps


class WalkBack:
    """Nothing is visited twice, however many times it is asked.

    With `since`, it keeps to one run's operations from that seq on, and out of stores.
    `explained` is as for `notes.check_ports`.
    """

    def __init__(
        self,
        lineage: Lineage,
        *,
        since: int | None = None,
        explained: Container[str] = (),
        across_topics: bool = False,
    ) -> None:
        self._lineage, self._index = lineage, lineage.index
        self._since, self._explained = since, explained
        self._lookahead = Lookahead(lineage, forwards=False, across_topics=across_topics)
        self._seen_members: dict[int, Seen] = defaultdict(Seen)
        self._seen_writes: dict[int, Seen] = defaultdict(Seen)
        self._effects: dict[int, list[Rows]] = defaultdict(list)
        # Columns: cell; before, the seq below which to look; found, 1 if there was a value.
        self._lookups: dict[tuple[int, int], list[Rows]] = defaultdict(list)
        self._later: list[Callable[[], None]] = []
        self._unsure: list[Callable[[], None]] = []
        self._stores = WritesBehind(lineage)

    def explains(self, run: Run, port: int) -> bool:
        return True

    def causes(self, sends: Batch) -> None:
        for run, rows in sends:
            self._add_effects(run, rows)
        while self._effects or self._lookups or self._later or self._stores or self._unsure:
            if self._since is None:
                for run, rows in self._lookahead.beyond(self._effects):
                    self._add_effects(run, rows)
            while self._effects:
                number, parts = self._effects.popitem()
                for piece in pieces_of_steps(parts):
                    self._expand_steps(self._index.runs[number], piece)
            while self._later:
                self._later.pop()()
            lookups, self._lookups = self._lookups, defaultdict(list)
            for (number, shard), parts in lookups.items():
                run, wanted = self._index.runs[number], Rows.join(parts)
                sessions = folders.sessions_of(self._index, run, shard)
                for session, part in folders.by_session(sessions, wanted, wanted.before - 1):
                    self._look_up(run, shard, session, part)
            # These wait for all else, since each round reads the history of its targets.
            if not (self._effects or self._lookups or self._later):
                for run, rows in self._stores.writes():
                    self._add_effects(run, rows)
            # And these come last, so that one that is reached in a sure way too widens nothing.
            if not (self._effects or self._lookups or self._later):
                while self._unsure:
                    self._unsure.pop()()

    def add_values(self, run: Run, values: Rows) -> None:
        """Cells as they were just after a seq, for the next `causes`: shard, cell and seq."""
        for shard, rows in values.groups("shard"):
            lookups = Rows.of(cell=rows.cell, before=rows.seq + 1, found=0)
            self._lookups[run.id, shard].append(lookups)

    def _add_effects(self, run: Run, effects: Rows) -> None:
        if len(effects):
            self._effects[run.id].append(effects.only("seq", "step", "code"))

    def _floor(self, run: Run, session: StoreSession) -> int:
        return max(session.first, run.floor, self._since or 0)

    def _expand_steps(self, run: Run, effects: Rows) -> None:
        lineage = self._lineage
        effects = effects.sorted_by("step")
        notes.check_spans(lineage, run, effects.step, effects.seq)
        self._check_unfinished(run, effects.step[has(effects.code, ops.LATE)])
        whole = self._index.steps(run, distinct(effects.step))
        is_cause, is_unsure = dependence.causes(whole, effects)
        is_cause &= whole.seq >= (self._since or 0)
        if (is_unsure := is_unsure & is_cause).any():
            self._unsure.append(partial(self._take, run, whole[is_unsure], whole, is_unsure=True))
        self._take(run, whole[is_cause & ~is_unsure], whole)

    def _take(
        self, run: Run, members: Operations, whole: Operations, *, is_unsure: bool = False
    ) -> None:
        """Follows some of the intakes among all of their steps' operations."""
        lineage = self._lineage
        members = members[self._seen_members[run.id].add(members.seq)]
        if is_unsure:
            notes.check_flow(lineage, run, members)
        self._consume(run, members.inputs)
        if has(members.code, ops.CALL).any():
            add_calls(lineage, run, members.calls)
            if self._since is None:
                self._stores.add_reads(run, members.calls, whole)
        for shard, reads in members.cells.groups("shard"):
            notes.check_looseness(
                lineage, run, shard, lineage.touch(lineage.read, run, shard, reads)
            )
            found = ~has(reads.code, ops.MAYBE)
            self._lookups[run.id, shard].append(
                Rows.of(cell=reads.cell, before=reads.seq, found=found)
            )
        for shard, scans in members.scans.groups("shard"):
            reads = lineage.touch(lineage.read, run, shard, scans.plus(cell=0, code=ops.LOOSE))
            notes.check_looseness(lineage, run, shard, reads)
            sessions = folders.sessions_of(self._index, run, shard)
            scans = scans.plus(since=np.where(scans.size == ops.RESCAN, scans.step, scans.seq))
            for session, part in folders.by_session(sessions, scans, scans.seq):
                self._scan(run, shard, session, part.sorted_by("seq"), NO_INTS)

    def _check_unfinished(self, run: Run, steps: Ints) -> None:
        """A value that these steps changed in place also depends on what they took in later."""
        for hole in run.holes if len(steps) else ():
            if np.isin(hole.open_steps, steps).any():
                notes.hole_gap(self._lineage, run, hole)

    def _consume(self, run: Run, taken: Rows) -> None:
        lineage = self._lineage
        if len(taken):
            notes.check_ports(lineage, run, taken.port, self._explained)
            lineage.add(lineage.consumed, run, taken.only("step", "port", "offset", "code"))

    def _look_up(self, run: Run, shard: int, session: StoreSession, wanted: Rows) -> None:
        floor, span = self._floor(run, session), FIRST_SPAN
        while len(wanted):
            low = max(floor, int(wanted.before.min()) - span)
            count = self._lineage.edge_count
            wanted = self._look_in(run, shard, wanted, low)
            if low == floor:
                break
            span = next_span(span, self._lineage.edge_count - count)
        if len(wanted) and self._since is None:
            self._look_before(run, shard, session, wanted)

    def _look_in(self, run: Run, shard: int, wanted: Rows, low: int) -> Rows:
        """Finds the writes from `low` on, and returns the lookups that must go further back."""
        lineage = self._lineage
        high = int(wanted.before.max()) + 1
        history = CellHistory(lineage, run, shard, distinct(wanted.cell), low, max(low, high))
        writes, count = history.writes, len(history.writes)
        last = np.searchsorted(history.write_places, history.place(wanted.cell, wanted.before)) - 1
        hit = last >= 0
        hit[hit] = writes.cell[last[hit]] == wanted.cell[hit]
        missed, wanted, last = wanted[~hit], wanted[hit], last[hit]

        begins = history.is_first | ~history.continues
        first = np.maximum.accumulate(np.where(begins, np.arange(count), 0))[last]
        open_ended = history.continues[first]
        crossed = run.missing and notes.check_spans(
            lineage,
            run,
            np.concatenate(
                [np.where(open_ended, low, writes.seq[first]), np.full(len(missed), low)]
            ),
            np.concatenate([wanted.before, missed.before]),
        )
        had_value = np.where(
            first < last, has(writes.code[np.minimum(first + 1, last)], ops.SEES), wanted.found > 0
        )
        if not crossed and (had_value & has(writes.code[first], ops.GONE)).any():
            notes.unknown_state(lineage, shard)

        reached = covered(first, last + 1, count)
        reached[reached] = self._seen_writes[run.id].add(writes.seq[reached])
        if reached.any():
            self._take_writes(run, shard, writes[reached])
        going_on = writes[reached & history.is_first & history.continues]
        further = Rows.of(cell=going_on.cell, before=low, found=has(going_on.code, ops.SEES))
        return Rows.join([missed.only("cell", "before", "found").plus(before=low), further])

    def _take_writes(self, run: Run, shard: int, writes: Rows) -> None:
        lineage = self._lineage
        writes = writes[~has(writes.code, ops.BLANK)]
        is_own = writes.code & ops.KIND == ops.CELL
        if len(own := writes[is_own]):
            notes.check_looseness(
                lineage, run, shard, lineage.touch(lineage.wrote, run, shard, own)
            )
            sole = has(own.code, ops.SOLE)
            inline = own.only("step", "port", "offset", "code")[sole]
            self._consume(run, inline[self._seen_members[run.id].add(inline.step)])
            self._add_effects(run, own[~sole])
        for origin, applied in writes[~is_own].groups("step"):
            if not origin:
                notes.unknown_state(lineage, shard)
                lineage.behind |= self._may_yet_be_acked(run, int(applied.seq.max()))
            elif self._since is None:
                self._follow_changelog(origin, distinct(applied.offset))

    def _may_yet_be_acked(self, run: Run, seq: int) -> bool:
        """Whether a live worker may still journal the address of a record that was just applied."""
        index, now_ms = self._index, self._lineage.now_ms
        applied_ms = index.batch_of(run, seq).appended_ms.max(initial=0)
        runs = index.runs_by_app[run.app]
        return any(other.after_ms < applied_ms and index.is_live(other, now_ms) for other in runs)

    def _follow_changelog(self, origin: int, seqs: Ints) -> None:
        lineage, known = self._lineage, NO_INTS
        if run := self._index.runs.get(origin):
            writes = self._index.effects(run, seqs).cells
            self.add_values(run, writes)
            known = writes.seq
        absent = seqs[~among(seqs, known)]
        for seq in {*absent[:1].tolist(), *absent[-1:].tolist()}:
            notes.absent_operation(lineage, origin, seq)
            if run and seq >= run.next_seq:
                lineage.behind |= self._index.is_live(run, lineage.now_ms)

    def _look_before(self, run: Run, shard: int, session: StoreSession, wanted: Rows) -> None:
        """These cells had no write in this session, so their values were there when it began."""
        must_exist = bool(wanted.found.any())
        if not must_exist and not session.opened_at:
            return
        if earlier := self._enter_writer(run, shard, session, wanted.cell, must_exist=must_exist):
            part = wanted.only("cell", "found").plus(before=folders.end_of(self._index, earlier))
            self._later.append(
                lambda: self._look_up(self._index.runs[earlier.run], shard, earlier, part)
            )

    def _enter_writer(
        self, run: Run, shard: int, session: StoreSession, cells: Ints | None, *, must_exist: bool
    ) -> StoreSession | None:
        """The session that left these cells, or all of them, in the folder."""
        lineage = self._lineage
        if session.first < run.floor:
            notes.hole_gap(lineage, run, run.missing[0])
            return None
        writer, unexplained, _ = folders.inheritance(self._index, shard, session)
        in_doubt = unexplained is None or (
            len(unexplained) if cells is None else among(cells, unexplained).any()
        )
        if in_doubt and writer and writer.end is None:
            notes.hole_gap(lineage, self._index.runs[writer.run], self._index.runs[writer.run].tail)
        elif in_doubt or (must_exist and writer is None):
            has_holes = any(hole.first < hole.end for hole in run.holes)
            if not (has_holes and lineage.gap_kinds & {hole.kind for hole in run.holes}):
                notes.unknown_state(lineage, shard)
        return writer

    def _scan(
        self, run: Run, shard: int, session: StoreSession, scans: Rows, replaced: Ints
    ) -> None:
        """Looks up every write that was current during one of the scans, but for replaced cells."""
        lineage = self._lineage
        floor, top = self._floor(run, session), int(scans.seq[-1])
        history = CellHistory(lineage, run, shard, None, floor, max(floor, top))
        writes, until = history.writes, history.lifetimes(NEVER)
        live = ~has(writes.code, ops.GONE) & ~among(writes.cell, replaced)
        earliest = np.minimum.accumulate(scans.since[::-1])[::-1]
        visible = live & (
            earliest.take(np.searchsorted(scans.seq, writes.seq), mode="clip") < until
        )
        if visible.any():
            self._lookups[run.id, shard].append(
                Rows.of(cell=writes.cell[visible], before=writes.seq[visible] + 1, found=1)
            )
        known = np.searchsorted(np.sort(writes.seq[live]), scans.seq) - np.searchsorted(
            np.sort(until[live]), scans.seq
        )
        # A count that matches shows that no cell is left from before the journal's start.
        start = floor if (known == scans.size).all() else session.first
        if self._since is not None or notes.check_spans(
            lineage, run, np.array([start]), np.array([top])
        ):
            return
        if (scans.size > known).any():
            notes.unknown_state(lineage, shard)
        if session.opened_at and (
            earlier := self._enter_writer(run, shard, session, None, must_exist=False)
        ):
            other = self._index.runs[earlier.run]
            last = folders.end_of(self._index, earlier)
            end = Rows.of(seq=last, since=last, size=-1)
            newer = distinct(np.concatenate([replaced, writes.cell[writes.seq < earliest[0]]]))
            self._later.append(lambda: self._scan(other, shard, earlier, end, newer))
