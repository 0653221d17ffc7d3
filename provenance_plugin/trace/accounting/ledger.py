"""Keeps the accounts of one forward trace, for every app that it comes to."""

from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import Ints, Mask, Offsets, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes, truncation
from provenance_plugin.trace.accounting import calls, readers, uncaptured
from provenance_plugin.trace.accounting.account import Account, later_of
from provenance_plugin.trace.accounting.doubt import Doubt, Trace
from provenance_plugin.trace.accounting.orphans import Orphans
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.calls.callers import Callers
from provenance_plugin.trace.lineage import Lineage, Pending
from provenance_plugin.trace.stamps import Stamps, trigger_port


class Ledger:
    def __init__(
        self,
        lineage: Lineage,
        stamps: Stamps,
        affected: Affected,
        trace: Trace,
        roots: Offsets,
    ) -> None:
        self._lineage, self._index, self._affected = lineage, lineage.index, affected
        self._trace, self._roots = trace, roots
        self._orphans = Orphans(lineage.context, stamps)
        self._doubts: dict[str, Doubt] = {}
        self._accounts: dict[str, Account] = {}
        self._checked: dict[int, Ints] = {}  # the affected records whose readers have been checked
        self._unaddressed: dict[int, list[Rows]] = {}  # sends, by run, with `failed`
        self._found: dict[int, list[Ints]] = {}  # the seqs of those among the orphans
        self._callers = Callers(self._index)
        self.live_readers: list[Run] = []  # that may yet journal a read of an affected store

    @property
    def accounts(self) -> list[Account]:
        return [doubt.account for doubt in self._doubts.values()]

    def add_unaddressed(self, run: Run, sends: Rows) -> None:
        if len(sends):
            self._unaddressed.setdefault(run.id, []).append(sends)

    def take_stock(self, *, doubting: bool) -> None:
        """Adds to the trace what the accounts show, and with `doubting`, what they leave open."""
        self._check_readers()
        for doubt in self._doubts.values():
            doubt.account.update(self._roots)
        for number, parts in self._unaddressed.items():
            self._seek(self._index.runs[number], Rows.join(parts))
        count = -1
        while count < (count := len(self._orphans.rows)):
            self._add_copies(doubting=doubting)
            for doubt in self._doubts.values():
                self._add_triggered(doubt.account, doubting=doubting)
                if doubting:
                    self._spread(doubt)

    def close(self) -> None:
        """Notes what stays open once the trace has found all that it can."""
        lineage = self._lineage
        for number, parts in self._unaddressed.items():
            self._check_found(self._index.runs[number], Rows.join(parts))
        self.live_readers += calls.check_readers(lineage, self._callers, self._affected)
        for app, doubt in sorted(self._doubts.items()):
            doubt.name_assumption()
            doubt.doubt_ruled_tables()
            if not doubt.account.live:
                lineage.warn(f"No worker of {app} is running with capture on.")
        for name in self._index.progress.unreadable:
            if int(name, 16) not in self._index.runs:
                notes.absent_operation(lineage, int(name, 16), 0)

    def _spread(self, doubt: Doubt) -> None:
        """What lost steps may have written to a changelog, other lost steps may have read."""
        known = None
        while known != (
            known := [(len(s.partitions), len(s.lost), s.since) for _, s in doubt.account.states]
        ):
            doubt.spread()
            uncaptured.spread(doubt)

    def _check_readers(self) -> None:
        for app in sorted(calls.reading_apps(self._callers, self._affected)):
            account = self._open(app)
            account.store_readers |= self._affected.store_readers.get(app, set())
            account.store_readers.update(*(names for names, _ in calls.stored_for(account)))
        for log, offsets in self._affected.records.items():
            if (checked := self._checked.get(log)) is offsets:
                continue
            self._lineage.pace()
            self._checked[log] = offsets
            for app in self._index.runs_by_app:
                if readers.reads(account := self._account(app), log):
                    self._open(app).inputs.add(log)
                    readers.check(
                        account,
                        log,
                        offsets if checked is None else offsets[~among(offsets, checked)],
                    )

    def _open(self, app: str) -> Account:
        """The record has reached the app, or may have."""
        if app not in self._doubts:
            self._doubts[app] = Doubt(self._account(app), self._trace)
        return self._doubts[app].account

    def _account(self, app: str) -> Account:
        if app not in self._accounts:
            self._accounts[app] = Account(self._lineage, app, self._affected, self._orphans)
        return self._accounts[app]

    def _seek(self, run: Run, sends: Rows) -> None:
        """Reads the outputs among which these sends must be, if they were written at all."""
        account, topics = self._account(run.app), self._index.catalog.topics
        holes = [loss for loss in account.losses_in(run) if loss.hole.end > sends.seq.min()]
        for topic in (topics[number] for number in distinct(sends.topic).tolist()):
            if is_channel(topic):
                self._affected.interrupted.update((loss.name, "") for loss in holes)
                continue
            logs = self._orphans.logs_of([topic])
            since = account.watermarks.before_time(self._index.after_ms(run, int(sends.seq.min())))
            floor = later_of(account.floor, since)
            if sends.failed.any() or (run.closed and not holes):
                self._orphans.read_all(logs, floor, None)
            for loss in holes if account.is_first((run.id, topic, int(sends.seq.min()))) else ():
                is_read = self._orphans.read_all(logs, floor, loss.window(account.watermarks)[1])
                if not is_read:
                    notes.hole_gap(self._lineage, run, loss.hole)
                if run.app in self._doubts:
                    self._doubts[run.app].check_survival(logs, floor)
            # A send that had no room for its stamp cannot be found by it.
            for loss in holes:
                account.unmatched[loss, topic] = account.unstamped_of(run, logs, floor)

    def _check_found(self, run: Run, sends: Rows) -> None:
        lineage, sends = self._lineage, sends[~among(sends.seq, union(self._found.get(run.id, ())))]
        is_open = (sends.failed > 0) | (sends.seq >= self._holes_end(run))
        for number, part in sends[is_open].groups("topic"):
            topic = self._index.catalog.topics[number]
            if part.failed.any() or run.closed:
                message = (
                    f"{run.app} sent records to {topic} and never learnt their addresses. "
                    "The sends failed, or went to another cluster, or producer_acks is 0."
                )
                lineage.gap(GapKind.UNACKNOWLEDGED, message, app=run.app, topic=topic)
            else:
                lineage.pending[Pending(run.app, "sending", topic=topic)] = None

    def read_near(self, log: int, offsets: Ints) -> None:
        """A producer that retries can write a record twice, and learns only one address."""
        if not is_channel(self._index.catalog.logs[log].topic):
            self._orphans.read_near(log, offsets)

    def _add_copies(self, *, doubting: bool) -> None:
        """Orphans whose stamps name affected sends."""
        for number, rows in self._orphans.rows.groups("run"):
            if number not in self._affected.sends:
                continue
            self._lineage.pace()
            run, sends = (
                self._index.runs[number],
                Rows.join(self._affected.sends[number]).sorted_by("seq"),
            )
            rows = rows[among(rows.seq, sends.seq)]
            # A rule has judged only the sends whose addresses it had.
            is_unjudged = among(rows.seq, self._unaddressed_seqs(run)) & self._is_ruled(run)
            rows = rows[~(is_unjudged & (self._is_awaited(run, rows.seq) | (not doubting)))]
            made = sends[sends.seq.searchsorted(rows.seq)].plus(log=rows.log, offset=rows.offset)
            self._found.setdefault(number, []).append(rows.seq)
            if len(self._add(run, made)) and doubting and is_unjudged.any():
                message = (
                    f"No rule could be put to records whose addresses {run.app} never journaled."
                )
                self._lineage.widen("crash", message, "Stop workers with SIGTERM.", app=run.app)

    def _is_awaited(self, run: Run, seqs: Ints) -> Mask:
        """Marks the sends whose addresses the journal can still get."""
        return (seqs >= self._holes_end(run)) & self._index.is_live(run, self._lineage.now_ms)

    def _holes_end(self, run: Run) -> int:
        return max((loss.hole.end for loss in self._account(run.app).losses_in(run)), default=0)

    def _unaddressed_seqs(self, run: Run) -> Ints:
        return union(sends.seq for sends in self._unaddressed.get(run.id, ()))

    def _is_ruled(self, run: Run) -> bool:
        return self._trace.is_ruled(run, run.topology.pes if run.topology else ())

    def _add_triggered(self, account: Account, *, doubting: bool) -> None:
        """Orphans of lost steps whose stamps name affected triggers."""
        lineage, context = self._lineage, self._lineage.context
        for loss in account.losses:
            run = loss.run
            for log, rows in account.orphans_of(loss).groups("trigger_log"):
                if log not in self._affected.records:
                    continue
                lineage.pace()
                rows = rows[among(rows.trigger, self._affected.records[log])]
                port = trigger_port(context, run, log)
                is_sure = not self._is_ruled(run)
                if not doubting:
                    rows = rows[~truncation.unsure_triggers(context, run, rows) & is_sure]
                steps = rows.plus(step=rows.seq, port=port)
                if len(added := self._add(run, steps)):
                    taken = added.only("step", "port").plus(offset=added.trigger, code=0)
                    lineage.add(lineage.consumed, run, taken)
                    if doubting:
                        notes.widened_by_hole(lineage, run, loss.hole)

    def _add(self, run: Run, made: Rows) -> Rows:
        """Takes step, port, seq, log and offset, and returns those that are new to the trace."""
        lineage, parts = self._lineage, [made[:0]]
        for log, rows in made.groups("log"):
            rows = rows[~among(rows.offset, union(lineage.found.get(log, ())))]
            if len(rows) and self._trace.add_records(log, ints(rows.offset.tolist())):
                parts.append(rows)
        added = Rows.join(parts)
        lineage.add(lineage.produced, run, added.only("step", "port", "seq", "log", "offset"))
        return added
