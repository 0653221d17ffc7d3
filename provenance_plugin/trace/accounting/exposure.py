"""Whether steps that the journal lacks could have seen something that a record affected.

There are four ways: as an input, as a value in their own store, as a value that the changelog
brought them unseen, or through a call. Ownership only rules ways out, and only on what the journal
shows.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.rows import NEVER, Rows, among, distinct, union
from provenance_plugin.index.runs import Order, Run, TopicPartition
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace.accounting import calls
from provenance_plugin.trace.accounting.account import Account, later_of
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.affected import AffectedState, Partitions
from provenance_plugin.trace.history import FIRST_SPAN


@dataclass(frozen=True)
class Exposure:
    pes: set[str]  # the PEs that could have seen it. With none, any
    floor: Watermarks | None  # from before it was there to see
    is_likely: bool = True  # it needs no zombie, and no assignment that the journal lacks
    record: tuple[int, int] | None = None  # the thing: a log and an offset,
    table: str | None = None  # or a table
    after: Order = (0, 0)  # it needs an assignment later than this generation


def of_loss(account: Account, loss: Loss) -> Iterator[Exposure]:
    yield from _as_inputs(account, loss)
    for name, pe in list(account.affected.interrupted):
        if name == loss.name:
            yield Exposure({pe} - {""}, account.floor)
    for table, state in account.states:
        held = (shard for name, shard in state.holes if name == loss.name)
        origins = (origin for name, origin in state.copied if name == loss.name)
        if any(_may_read(account, loss, state, shard) for shard in held) or any(
            _may_read_copy(account, loss, table, origin) for origin in origins
        ):
            yield Exposure(account.shape.users(table), account.floor, table=table)
        elif table != ops.VARIABLES:
            yield from _by_changelog(account, loss, table, state)
    for pes, value in calls.stored_for(account):
        if loss.hole.after_ms <= value.until_ms and value.after_ms <= loss.hole.until_ms:
            successor = account.ownership.successor(loss.run) if loss.hole.is_tail else None
            is_over = successor is not None and successor.recovered_ms < value.after_ms
            floor = later_of(account.floor, account.watermarks.before_time(value.after_ms))
            yield Exposure(pes, floor, not is_over)


def of_unowned(account: Account) -> Iterator[tuple[TopicPartition, UnownedInterval, Exposure]]:
    """What a worker that the journal knows nothing of could have seen."""
    ownership, marks, now_ms = account.ownership, account.watermarks, account.lineage.now_ms
    for log in list(account.inputs):
        account.lineage.pace()
        offsets, (topic, _, number) = account.affected.records[log], account.index.catalog.logs[log]
        is_held = (topic, number) in ownership.partitions or account.shape.readers(topic)
        for interval in ownership.unowned((topic, number), now_ms) if is_held else ():
            if len(taken := offsets[(offsets >= interval.low) & (offsets < interval.high)]):
                record = log, int(taken[0])
                floors = (
                    account.floor,
                    marks.before_record(*record),
                    marks.before_time(interval.after_ms),
                )
                exposure = Exposure(account.shape.readers(topic), later_of(*floors), record=record)
                yield (topic, number), interval, exposure
    for table, state in account.states:
        until_ms = cache(partial(_exposed_until_ms, account, table, state))
        everywhere = account.shape.is_global(table)
        partitions = account.partitions if everywhere else state.partitions
        for partition in list(partitions) if table != ops.VARIABLES else ():
            account.lineage.pace()
            for interval in ownership.unowned(partition, now_ms):
                if interval.until > state.since and interval.after_ms < until_ms():
                    floor = later_of(account.floor, marks.before_time(interval.after_ms))
                    yield (
                        partition,
                        interval,
                        Exposure(account.shape.users(table), floor, table=table),
                    )
    for pes, value in calls.stored_for(account):
        for partition in account.partitions:
            account.lineage.pace()
            for interval in ownership.unowned(partition, now_ms):
                if interval.after_ms <= value.until_ms and value.after_ms <= interval.until_ms:
                    since = marks.before_time(max(value.after_ms, interval.after_ms))
                    yield partition, interval, Exposure(pes, later_of(account.floor, since))


def recovered_ms(account: Account, partitions: set[TopicPartition], order: Order) -> int:
    """By when the journal shows what their changelogs held, after a generation."""
    takers = (account.ownership.takeover(partition, order) for partition in partitions)
    return max((taker.recovered_ms if taker else NEVER for taker in takers), default=0)


def _as_inputs(account: Account, loss: Loss) -> Iterator[Exposure]:
    orphans, marks = account.orphans_of(loss), account.watermarks
    for log in list(account.inputs):
        account.lineage.pace()
        offsets, reaches = account.affected.records[log], loss.reaches(log)
        for reach in reaches:
            if len(taken := offsets[(offsets >= reach.low) & (offsets < reach.limit)]):
                record = log, int(taken[0])
                floors = (
                    account.floor,
                    marks.before_record(*record),
                    marks.before_time(reach.not_before_ms),
                )
                pes, is_likely = {reach.pe} - {""}, record[1] < reach.high
                yield Exposure(pes, later_of(*floors), is_likely, record, after=reach.after)
        # An orphan's trigger was surely taken, whatever the journal says of who held what.
        if len(triggers := np.sort(orphans.trigger[orphans.trigger_log == log])):
            readers = account.shape.readers(account.index.catalog.logs[log].topic)
            if len(taken := offsets[among(offsets, triggers)]):
                record = log, int(taken[0])
                yield Exposure(
                    readers, later_of(account.floor, marks.before_record(*record)), record=record
                )
            if triggers[0] < min((reach.low for reach in reaches), default=NEVER):
                yield Exposure(readers, account.floor, False, (log, int(offsets[0])))


def _may_read(account: Account, loss: Loss, state: AffectedState, shard: int) -> bool:
    """A standby's copy is read only by a scan, or by a step that has no partition."""
    run, (_, table, number) = loss.run, account.index.catalog.shards[shard]
    if table == ops.VARIABLES or account.shape.is_global(table) or not run.assignments:
        return True
    held = _numbers(loss.partitions)
    if number >= 0:
        return number in held or _reads_standbys(account, table)
    is_own = run.id in state.users or not state.partitions or _numbers(state.partitions) & held
    return bool(is_own) or _reads_standbys(account, table)


