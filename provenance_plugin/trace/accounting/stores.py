"""RocksDB folders that changed while the journal had lost sight of them, and who changed them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.rows import Ints, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import StoreSession
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace import folders
from provenance_plugin.trace.accounting import exposure as exposures
from provenance_plugin.trace.accounting.account import Account
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.affected import AffectedState


class ChangedFolder(NamedTuple):
    shard: int
    session: StoreSession  # the one that found it so
    inherited: folders.Inheritance


class UnseenCopies(NamedTuple):
    shard: int
    session: StoreSession
    seq: int  # just after which the session may have had them
    cells: Ints


class ChangedFolders:
    """Of one app."""

    def __init__(self, account: Account) -> None:
        self._account, self._index = account, account.index
        self._found: dict[tuple[int, StoreSession], ChangedFolder] = {}
        self._sessions: dict[int, list[StoreSession]] = {}

    @property
    def are_used(self) -> bool:
        return any(table.store == "rocksdb" for table in self._account.shape.tables)

    def since(
        self, tables: set[str], numbers: Iterable[int], floor: Watermarks | None, after_ms: int
    ) -> Iterator[ChangedFolder]:
        """In these partitions, as sessions found them since a time."""
        ids = self._index.catalog.shards.ids
        names = (TableShard(self._account.app, table, n) for n in numbers for table in tables)
        for shard in (ids[name] for name in names if name in ids):
            self._account.lineage.pace()
            for session in self._sessions_of(shard):
                # A run takes its own watermarks only after whoever had its folder has let go.
                since_ms = floor and (
                    floor.until_ms if floor.run == session.run else floor.after_ms
                )
                if session.opened_ms >= after_ms and session.opened_ms > (since_ms or 0):
                    found = self._found.get((shard, session)) or self._inherit(shard, session)
                    if not found.inherited.is_explained:
                        yield found

    def may_have_written(self, author: Loss | UnownedInterval, folder: ChangedFolder) -> bool:
        """RocksDB locks its folder, so anyone but the last known writer had to open it later."""
        shard, session, (writer, _, is_sole_writer) = folder
        if not writer or (isinstance(author, Loss) and writer.run == author.run.id):
            return True
        if isinstance(author, Loss) and self._may_have_copied(author, writer, shard):
            return True
        if is_sole_writer:
            return False
        run = self._index.runs[writer.run]
        if not isinstance(author, Loss):
            # Format 1 cannot rule such a worker out, so there a crash is explanation enough.
            is_open = run.has_evidence or run.closed or author.is_witnessed
            return is_open and run.order_at(folders.end_of(self._index, writer) - 1) < author.until
        name = ops.Shard(*self._index.catalog.shards[shard][1:])
        # Of sessions that found the same sequence number, any may have been the last.
        is_rival = any(
            (own.identity, own.opened_at) == (session.identity, writer.opened_at)
            for own in author.run.sessions.get(name, ())
        )
        began_ms = self._index.after_ms(run, writer.first)
        return is_rival or author.may_have_opened(name, began_ms, session.opened_ms)

    def unseen_copies(self, table: str, state: AffectedState) -> Iterator[UnseenCopies]:
        """Affected values that a standby may have copied from the changelog, out of sight.

        Whoever has the folder next carries on from where that one had come to, so it never
        journals a copy of them.
        """
        account, ids = self._account, self._index.catalog.shards.ids
        numbers, count = {n for _, n in state.partitions}, sum(map(len, state.writes.values()))
        if not account.is_first(("copies", table, count, len(numbers))):
            return
        for shard, session, inherited in self.since({table}, numbers, account.floor, 0):
            cells = self._uncopied(state, shard, session, session.opened_ms)
            if inherited.unexplained is not None:
                cells = cells[among(cells, inherited.unexplained)]
            yield UnseenCopies(shard, session, session.first - 1, cells)
        for loss in (loss for loss in account.losses if not loss.hole.is_tail):
            for number in numbers:
                for session in loss.run.sessions.get(ops.Shard(table, number), ()):
                    end, hole = folders.end_of(self._index, session), loss.hole
                    if session.first < hole.end and end > hole.first:
                        shard = ids[TableShard(account.app, table, number)]
                        cells = self._uncopied(state, shard, session, hole.until_ms)
                        yield UnseenCopies(shard, session, min(end, hole.end) - 1, cells)

    def _uncopied(
        self, state: AffectedState, shard: int, session: StoreSession, until_ms: int
    ) -> Ints:
        """Cells with an affected write from before a time, of which the folder shows no copy."""
        index, found = self._index, []
        users = {s.run for s in self._sessions_of(shard) if s.identity == session.identity}
        for number in state.writes.keys() - users:
            if parts := self._account.affected.written.get((number, shard)):
                self._account.lineage.pace()
                run, writes = index.runs[number], Rows.join(parts).sorted_by("seq")
                writes = writes[among(writes.seq, union(state.writes[number]))]
                copies = index.copies(number, distinct(writes.seq))
                seen = distinct(copies.origin[among(copies.run, ints(users))])
                firsts = writes[~among(writes.seq, seen)].unique("cell").tuples("cell", "seq")
                found += [cell for cell, seq in firsts if index.after_ms(run, seq) <= until_ms]
        return ints(found)

    def _may_have_copied(self, author: Loss, writer: StoreSession, shard: int) -> bool:
        """Whether the folder's writer was a standby, and out of sight while those steps wrote."""
        run, number = self._index.runs[writer.run], self._index.catalog.shards[shard].partition
        last = run.assignment_at(run.next_seq)
        if writer.end is not None or not last or not author.assignments or not run.has_evidence:
            return False
        if last.is_recovered and any(name[1] == number for name in last.partitions):
            return False
        held = {name for name in author.partitions if name[1] == number}
        order = author.assignments[-1].order
        return run.after_ms < exposures.recovered_ms(self._account, held, order)

    def _sessions_of(self, shard: int) -> list[StoreSession]:
        if shard not in self._sessions:
            self._sessions[shard] = folders.all_sessions(self._index, shard)
        return self._sessions[shard]

    def _inherit(self, shard: int, session: StoreSession) -> ChangedFolder:
        inherited = folders.inheritance(self._index, shard, session, self._sessions_of(shard))
        self._found[shard, session] = ChangedFolder(shard, session, inherited)
        return self._found[shard, session]
