"""Answers `step`: what one step took, what its cells and calls held then, and what it gave out."""

import json
from collections import defaultdict
from typing import Any

from provenance_plugin.formats import objects, ops
from provenance_plugin.formats.address import Address, is_channel, referenced_run
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.call_values import RETURNED
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.values import MAX_VALUE_BYTES, plain_value, shown_record
from provenance_plugin.incident import changelogs
from provenance_plugin.incident.steps import (
    address_of,
    named_cell,
    named_step,
    own_reads,
    raised_in,
)
from provenance_plugin.index.call_values import STEP_BITS
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Rows, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import folders, notes, references
from provenance_plugin.trace.calls.naming import Targets
from provenance_plugin.trace.context import NotYetError, TraceContext
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import locate

MOST_LISTED = 100  # of each kind
_NOT_RECORDED = "Its worker recorded no values. Set FAUST_PROVENANCE_CALLS=values."
NOT_KEPT = "Its reply was not kept."
_REACH = 1 << 16  # operations searched for a write, behind the last time that a value was lent

Entry = dict[str, Any]


def step_view(query: Query, context: TraceContext) -> tuple[Answer, bool]:
    assert query.record is not None
    lineage = Lineage(context)
    found = _find(lineage, query.record)
    step = _View(lineage, *found).to_json() if found else None
    record, warnings = str(query.record), list(lineage.warnings)
    answer = judged_answer(query.id, lineage.gaps(), record=record, step=step, warnings=warnings)
    return answer, lineage.behind


def _find(lineage: Lineage, address: Address) -> tuple[Run, Rows] | None:
    """A reference names a step, and any other address the step that sent it."""
    index = lineage.index
    if referenced_run(address) is not None:
        return references.find_step(lineage, address)
    log = locate(lineage.context, address)
    for number, seq in index.senders(log, ints([address.offset])).tuples("run", "seq"):
        run = index.runs[number]
        if len(begin := index.steps(run, index.effects(run, ints([seq])).step).begins):
            return run, begin
    raise NotYetError(
        f"The journal has no step that sent {address}. For the steps that took it, ask whynot."
    )


class _View:
    def __init__(self, lineage: Lineage, run: Run, begin: Rows) -> None:
        self._lineage, self._context, self._index = lineage, lineage.context, lineage.index
        self._run, self._begin, self._step = run, begin, int(begin.step[0])

    def to_json(self) -> Entry:
        context, run, step = self._context, self._run, self._step
        members = self._index.steps(run, ints([step])).in_order()
        for hole in self._index.holes(run, context.now_ms):
            if step in hole.open_steps:
                notes.hole_gap(self._lineage, run, hole, "The step may have gone on then.")
        if step in run.open_steps and self._index.is_live(run, context.now_ms):
            notes.late_gap(self._lineage, run, "The step had not ended by then.")
        cells, shards = members.cells, self._index.catalog.shards
        named = named_step(context, run, self._begin)
        return named | {
            "raised": raised_in(context, run, step) or None,
            "took": self._took(members),
            "read": self._cells(self._few(own_reads(cells)), is_read=True),
            "scanned": sorted({shards[shard].table for shard in members.scans.shard.tolist()}),
            "calls": calls_in(self._lineage, run, step, self._few(members.calls), named["agent"]),
            "wrote": self._cells(self._few(cells[changelogs.is_logged(cells)]), is_read=False),
            "sent": self._sent(members),
        }

    def _few(self, rows: Rows) -> Rows:
        if len(rows) > MOST_LISTED:
            self._lineage.warn(f"Only the first {MOST_LISTED} of {len(rows):,} are listed.")
        return rows[:MOST_LISTED]

    def _took(self, members: Operations) -> list[Entry]:
        ports, inputs = self._index.catalog.ports, self._few(members.inputs)
        places = ((ports[port].log, offset) for port, offset in inputs.tuples("port", "offset"))
        return [self._record(log, offset) for log, offset in places if log >= 0]

    def _sent(self, members: Operations) -> list[Entry]:
        sends, topics = self._few(members.sends), self._index.catalog.topics
        acks = self._index.addresses(self._run, sends.seq)
        places = {
            seq: place for seq, *place in acks[acks.offset >= 0].tuples("seq", "log", "offset")
        }
        self._lineage.behind |= len(acks) < len(sends) and not self._run.closed
        return [
            self._record(*places[seq])
            if seq in places
            else {"address": None, "gone": f"Its address on {topics[topic]} is not known."}
            for seq, topic in sends.tuples("seq", "topic")
        ]

    def _record(self, log: int, offset: int) -> Entry:
        context, (topic, _, partition) = self._context, self._index.catalog.logs[log]
        entry = {"address": address_of(context, log, offset)}
        if is_channel(topic):
            return entry | {"gone": "It was passed in memory."}
        is_there = context.extents([log], context.records)
        record = context.records.fetch(topic, partition, [offset]).get(offset) if is_there else None
        return entry | (
            shown_record(record, context.present) if record else {"gone": "It has expired."}
        )

    def _cells(self, accesses: Rows, *, is_read: bool) -> list[Entry]:
        """A cell that is read twice with no write between is listed once."""
        entries = {}
        for at, (seq, shard, cell) in enumerate(accesses.tuples("seq", "shard", "cell")):
            self._lineage.pace()
            entry = named_cell(self._context, self._run, seq, shard, cell)
            write = (
                self._write_before(shard, cell, seq)
                if is_read
                else (self._run, accesses[at : at + 1])
            )
            name = shard, cell, write and int(write[1].seq[0])
            if "variable" in entry:
                entries[name] = entry | {"gone": "A variable's value is not recorded."}
            elif name not in entries:
                entries[name] = (
                    entry if entry.get("withheld") else entry | self._value(shard, write)
                )
        return list(entries.values())

    def _write_before(self, shard: int, cell: int, seq: int) -> tuple[Run, Rows] | None:
        """The write whose value the cell had, even in an earlier run's folder."""
        index, end = self._index, seq
        sessions = folders.sessions_of(index, self._run, shard)
        session = next((each for each in reversed(sessions) if each.first <= seq), None)
        while session:
            run = index.runs[session.run]
            if len(last := index.last_write(run, shard, ints([cell]), session.first, end)):
                high = int(last.seq[0]) + 1
                rows = index.accesses(
                    run, shard, ints([cell]), max(session.first, high - _REACH), high
                )
                if len(rows := rows[changelogs.is_logged(rows)][-1:]) and not any(
                    rows.seq[0] < hole.end and hole.first < end for hole in run.holes
                ):
                    return self._origin(run, rows)
                return None
            inherited = folders.inheritance(index, shard, session)
            session = inherited.writer if inherited.is_explained else None
            end = folders.end_of(index, session) if session else 0
        return None

    def _origin(self, run: Run, write: Rows) -> tuple[Run, Rows] | None:
        if write.code[0] & ops.KIND != ops.APPLY or write.code[0] & ops.GONE:
            return run, write
        origin = self._index.runs.get(int(write.step[0]))
        copied = self._index.effects(origin, write.offset).cells if origin else write[:0]
        return (origin, copied) if origin and len(copied) else None

    def _value(self, shard: int, write: tuple[Run, Rows] | None) -> Entry:
        if write is None:
            return {"gone": "The journal lacks the write that left its value."}
        if write[1].code[0] & ops.GONE:
            return {"deleted": True}
        for record in changelogs.records_of(self._context, write[0], shard, write[1]).values():
            return {"value": self._context.present(record).get("value")}
        return {"gone": "Its changelog record has been compacted, or has expired."}


