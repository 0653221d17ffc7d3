"""What came of lost steps that could have seen something affected.

That is orphans, values that the changelog gave to other runs, and values left in the steps' own
store. All are doubtful, but for those that watermarks show to be older than the thing seen.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval, may_be_running
from provenance_plugin.index.rows import NEVER, Ints, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Order, Run, TopicPartition
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace import folders, notes, truncation
from provenance_plugin.trace.accounting import calls, changelogs
from provenance_plugin.trace.accounting import exposure as exposures
from provenance_plugin.trace.accounting.account import Account, later_of
from provenance_plugin.trace.accounting.exposure import Exposure
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.accounting.stores import ChangedFolders
from provenance_plugin.trace.affected import AffectedState, Partitions
from provenance_plugin.trace.applied import NO_ORIGIN
from provenance_plugin.trace.apps import AppShape
from provenance_plugin.trace.lineage import LostSteps
from provenance_plugin.trace.stamps import trigger_logs
from provenance_plugin.trace.walk_forward import WalkForward

# Rows of copies by shard, each part with a name so that it is followed once.
_Copies = Sequence[tuple[Hashable, int, Rows]]


class Trace(Protocol):
    """What doubt adds to."""

    observed: WalkForward

    def add_records(self, log: int, offsets: Ints) -> bool:
        """Says whether any is new."""

    def is_ruled(self, run: Run, pes: Iterable[PE]) -> bool: ...


class Doubt:
    """For one app. It is asked again whenever the trace has found more."""

    def __init__(self, account: Account, trace: Trace) -> None:
        self.account, self._trace = account, trace
        self._lineage, self._index, self._orphans = account.lineage, account.index, account.orphans
        self.folders = ChangedFolders(account)
        self._exposed: set[Loss] = set()
        self._shapes: dict[int, AppShape] = {}  # by run

    def spread(self) -> None:
        for table, state in self.account.states:
            if self.account.shape.uses_partitioner(table):  # any step may write to any partition
                state.partitions.update(self.account.partitions)
            if self.folders.are_used:
                self._follow_unseen_copies(table, state)
        for loss in self.account.losses:
            for exposure in exposures.of_loss(self.account, loss):
                self._lineage.pace()
                self._expose(loss, exposure)
            # The hole may hide no more than the acknowledgement of an affected write.
            written = {t for t, state in self.account.states if loss.run.id in state.writes}
            if self._follow_copies(loss, self._unexplained(loss, written, self.account.floor)):
                notes.widened_by_hole(self._lineage, loss.run, loss.hole)
        for (loss, _), rows in self.account.unmatched.items():
            if self.add_orphans(loss.run.id, Exposure(set(), self.account.floor), rows):
                notes.widened_by_hole(self._lineage, loss.run, loss.hole)

    def name_assumption(self) -> None:
        """Where something was left out only for who held which partition, the answer says so."""
        account, rows = self.account, self._orphans.rows
        rows = rows[among(rows.log, account.outputs) & (rows.run >= 0)]
        rows = self._orphans.between(rows, account.floor)
        state = account.shape.state_of(account.pes)
        # Even if its records are all doubted, any agent of an unknown worker may have sent them.
        if state and not among(rows.run, ints(self._index.runs)).all():
            notes.trusted_ownership(self._lineage, account.app)
        for log, part in rows.groups("log"):
            part = part[~among(part.offset, union(self._lineage.found.get(log, ())))]
            for number, left in part.groups("run"):
                run, unsure = self._index.runs.get(number), left.seq[left.sole < 1]
                holes = [loss.hole for loss in account.losses_in(run)] if run else []
                if run is None or notes.crossed_holes(holes, unsure, unsure + 1):
                    notes.trusted_ownership(self._lineage, account.app)
        if account.losses or self._unknown_origins:
            unexposed = [loss for loss in account.losses if loss not in self._exposed]
            if self._wrote_unseen(unexposed, state):
                notes.trusted_ownership(self._lineage, account.app)

    def doubt_ruled_tables(self) -> None:
        """No account follows their values, so any that lost steps wrote may be affected."""
        account = self.account
        for app, table in account.affected.ruled:
            if app == account.app and self._wrote_unseen(account.losses, {table}):
                account.affected.unnamed.add((app, table))

    def lost_steps(self, run: int, exposure: Exposure) -> LostSteps:
        steps = self._lineage.lost.setdefault((self.account.app, run), LostSteps())
        if exposure.record:
            steps.took.setdefault(exposure.record[0], ints([exposure.record[1]]))
        if exposure.table:
            steps.read.add(exposure.table)
        return steps

    def add_orphans(self, run: int, exposure: Exposure, rows: Rows) -> bool:
        """Says whether any is new to the trace."""
        is_new = False
        for log, part in rows.groups("log"):
            if self._trace.add_records(log, offsets := distinct(part.offset)):
                self.lost_steps(run, exposure).sent.setdefault(log, []).append(offsets)
                is_new = True
        return is_new

    def mark_written(
        self,
        tables: set[str],
        partitions: set[TopicPartition],
        order: Order,
        after_ms: int,
        until_ms: int,
    ) -> None:
        """Steps that the journal lacks may have put affected values in these tables' changelogs."""
        for table in tables - {ops.VARIABLES}:
            state = self.account.affected.states[self.account.app, table]
            state.partitions |= partitions
            state.since = min(state.since, order)
            state.lost.add((after_ms, until_ms))

    def follow_folders(
        self,
        tables: set[str],
        numbers: Iterable[int],
        exposure: Exposure,
        author: Loss | UnownedInterval,
    ) -> set[str]:
        """Follows the cells that sessions found changed, in these partitions, since an exposure.

        They are those that a loss can have written, or a worker that nobody knows.
        """
        found, after_ms = set(), (author.hole if isinstance(author, Loss) else author).after_ms
        # Only memory takes what was seen in one assignment on to a later one.
        in_folders = {table.name for table in self.account.shape.tables if table.store == "rocksdb"}
        within = exposure.after if exposure.after > (0, 0) and tables <= in_folders else None
        for folder in self.folders.since(tables, numbers, exposure.floor, after_ms):
            shard, session, inherited = folder
            order = self._index.runs[session.run].order_at(session.first)
            is_too_early = (
                (0, 0) < order <= self.account.ownership.precedence.earliest(exposure.after)
            )
            if is_too_early or not self.folders.may_have_written(author, folder, within):
                continue
            found.add(self._index.catalog.shards[shard].table)
            if self.account.is_first((shard, session)):
                cells = inherited.unexplained
                self._trace.observed.add_cells(shard, session, session.first - 1, cells)
        return found

    def check_survival(self, logs: list[int], floor: Watermarks | None) -> None:
        """An orphan may have been used, and then lost to a truncation."""
        lineage, context = self._lineage, self._lineage.context
        for log in logs:
            for low, end in truncation.overwritten(context, log).tolist():
                first = max(low, self._orphans.first_after(log, floor))
                truncation.add_gap(lineage, log, np.arange(first, end))
        for number, rows in self._orphans.rows.groups("run"):
            if (run := self._index.runs.get(number)) and run not in self.account.live:
                rows = rows.plus(trigger_log=trigger_logs(context, run, rows))
                rows = rows[among(rows.trigger_log, ints(logs)) & (rows.seq >= run.next_seq)]
                unsure = rows[truncation.unsure_triggers(context, run, rows)]
                for log, part in unsure.groups("trigger_log"):
                    is_later = part.trigger >= self._orphans.first_after(log, floor)
                    truncation.add_gap(lineage, log, part.trigger[is_later])

    def _expose(self, loss: Loss, exposure: Exposure) -> None:
        account, run, hole, floor = self.account, loss.run, loss.hole, exposure.floor
        is_earlier = floor is not None and floor.after_ms >= hole.until_ms
        if is_earlier or hole.first == hole.end or not (exposure.is_likely or run.has_evidence):
            return
        if (shape := self._shapes.get(run.id)) is None:
            shape = self._shapes[run.id] = AppShape(self._index, account.app, [run.topology])
        pes = shape.linked(exposure.pes) if run.topology else []
        name = loss, tuple(pe.name for pe in pes), floor and floor.number, exposure.is_likely
        if not account.is_due((*name, exposure.after, exposure.since_ms)):
            return
        self._exposed.add(loss)
        logs = self._orphans.logs_of(shape.outputs(pes))
        if exposure.is_likely:
            self._check_readable(loss, pes, logs, floor)
        calls.check_lost_writes(account, loss, pes, is_likely=exposure.is_likely)
        tables = shape.state_of(pes) if pes else account.shape.state_of([])
        if ops.VARIABLES in tables and may_be_running(run, self._lineage.now_ms):
            account.affected.is_in_unseen_variable = True
        stamped = self._doubtful_orphans(loss, pes, floor)
        since = later_of(floor, loss.window(account.watermarks)[0])
        sent = Rows.join([account.unstamped_of(run, logs, since), stamped])
        wrote = self._copied_values(loss, tables, floor, since)
        wrote |= self._stored_values(loss, tables, exposure)
        went_on = self._unfinished_steps(loss)
        if self.add_orphans(run.id, exposure, sent) | bool(wrote) | went_on:
            self.lost_steps(run.id, exposure).wrote.update(wrote)
            notes.widened_by_hole(self._lineage, run, hole)
            for pe in pes:
                notes.check_pe(self._lineage, run, pe)
            calls.check_lost_writes(account, loss, pes, is_likely=True)
        if exposure.is_likely or len(sent) or wrote:
            partitions = set(loss.partitions)
            if not exposure.is_likely:
                partitions |= set(filter(loss.may_have_held, account.partitions))
            orders = [each.order for each in loss.assignments] or [(0, 0)]
            until_ms = changelogs.recovered_ms(account, partitions, max(orders[-1], exposure.after))
            # Nobody has recovered what they wrote yet.
            if until_ms == NEVER or self._may_be_last_holder(loss, sent):
                account.affected.unnamed.update((run.app, table) for table in tables)
            taken_over = account.watermarks.after_time(until_ms) if hole.is_tail else None
            if taken_over and account.was_applied(run.id, tables, taken_over):
                until_ms = NEVER  # a zombie's writes came after that recovery
            after_ms = max(hole.after_ms, exposure.since_ms)
            self.mark_written(
                tables, partitions, orders[0], after_ms, max(until_ms, run.appended_ms)
            )

    def _may_be_last_holder(self, loss: Loss, sent: Rows) -> bool:
        """Whether a run that was replaced may have written after the last known holder read."""
        account = self.account
        if may_be_running(loss.run, self._lineage.now_ms):
            return True
        intervals = (each for name in account.partitions for each in loss.unseen_assignments(name))
        left_ms = [each.not_before_ms for each in intervals if each.until_ms == NEVER]
        return bool(
            left_ms and self._orphans.between(sent, account.watermarks.before_time(min(left_ms)))
        )

    def _check_readable(
        self, loss: Loss, pes: list[PE], logs: list[int], floor: Watermarks | None
    ) -> None:
        """Gives a gap unless all that came of the steps can be found."""
        account, lineage, run, hole = self.account, self._lineage, loss.run, loss.hole
        since, until = loss.window(account.watermarks)
        is_read = self._orphans.read_all(logs, later_of(floor, since), until)
        if not run.has_evidence or not pes or self._trace.is_ruled(run, pes):
            notes.hole_gap(lineage, run, hole)
        elif unlisted := [pe.name for pe in pes if not pe.is_fully_listed]:
            reason = f"The code of {unlisted[0]} does not show every topic that it may send to."
            notes.hole_gap(lineage, run, hole, reason)
        elif not (account.read_acked(loss) and is_read):
            notes.hole_gap(
                lineage, run, hole, "What it may have sent is gone, or too much to read."
            )
        for pe in pes:
            notes.check_pe(lineage, run, pe)
        for stray in run.strays:
            if self._index.catalog.ports[stray].pe in ("", *(pe.name for pe in pes)):
                notes.stray_gap(lineage, stray)
        self.check_survival(logs, floor)

    def _doubtful_orphans(self, loss: Loss, pes: list[PE], floor: Watermarks | None) -> Rows:
        """All but those that a stamp shows to come of their trigger alone, or of other PEs."""
        rows = self._orphans.between(self.account.orphans_of(loss), floor)
        topology, logs = loss.run.topology, self._index.catalog.logs

        def is_others(log: int) -> bool:
            readers = (
                [pe for pe in topology.pes if logs[log].topic in pe.inputs] if topology else []
            )
            return bool(readers) and not any(pe in pes for pe in readers)

        others = ints(
            log for log in distinct(rows.trigger_log).tolist() if log >= 0 and is_others(log)
        )
        is_decided = (rows.sole > 0) & (rows.trigger_log >= 0)
        return rows[~is_decided & ~among(rows.trigger_log, others)]

    def _copied_values(
        self, loss: Loss, tables: set[str], floor: Watermarks | None, since: Watermarks | None
    ) -> set[str]:
        """What the steps wrote, as the changelog gave it to other runs."""
        run, account, shards = loss.run, self.account, self._index.catalog.shards
        found = self._follow_copies(loss, self._unexplained(loss, tables, since))
        if run.has_evidence and all(other.has_evidence for other in account.runs):
            tables = {table for table in tables if account.was_applied(run.id, {table}, floor)}
        if tables:
            copies = self._index.copies_between(run.id, loss.hole.first, loss.hole.end - 1)
            parts = [
                ((loss, shard), shard, rows)
                for shard, rows in copies.groups("shard")
                if shards[shard].table in tables
            ]
            found |= self._follow_copies(loss, parts)
        return found

    def _unexplained(self, loss: Loss, tables: set[str], floor: Watermarks | None) -> _Copies:
        """Copies of changelog records that have no stamp, and whose acks the hole may hide."""
        account, parts = self.account, []
        for log in account.changelog_logs(tables) if NO_ORIGIN in account.applied.offsets else ():
            if loss.run.may_omit_stamps(self._index.catalog.logs[log].topic):
                first = self._orphans.first_after(log, floor)
                for shard, rows in self._index.unexplained_copies(log, first).groups("shard"):
                    parts.append(((loss, shard, log, first), shard, rows))
        return parts

    def _follow_copies(self, loss: Loss, parts: _Copies) -> set[str]:
        """Gives their tables."""
        for name, shard, rows in parts:
            if self.account.is_first(name):
                self._trace.observed.add_copies(rows, self._written_by(loss))
                for number, part in rows.groups("run"):
                    self.account.affected.written[number, shard].append(
                        part.only("cell", "seq").plus(port=-1, doubtful=True)
                    )
        return {self._index.catalog.shards[shard].table for _, shard, _ in parts}

    def _stored_values(self, loss: Loss, tables: set[str], exposure: Exposure) -> set[str]:
        """What the steps left in their own store, for the same run or the next in its folder."""
        run, hole, found = loss.run, loss.hole, set()
        if hole.is_tail:
            return self.follow_folders(tables, self._folders_of(loss), exposure, loss)
        # Whichever cells these are, the journal may never see them used again.
        self.account.affected.unnamed.update((run.app, table) for table in tables)
        shards = self._index.catalog.shards
        opened = (shards.ids[TableShard(run.app, *name)] for name in run.sessions)
        for shard in {*run.shards, *opened}:
            table = shards[shard].table
            for session in folders.sessions_of(self._index, run, shard) if table in tables else ():
                end = folders.end_of(self._index, session)
                if session.first < hole.end and end > hole.first:
                    found.add(table)
                    if self.account.is_first((shard, session, hole.end)):
                        self._trace.observed.add_cells(shard, session, min(end, hole.end) - 1, None)
        return found

    def _folders_of(self, loss: Loss) -> set[int]:
        if not self.folders.are_used:
            return set()
        return {number for _, number in self._partitions_of(loss)}

    def _partitions_of(self, loss: Loss) -> Partitions:
        return frozenset((*filter(loss.may_have_held, self.account.partitions), *loss.partitions))

    def _written_by(self, loss: Loss) -> Partitions:
        """Those of its partitions whose changelogs have given a run what it may have written."""
        account, held = self.account, self._partitions_of(loss)
        applied = account.applied.since(loss.run.id, loss.window(account.watermarks)[0])
        numbers = changelogs.numbers(applied | account.applied.since(NO_ORIGIN, None))
        found = frozenset(name for name in held if name[1] in numbers)
        return found if found and all(run.has_evidence for run in account.runs) else held

    def _follow_unseen_copies(self, table: str, state: AffectedState) -> None:
        for shard, session, seq, cells in self.folders.unseen_copies(table, state):
            if len(cells) and self.account.is_first((shard, session, seq, cells.tobytes())):
                self._trace.observed.add_cells(shard, session, seq, cells)
                notes.widened_by_standby(self._lineage, self._index.runs[session.run], table)

    def _unfinished_steps(self, loss: Loss) -> bool:
        """Steps that went on after the hole may have taken anything in within it."""
        run, hole = loss.run, loss.hole
        if hole.is_tail:
            return False
        rest = self._index.steps_between(run, 0, hole.end - 1, since=hole.end)
        if len(rest) and self.account.is_first((loss, "unfinished")):
            steps = Rows.of(step=rest.step, port=rest.port, seq=hole.end - 1)
            self._trace.observed.add_steps(run, self._index.with_ports(run, steps))
        return bool(len(rest))

    @property
    def _unknown_origins(self) -> set[int]:
        return self.account.applied.offsets.keys() - self._index.runs.keys()

    def _wrote_unseen(self, losses: Iterable[Loss], tables: set[str]) -> bool:
        """Whether these losses, or unknown runs, wrote to the tables since the record came."""
        account = self.account
        return any(
            account.was_applied(origin, tables, account.floor) for origin in self._unknown_origins
        ) or any(self._left_values(loss, tables) for loss in losses)

    def _left_values(self, loss: Loss, tables: set[str]) -> bool:
        floor, hole = self.account.floor, loss.hole
        if not hole.is_tail:
            return bool(tables) and not (floor and floor.after_ms >= hole.until_ms)
        held = {number for _, number in loss.partitions}
        changed = self.folders.since(tables, held, floor, hole.after_ms)
        return self.account.was_applied(loss.run.id, tables, floor) or any(changed)
