"""Finds the writes that had a value as a key or a parameter, and says what could hide one.

PEs whose calls are withheld are left out before anything is looked at, so that no part of the
answer depends on what they wrote.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats import ops, terms
from provenance_plugin.formats.call_values import MAX_VALUE_BYTES, RequestRow
from provenance_plugin.formats.calls import ANY_TARGET, VALUES
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.keys import bounded
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.times import iso_time
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.call_values import Lack
from provenance_plugin.index.calls import family_of
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import NEVER, Rows, among, distinct, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.calls import callers
from provenance_plugin.trace.calls.callers import Callers, Chance, Use
from provenance_plugin.trace.context import NotYetError
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.lineage import Lineage

MAX_WRITES = 100_000
_WINDOW = 200_000  # operations read at once
_SILENT_MS = 5000  # longer than an idle worker's heartbeats are apart
_REMEDY = "Start its workers with FAUST_PROVENANCE_CALLS=values."


class _Match(NamedTuple):
    row: RequestRow
    places: list[int]  # among its writes
    appended_ms: int


class WriteSearch:
    def __init__(self, lineage: Lineage, query: Query) -> None:
        self.as_of_ms = lineage.now_ms
        self._lineage, self._index, self._query = lineage, lineage.index, query
        self._values, self._callers = lineage.context.call_values, Callers(lineage.index)
        self._runs = [run for run in self._index.runs.values() if query.app in (None, run.app)]
        self._target = query.target and query.target.encode(errors="backslashreplace")

    def writes(self) -> Batch:
        lineage = self._lineage
        self._check_that_it_can_be_asked()
        for run in self._runs:
            self._check_run(run)
        if (horizon_ms := self._index.horizon_ms) is not None:
            when = f" from before {iso_time(horizon_ms)}" if horizon_ms < NEVER else ""
            lineage.gap(GapKind.EXPIRED, f"Writes{when} have expired, and were not searched.")
        self._check_large_writes()
        found = [self._journaled(number, matches) for number, matches in self._matches().items()]
        if self._values.has_expired_meanwhile:
            raise NotYetError("Values expired during the search. Ask again.", "error")
        writes = [each for each in found if each is not None]
        if not (writes or lineage.gap_kinds):
            where = f" to {quoted(self._query.target)}" if self._target else ""
            raise NotYetError(
                f"No recorded write{where} had {quoted(self._query.wrote)} as a key or a "
                "parameter. Give the whole of one, as the app passed it."
            )
        lineage.behind |= not writes
        return writes

    def _check_that_it_can_be_asked(self) -> None:
        runs = [run for run in self._runs if run.topology and run.topology.calls == VALUES]
        if not runs:
            whose = f"app {quoted(self._query.app)}" if self._query.app else "app"
            raise NotYetError(f"No {whose} records the values of its calls. {_REMEDY}", "error")
        hidden = {
            (run.app, pe.name): None
            for run in self._runs
            for pe in self._pes(run, shown=False)
            if any(self._callers.of_pe(run.app, pe, use) for use in self._any_writes(run))
        }
        remedy = "Its operator can allow them by naming every input topic in --values."
        if hidden and not any(self._pes(run) for run in runs):
            raise ProvenanceError(f"The service withholds the values of calls. {remedy}")
        for app, pe in hidden:
            message = f"The service withholds what {pe} wrote, so that was not searched. {remedy}"
            self._lineage.gap(GapKind.WITHHELD, message, app=app, pe=pe)

    def _check_run(self, run: Run) -> None:
        lineage, pes = self._lineage, self._pes(run)
        is_live = self._index.is_live(run, lineage.now_ms)
        unseen = [pe.name for pe in pes if pe.opaque or pe.sinks]
        if callers.is_unrecorded(run):
            if unseen or any(pe.calls for pe in pes):
                self._add_gap(run, GapKind.UNRECORDED, f"does not record its calls. {_REMEDY}")
            return
        for name in unseen:
            message = f"No object that {name} uses, and that has no adapter, wrote the value."
            lineage.assume("store", message, app=run.app, pe=name)
        uses = self._uses(run)
        lacks = self._values.lacks(run, lineage.now_ms, is_live=is_live)
        if run.topology and run.topology.calls != VALUES:
            cause = f"were not recorded. {_REMEDY.rstrip('.')}"
            lacks = [Lack(0, NEVER, GapKind.UNRECORDED, cause)]
        if any(run.app in self._callers.apps(use) for use in uses):
            for lack in lacks:
                self._check_journal(run, lack)
        # A write that neither topic has.
        holes = self._index.holes(run, lineage.now_ms)
        holes = [h for h in holes if any(h.first < x.end and x.first < h.end for x in lacks)]
        if is_live and run.appended_ms < self._values.asked_ms - _SILENT_MS:
            holes.append(run.tail)
        for use in uses:
            chance = self._callers.of_pes(run, pes, use)
            if chance and is_live:
                self.as_of_ms = min(self.as_of_ms, run.journaled_until_ms)
            for hole in holes if chance == Chance.LIKELY else ():
                callers.add_gap(lineage, run, hole, use)
            if holes and chance == Chance.UNSEEN:
                callers.trust_usage(lineage, run.app, use.system)

    def _check_journal(self, run: Run, lack: Lack) -> None:
        """The journal shows whether there was any write among the values that are lacking."""
        if (seq := next(self._journaled_writes(run, lack), None)) is None:
            return
        if lack.kind == GapKind.LATE:
            self.as_of_ms = min(self.as_of_ms, self._index.after_ms(run, seq))
            if self._index.batch_of(run, seq).appended_ms[0] > self._values.asked_ms:
                return  # a busy app always has some on their way
            self._lineage.behind = True
        self._add_gap(run, lack.kind, f"made writes whose values {lack.cause}.")

    def _journaled_writes(self, run: Run, lack: Lack) -> Iterator[int]:
        index, end = self._index, min(lack.end, run.next_seq)
        cells = distinct(cell_ids([bounded(self._target or b""), ANY_TARGET.encode()])[:, 0])
        for first in range(max(lack.first, run.floor), end, _WINDOW):
            self._lineage.pace()
            calls = index.operations_between(run, first, min(first + _WINDOW, end)).calls
            calls = calls[has(calls.code, ops.WRITES)]
            calls = calls[among(calls.cell, cells)] if self._target else calls
            seqs = [
                int(rows.seq.min())
                for port, rows in index.with_ports(run, calls).groups("port")
                if self._shows(run, index.catalog.ports[port].pe if port >= 0 else "")
            ]
            yield from sorted(seqs)

    def _check_large_writes(self) -> None:
        store = self._values.store
        for batch, _ in store.with_large_writes() if store else ():
            self._lineage.pace()
            run = self._index.runs.get(batch.run)
            for row in batch.requests:
                pe = batch.pes.get(row.port, "")
                is_large = row.written and row.content is None
                if is_large and run in self._runs and run and self._shows(run, pe):
                    message = (
                        f"{pe or run.app} wrote to {row.system} with parameters that were not "
                        f"kept, as when they are over {MAX_VALUE_BYTES >> 10} KB."
                    )
                    self._lineage.gap(
                        GapKind.UNRECORDED, message, app=run.app, pe=pe, system=row.system
                    )

    def _matches(self) -> dict[int, list[_Match]]:
        store, wanted = self._values.store, terms.terms_of_text(self._query.wrote or "")
        found: dict[int, list[_Match]] = defaultdict(list)
        count = 0
        for batch, appended_ms in store.with_terms(wanted) if store else ():
            self._lineage.pace()
            run = self._index.runs.get(batch.run)
            if run not in self._runs and (run or self._query.app):
                continue
            for row in batch.requests:
                if row.written and self._shows(run, batch.pes.get(row.port, "")):
                    is_parameter = not wanted.isdisjoint(terms.parameter_terms(row))
                    places = [
                        at
                        for at, target in enumerate(row.writes)
                        if self._query.target in (None, target) or target == ANY_TARGET
                        if is_parameter or wanted & terms.key_terms(row, target)
                    ]
                    if places:
                        bare = row._replace(content=[row.reads, row.writes, None])
                        found[batch.run].append(_Match(bare, places, appended_ms))
                        count += 1
            if count > MAX_WRITES:
                message = f"Over {MAX_WRITES:,} writes had this value. Later ones were left out."
                self._lineage.gap(GapKind.LIMIT, message, about="writes")
                break
        return found

    def _journaled(self, number: int, matches: list[_Match]) -> tuple[Run, Rows] | None:
        lineage, run = self._lineage, self._index.runs.get(number)
        if run is None:
            notes.absent_operation(lineage, number, 0)
            lineage.behind |= matches[-1].appended_ms > lineage.now_ms - _SILENT_MS
            return None
        # A call's reads come first. They include its writes if the app used its reply.
        starts = [(m, m.row.seq + len(m.row.reads), len(m.row.writes)) for m in matches]
        near = ints({seq for _, first, count in starts for seq in range(first, first + 2 * count)})
        calls = self._index.effects(run, distinct(near)).calls
        steps = dict(zip(calls.seq.tolist(), calls.step.tolist(), strict=True))
        seqs: list[int] = []
        for match, first, count in starts:
            start = first if first in steps else first + count
            own = [start + at for at in match.places]
            if all(steps.get(seq) == match.row.step for seq in own):
                seqs += own
            elif own[-1] < run.next_seq or not self._index.is_live(run, lineage.now_ms):
                notes.absent_operation(lineage, number, first)
            elif match.appended_ms <= self._values.asked_ms:
                notes.late_gap(lineage, run, "It has written the value since.")
        return (run, calls[among(calls.seq, distinct(ints(seqs)))]) if seqs else None

    def _shows(self, run: Run | None, pe: str) -> bool:
        context = self._lineage.context
        return context.shows_calls(run, pe) if run else context.shows_keys

    def _pes(self, run: Run, *, shown: bool = True) -> list[PE]:
        pes = run.topology.pes if run.topology else ()
        return [pe for pe in pes if self._shows(run, pe.name) == shown]

    def _any_writes(self, run: Run) -> list[Use]:
        pes = run.topology.pes if run.topology else ()
        return [Use(system, True) for system in self._callers.systems(run.app, pes)]

    def _uses(self, run: Run) -> list[Use]:
        """What a PE must do, to make a write that is asked about."""
        if not self._target:
            return self._any_writes(run)
        known = list(self._index.catalog.endpoints.names)
        families = {each.system: family_of(each, self._target) for each in known}
        uses = self._any_writes(run)
        return [use._replace(family=families.get(use.system, ANY_TARGET)) for use in uses]

    def _add_gap(self, run: Run, kind: str, predicate: str) -> None:
        message = f"{notes.worker_of(run)} {predicate}"
        self._lineage.gap(kind, message, "values", app=run.app, run=run_name(run.id))
