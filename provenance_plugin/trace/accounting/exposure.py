"""Whether steps that the journal lacks could have seen something that a record affected.

There are four ways: as an input, as a value in their own store, as a value that the changelog
brought them unseen, or through a call. Ownership only rules ways out, and only on what the journal
shows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.rows import NEVER, among, distinct, union
from provenance_plugin.index.runs import Order, TopicPartition
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace.accounting import calls
from provenance_plugin.trace.accounting.account import Account, later_of
from provenance_plugin.trace.accounting.changelogs import (
    exposed_since_ms,
    is_superseded,
    numbers,
    reads_standbys,
)
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.affected import AffectedState, Partitions


@dataclass(frozen=True)
class Exposure:
    pes: set[str]  # the PEs that could have seen it. With none, any
    floor: Watermarks | None  # from before it was there to see
    is_likely: bool = True  # it needs no zombie, and no assignment that the journal lacks
    record: tuple[int, int] | None = None  # the thing: a log and an offset,
    table: str | None = None  # or a table
    after: Order = (0, 0)  # it needs an assignment later than this generation
    since_ms: int = 0  # an append time before it was there to see


def of_loss(account: Account, loss: Loss) -> Iterator[Exposure]:
    yield from _as_inputs(account, loss)
    for name, pe in list(account.affected.interrupted):
        if name == loss.name:
            yield Exposure({pe} - {""}, account.floor)
    for table, state in account.states:
        held = _held_shards(account, loss, state)
        origins = (origin for name, origin in state.copied if name == loss.name)
        if any(_may_read(account, loss, state, shard) for shard in held) or any(
            _may_read_copy(account, loss, table, origin) for origin in origins
        ):
            yield Exposure(account.shape.users(table), account.floor, table=table)
        elif table != ops.VARIABLES:
            yield from _by_changelog(account, loss, table, state, is_held=bool(held))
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
        first = ownership.precedence.earliest(state.since)
        everywhere = account.shape.is_global(table)
        partitions = account.partitions if everywhere else state.partitions
        for partition in list(partitions) if table != ops.VARIABLES else ():
            account.lineage.pace()
            for interval in ownership.unowned(partition, now_ms):
                if interval.until <= first:
                    continue
                since_ms = exposed_since_ms(
                    account, table, state, interval.after_ms, interval.until_ms
                )
                if since_ms is not None:
                    floor = later_of(
                        account.floor, marks.before_time(max(since_ms, interval.after_ms))
                    )
                    yield (
                        partition,
                        interval,
                        Exposure(account.shape.users(table), floor, table=table, since_ms=since_ms),
                    )
    for pes, value in calls.stored_for(account):
        for partition in account.partitions:
            account.lineage.pace()
            for interval in ownership.unowned(partition, now_ms):
                if interval.after_ms <= value.until_ms and value.after_ms <= interval.until_ms:
                    since = marks.before_time(max(value.after_ms, interval.after_ms))
                    yield partition, interval, Exposure(pes, later_of(account.floor, since))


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


def _held_shards(account: Account, loss: Loss, state: AffectedState) -> list[int]:
    """Its stores that had an affected value, but for one that a recovery would replace."""
    shards = (shard for name, shard in state.holes if name == loss.name)
    return [s for s in shards if not (loss.hole.is_tail and is_superseded(account, loss.run, s))]


def _may_read(account: Account, loss: Loss, state: AffectedState, shard: int) -> bool:
    """A standby's copy is read only by a scan, or by a step that has no partition."""
    run, (_, table, number) = loss.run, account.index.catalog.shards[shard]
    if table == ops.VARIABLES or account.shape.is_global(table) or not run.assignments:
        return True
    held = numbers(loss.partitions)
    if number >= 0:
        return number in held or reads_standbys(account, table)
    is_own = run.id in state.users or not state.partitions or numbers(state.partitions) & held
    return bool(is_own) or reads_standbys(account, table)


def _may_read_copy(account: Account, loss: Loss, table: str, origin: Partitions) -> bool:
    """Memory mixes all partitions, but a copy belongs to that of the step that wrote it."""
    is_known = origin and loss.run.assignments and not account.shape.is_global(table)
    is_own = not is_known or not numbers(origin).isdisjoint(numbers(loss.partitions))
    return is_own or reads_standbys(account, table)


def _by_changelog(
    account: Account, loss: Loss, table: str, state: AffectedState, *, is_held: bool
) -> Iterator[Exposure]:
    run, hole, users = loss.run, loss.hole, account.shape.users(table)
    exposed_ms, is_global = (
        partial(exposed_since_ms, account, table, state),
        account.shape.is_global(table),
    )
    written, held, since_ms = numbers(state.partitions), numbers(loss.partitions), None
    if loss.is_recovering and (is_global or written & held):
        since_ms = exposed_ms(hole.after_ms, hole.until_ms)
    if is_global or (written - held and reads_standbys(account, table)):
        # It follows the changelog at some distance, which only a global table's recovery bounds.
        recovered = (each.after_ms for each in run.assignments if each.recovered_at <= hole.first)
        caught_up_ms = max(recovered, default=0) if is_global else 0
        if (
            since_ms != 0
            and exposed_ms(caught_up_ms) is not None
            and not _had_applied(account, loss, state)
        ):
            since_ms = 0
    if since_ms is not None:
        successor = account.ownership.successor(run) if hole.is_tail else None
        since = account.ownership.precedence.earliest(state.since)
        is_over = successor.order <= since if successor else False
        is_over |= not hole.is_tail and run.order_at(hole.end) < since
        floor = later_of(account.floor, account.watermarks.before_time(since_ms))
        yield Exposure(users, floor, not is_over, table=table, since_ms=since_ms)
    elif not hole.is_tail and written - held:
        # A standby's hole hides copies that its run reads once it has their partition.
        later = {
            name for each in run.assignments if each.seq >= hole.end for name in each.partitions
        }
        if written & numbers(later) and not _had_applied(account, loss, state):
            yield Exposure(users, account.floor, is_likely=False, table=table)
    for partition in list(account.partitions if is_global else state.partitions):
        for interval in loss.unseen_assignments(partition):
            since_ms = exposed_ms(max(hole.after_ms, interval.not_before_ms), interval.until_ms)
            if is_held:
                since_ms = 0
            if since_ms is not None:
                since_ms = max(since_ms, interval.not_before_ms)
                floor = later_of(account.floor, account.watermarks.before_time(since_ms))
                yield Exposure(
                    users, floor, False, table=table, after=interval.after, since_ms=since_ms
                )


def _had_applied(account: Account, loss: Loss, state: AffectedState) -> bool:
    """Whether the journal shows every other run's affected write in this one's store by then."""
    for number, parts in state.writes.items():
        if number != loss.run.id:
            account.lineage.pace()
            copies = account.index.copies(number, seqs := union(parts))
            copies = copies[(copies.run == loss.run.id) & (copies.seq < loss.hole.first)]
            if len(distinct(copies.origin)) < len(seqs):
                return False
    return not state.lost
