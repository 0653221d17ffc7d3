"""When a recovery would have found an affected value in a table's changelog.

A changelog holds a value from its write until the partition's holder writes over it. So this goes
by what holders had in their stores. A standby, or an old folder, can keep a value for far longer.
"""

from collections.abc import Iterable, Iterator, Sequence

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.rows import NEVER, Rows, ints, union
from provenance_plugin.index.runs import Assignment, Order, Run, StoreSession, TopicPartition
from provenance_plugin.trace import folders
from provenance_plugin.trace.accounting.account import Account
from provenance_plugin.trace.affected import AffectedState
from provenance_plugin.trace.history import FIRST_SPAN

_MOST_CELLS = 100  # each is looked up by itself


def exposed_since_ms(
    account: Account, table: str, state: AffectedState, after_ms: int, until_ms: int = NEVER
) -> int | None:
    """For a recovery between two append times: a time before any affected value that it found.

    None if it found none.
    """
    # Every loss asks, and the state seldom changes between them.
    ends = (
        tuple(state.replaced.items()),
        tuple(state.left.items()),
        tuple(state.copied_over.items()),
    )
    known = table, frozenset(state.partitions), ends
    if known not in account.written_until_ms:
        account.written_until_ms[known] = max(_written_until_ms(account, table, state), default=0)
    if account.written_until_ms[known] > after_ms:
        return 0
    return min((a for a, z in state.lost if a <= until_ms and z > after_ms), default=None)


def recovered_ms(
    account: Account, partitions: Iterable[TopicPartition], order: Order, after_ms: int = 0
) -> int:
    """By when the journal shows what their changelogs held, after a generation and a time."""
    found = 0
    for partition in partitions:
        taker = account.ownership.takeover(partition, order)
        while taker and taker.until_ms < after_ms:
            taker = account.ownership.takeover(partition, taker.order)
        found = max(found, taker.recovered_ms if taker else NEVER)
    return found


def reads_standbys(account: Account, table: str) -> bool:
    """A step with no event looks a key up in every folder. Only memory's scans pass standbys."""
    if account.shape.uses_partitioner(table):
        return True
    users = (pe for pe in account.shape.pes if table in pe.tables and pe.kind != "agent")
    if any(pe.outputs or len(pe.state) > 1 for pe in users):
        return True
    shard = account.index.catalog.shards.ids.get(TableShard(account.app, table, -1))
    return shard is not None and any(account.index.has_scans(each, shard) for each in account.runs)


def is_shared(account: Account, table: str) -> bool:
    """Whether steps use its partitions without holding them, so with no recovery first."""
    return account.shape.is_global(table) or reads_standbys(account, table)


def is_superseded(account: Account, run: Run, shard: int) -> bool:
    """Whether the affected cells in a run's folder will be as the changelog has them when read."""
    index, left = account.index, account.affected.live.get((run.id, shard), [None])
    _, table, number = index.catalog.shards[shard]
    if number < 0 or not run.assignments or any(each is None for each in left):
        return False
    cells = union(each for each in left if each is not None)
    if len(cells) > _MOST_CELLS or is_shared(account, table):
        return False
    partitions = account.numbered(number)
    held = _last_held(run.assignments, partitions)
    if held and held is run.assignments[-1]:
        if held.is_recovered or len(index.last_write(run, shard, cells, held.seq, run.next_seq)):
            return False
        held = _last_held(run.assignments[:-1], partitions)
    following = run.next_assignment(held) if held else None
    inherited_ms = _inherited_ms(account, shard, folders.sessions_of(index, run, shard)[-1])
    since_ms = max(following.until_ms if following else 0, inherited_ms)
    return _were_written(account, shard, set(cells.tolist()), since_ms)


def numbers(partitions: Iterable[TopicPartition]) -> set[int]:
    """A table's partition goes with the inputs of the same number."""
    return {number for _, number in partitions}


def _inherited_ms(account: Account, shard: int, session: StoreSession) -> int:
    """An append time after all that earlier sessions wrote to the folder."""
    found = folders.inheritance(account.index, shard, session)
    if found.is_explained and found.writer:
        return min(session.opened_ms, account.index.runs[found.writer.run].appended_ms)
    return session.opened_ms if session.identity else NEVER


def _were_written(account: Account, shard: int, cells: set[int], since_ms: int) -> bool:
    """Whether the changelog has a write to each of these cells that was made after a time."""
    index, number = account.index, account.index.catalog.shards[shard].partition
    partitions = account.numbered(number)
    for holder in {holder for name in partitions for holder in account.ownership.holders(name)}:
        if (run := index.runs[holder.run]).appended_ms >= since_ms:
            account.lineage.pace()
            end = _sent_before(account, holder)
            for cell in list(cells) if end > holder.seq else ():
                write = index.last_write(run, shard, ints([cell]), holder.seq, end)
                for seq, code in write.tuples("seq", "code"):
                    is_logged = code & (ops.KIND | ops.FEEDS) == ops.CELL
                    if is_logged and index.after_ms(run, seq) >= since_ms:
                        cells.remove(cell)
    return not cells


