"""Answers `why` and `impact`: finds where to start, runs the trace, and gathers its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import Address, is_channel, referenced_run
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.selection import Selected
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, Offsets, Rows, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import cell, cell_keys, notes, references, truncation
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.backward import Backward
from provenance_plugin.trace.calls.listing import external
from provenance_plugin.trace.context import LimitError, NotYetError, TraceContext
from provenance_plugin.trace.edges import Batch, CauseSource, EffectSource
from provenance_plugin.trace.forward import Forward
from provenance_plugin.trace.graph import Graph, Node
from provenance_plugin.trace.influence import Influence
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.report import RecordParts, Report
from provenance_plugin.trace.result import Effects, TraceResult
from provenance_plugin.trace.stamps import Stamps
from provenance_plugin.trace.walk_back import WalkBack
from provenance_plugin.trace.walk_forward import WalkForward
from provenance_plugin.trace.wrote import WriteSearch

_REPORTING_BYTES = 8  # for each edge, beside the room that the finished walk leaves
_LISTED_BYTES = 120  # an offset on its way from a list to an array


class Declarations(Protocol):
    """What apps have declared, for one query: rules, and how records split into elements."""

    has_rules: bool  # whether any apply to this query

    @property
    def parts(self) -> RecordParts: ...

    def records_of(self, address: Address, log: int) -> list[int]:
        """The offsets that an element is made of. Raises if there is no such element."""

    def cause_sources(self, observed: CauseSource) -> Sequence[CauseSource]: ...

    def effect_sources(self, affected: Affected) -> Sequence[EffectSource]: ...


def check_topic(index: IndexReader, topic: str) -> None:
    """A query can reach only topics that a captured app uses."""
    if topic not in index.catalog.topics.ids:
        known = [name for name in index.topics() if not is_channel(name)]
        hint = choices(topic, known) if known else "Start a worker with FAUST_PROVENANCE=1."
        raise NotYetError(f"No captured app reads or writes {quoted(topic)}. {hint}", "error")


def locate(context: TraceContext, address: Address) -> int:
    """The log of a record that exists, or did."""
    index, (topic, partition, offset, _) = context.index, address
    check_topic(index, topic)
    wanted = [] if is_channel(topic) else [(topic, partition)]
    if extent := context.records.extents(wanted).get((topic, partition)):
        log = index.catalog.log(topic, extent.topic_id, partition)
    else:
        names = enumerate(list(index.catalog.logs.names))
        earlier = [log for log, name in names if (name.topic, name.partition) == (topic, partition)]
        if not earlier:
            raise NotYetError(f"Topic {topic} has no partition {partition}.")
        log = earlier[-1]
    if len(index.used_between(log, offset, offset)):
        return log
    if extent is None or offset >= extent.end:
        last = f"Its last offset is {extent.end - 1}." if extent and extent.end else "It is empty."
        raise NotYetError(f"{topic}:{partition} has no offset {offset}. {last}")
    is_kept = offset < extent.start or context.records.fetch(topic, partition, [offset])
    if not is_kept and index.horizon_ms is None:
        raise NotYetError(
            f"{address} is a transaction marker, or compaction has removed it. "
            f"`faust-provenance find {topic}` lists records."
        )
    return log


def locate_all(context: TraceContext, selected: Selected) -> Offsets:
    """The last of each partition stands for them all."""
    count = sum(map(len, selected.values()))
    memory.keep(8 * count)
    memory.use(_LISTED_BYTES * count)
    return {
        locate(context, Address(*partition, offsets[-1])): ints(offsets)
        for partition, offsets in selected.items()
    }


def trace(
    context: TraceContext, query: Query, declared: Callable[[Lineage], Declarations]
) -> TraceResult:
    """Truncated logs are rare, so it looks for them afterwards, and then begins again."""
    while True:
        tracer = _Tracer(context, query, declared)
        known = context.replaced
        found = {
            log: union([offsets, known.get(log, NO_INTS)]) for log, offsets in tracer.run().items()
        }
        if all(len(offsets) == len(known.get(log, ())) for log, offsets in found.items()):
            return tracer.result()
        context = replace(context, replaced={**known, **found})


def observed_causes(context: TraceContext, records: Offsets, depth: int | None = None) -> Lineage:
    """Of some records, by log, for the product's own use. It raises LimitError at a limit."""
    lineage = Lineage(context)
    walk = WalkBack(lineage, across_topics=depth is None)
    Backward(lineage, Stamps(context), walk, (), depth).from_records(records)
    return lineage


