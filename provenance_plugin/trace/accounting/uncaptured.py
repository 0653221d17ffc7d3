"""Times when a partition may have been with a worker that the journal knows nothing of.

Most such times are empty, and the accounts show it: nothing was sent in them. Records with no stamp
are doubtful, since another producer may have sent them. Where a worker surely was there, its code
and its topics are not known, and that is a gap.
"""

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.ownership import SILENCE_MS, UnownedInterval
from provenance_plugin.index.rows import NEVER, Rows, among, ints
from provenance_plugin.index.runs import TopicPartition
from provenance_plugin.trace import notes
from provenance_plugin.trace.accounting import calls
from provenance_plugin.trace.accounting import exposure as exposures
from provenance_plugin.trace.accounting.account import Account
from provenance_plugin.trace.accounting.doubt import Doubt
from provenance_plugin.trace.accounting.exposure import Exposure
from provenance_plugin.trace.stamps import ABSENT, DAMAGED, UNSTAMPED


def spread(doubt: Doubt) -> None:
    account = doubt.account
    for partition, interval, exposure in exposures.of_unowned(account):
        shape = account.shape_since(interval.after)
        pes, floor = shape.linked(exposure.pes), exposure.floor
        names = tuple(pe.name for pe in pes), floor and floor.number
        if account.is_first((partition, interval, *names, exposure.since_ms)):
            _check_commits(account, partition, interval)
            tables, after_ms = shape.state_of(pes), max(interval.after_ms, exposure.since_ms)
            doubt.mark_written(tables, {partition}, interval.after, after_ms, interval.until_ms)
        if account.is_first(("folders", interval.after, interval.until, *names)):
            _follow_folders(doubt, interval, exposure, shape.state_of(pes))
        if account.has_evidence and account.is_due(
            (interval.after, interval.until_ms, interval.is_witnessed, *names)
        ):
            _account_for(doubt, interval, exposure, pes)
    if account.has_evidence and account.is_due("strangers"):
        _check_strangers(doubt)
    for table, _ in account.states if account.has_evidence else ():
        if table != ops.VARIABLES and account.is_due(("idle", table)):
            _check_idle_workers(doubt, table)


def _follow_folders(
    doubt: Doubt, interval: UnownedInterval, exposure: Exposure, tables: set[str]
) -> None:
    """A variable, a scan or a channel can take what it saw to any partition that it had."""
    account = doubt.account
    for partition in account.partitions if tables and doubt.folders.are_used else ():
        if not any(doubt.folders.since(tables, [partition[1]], exposure.floor, 0)):
            continue
        for other in account.ownership.unowned(partition, account.lineage.now_ms):
            overlaps = other.after < interval.until and interval.after < other.until
            if overlaps and doubt.follow_folders(tables, [partition[1]], exposure, other):
                doubt.mark_written(tables, {partition}, other.after, other.after_ms, other.until_ms)
                _widened(doubt, exposure, tables)


def _check_idle_workers(doubt: Doubt, table: str) -> None:
    """A worker with no partition leaves no trace in ownership, but its timers can read copies."""
    account, rows = doubt.account, doubt.account.orphans.rows
    users = {pe.name for pe in account.shape.pes if table in pe.tables and pe.kind != "agent"}
    if not users or not len(rows := rows[rows.run != ABSENT]):
        return
    pes = [pe for pe in account.shape.linked(users) if pe.kind != "agent"]
    logs = ints(account.orphans.logs_of(account.shape.outputs(pes)))
    is_unknown = ~among(rows.run, ints(account.index.runs)) & (rows.topic < 0)
    sent = account.orphans.between(rows[among(rows.log, logs) & is_unknown], account.floor)
    exposure = Exposure(users, account.floor, table=table)
    if doubt.add_orphans(0, exposure, sent):
        _widened(doubt, exposure, set())


def _check_strangers(doubt: Doubt) -> None:
    """A stamp of a run that the journal lacks shows a worker, whatever ownership says.

    It is left to the unowned interval that explains it. With none, it can have read anything.
    """
    account, rows = doubt.account, doubt.account.orphans.rows
    rows = rows[among(rows.log, account.outputs) & (rows.run > 0)]
    rows = account.orphans.between(rows[~among(rows.run, ints(account.index.runs))], account.floor)
    logs = account.index.catalog.logs
    for run, sent in rows.groups("run"):
        triggers = set(sent[sent.topic >= 0].tuples("partition", "trigger"))
        is_affected = any(
            logs[log].partition == number and offset in account.affected.records[log]
            for log in account.inputs
            for number, offset in triggers
        )
        if is_affected or (not sent.sole.all() and not _is_explained(account, sent)):
            _stranger(account, run, sent)
            if doubt.add_orphans(0, Exposure(set(), account.floor), sent):
                _widened(doubt, Exposure(set(), account.floor), set())