def _written_until_ms(account: Account, table: str, state: AffectedState) -> Iterator[int]:
    """Append times, after the last of which a recovery finds no value that the trace has not."""
    runs = account.index.runs
    for run, seq in state.replaced.items():
        account.lineage.pace()
        yield _replaced_ms(account, table, state, runs[run], seq)
    has_holders = not is_shared(account, table)
    for (run, number), seq in state.left.items():
        account.lineage.pace()
        if not has_holders or not runs[run].assignments:
            yield _appended_ms(account, runs[run], seq)
            yield recovered_ms(account, state.partitions, runs[run].order_at(seq))
        # An idle run can keep a partition for more generations after its last operation.
        yield _passed_on_ms(account, state, runs[run], number, seq + 1)
    for (run, number), seq in state.copied_over.items():
        account.lineage.pace()
        copied_ms, copier = _appended_ms(account, runs[run], seq), runs[run].assignment_at(seq)
        if not has_holders or not copier:
            yield copied_ms
        else:  # it was a standby then, or had yet to recover
            passed_ms = _passed_on_ms(account, state, runs[run], number, copier.seq, copier)
            yield min(copied_ms, passed_ms)


def _replaced_ms(account: Account, table: str, state: AffectedState, run: Run, seq: int) -> int:
    """By when the changelog had a write that replaced an affected value."""
    holder = run.assignment_at(seq)
    following = run.next_assignment(holder) if holder else None
    if run.changelog_failed:
        return NEVER
    if not holder or seq < _sent_before(account, holder):
        return _appended_ms(account, run, seq)
    if following or run.closed or run in account.live:
        return following.until_ms if following else run.appended_ms
    if len(got := _copies_since(account, table, state, run, seq)):
        firsts = got.sorted_by("seq").unique("run").tuples("run", "seq")
        return min(_appended_ms(account, account.index.runs[other], at) for other, at in firsts)
    # It may never have been sent.
    return max(run.appended_ms, recovered_ms(account, state.partitions, holder.order))


def _passed_on_ms(
    account: Account,
    state: AffectedState,
    run: Run,
    number: int,
    last_seq: int,
    but: Assignment | None = None,
) -> int:
    """By when another had recovered what the run had as a holder, or wrote. 0 if it did neither."""
    partitions = state.partitions if number < 0 else account.numbered(number)
    partitions = partitions & state.partitions or partitions
    # Until a recovery ends, the holder before it stands for what the changelog has.
    recovered = [
        a for a in run.assignments if a.is_recovered and a.seq <= last_seq and a is not but
    ]
    held = _last_held(recovered, partitions)
    order, written_ms = held.order if held else None, 0
    if len(writes := union(state.writes.get(run.id, ()))):
        writer = run.assignment_at(seq := int(writes[-1]))
        order = max(order or (0, 0), run.order_at(seq))
        if not (writer and seq < _sent_before(account, writer)):  # it may be a zombie's
            written_ms = _appended_ms(account, run, seq)
    return recovered_ms(account, partitions, order, written_ms) if order else 0


def _last_held(assignments: Sequence[Assignment], wanted: set[TopicPartition]) -> Assignment | None:
    return next((a for a in reversed(assignments) if not wanted.isdisjoint(a.partitions)), None)


def _sent_before(account: Account, holder: Assignment) -> int:
    """The holder's writes below this seq were in the changelog before the next generation.

    Faust flushes its producer before each commit, and the group takes commits only from members.
    """
    index, ownership, run = account.index, account.ownership, account.index.runs[holder.run]
    end = following.seq if (following := run.next_assignment(holder)) else run.next_seq
    if run.changelog_failed or ownership.handed_over(holder):
        return 0 if run.changelog_failed else end
    if holder not in account.sent_before:
        seqs = [0]
        for topic, number in holder.partitions:
            if (offset := ownership.committed((topic, number), holder)) and topic in run.topic_ids:
                account.lineage.pace()
                log = index.catalog.log(topic, run.topic_ids[topic], number)
                takers = index.takers(log, ints([offset - 1]))
                own = takers.seq[(takers.run == run.id) & (takers.seq >= holder.seq)]
                seqs += sorted(own[own < end].tolist())[:1]
        account.sent_before[holder] = max(seqs)
    return account.sent_before[holder]


def _appended_ms(account: Account, run: Run, seq: int) -> int:
    batch = account.index.batch_of(run, seq)
    return int(batch.appended_ms[0]) if len(batch) and seq < run.next_seq else run.appended_ms


def _copies_since(account: Account, table: str, state: AffectedState, run: Run, seq: int) -> Rows:
    """Copies that show a write to have been sent: its own, or later ones in its partition."""
    copies = account.index.copies_between(run.id, seq, seq + FIRST_SPAN)
    if len(own := numbers(state.partitions)) != 1:
        return copies[:0]
    shard = account.index.catalog.shards.ids.get(TableShard(account.app, table, *own), -1)
    return copies[(copies.origin == seq) | (copies.shard == shard)]