def causes_of_step(context: TraceContext, run: Run, step: int) -> Lineage:
    """Of all that it took in, as far back as the records that its own agents took."""
    lineage = Lineage(context)
    Backward(lineage, Stamps(context), WalkBack(lineage), (), 1).from_step(run, step)
    return lineage


class _Tracer:
    def __init__(
        self, context: TraceContext, query: Query, declared: Callable[[Lineage], Declarations]
    ) -> None:
        self._context, self._query = context, query
        self._lineage = Lineage(context)
        self._declared = declared(self._lineage)
        self._stamps = Stamps(context)
        self._roots: Offsets = {}
        self._root_step: tuple[Run, Rows] | None = None
        self._root_writes: list[cell.CellWrite] = []
        self._root_calls: Batch = []
        self._as_of_ms: Callable[[], int | None] = lambda: None
        self._affected = Affected()
        is_forward = query.kind == "impact"
        self._effects = Effects([], [], [], True, self._affected) if is_forward else None

    def run(self) -> dict[int, Ints]:
        """Returns the offsets that it went through and that a truncation has since reused."""
        lineage, query = self._lineage, self._query
        try:
            if query.selected is not None:
                self._from_selection(query.selected)
            elif query.wrote is not None:
                self._why_wrote()
            elif query.record is None:
                self._why_cell()
            elif referenced_run(query.record) is None:
                self._from_record(query.record)
            elif found := references.find_step(lineage, query.record):
                self._from_step(*found)
            return truncation.find_replaced(lineage, self._stamps, self._roots)
        except LimitError as error:
            lineage.gap(GapKind.LIMIT, str(error), about="query")
            lineage.behind = False
            return {}

    def _from_record(self, address: Address) -> None:
        log = locate(self._context, address)
        self._roots = {log: ints([address.offset])}
        records = ints(self._declared.records_of(address, log))
        self._impact() if self._effects else self._backward().from_records({log: records})

    def _from_selection(self, selected: Selected) -> None:
        self._roots = locate_all(self._context, selected)
        if self._roots:
            self._impact() if self._effects else self._backward().from_records(self._roots)

    def _from_step(self, run: Run, begin: Rows) -> None:
        if self._effects:
            self._from_record(references.trigger_of(self._lineage, begin))
        else:
            self._root_step = run, begin
            self._backward().from_step(run, int(begin.step[0]))

    def _backward(self) -> Backward:
        query, lineage = self._query, self._lineage
        observed = WalkBack(lineage, across_topics=self._is_plain())
        declared = self._declared.cause_sources(observed)
        return Backward(lineage, self._stamps, observed, declared, query.depth)

    def _is_plain(self) -> bool:
        """Whether every edge is observed, and followed however far it goes."""
        is_cut = self._query.depth is not None or self._context.replaced
        return not (is_cut or self._declared.has_rules)

    def _why_wrote(self) -> None:
        search = WriteSearch(self._lineage, self._query)
        self._as_of_ms = lambda: search.as_of_ms
        self._root_calls = search.writes()
        self._backward().from_writes(self._root_calls)

    def _why_cell(self) -> None:
        query, lineage = self._query, self._lineage
        try:
            app, table = cell.find_table(lineage.index, query.table or "", query.app)
        except ProvenanceError as error:
            raise NotYetError(str(error), "error") from error
        named = cell_keys.named_cells(lineage, app, table, query.key, query.time)
        search = cell.CellSearch(lineage, app, table, named.cells, query.time)
        self._as_of_ms = search.as_of_ms
        writes = search.writes()
        self._root_writes = [write for write in writes if not write.code & ops.GONE]
        self._backward().from_values(search.values(writes))
        if not (self._root_writes or lineage.found or lineage.gap_kinds):
            when = " at that time" if query.time is not None and not table.window else ""
            raise NotYetError(
                f"The journal has no value for the key {quoted(query.key)} of table {table.name}"
                f"{when}. {named.absence}"
            )

    def _impact(self) -> None:
        lineage, affected, address = self._lineage, self._affected, self._query.record
        observed = WalkForward(lineage, affected, across_topics=self._is_plain(), postpones=True)
        declared = self._declared.effect_sources(affected)
        forward = Forward(
            lineage, self._stamps, affected, observed, declared, self._roots, self._query.depth
        )
        self._as_of_ms = forward.as_of_ms
        forward.run()
        if address and address.element is not None and forward.began_observed:
            notes.whole_record(lineage)
        influence = Influence(lineage, affected)
        is_stored = any(value.until_ms == NEVER for value in affected.stored.values())
        is_held = influence.is_held or affected.is_selectable or is_stored
        is_held |= bool(forward.ledger.live_readers)
        self._effects = Effects([], [], influence.cells(), is_held, affected)
        # A live worker that has recovered would know of any other that had its partitions.
        for account in forward.ledger.accounts:
            if not any(each.is_recovered for run in account.live for each in run.assignments):
                notes.trusted_absence(lineage, account.app)

    def _graph(self, report: Report) -> tuple[set[str], list[Node], list[dict[str, str]]]:
        """Its roots, nodes and edges."""
        query, roots = self._query, set[str]()
        graph = Graph(self._lineage, full=query.graph == "full")
        for log, offsets in self._roots.items():
            pieces = offsets.reshape(-1, 1) if query.graph == "full" else [offsets]
            roots.update(graph.add_records(log, piece) for piece in pieces)
        if self._root_step:
            run, begin = self._root_step
            roots.add(graph.add_steps(run.id, int(begin.port[0]), begin))
        for run, calls in self._root_calls:
            roots |= graph.add_writes(run.id, calls.seq)
        for write in self._root_writes:
            roots.add(
                graph.add_table(write.run.id, write.shard, Rows.of(cell=write.cell, seq=write.seq))
            )
        return roots, *report.graph(graph)

    def result(self) -> TraceResult:
        self._lineage.pace = lambda: None
        lineage, query = self._lineage, self._query
        memory.use_only(lineage.edge_count * _REPORTING_BYTES)
        report = Report(lineage, query, self._declared.parts)
        roots, nodes, edges = set[str](), list[Node](), list[dict[str, str]]()
        try:
            if query.graph != "none":
                roots, nodes, edges = self._graph(report)
        except LimitError as error:
            message = f"{error.cause}, so the answer has no graph and no values."
            lineage.gap(GapKind.LIMIT, message, about="graph")
            memory.use_only(0)
        found = report.found(lineage.found)
        if self._effects:
            self._effects.doubtful = report.found(lineage.doubtful)
            self._effects.pending = list(lineage.pending)
        replay = self._context.replay
        return TraceResult(
            record=query.record and str(query.record),
            found=found,
            external=external(lineage, writes=bool(self._effects)),
            roots=sorted(roots),
            nodes=nodes,
            edges=edges,
            gaps=lineage.gaps(),
            assumptions=list(lineage.assumptions.values()),
            widenings=list(lineage.widenings.values()),
            warnings=[*lineage.warnings, *(replay.warnings() if replay else ())],
            as_of_ms=self._as_of_ms(),
            effects=self._effects,
            behind=lineage.behind,
            lineage=lineage,
            asked=self._roots,
        )
