"""For `erasure`: all that was derived from a subject's records, and which of that others share.

A thing is *shared* if it also depends on a record of the selection's topics that is not selected.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from provenance_plugin.formats import ops
from provenance_plugin.formats.answer import Answer, with_gaps
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.incident import changelogs
from provenance_plugin.incident.steps import named_cell
from provenance_plugin.index.rows import NO_INTS, Ints, Rows, among, distinct, has, ints, union
from provenance_plugin.trace.backward import Backward
from provenance_plugin.trace.calls.listing import external
from provenance_plugin.trace.context import LimitError, TraceContext
from provenance_plugin.trace.influence import MAX_CELLS
from provenance_plugin.trace.lineage import Lineage, merged
from provenance_plugin.trace.result import TraceResult, entries_by_partition
from provenance_plugin.trace.stamps import Stamps
from provenance_plugin.trace.walk_back import WalkBack

Trace = Callable[[Query], TraceResult]
_Partition = tuple[str, int]


class Erasure:
    def __init__(self, context: TraceContext, query: Query, trace: Trace) -> None:
        self._context, self._index, self._trace = context, context.index, trace
        # A rule must never hide a copy.
        self._query = replace(query, kind="impact", rules=False, graph="none")
        self.own = trace(self._query)
        self._gaps: list[Gap] = []
        self._writes = self._logged_writes(self.own.lineage)

    def answer(self) -> Answer:
        context, packed = self._context, self._query.packed
        answer = self.own.to_answer(self._query.id, packed=packed, shows_keys=context.shows_keys)
        logged: dict[tuple[int, int], tuple[_Partition, int]] = {}
        shared, others = {}, None
        try:
            logged = self._changelog_records()
            others = self._others()
        except LimitError as error:
            message = f"{error.cause}, before it had all changelog records and knew what is shared."
            self._gaps.append(Gap(GapKind.LIMIT, message))
        if self.own.lineage.lost:
            message = "Lost steps may have written changelog records, and those are not listed."
            self._gaps.append(Gap(GapKind.LOST_TAIL, message))
        if len(answer["cells"]) >= MAX_CELLS:
            message = f"Only {MAX_CELLS:,} cells are listed. Ask about a shorter time."
            self._gaps.append(Gap(GapKind.LIMIT, message))
        self._warn_of_variables()
        if others:
            shared = self._shared_records(others, logged)
        self._mark(answer, others)
        fields = {
            "changelogs": entries_by_partition(_offsets(logged), packed=packed),
            "shared": entries_by_partition(shared, packed=packed),
        }
        answer["warnings"] = list(self.own.lineage.warnings)
        return with_gaps(answer | fields, self._gaps)

    def _logged_writes(self, lineage: Lineage) -> dict[tuple[int, int], Rows]:
        """By run and shard."""
        found: dict[tuple[int, int], Rows] = {}
        for number, rows, _ in merged(lineage.wrote):
            cells = self._index.effects(self._index.runs[number], distinct(rows.seq)).cells
            found |= {(number, shard): own for shard, own in cells.groups("shard")}
        return found

    def _warn_of_variables(self) -> None:
        for (number, shard), rows in self._writes.items():
            if self._index.catalog.shards[shard].table == ops.VARIABLES:
                run = self._index.runs[number]
                for seq, cell in rows.unique("cell").tuples("seq", "cell"):
                    name = named_cell(self._context, run, seq, shard, cell)["variable"]
                    self.own.lineage.warn(
                        f"It reached the variable {name} of {run.app}, which may hold it until the "
                        "worker is restarted."
                    )

    def _changelog_records(self) -> dict[tuple[int, int], tuple[_Partition, int]]:
        """By the write's run and seq."""
        found: dict[tuple[int, int], tuple[_Partition, int]] = {}
        for (number, shard), rows in self._writes.items():
            rows = rows[changelogs.is_logged(rows) & ~has(rows.code, ops.GONE)]
            records = changelogs.records_of(self._context, self._index.runs[number], shard, rows)
            found |= {(number, seq): (r[:2], r.offset) for seq, r in records.items()}
        return found

    def _others(self) -> TraceResult | None:
        """The impact of the other subjects' records that lie behind any of the same things."""
        lineage, index, own = Lineage(self._context), self._index, self.own.lineage
        backward = Backward(
            lineage, Stamps(self._context), WalkBack(lineage, across_topics=True), (), None
        )
        backward.from_records({log: union(parts) for log, parts in own.found.items()})
        backward.from_values([(index.runs[run], rows) for (run, _), rows in self._writes.items()])
        backward.from_writes([(index.runs[run], rows) for run, rows, _ in merged(own.called)])
        selected, others = self._query.selected or {}, defaultdict[_Partition, list[Ints]](list)
        topics = {topic for topic, _ in selected}
        for _, rows, _ in merged(lineage.consumed):
            for port, taken in rows.groups("port"):
                if index.catalog.topic_of(port) in topics:
                    name = index.catalog.logs[index.catalog.ports[port].log][::2]
                    others[name].append(
                        taken.offset[~among(taken.offset, ints(selected.get(name, ())))]
                    )
        if lineage.gap_kinds:
            message = (
                "Not all causes of these are known, so more may be shared. Ask why for the gaps."
            )
            self.own.lineage.warn(message)
        rest = {name: found for name, parts in others.items() if (found := union(parts).tolist())}
        result = self._trace(replace(self._query, selected=rest)) if rest else None
        if result and any(gap.kind == GapKind.LIMIT for gap in result.gaps):
            raise LimitError("The trace of other subjects' records passed a limit. ")
        return result

    def _shared_records(
        self, others: TraceResult, logged: dict[tuple[int, int], tuple[_Partition, int]]
    ) -> dict[_Partition, Ints]:
        theirs = {(each.topic, each.partition): each.offsets for each in others.found}
        shared = {
            (each.topic, each.partition): each.offsets[
                among(each.offsets, theirs.get((each.topic, each.partition), NO_INTS))
            ]
            for each in self.own.found
        }
        writes = {(run, seq) for run, rows, _ in others.lineage.wrote for seq in rows.seq.tolist()}
        return shared | _offsets({write: logged[write] for write in logged.keys() & writes})

    def _mark(self, answer: Answer, others: TraceResult | None) -> None:
        """Says of each cell whether it is shared, and of each outside write how many are."""
        cells, calls = set(), Lineage(self._context)
        catalog, theirs = self._index.catalog, others.lineage if others else Lineage(self._context)
        seqs = {run: distinct(rows.seq) for run, rows, _ in merged(theirs.wrote)}
        for (number, shard), rows in self._writes.items():
            both = rows[among(rows.seq, seqs.get(number, NO_INTS))].unique("cell")
            for seq, cell in both.tuples("seq", "cell"):
                key = self._index.key_of(self._index.runs[number], seq, cell)
                cells.add((*catalog.shards[shard][:2], key))
        assert self.own.effects is not None
        for entry, affected in zip(answer["cells"], self.own.effects.cells, strict=True):
            entry["shared"] = affected[:3] in cells
        seqs = {run: distinct(rows.seq) for run, rows, _ in merged(theirs.called)}
        for run, rows, _ in merged(self.own.lineage.called):
            calls.add(
                calls.called, self._index.runs[run], rows[among(rows.seq, seqs.get(run, NO_INTS))]
            )
        counts = {_call_name(entry): entry["count"] for entry in external(calls, writes=True)}
        for entry in answer["external"]:
            entry["shared"] = counts.get(_call_name(entry), 0)


def _call_name(entry: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(entry[name] for name in ("system", "target", "agent", "app"))


def _offsets(records: dict[tuple[int, int], tuple[_Partition, int]]) -> dict[_Partition, Ints]:
    found = defaultdict(list)
    for partition, offset in records.values():
        found[partition].append(offset)
    return {partition: ints(offsets) for partition, offsets in found.items()}
