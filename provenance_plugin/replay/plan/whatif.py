"""Answers `whatif`: what an app would have sent, had one input been dropped or corrected.

The agents that took the record replay with the change. Whatever they then send differently alters
the inputs of the app's next agents, and so on. All else is as journaled: the order of inputs,
the ends of batches, and when timers fired and windows closed.
"""

import json
import re
from collections import Counter
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json, objects, ops
from provenance_plugin.formats.address import CHANNEL_MARK, is_channel
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.query import Query
from provenance_plugin.index.rows import Offsets, among, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.changes import Change, listing
from provenance_plugin.replay.plan.comparison import Ignored
from provenance_plugin.replay.plan.context import by_log
from provenance_plugin.replay.plan.differential import (
    Alterations,
    DifferentialReplay,
    Extra,
    UnequalError,
)
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.replay.protocol import FEW_VARIANTS, InputRecord, Problem, ReplayError
from provenance_plugin.trace.context import LimitError, NotYetError
from provenance_plugin.trace.lineage import Lineage

_MAX_ROUNDS = 12  # for one part of a loop
_NEIGHBOURHOOD = 1_000_000  # operations either side of a new record, searched for one to follow

_Name = tuple[str, bool]  # a unit, and whether its relay is meant


class WhatIf:
    def __init__(self, replayed: ReplayedRecords, lineage: Lineage, app: str) -> None:
        self._replayed, self._context, self._index = replayed, replayed.context, lineage.index
        self._lineage, self._app, self._partitioner = lineage, app, self._context.partitioner
        self._changes: dict[_Name, list[Change]] = {}
        self._given: dict[Place, InputRecord | None] = {}
        self._beside: set[str] = set()  # the PEs in a group with one that took the record
        self._ignored: Ignored = {}

    def answer(self, query: Query, asked: Offsets) -> Answer:
        lineage = self._lineage
        try:
            self._begin(query, asked)
            self._spread()
        except ReplayError as error:
            if error.problem.kind == "not_replayed":
                raise ProvenanceError(error.problem.message) from None
            self._note_failure(error)
        except LimitError as error:
            lineage.gap(GapKind.LIMIT, f"Later changes may be missing. {error.cause}.")
        changes = [change for found in self._changes.values() for change in found]
        self._warn_of_readers(changes)
        runs = self._index.runs_by_app.get(self._app, ())
        live = (run for run in runs if self._index.is_live(run, lineage.now_ms))
        return judged_answer(
            query.id,
            lineage.gaps(),
            warnings=list(lineage.warnings),
            record=query.record and str(query.record),
            as_of=min([lineage.now_ms, *(run.journaled_until_ms for run in live)]),
            steps=self._context.steps_run,
            **listing(lineage, changes, self._ignored, self._topic, self._is_inner),
        )

    def _begin(self, query: Query, asked: Offsets) -> None:
        context, ports = self._context, self._index.catalog.ports
        places = [(log, offset) for log, offsets in asked.items() for offset in offsets.tolist()]
        found = (context.index.takers(log, offsets) for log, offsets in asked.items())
        pairs = sorted({pair for rows in found for pair in rows.tuples("run", "port")})
        takers = [(self._index.runs[run], ports[port].pe) for run, port in pairs if ports[port].pe]
        if not places:
            return
        if not takers:
            raise NotYetError(f"The journal has no step that took {query.record or 'any of them'}.")
        for log, offsets in asked.items():
            missed = offsets[~among(offsets, distinct(self._index.takers(log, offsets).offset))]
            self._lineage.gap_at(GapKind.UNJOURNALED, log, missed, "have no step in the journal.")
        if not any(run.app == self._app for run, _ in takers):
            context.sandbox.code(takers[0][0].app)
        for run, pe in takers:
            if run.app != self._app or pe not in context.units(run):
                self._lineage.gap(
                    GapKind.NOT_REPLAYED,
                    f"{pe} took it too, and cannot be replayed here.",
                    about=pe,
                )
            else:
                self._beside |= self._grouped_with(run, pe)
        for place, original in self._replayed.inputs(places).items():
            if isinstance(original, Problem):
                raise ReplayError(original)
            self._given[place] = None if query.drop else _corrected(original, query.value)

    def _spread(self) -> None:
        done: dict[_Name, Alterations] = {}
        rounds: Counter[_Name] = Counter()
        while True:
            wanted = self._alterations()
            names = dict.fromkeys([*done, *wanted])
            stale = [n for n in names if _content(wanted.get(n)) != _content(done.get(n))]
            if not stale:
                return
            name = min(stale, key=lambda name: rounds[name])
            rounds[name] += 1
            if rounds[name] > _MAX_ROUNDS:
                message = f"The change goes round a loop through {name[0]}, and does not settle."
                raise ReplayError(Problem("limit", message))
            done[name] = wanted.get(name, Alterations())
            try:
                self._replay(name, done[name])
            except ReplayError as error:
                if error.problem.kind in ("not_replayed", "limit"):
                    raise
                self._note_failure(error)  # the other parts' changes can still be found

    def _replay(self, name: _Name, alterations: Alterations) -> None:
        """Variants cost time, so they are tried only where a record has differed."""
        unequal: UnequalError | None = None
        for variants in (1, FEW_VARIANTS):
            differential = DifferentialReplay(
                self._replayed, self._lineage, alterations, self._ignored, variants
            )
            self._changes[name] = differential.changes
            try:
                return differential.run(self._app, name[0], is_relay=name[1])
            except UnequalError as error:
                unequal = error
            except ReplayError as error:
                raise unequal if unequal and self._context.sandbox.is_spent else error from None
        assert unequal is not None
        raise unequal

    def _note_failure(self, error: ReplayError) -> None:
        self._lineage.gap(error.problem.kind, f"Later changes may be missing. {error}")

    def _alterations(self) -> dict[_Name, Alterations]:
        """How each part's inputs differ, given the changes found so far."""
        replaced, wanted = dict(self._given), dict[_Name, Alterations]()
        extras: dict[Place, list[Extra]] = {}
        changes = [c for found in self._changes.values() for c in found if self._readers(c)]
        originals = self._originals([change.place for change in changes if change.place])
        for number, change in enumerate(changes):
            if change.place is None and change.after is not None:
                extra = self._extra(change, -2 - number)
                if extra.beside is None:
                    self._add_lone(wanted, change, extra.record)
                else:
                    extras.setdefault(extra.beside, []).append(extra)
            elif change.place is not None and change.place not in self._given:
                original, after = originals[change.place], change.after
                replaced[change.place] = after and original._replace(
                    timestamp_ms=after.timestamp_ms or original.timestamp_ms,
                    key=after.key,
                    value=after.value,
                    headers=after.headers,
                )
        for log, offsets in by_log([*replaced, *extras]).items():
            takers = self._context.takers(log, offsets)
            for number, step, port, offset in takers.tuples("run", "step", "port", "offset"):
                run, (_, pe, role, _) = self._index.runs[number], self._index.catalog.ports[port]
                if run.app == self._app and pe in self._context.units(run):
                    name = self._context.units(run)[pe].name, role == ops.RELAY
                    altered = wanted.setdefault(name, Alterations())
                    if (log, offset) in replaced:
                        altered.replaced[log, offset] = replaced[log, offset]
                    beside = [] if role == ops.COLLECT else extras.get((log, offset), [])
                    altered.steps[number].setdefault(step, []).extend(beside)
                    if role == ops.COLLECT and (record := replaced.get((log, offset))):
                        self._add_to_batch(altered, run, step, pe, log, record)
        return wanted

    def _add_to_batch(
        self, altered: Alterations, run: Run, step: int, pe: str, log: int, record: InputRecord
    ) -> None:
        """A record that a filter kept out of every batch may pass once it is changed."""
        ports = self._index.catalog.ports
        later = self._index.taken(run, log, step, step + _NEIGHBOURHOOD)
        rows = later.sorted_by("seq").tuples("step", "offset", "port")
        members = [(n, offset) for n, offset, port in rows if ports[port][1:3] == (pe, "")]
        batch = [offset for n, offset in members if n == members[0][0]]
        if not batch:
            altered.lone[run.id].append((step, pe, record))
        elif record.offset not in batch:
            beside = min(batch, key=lambda offset: abs(offset - record.offset))
            extra = Extra(record, (log, beside), record.offset < beside)
            altered.steps[run.id].setdefault(members[0][0], []).append(extra)

    def _originals(self, places: list[Place]) -> dict[Place, InputRecord]:
        """The records as they were. One that is yet to be read alters nothing."""
        found = self._replayed.inputs(places)
        for (log, offset), given in found.items():
            if isinstance(given, Problem) and len(self._context.takers(log, [offset])):
                raise ReplayError(given)
        blank = InputRecord("", 0, 0, 0, None, None)
        return {p: given if isinstance(given, InputRecord) else blank for p, given in found.items()}

    def _extra(self, change: Change, offset: int) -> Extra:
        sent, run, trigger = change.after, self._index.runs[change.run], change.trigger
        assert sent is not None
        topic, partition = self._topic(change), sent.partition
        if partition is None:
            preferred = trigger.partition if trigger else 0
            partition = 0 if is_channel(topic) else self._partitioner(topic, sent.key, preferred)
        timestamp_ms = sent.timestamp_ms or self._index.time_ms(run, change.seq)
        record = InputRecord(
            topic, partition, offset, timestamp_ms, sent.key, sent.value, sent.headers
        )
        self._lineage.warn(
            f"Records that would appear on {topic} are taken to arrive beside the nearest that did."
        )
        names = enumerate(list(self._index.catalog.logs.names))
        logs = [n for n, name in names if (name.topic, name.partition) == (topic, partition)]
        for reach in (_NEIGHBOURHOOD // 1000, _NEIGHBOURHOOD):
            near = self._index.addresses_between(
                run, change.seq - reach, change.seq + reach
            ).tuples("seq", "offset", "log")
            if rows := [row for row in near if row[2] in logs and row[1] >= 0]:
                seq, beside, log = min(rows, key=lambda row: abs(row[0] - change.seq))
                return Extra(record, (log, beside), seq > change.seq)
        return Extra(record, None, False)

    def _add_lone(
        self, wanted: dict[_Name, Alterations], change: Change, record: InputRecord
    ) -> None:
        run = self._index.runs[change.run]
        for pe in self._readers(change):
            unit = self._context.units(run)[pe]
            [described] = (each for each in unit.pes if each.name == pe)
            stages = [topic for topic in described.inputs if topic in described.outputs]
            name = unit.name, bool(stages) and record.topic != stages[-1]
            wanted.setdefault(name, Alterations()).lone[run.id].append((change.seq, pe, record))

    def _topic(self, change: Change) -> str:
        if change.place is not None:
            return self._index.catalog.logs[change.place[0]].topic
        topic = (change.after or change.before or InputRecord("", 0, 0, 0, None, None)).topic
        if not is_channel(topic):
            return topic
        return f"{CHANNEL_MARK}{run_name(change.run)}.{re.sub(r'[^A-Za-z0-9._-]', '_', topic[1:])}"

    def _readers(self, change: Change) -> list[str]:
        """Those that follow the change."""
        sent, units = (
            change.after or change.before,
            self._context.units(self._index.runs[change.run]),
        )
        assert sent is not None
        pes = {pe for unit in units.values() for pe in unit.pes}
        return sorted(pe.name for pe in pes if sent.topic in (*pe.inputs, CHANNEL_MARK + pe.name))

    def _grouped_with(self, run: Run, pe: str) -> set[str]:
        units = self._context.units(run)
        group = self._context.group(run, units[pe])
        return {
            member.name
            for name in (pe, *(group.members if group else ()))
            for member in units[name].pes
        }

    def _is_inner(self, change: Change) -> bool:
        near = self._beside | self._grouped_with(self._index.runs[change.run], change.pe)
        return not near.isdisjoint(self._readers(change))

    def _warn_of_readers(self, changes: list[Change]) -> None:
        topics = {self._topic(change) for change in changes}
        for run in self._index.runs.values():
            for pe in run.topology.pes if run.topology else ():
                is_followed = run.app == self._app and pe.name in self._context.units(run)
                for topic in () if is_followed else topics.intersection(pe.inputs):
                    self._lineage.warn(
                        f"{pe.name} of {run.app} reads {topic}, and cannot be replayed here. "
                        "Ask for the impact of the changed records."
                    )


def _content(alterations: Alterations | None) -> object:
    """What they come to, apart from the entries that merely looking has made."""
    found = alterations or Alterations()
    by_run = (found.steps, found.lone)
    return found.replaced, [{run: held for run, held in each.items() if held} for each in by_run]


def _corrected(original: InputRecord, value: Any) -> InputRecord:
    """The value in the form that the original had, so far as that can be told."""
    if is_channel(original.topic):
        return original._replace(value=objects.encode(json.loads(json.dumps(value))))
    try:
        was = json.loads((original.value or b"null").decode())
    except (ValueError, RecursionError):
        if isinstance(value, str):
            return original._replace(value=value.encode(errors="replace"))
        return original._replace(value=json.dumps(value).encode(), is_plain=True)
    if isinstance(was, dict) and isinstance(value, dict) and "__faust" in was:
        value = {"__faust": was["__faust"], **value}  # which says what model it is
    return original._replace(value=exact_json.dumps(value, exact_json.SPACED).encode())
