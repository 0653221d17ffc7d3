"""RocksDB folders that changed while the journal had lost sight of them, and who changed them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.rows import Ints, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Order, StoreSession
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace import folders
from provenance_plugin.trace.accounting import changelogs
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

    def may_have_written(
        self, author: Loss | UnownedInterval, folder: ChangedFolder, within: Order | None
    ) -> bool:
        """RocksDB locks its folder, so anyone but the last known writer had to open it later.

        With `within`, a loss matters only until the unowned intervals after that order are over.
        """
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
            order = run.order_at(folders.end_of(self._index, writer) - 1)
            return is_open and self._account.ownership.precedence.earliest(order) < author.until
        name = ops.Shard(*self._index.catalog.shards[shard][1:])
        own = author.run.sessions.get(name, ())
        if own and own[-1].end is None and all(each.identity != session.identity for each in own):
            return False  # a worker has one data directory, and another folder was in its own
        # Of sessions that found the same sequence number, any may have been the last.
        is_rival = any(
            (s.identity, s.opened_at) == (session.identity, writer.opened_at) for s in own
        )
        began_ms = self._index.after_ms(run, writer.first)
        return is_rival or author.may_have_opened(name, began_ms, session.opened_ms, within)

    def unseen_copies(self, table: str, state: AffectedState) -> Iterator[UnseenCopies]:
        """Affected values that a standby may have copied from the changelog, out of sight.

        Whoever has the folder next carries on from where that one had come to, so it never
        journals a copy of them.
        """
        account, ids = self._account, self._index.catalog.shards.ids
        numbers, count = {n for _, n in state.partitions}, sum(map(len, state.writes.values()))
        known = table, count, len(numbers)
        for shard, session, inherited in self.since({table}, numbers, account.floor, 0):
            if self._is_replaced(table, state, session) or not account.is_first(
                (*known, shard, session)
            ):
                continue
            cells = self._uncopied(state, shard, session, session.opened_ms)
            if inherited.unexplained is not None:
                cells = cells[among(cells, inherited.unexplained)]
            yield UnseenCopies(shard, session, session.first - 1, cells)
        holes = [loss for loss in account.losses if not loss.hole.is_tail]
        for loss in holes if account.is_first(("copies", *known)) else ():
            for number in numbers:
                for session in loss.run.sessions.get(ops.Shard(table, number), ()):
                    end, hole = folders.end_of(self._index, session), loss.hole
                    if session.first < hole.end and end > hole.first:
                        shard = ids[TableShard(account.app, table, number)]
                        cells = self._uncopied(state, shard, session, hole.until_ms)
                        yield UnseenCopies(shard, session, min(end, hole.end) - 1, cells)

    def _is_replaced(self, table: str, state: AffectedState, session: StoreSession) -> bool:
        """Whether the session's recovery replaces any such copy, as the changelog had gone on."""
        account, place = self._account, (session.first, session.ordinal)
        assignments = self._index.runs[session.run].assignments
        asked_ms = max((a.after_ms for a in assignments if (a.seq, a.ordinal) <= place), default=0)
        is_gone = changelogs.exposed_since_ms(account, table, state, asked_ms) is None
        return is_gone and not changelogs.is_shared(account, table)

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
        return run.after_ms < changelogs.recovered_ms(self._account, held, order)

    def _sessions_of(self, shard: int) -> list[StoreSession]:
        return folders.all_sessions(self._index, shard)

    def _inherit(self, shard: int, session: StoreSession) -> ChangedFolder:
        inherited = folders.inheritance(self._index, shard, session, self._sessions_of(shard))
        self._found[shard, session] = ChangedFolder(shard, session, inherited)
        return self._found[shard, session]