def _may_read_copy(account: Account, loss: Loss, table: str, origin: Partitions) -> bool:
    """Memory mixes all partitions, but a copy belongs to that of the step that wrote it."""
    is_known = origin and loss.run.assignments and not account.shape.is_global(table)
    is_own = not is_known or not _numbers(origin).isdisjoint(_numbers(loss.partitions))
    return is_own or _reads_standbys(account, table)


def _reads_standbys(account: Account, table: str) -> bool:
    """A step with no event looks a key up in every folder. Only memory's scans pass standbys."""
    if account.shape.uses_partitioner(table):
        return True
    users = (pe for pe in account.shape.pes if table in pe.tables and pe.kind != "agent")
    if any(pe.outputs or len(pe.state) > 1 for pe in users):
        return True
    shard = account.index.catalog.shards.ids.get(TableShard(account.app, table, -1))
    return shard is not None and any(account.index.has_scans(each, shard) for each in account.runs)


def _by_changelog(
    account: Account, loss: Loss, table: str, state: AffectedState
) -> Iterator[Exposure]:
    run, hole, users = loss.run, loss.hole, account.shape.users(table)
    until_ms, is_global = (
        cache(partial(_exposed_until_ms, account, table, state)),
        account.shape.is_global(table),
    )
    written, held = _numbers(state.partitions), _numbers(loss.partitions)
    is_seen = loss.is_recovering and (is_global or written & held) and until_ms() > hole.after_ms
    if not is_seen and (is_global or (written - held and _reads_standbys(account, table))):
        # It follows the changelog at some distance, which only a global table's recovery bounds.
        recovered = (each.after_ms for each in run.assignments if each.recovered_at <= hole.first)
        caught_up_ms = max(recovered, default=0) if is_global else 0
        is_seen = until_ms() > caught_up_ms and not _had_applied(account, loss, state)
    if is_seen:
        successor = account.ownership.successor(run) if hole.is_tail else None
        is_over = successor.order <= state.since if successor else False
        is_over |= not hole.is_tail and run.order_at(hole.end) < state.since
        yield Exposure(users, account.floor, not is_over, table=table)
    elif not hole.is_tail and written - held:
        # A standby's hole hides copies that its run reads once it has their partition.
        later = {
            name for each in run.assignments if each.seq >= hole.end for name in each.partitions
        }
        if written & _numbers(later) and not _had_applied(account, loss, state):
            yield Exposure(users, account.floor, is_likely=False, table=table)
    for partition in list(account.partitions if is_global else state.partitions):
        for interval in loss.unseen_assignments(partition):
            is_held = any(name == loss.name for name, _ in (*state.holes, *state.copied))
            if is_held or until_ms() > max(hole.after_ms, interval.not_before_ms):
                floor = later_of(
                    account.floor, account.watermarks.before_time(interval.not_before_ms)
                )
                yield Exposure(users, floor, is_likely=False, table=table, after=interval.after)


