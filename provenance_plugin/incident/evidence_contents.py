"""What an evidence file holds beside its `why`, and what it lacks of that."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import Address, is_channel, step_address
from provenance_plugin.formats.answer import to_bytes
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.records import Record, size_in_memory
from provenance_plugin.incident import changelogs
from provenance_plugin.incident.step_view import NOT_KEPT, calls_in
from provenance_plugin.incident.steps import named_cell
from provenance_plugin.index.rows import Ints, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import LimitError, TraceContext
from provenance_plugin.trace.lineage import Lineage, in_pieces
from provenance_plugin.trace.result import TraceResult

MOST_RECORDS, MOST_CELLS, MOST_CALLS = 100_000, 10_000, 10_000
MOST_VALUE_BYTES = 256 << 10
# As JSON, for each list. Together they leave room in an answer for the offsets.
ROOM = {"records": 32 << 20, "cells": 8 << 20, "calls": 8 << 20}

Entry = dict[str, Any]
# Gives a record's whole key and value, or `withheld`, and what kept either from being decoded.
Decode = Callable[[Record], tuple[Entry, Gap | None]]

_ENTRY_BYTES = 700_000  # an entry must fit in one part of an answer
_OBJECT_TIMES = 8  # an entry as objects and in its copies, against its JSON
_PAGE_BYTES, _PAGE_RECORDS, _PAGE_CELLS = 2 << 20, 2000, 100
_IN_FLIGHT_MS = 60_000
_CONTENT = ("key", "value", "parameters", "reply")
_WITHHELD = "are withheld by `serve --values`."


class _Use(NamedTuple):
    """The greater is the later, and a write is greater than any read."""

    is_write: bool
    time_ms: int
    seq: int
    run: int
    shard: int
    step: int


class Contents:
    def __init__(self, context: TraceContext, result: TraceResult, decode: Decode) -> None:
        self.is_cut = False  # by time or memory, so another try may hold more
        self._context, self._index, self._decode = context, context.index, decode
        self._result, self._lineage = result, result.lineage
        self._lacks, self._room = Lineage(context), dict(ROOM)
        self._lists: dict[str, list[Entry]] = {name: [] for name in ROOM}

    def to_json(self) -> Entry:
        agents = self._agents()
        described = {"rules": self._rules(agents), "code": self._code(agents)}
        for name, add in (
            ("records", self._records),
            ("cells", self._cells),
            ("calls", self._calls),
        ):
            try:
                add()
            except LimitError as error:
                self.is_cut = True
                self._lack(GapKind.LIMIT, f"{error.cause}, so the file lacks some of its {name}.")
        logs = (
            self._index.catalog.logs[log] for log in (*self._lineage.found, *self._result.asked)
        )
        return {
            "topic_ids": {topic: topic_id for topic, topic_id, _ in logs if not is_channel(topic)},
            "lacks": [lack.to_json() for lack in self._lacks.gaps()],
            **described,
            **self._lists,
        }

    def _lack(self, kind: str, message: str) -> None:
        self._lacks.gap(kind, message, about=message)

    def _add(self, name: str, entry: Entry) -> bool:
        """False once the list is full."""
        if (size := len(to_bytes(entry))) > _ENTRY_BYTES:
            entry = {field: held for field, held in entry.items() if field not in _CONTENT}
            size = len(to_bytes(entry))
            self._lack(GapKind.LIMIT, f"Some {name} are too large to hold decoded.")
        if size > self._room[name]:
            self._room[name] = 0
            return False
        memory.keep(size * _OBJECT_TIMES)
        self._room[name] -= size
        self._lists[name].append(entry)
        return True

    def _content(self, record: Record) -> tuple[Entry, Gap | None]:
        """Decoded, and in `raw` as Kafka has it. A flaw's message completes a sentence."""
        parts = {"key": record.key, "value": record.value}
        if not self._context.shows(record.topic):
            return {"withheld": True}, Gap(GapKind.WITHHELD, _WITHHELD)
        if sum(len(data or b"") for data in parts.values()) > MOST_VALUE_BYTES:
            digests = {
                n: (data and hashlib.sha256(data).hexdigest()) or None for n, data in parts.items()
            }
            message = f"have over {MOST_VALUE_BYTES >> 10} KB each, so only their digests are held."
            return {"sha256": digests}, Gap(GapKind.LIMIT, message)
        shown, flaw = self._decode(record)
        raw = {
            n: None if data is None else base64.b64encode(data).decode()
            for n, data in parts.items()
        }
        return shown | {"raw": raw}, flaw

    # The record itself, and then its sources, the newest of each partition first.

    def _records(self) -> None:
        asked, logs = self._result.asked, self._index.catalog.logs
        for log, offsets in asked.items():
            self._records_of(log, offsets)
        for log in sorted(self._lineage.found, key=logs.__getitem__):
            offsets = union(self._lineage.found[log])
            self._records_of(log, offsets[~among(offsets, asked.get(log, offsets[:0]))])

    def _records_of(self, log: int, offsets: Ints) -> None:
        context, (topic, _, partition) = self._context, self._index.catalog.logs[log]
        if is_channel(topic):
            return
        extent, count = context.extents([log], context.records).get(log), 8
        gone = offsets if extent is None else offsets[offsets < extent.start]
        self._lacks.gone(log, gone, "are no longer in Kafka.")
        offsets, held = offsets[len(gone) :], self._lists["records"]
        while len(offsets) and self._room["records"] and len(held) < MOST_RECORDS:
            if held:  # the record itself is worth having even once time is up
                context.pace()
            page = offsets[-min(count, MOST_RECORDS - len(held)) :]
            found = context.records.fetch(topic, partition, page.tolist())
            aborted = context.kafka.aborted(topic, partition, list(found))
            self._lacks.gone(log, page[~among(page, ints(found))], "are no longer in Kafka.")
            offsets, flaws = offsets[: -len(page)], defaultdict[tuple[str, str], list[int]](list)
            for offset in sorted(found, reverse=True):
                content, flaw = self._content(record := found[offset])
                entry = {"address": str(Address(*record[:3])), "timestamp": record.timestamp_ms}
                if not self._add("records", entry | content | _flag("aborted", offset in aborted)):
                    offsets = union([offsets, ints([offset])])
                elif flaw:
                    flaws[flaw.kind, flaw.message].append(offset)
            for (kind, predicate), flawed in flaws.items():
                self._lacks.gap_at(kind, log, ints(flawed), predicate, about=predicate)
            size = size_in_memory(found.values()) + 1
            count = max(1, min(_PAGE_RECORDS, 8 * count, _PAGE_BYTES * len(page) // size))
        predicate = (
            f"are over the file's limit of {MOST_RECORDS:,} records or {ROOM['records'] >> 20} MB."
        )
        self._lacks.gap_at(GapKind.LIMIT, log, offsets, predicate)

    # Each cell that the trace went through, with the last value that its steps wrote there.

    def _cells(self) -> None:
        latest: dict[tuple[str, str, int], _Use] = {}
        for use, cell in self._uses():
            name = *self._index.catalog.shards[use.shard][:2], cell
            latest[name] = max(use, latest.get(name, use))
            memory.use(400 * len(latest))
        listed = sorted(latest.items(), key=lambda item: item[1], reverse=True)[:MOST_CELLS]
        alike: dict[tuple[int, int], list[tuple[_Use, int]]] = defaultdict(list)
        for (_, _, cell), use in listed:
            alike[use.run, use.shard].append((use, cell))
        for (number, shard), cells in alike.items():
            for at in range(0, len(cells), _PAGE_CELLS):
                self._add_cells(self._index.runs[number], shard, cells[at : at + _PAGE_CELLS])
        if lacking := len(latest) - len(self._lists["cells"]):
            limit = f"{MOST_CELLS:,} cells or {ROOM['cells'] >> 20} MB"
            self._lack(GapKind.LIMIT, f"{lacking:,} cells are over the file's limit of {limit}.")

    def _uses(self) -> Iterator[tuple[_Use, int]]:
        """The last of each cell in each piece."""
        for is_write, edges in ((False, self._lineage.read), (True, self._lineage.wrote)):
            for number, rows, _ in in_pieces(edges):
                self._context.pace()
                run, kinds = self._index.runs[number], [(False, rows[rows.cell != 0])]
                if is_write:
                    writes = self._index.effects(run, distinct(rows.seq)).cells
                    kinds.append((True, writes[changelogs.is_logged(writes)]))
                for is_logged, uses in kinds:
                    for shard, own in uses.groups("shard"):
                        own = own.sorted_by("seq")[::-1].unique("cell")
                        own = own.plus(time=self._index.batches_of(run, own.seq).appended_ms)
                        for time, seq, step, cell in own.tuples("time", "seq", "step", "cell"):
                            yield _Use(is_logged, time, seq, number, shard, step), cell

    def _add_cells(self, run: Run, shard: int, cells: list[tuple[_Use, int]]) -> None:
        context, table = self._context, self._index.catalog.shards[shard].table
        writes = self._index.effects(run, ints(use.seq for use, _ in cells if use.is_write)).cells
        deleted = set(writes.seq[writes.code & ops.GONE > 0].tolist())
        records, flaw = dict[int, Record](), None
        if table == ops.VARIABLES:
            flaw = Gap(GapKind.UNRECORDED, "are not recorded.")
        elif not context.shows_keys:
            flaw = Gap(GapKind.WITHHELD, _WITHHELD)
        elif self._room["cells"]:
            try:
                kept = writes[writes.code & ops.GONE == 0]
                records = changelogs.records_of(context, run, shard, kept)
            except LimitError:
                raise
            except ProvenanceError as error:
                flaw = Gap(GapKind.UNREADABLE, f"cannot be read. {error}")
        for use, cell in cells:
            entry = {"app": run.app} | named_cell(context, run, use.seq, shard, cell)
            entry |= {"step": str(step_address(run.id, use.step)), "written": use.is_write}
            own = flaw
            if record := records.get(use.seq):
                content, own = self._content(record._replace(key=None))
                entry |= {name: held for name, held in content.items() if name != "key"}
            elif use.seq in deleted:
                entry["deleted"] = True
            elif use.is_write and not flaw:
                own = Gap(GapKind.EXPIRED, "have been compacted, or have expired.")
                if self._is_in_flight(run, use.time_ms):
                    own = Gap(GapKind.LATE, "have not reached its changelog.")
            if self._add("cells", entry) and own:
                whose = "variables" if table == ops.VARIABLES else f"table {table}"
                self._lack(own.kind, f"Values of {whose} of {run.app} {own.message}")

    def _is_in_flight(self, run: Run, appended_ms: int) -> bool:
        now_ms = self._context.now_ms
        return now_ms < appended_ms + _IN_FLIGHT_MS and self._index.is_live(run, now_ms)

    # The calls that the trace went through, the latest of each run first.

    def _calls(self) -> None:
        by_run: dict[int, list[Rows]] = defaultdict(list)
        for number, rows, _ in in_pieces(self._lineage.called):
            by_run[number].append(rows.unique("seq"))
        total, held = 0, self._lists["calls"]
        for number in sorted(by_run, key=lambda number: -self._index.runs[number].appended_ms):
            calls = Rows.join(by_run[number]).unique("seq")
            total, room = total + len(calls), MOST_CALLS - len(held)
            for step, own in reversed(list(calls[max(0, len(calls) - room) :].groups("step"))):
                if self._room["calls"]:
                    self._add_calls(self._index.runs[number], step, own)
        if total > len(held):
            limit = f"{MOST_CALLS:,} calls or {ROOM['calls'] >> 20} MB"
            message = f"{total - len(held):,} calls are over the file's limit of {limit}."
            self._lack(GapKind.LIMIT, message)

    def _add_calls(self, run: Run, step: int, calls: Rows) -> None:
        self._context.pace()
        port = int(calls.port[0])
        pe = self._index.catalog.ports[port].pe if port >= 0 else ""
        named = {"app": run.app, "agent": pe, "step": str(step_address(run.id, step))}
        entries = calls_in(Lineage(self._context), run, step, calls, pe, _ENTRY_BYTES * 2)
        for seq, entry in zip(calls.seq.tolist(), entries, strict=True):
            entry = named | {"time": self._index.time_ms(run, seq)} | entry
            if self._add("calls", entry) and (flaw := self._flaw_of_call(run, seq, entry)):
                subject = f"Parameters and replies of calls to {entry['system']} by {pe}"
                self._lack(flaw.kind, f"{subject} {flaw.message}")

    def _flaw_of_call(self, run: Run, seq: int, entry: Entry) -> Gap | None:
        now_ms = self._context.now_ms
        if entry.get("withheld"):
            return Gap(GapKind.WITHHELD, _WITHHELD)
        if not (run.topology and run.topology.calls == VALUES):
            return Gap(GapKind.UNRECORDED, "were not recorded. Set FAUST_PROVENANCE_CALLS=values.")
        lacks = self._context.call_values.lacks(
            run, now_ms, is_live=self._index.is_live(run, now_ms)
        )
        for lack in lacks:
            if lack.first <= seq < lack.end:
                return Gap(lack.kind, f"{lack.cause}.")
        if entry.get("gone") == NOT_KEPT:
            appended_ms = int(self._index.batch_of(run, seq).appended_ms.max(initial=0))
            if lacks[-1].kind == GapKind.LATE and now_ms < appended_ms + _IN_FLIGHT_MS:
                return Gap(GapKind.LATE, "have not all arrived.")
        if entry.get("gone") == NOT_KEPT or entry.get("parameters", ...) is None:
            return Gap(GapKind.UNRECORDED, "were not all kept, as happens to very large ones.")
        return None

    # What ran.

    def _agents(self) -> dict[int, set[str]]:
        """By run."""
        lineage, ports = self._lineage, self._index.catalog.ports
        found: dict[int, set[str]] = defaultdict(set)
        every = chain(lineage.consumed, lineage.produced, lineage.wrote, lineage.called)
        for run, rows, _ in every:
            found[run].update(ports[port].pe for port in distinct(rows.port).tolist() if port >= 0)
        return dict(sorted(found.items()))

    def _rules(self, agents: dict[int, set[str]]) -> list[Entry]:
        """Runs that declared the same share an entry."""
        entries: dict[tuple[str, bytes], Entry] = {}
        for run in (self._index.runs[number] for number in agents):
            if run.topology and (declared := run.topology.declared):
                entry: Entry = {"app": run.app, "runs": [], "declared": declared}
                entry = entries.setdefault((run.app, to_bytes(declared)), entry)
                entry["runs"].append(run_name(run.id))
        return list(entries.values())

    def _code(self, agents: dict[int, set[str]]) -> list[Entry]:
        entries = []
        for number, names in agents.items():
            run = self._index.runs[number]
            if run.topology is None:
                message = f"The journal lacks the code's digests for run {run_name(number)}."
                self._lack(GapKind.EXPIRED, message)
                continue
            entries += [
                {"app": run.app, "run": run_name(number), "worker": run.topology.worker}
                | {"agent": pe.name, "file": pe.file, "line": pe.line, "digest": pe.code}
                for pe in run.topology.pes
                if pe.name in names
            ]
        return entries


def _flag(name: str, holds: bool) -> Entry:
    return {name: True} if holds else {}
