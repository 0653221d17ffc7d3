"""From operations back through steps and cells, as far as the records that they took in."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import Hole, Run, StoreSession
from provenance_plugin.index.rows import (
    NEVER,
    NO_INTS,
    Ints,
    Rows,
    Seen,
    among,
    covered,
    distinct,
    firsts,
    has,
)
from provenance_plugin.trace import gaps
from provenance_plugin.trace.history import (
    FIRST_SPAN,
    GROWTH,
    History,
    by_session,
    predecessor,
    sessions_of,
)
from provenance_plugin.trace.lineage import Edges, Lineage
from provenance_plugin.trace.tenure import is_live


class WalkBack:
    """Nothing is visited twice, however many times `run` is called."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._view = lineage.view
        self._seen_members: dict[int, Seen] = defaultdict(Seen)
        self._seen_writes: dict[int, Seen] = defaultdict(Seen)
        self._effects: dict[int, list[Rows]] = defaultdict(list)
        # Columns: cell; before, the seq below which to look; found, 1 if there was a value.
        self._lookups: dict[tuple[int, int], list[Rows]] = defaultdict(list)
        self._later: list[Callable[[], None]] = []

    def add_effects(self, run: Run, effects: Rows) -> None:
        """Sends or writes, with the columns seq, step and code."""
        if len(effects):
            self._effects[run.id].append(effects.only("seq", "step", "code"))

    def add_writes(self, run: Run, writes: Rows) -> None:
        """Rows of the series `effects`, whose cells' histories are wanted too."""
        for shard, rows in writes.groups("a"):
            self._lookups[run.id, shard].append(Rows.of(cell=rows.b, before=rows.seq + 1, found=0))

    def run(self) -> list[Edges]:
        """Walks until nothing is left, and returns the inputs that it reached."""
        start = len(self._lineage.consumed)
        while self._effects or self._lookups or self._later:
            while self._effects:
                number, parts = self._effects.popitem()
                self._expand_steps(self._view.runs[number], Rows.join(parts))
            while self._later:
                self._later.pop()()
            lookups, self._lookups = self._lookups, defaultdict(list)
            for (number, shard), parts in lookups.items():
                run, wanted = self._view.runs[number], Rows.join(parts)
                sessions = sessions_of(self._lineage, run, shard)
                for session, part in by_session(sessions, wanted, wanted.before - 1):
                    self._look_up(run, shard, session, part)
        return self._lineage.consumed[start:]

    def _expand_steps(self, run: Run, effects: Rows) -> None:
        lineage = self._lineage
        gaps.check_spans(lineage, run, effects.step, effects.seq)
        effects = effects.sorted_by("step")
        starts = np.flatnonzero(firsts(effects.step))
        steps = effects.step[starts]
        bounds = np.maximum.reduceat(
            np.where(has(effects.code, ops.LATE), NEVER, effects.seq), starts
        )
        members = self._view.series("steps", run.id).select(steps, run.floor or -NEVER)
        kind = members.code & ops.KIND
        feeds = (kind <= ops.INPUT) | (kind == ops.SCAN) | has(members.code, ops.FEEDS)
        members = members[feeds & (members.seq < bounds[np.searchsorted(steps, members.step)])]
        members = members[self._seen_members[run.id].add(members.seq)]
        kind = members.code & ops.KIND
        taken = members[kind <= ops.INPUT]
        self._consume(run, taken.plus(port=taken.a, offset=taken.b))
        for shard, reads in members[kind == ops.CELL].groups("a"):
            lineage.touch(lineage.read, run, shard, reads.plus(cell=reads.b))
            lineage.exact &= not has(reads.code, ops.LOOSE).any()
            found = ~has(reads.code, ops.MAYBE)
            self._lookups[run.id, shard].append(
                Rows.of(cell=reads.b, before=reads.seq, found=found)
            )
        for shard, scans in members[kind == ops.SCAN].groups("a"):
            lineage.touch(lineage.read, run, shard, scans.plus(cell=0))
            lineage.exact = False
            for session, part in by_session(sessions_of(lineage, run, shard), scans, scans.seq):
                self._scan(run, shard, session, part.sorted_by("seq"), NO_INTS)

    def _consume(self, run: Run, taken: Rows) -> None:
        gaps.check_ports(self._lineage, run, taken.port)
        self._lineage.add(self._lineage.consumed, run, taken.only("step", "port", "offset", "code"))

    def _look_up(self, run: Run, shard: int, session: StoreSession, wanted: Rows) -> None:
        floor, span = max(session.first, run.floor), FIRST_SPAN
        while len(wanted):
            low = max(floor, int(wanted.before.min()) - span)
            wanted = self._look_in(run, shard, wanted, low)
            if low == floor:
                break
            span *= GROWTH
        if len(wanted):
            self._look_before(run, shard, session, wanted)

    def _look_in(self, run: Run, shard: int, wanted: Rows, low: int) -> Rows:
        """Finds the writes from `low` on, and returns the lookups that must go further back."""
        lineage = self._lineage
        high = int(wanted.before.max()) + 1
        history = History(lineage, run, shard, distinct(wanted.cell), low, high)
        writes, count = history.writes, len(history.writes)
        last = np.searchsorted(history.write_places, history.place(wanted.cell, wanted.before)) - 1
        hit = last >= 0
        hit[hit] = writes.cell[last[hit]] == wanted.cell[hit]
        missed, wanted, last = wanted[~hit], wanted[hit], last[hit]

        begins = history.is_first | ~history.continues
        first = np.maximum.accumulate(np.where(begins, np.arange(count), 0))[last]
        open_ended = history.continues[first]
        crossed = gaps.check_spans(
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
            gaps.unknown_state(lineage, shard)

        reached = covered(first, last + 1, count)
        reached[reached] = self._seen_writes[run.id].add(writes.seq[reached])
        self._take_writes(run, shard, writes[reached])
        going_on = writes[reached & history.is_first & history.continues]
        further = Rows.of(cell=going_on.cell, before=low, found=has(going_on.code, ops.SEES))
        return Rows.join([missed.only("cell", "before", "found").plus(before=low), further])

    def _take_writes(self, run: Run, shard: int, writes: Rows) -> None:
        lineage = self._lineage
        writes = writes[~has(writes.code, ops.BLANK)]
        lineage.exact &= not has(writes.code, ops.LOOSE).any()
        is_own = writes.code & ops.KIND == ops.CELL
        own = writes[is_own]
        lineage.touch(lineage.wrote, run, shard, own)
        sole = has(own.code, ops.SOLE)
        inline = own.only("step", "port", "offset", "code")[sole]
        self._consume(run, inline[self._seen_members[run.id].add(inline.step)])
        self.add_effects(run, own[~sole])
        for origin, applied in writes[~is_own].groups("step"):
            if origin:
                self._follow_changelog(origin, distinct(applied.offset))
            else:
                gaps.unknown_state(lineage, shard)

    def _follow_changelog(self, origin: int, seqs: Ints) -> None:
        run = self._view.runs.get(origin)
        writes = self._view.series("effects", origin).select(seqs)
        writes = writes[
            (writes.seq >= (run.floor if run else NEVER)) & has(writes.code, ops.WRITES)
        ]
        absent = seqs[~among(seqs, distinct(writes.seq))]
        for seq in {*absent[:1].tolist(), *absent[-1:].tolist()}:
            gaps.absent_operation(self._lineage, origin, seq)
            self._lineage.behind |= self._may_still_come(run, seq)
        if run:
            self.add_writes(run, writes)

    def _may_still_come(self, run: Run | None, seq: int) -> bool:
        return run is not None and seq >= run.next_seq and is_live(self._lineage, run)

    def _look_before(self, run: Run, shard: int, session: StoreSession, wanted: Rows) -> None:
        """These cells had no write in this session, so their values were there when it began."""
        found = bool(wanted.found.any())
        if not found and not session.opened_at:
            return
        if earlier := self._enter_predecessor(run, shard, session, must_exist=found):
            before = (
                earlier.end if earlier.end is not None else self._view.runs[earlier.run].next_seq
            )
            part = wanted.only("cell", "found").plus(before=before)
            self._later.append(
                lambda: self._look_up(self._view.runs[earlier.run], shard, earlier, part)
            )

    def _enter_predecessor(
        self, run: Run, shard: int, session: StoreSession, *, must_exist: bool
    ) -> StoreSession | None:
        lineage = self._lineage
        if session.first < run.floor:
            gaps.hole_gap(lineage, run, Hole("expired", 0, run.floor))
            return None
        earlier, certain = (
            predecessor(lineage, shard, session) if session.opened_at else (None, False)
        )
        if earlier and earlier.end is None:
            tail = self._view.runs[earlier.run]
            gaps.hole_gap(lineage, tail, Hole("lost_tail", tail.next_seq, tail.next_seq))
        elif not certain and (must_exist or session.opened_at):
            explained = any(hole.first < hole.end for hole in run.holes) and lineage.gaps
            if not explained:
                gaps.unknown_state(lineage, shard)
        return earlier

    def _scan(
        self, run: Run, shard: int, session: StoreSession, scans: Rows, replaced: Ints
    ) -> None:
        """Looks up every write that was current at one of the scans, but for replaced cells."""
        lineage = self._lineage
        floor, top = max(session.first, run.floor), int(scans.seq[-1])
        history = History(lineage, run, shard, None, floor, top)
        writes, until = history.writes, history.lifetimes(NEVER)
        live = ~has(writes.code, ops.GONE) & ~among(writes.cell, replaced)
        seen_at = scans.seq.take(np.searchsorted(scans.seq, writes.seq), mode="clip")
        visible = live & (seen_at < until)
        self._lookups[run.id, shard].append(
            Rows.of(cell=writes.cell[visible], before=seen_at[visible], found=1)
        )
        known = np.searchsorted(np.sort(writes.seq[live]), scans.seq) - np.searchsorted(
            np.sort(until[live]), scans.seq
        )
        # A count that matches shows that no cell is left from before the journal's start.
        start = floor if (known == scans.b).all() else session.first
        if gaps.check_spans(lineage, run, np.array([start]), np.array([top])):
            return
        if (scans.b > known).any():
            gaps.unknown_state(lineage, shard)
        if session.opened_at and (
            earlier := self._enter_predecessor(run, shard, session, must_exist=False)
        ):
            other = self._view.runs[earlier.run]
            end = Rows.of(seq=earlier.end if earlier.end is not None else other.next_seq, b=-1)
            newer = distinct(np.concatenate([replaced, writes.cell[writes.seq < scans.seq[0]]]))
            self._later.append(lambda: self._scan(other, shard, earlier, end, newer))