def _had_applied(account: Account, loss: Loss, state: AffectedState) -> bool:
    """Whether the journal shows every other run's affected write in this one's store by then."""
    for number, parts in state.writes.items():
        if number != loss.run.id:
            account.lineage.pace()
            copies = account.index.copies(number, seqs := union(parts))
            copies = copies[(copies.run == loss.run.id) & (copies.seq < loss.hole.first)]
            if len(distinct(copies.origin)) < len(seqs):
                return False
    return not state.lost_until_ms


def _exposed_until_ms(account: Account, table: str, state: AffectedState) -> int:
    """An append time after which a recovery finds no affected value that the trace has not."""
    # Every loss asks, and the state seldom changes between them.
    known = table, frozenset(state.partitions), (*state.replaced.items(),), (*state.left.items(),)
    if known not in account.written_until_ms:
        account.written_until_ms[known] = _written_until_ms(account, table, state)
    return max(state.lost_until_ms, account.written_until_ms[known])


def _written_until_ms(account: Account, table: str, state: AffectedState) -> int:
    index, times = account.index, [0]

    def appended_ms(run: Run, seq: int) -> int:
        batch = index.batch_of(run, seq)
        return int(batch.appended_ms[0]) if len(batch) and seq < run.next_seq else run.appended_ms

    for number, seq in state.replaced.items():
        account.lineage.pace()
        run = index.runs[number]
        holder = run.assignment_at(seq)
        following = run.next_assignment(holder) if holder else None
        if run.changelog_failed:
            times.append(NEVER)
        elif not holder or account.ownership.handed_over(holder):
            times.append(appended_ms(run, seq))
        elif following or run.closed or run in account.live:
            times.append(following.until_ms if following else run.appended_ms)
        elif len(got := _copies_since(account, table, state, run, seq)):
            firsts = got.sorted_by("seq").unique("run").tuples("run", "seq")
            seen = (appended_ms(index.runs[other], at) for other, at in firsts)
            times.append(min(seen))
        else:  # the record that replaced it may never have been sent
            times += [run.appended_ms, recovered_ms(account, state.partitions, holder.order)]
    for number, seq in state.left.items():
        account.lineage.pace()
        run = index.runs[number]
        order = _last_held(run, seq, state.partitions)
        times += [appended_ms(run, seq), recovered_ms(account, state.partitions, order)]
    return max(times)


def _last_held(run: Run, seq: int, partitions: set[TopicPartition]) -> Order:
    """An idle run can keep a partition for more generations after its last operation."""
    at = bisect_right(run.assignments, seq, key=lambda each: each.seq)
    idle = takewhile(lambda each: each.seq == seq + 1, run.assignments[at:])
    kept = (each.order for each in idle if not partitions.isdisjoint(each.partitions))
    return max(kept, default=run.order_at(seq))


def _copies_since(account: Account, table: str, state: AffectedState, run: Run, seq: int) -> Rows:
    """Copies that show a write to have been sent: its own, or later ones in its partition."""
    copies = account.index.copies_between(run.id, seq, seq + FIRST_SPAN)
    if len(numbers := _numbers(state.partitions)) != 1:
        return copies[:0]
    shard = account.index.catalog.shards.ids.get(TableShard(account.app, table, *numbers), -1)
    return copies[(copies.origin == seq) | (copies.shard == shard)]


def _numbers(partitions: Iterable[TopicPartition]) -> set[int]:
    """A table's partition goes with the inputs of the same number."""
    return {number for _, number in partitions}