def _is_explained(account: Account, sent: Rows) -> bool:
    """Whether each was sent in a time, and of a trigger, that nobody known had."""
    explained, marks = np.zeros(len(sent), bool), account.watermarks
    sent = sent.plus(place=np.arange(len(sent)))
    for partition in account.partitions:
        account.lineage.pace()
        own = sent[(sent.partition == partition[1]) | (sent.topic < 0)]
        for interval in (
            account.ownership.unowned(partition, account.lineage.now_ms) if len(own) else ()
        ):
            fits = (own.topic < 0) | ((own.trigger >= interval.low) & (own.trigger < interval.high))
            window = marks.before_time(interval.after_ms), marks.after_time(interval.until_ms)
            explained[account.orphans.between(own[fits], *window).place] = True
    return bool(explained.all())


def _stranger(account: Account, run: int, sent: Rows) -> None:
    lineage = account.lineage
    notes.absent_operation(lineage, run, 0)
    lineage.behind |= bool((abs(lineage.now_ms - sent.timestamp_ms) < SILENCE_MS).any())


def _account_for(
    doubt: Doubt, interval: UnownedInterval, exposure: Exposure, pes: list[PE]
) -> None:
    account, floor = doubt.account, exposure.floor
    shape = account.shape_since(interval.after)
    lineage, orphans, tables = account.lineage, account.orphans, shape.state_of(pes)
    logs, ceiling = (
        orphans.logs_of(shape.outputs(pes)),
        account.watermarks.after_time(interval.until_ms),
    )
    if interval.until == (0, 1):  # the group is new, so what came before is no worker's
        orphans.read_if_few(logs, floor, ceiling)
    elif not orphans.read_all(logs, floor, ceiling):
        notes.uncaptured_worker(lineage, account.app)
    rows = orphans.rows[among(orphans.rows.log, ints(logs)) & (orphans.rows.run != ABSENT)]
    rows = orphans.between(rows[~among(rows.run, ints(account.index.runs))], floor, ceiling)
    for run, part in rows.groups("run"):
        if run not in (UNSTAMPED, DAMAGED):
            _stranger(account, run, part)
        elif interval.is_witnessed:
            notes.uncaptured_worker(lineage, account.app)
    is_shown = interval.is_witnessed or (bool(rows) and interval.until != (0, 1))
    calls.check_uncaptured_writes(account, pes, is_shown=is_shown)
    if len(rows):
        account.affected.is_in_unseen_variable |= ops.VARIABLES in tables
        if interval.until_ms == NEVER:  # nobody has recovered what it wrote yet
            account.affected.unnamed.update((account.app, table) for table in tables)
    if doubt.add_orphans(0, exposure, rows):
        _widened(doubt, exposure, set())
    for origin in account.applied.offsets.keys() - account.index.runs.keys():
        if account.was_applied(origin, tables, floor):
            if origin:
                notes.absent_operation(lineage, origin, 0)
            else:
                notes.unexplained_change(lineage, account.app)
    doubt.check_survival(logs, floor)


def _check_commits(account: Account, partition: TopicPartition, interval: UnownedInterval) -> None:
    """A commit past a record that no known step can have taken shows that a worker was there."""
    index, last = account.index, interval.committed - 1
    if interval.is_witnessed and not account.watermarks:
        notes.uncaptured_worker(account.lineage, account.app)  # format 1 cannot say what it sent
    if interval.committed == NEVER or last < interval.low:
        return
    ids = {run.topic_ids[partition[0]] for run in account.runs if partition[0] in run.topic_ids}
    for log in (index.catalog.log(partition[0], topic_id, partition[1]) for topic_id in ids):
        if among(index.takers(log, ints([last])).run, ints(run.id for run in account.runs)).any():
            return
        reaches = (reach for loss in account.losses for reach in loss.reaches(log))
        if any(reach.low <= last < reach.high for reach in reaches):
            return
    kafka = account.lineage.context.kafka
    is_marker = index.horizon_ms is None and not kafka.fetch(*partition, [last])
    if interval.after == (0, 0) or not (is_marker or kafka.aborted(*partition, [last])):
        notes.uncaptured_worker(account.lineage, account.app)


def _widened(doubt: Doubt, exposure: Exposure, tables: set[str]) -> None:
    app = doubt.account.app
    doubt.lost_steps(0, exposure).wrote.update(tables)
    doubt.account.lineage.widen(
        "crash",
        f"{app} may have had a worker that is not in the journal, and records or values that the "
        "journal has no step for were written then.",
        "Turn capture on in every worker, and in whatever else writes to the app's topics.",
        app=app,
    )