def calls_in(
    lineage: Lineage, run: Run, step: int, calls: Rows, pe: str, most: int = MAX_VALUE_BYTES
) -> list[Entry]:
    """One entry for each target. The first of a call has its parameters and its reply."""
    context = lineage.context
    is_shown = context.shows_calls(run, pe)
    values = _call_values(context, run, step, most) if is_shown and len(calls) else {}
    targets, entries = Targets(lineage), []
    for seq, code, endpoint, cell in calls.tuples("seq", "code", "endpoint", "cell"):
        entry: Entry = {
            "system": lineage.index.catalog.endpoints[endpoint].system,
            "operation": "write" if code & ops.WRITES else "read",
            "target": targets.text(run.id, seq, cell) if is_shown else None,
        }
        if not is_shown:
            entry["withheld"] = True
        elif not values:
            is_recorded = run.topology is not None and run.topology.calls == VALUES
            lineage.behind |= is_recorded and not run.closed
            entry["gone"] = "Its values are late or gone." if is_recorded else _NOT_RECORDED
        entries.append(entry | values.get(seq, {}))
    return entries


def _call_values(context: TraceContext, run: Run, step: int, most: int) -> dict[int, Entry]:
    """By the seq of each call's first operation."""
    store = context.call_values.store
    found = store.with_steps(run.id, step >> STEP_BITS) if store else ()
    batches = [batch for batch, _ in found]
    parts, endings = defaultdict[int, list[Any]](list), dict[int, str]()
    for reply in (row for batch in batches for row in batch.replies if row.step == step):
        parts[reply.call] += reply.parts
        endings |= {} if reply.ending is None else {reply.call: reply.ending}
    values = {}
    for row in (row for batch in batches for row in batch.requests if row.step == step):
        ending, whole = endings.get(row.call), json.dumps(["list", *parts[row.call]]).encode()
        outcome = {"reply": plain_value(objects.displayed(whole), most)}
        if ending != RETURNED:
            raised = ending and ":" in ending and f"It raised {ending.partition(':')[2]}."
            outcome = {"gone": raised or NOT_KEPT}
        parameters = plain_value(json.dumps(row.content[2]).encode(), most) if row.content else None
        values[row.seq] = {"parameters": parameters} | outcome
    return values
