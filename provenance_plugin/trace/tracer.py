"""Answers `why` and `impact`: finds where to start, runs the trace, and writes the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.answer import ENTRY_RANGES, Answer, new_answer, pack_differences
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Extent, Records
from provenance_plugin.formats.values import Presenter, present_plainly, shown_record
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.index.rows import Ints, Rows, distinct
from provenance_plugin.index.view import View
from provenance_plugin.trace import cell, tenure
from provenance_plugin.trace.graph import MAX_NODE_RANGES, Graph, Node, ranges_of
from provenance_plugin.trace.impact import Impact
from provenance_plugin.trace.lineage import Gap, LimitError, Lineage
from provenance_plugin.trace.why import Why

MAX_VALUES = 1000


class NotYetError(ProvenanceError):
    """What the query names is not there, though it may be soon."""

    def __init__(self, message: str, status: str = "not_found") -> None:
        super().__init__(message)
        self.status = status


def check_topic(view: View, topic: str) -> None:
    """A query can reach only topics that a captured app uses."""
    if topic not in view.catalog.topics.ids:
        known = [name for name in view.topics() if not is_channel(name)]
        hint = choices(topic, known) if known else "Start a worker with FAUST_PROVENANCE=1."
        raise NotYetError(f"No captured app reads or writes {quoted(topic)}. {hint}", "error")


@dataclass
class Tracer:
    view: View
    records: Records
    now_ms: int
    pace: Callable[[], None] = lambda: None
    present: Presenter = present_plainly

    def answer(self, query: Query) -> tuple[Answer, bool]:
        """The answer, and whether the journal may yet improve it."""
        lineage = Lineage(self.view, self.now_ms, self.pace)
        fields: dict[str, Any] = {"kind": query.kind}
        roots: list[Callable[[Graph], str]] = []
        try:
            if query.record is None:
                self._why_cell(query, lineage, roots)
            else:
                log, offset = self.locate(query.record), query.record.offset
                roots.append(lambda graph: graph.add_records(log, np.array([offset])))
                fields["record"] = str(query.record)
                if query.kind == "why":
                    self.new_why(query, lineage).from_record(log, offset)
                else:
                    self._impact(query, lineage, log, fields)
        except LimitError as error:
            lineage.gap("limit", str(error))
            lineage.behind = False
        lineage.pace = lambda: None
        return self._written(query, lineage, roots, fields), lineage.behind

    def new_why(self, query: Query, lineage: Lineage) -> Why:
        return Why(lineage, self.records, query.depth)

    def new_impact(self, query: Query, lineage: Lineage) -> Impact:
        return Impact(lineage, self.records, query.depth)

    def refine(self, lineage: Lineage, log: int, entry: dict[str, Any]) -> None:
        """Lets a subclass add to an entry of `sources` or `derived`, or to a node of records."""

    def locate(self, address: Address) -> int:
        topic, partition, offset, _ = address
        check_topic(self.view, topic)
        logs = self.view.catalog.logs
        extent = self._extents([(topic, partition)]).get((topic, partition))
        if extent is None:
            earlier = [s for s in list(logs.names) if (s.topic, s.partition) == (topic, partition)]
            if not earlier:
                raise NotYetError(f"Topic {topic} has no partition {partition}.")
            log = logs.id(earlier[-1])
        else:
            log = logs.id(PartitionLog(topic, extent.topic_id, partition))
        offsets = np.array([offset])
        if any(len(self.view.series(kind, log).select(offsets)) for kind in ("outputs", "inputs")):
            return log
        if extent is None or offset >= extent.end:
            last = (
                f"Its last offset is {extent.end - 1}." if extent and extent.end else "It is empty."
            )
            raise NotYetError(f"{topic}:{partition} has no offset {offset}. {last}")
        if offset >= extent.start and not self.records.fetch(topic, partition, [offset]):
            if any(self.view.progress.starts.values()):
                return log
            raise NotYetError(
                f"{address} is a transaction marker, or compaction has removed it. "
                f"`faust-provenance find {topic}` lists records."
            )
        return log

    def _extents(self, partitions: list[tuple[str, int]]) -> dict[tuple[str, int], Extent]:
        return dict(self.records.extents([tp for tp in partitions if not is_channel(tp[0])]))

    def _why_cell(
        self, query: Query, lineage: Lineage, roots: list[Callable[[Graph], str]]
    ) -> None:
        try:
            app, table = cell.find_table(self.view, query.table or "", query.app)
        except ProvenanceError as error:
            raise NotYetError(str(error), "error") from error
        writes = cell.current_writes(
            lineage, app, table.name, cell.cell_key(table, query.key, query.time)
        )
        if not writes and not lineage.gaps:
            raise NotYetError(
                f"The journal has no value for the key {quoted(query.key)} of table {table.name}. "
                'It was deleted, or not written while capture was on. A key is JSON: 7 is not "7".'
            )
        why = self.new_why(query, lineage)
        for write in writes:
            roots.append(_cell_root(write))
            why.from_writes(self.view.runs[write.run], write.shard, write.cell, write.seq + 1)

    def _impact(self, query: Query, lineage: Lineage, log: int, fields: dict[str, Any]) -> None:
        assert query.record is not None
        impact = self.new_impact(query, lineage)
        try:
            impact.from_record(log, query.record.offset)
        finally:
            pending = {repr(entry): entry for entry in lineage.pending}
            fields |= {"as_of": impact.as_of_ms(), "pending": list(pending.values())}
        if any(self.view.progress.starts.values()):
            self._check_age(lineage, log, query.record)

    def _check_age(self, lineage: Lineage, log: int, address: Address) -> None:
        """A record that is older than the journal may have had steps that are now forgotten."""
        offsets, horizon = np.array([address.offset]), self.view.horizon_ms() or self.now_ms
        # A timestamp can be event time. For a record that a worker sent, the journal knows better.
        sent = self.view.unexpired(self.view.series("outputs", log).select(offsets))
        if len(sent):
            sent_ms = self.view.time_ms(self.view.runs[int(sent.run[0])], int(sent.seq[0]))
            if sent_ms > horizon + tenure.SILENCE_MS:
                return
        record = self.records.fetch(*address[:2], [address.offset]).get(address.offset)
        if record is None or record.timestamp_ms <= horizon:
            predicate = "are older than the journal, so some of their effects may have expired."
            lineage.gap_at("expired", log, offsets, predicate)

    def _written(
        self,
        query: Query,
        lineage: Lineage,
        roots: list[Callable[[Graph], str]],
        fields: dict[str, Any],
    ) -> Answer:
        graph = Graph(lineage, full=query.graph == "full")
        fields["roots"] = sorted({root(graph) for root in roots}) if query.graph != "none" else []
        nodes, edges = graph.build() if query.graph != "none" else ([], [])
        names = self.view.catalog.logs
        logs = {
            *lineage.found,
            *(log for log, _ in graph.records.values() if query.values),
        }
        extents = self._extents(sorted({(names[s].topic, names[s].partition) for s in logs}))
        current = {
            log: extent
            for log in logs
            if (extent := extents.get((names[log].topic, names[log].partition)))
            and extent.topic_id == names[log].topic_id
        }
        entries = []
        for log in sorted(lineage.found, key=lambda log: names[log]):
            entries += self._entries(query, lineage, log, current.get(log), extents)
        for node in nodes:
            if node["id"] in graph.records:
                self.refine(lineage, graph.records[node["id"]][0], node)
        if query.values:
            self._add_values(lineage, graph, nodes, current)
        gaps = [_gap_json(gap) for _, gap in sorted(lineage.gaps.items())]
        return new_answer(
            query.id,
            "partial" if gaps else "complete",
            exact=lineage.exact and not gaps,
            nodes=nodes,
            edges=edges,
            gaps=gaps,
            warnings=list(lineage.warnings),
            **{"sources" if query.kind == "why" else "derived": entries},
            **fields,
        )

    def _entries(
        self,
        query: Query,
        lineage: Lineage,
        log: int,
        extent: Extent | None,
        extents: dict[tuple[str, int], Extent],
    ) -> list[dict[str, Any]]:
        topic, _, partition = self.view.catalog.logs[log]
        offsets = distinct(np.concatenate(lineage.found[log]))
        if is_channel(topic):
            return []
        if extent is None and (topic, partition) in extents:
            predicate = (
                "belong to a topic that was since deleted and made again. "
                "Their addresses now name other records."
            )
            lineage.gap_at("topic_recreated", log, offsets, predicate)
            return []
        if query.kind == "why":
            gone = offsets[offsets < extent.start] if extent else offsets
            lineage.gap_at("expired", log, gone, "are no longer in Kafka.")
        ranges = ranges_of(offsets)
        entry: dict[str, Any] = {"topic": topic, "partition": partition}
        if not query.packed:
            entry["ranges"] = ranges.tolist()
            self.refine(lineage, log, entry)
            return [entry]
        self.refine(lineage, log, entry)
        pieces = np.split(ranges, range(2 * ENTRY_RANGES, len(ranges), 2 * ENTRY_RANGES))
        packed = [
            pack_differences(np.diff(p.ravel(), prepend=0).astype("<i8").tobytes()) for p in pieces
        ]
        bare = {"topic": topic, "partition": partition}
        return [{**(bare if i else entry), "packed": text} for i, text in enumerate(packed)]

    def _add_values(
        self, lineage: Lineage, graph: Graph, nodes: list[Node], current: dict[int, Extent]
    ) -> None:
        """Gives each node its share of values, from both ends of its offsets."""
        nodes = [node for node in nodes if node["id"] in graph.records]
        share = max(2, MAX_VALUES // max(len(nodes), 1))
        wanted: dict[int, list[tuple[Node, Ints]]] = {}
        for node in nodes[:MAX_VALUES]:
            log, offsets = graph.records[node["id"]]
            if len(offsets) > share:
                offsets = np.concatenate([offsets[: share // 2], offsets[-(share // 2) :]])
            wanted.setdefault(log, []).append((node, offsets))
        for log, parts in wanted.items():
            self.add_values(lineage, log, parts, current.get(log))

    def add_values(
        self, lineage: Lineage, log: int, parts: list[tuple[Node, Ints]], extent: Extent | None
    ) -> None:
        """`extent` is None where the log's topic is gone, or is no longer the same topic."""
        topic, _, partition = self.view.catalog.logs[log]
        if is_channel(topic):
            return
        offsets = distinct(np.concatenate([offsets for _, offsets in parts]))
        fetched = self.records.fetch(topic, partition, offsets.tolist()) if extent else {}
        for node, shown in parts:
            found = (fetched[offset] for offset in shown.tolist() if offset in fetched)
            node["records"] = [shown_record(record, self.present) for record in found]
        gone = offsets[~np.isin(offsets, list(fetched))]
        lineage.gap_at("expired", log, gone, "are no longer in Kafka.")


def _cell_root(write: cell.CellWrite) -> Callable[[Graph], str]:
    rows = Rows.of(cell=write.cell, seq=write.seq)
    return lambda graph: graph.add_table(write.run, write.shard, rows)


def _gap_json(gap: Gap) -> dict[str, Any]:
    entry = {"kind": gap.kind, "message": gap.message, **gap.details}
    if gap.offsets:
        offsets = distinct(np.concatenate(gap.offsets))
        entry |= {"count": len(offsets), "ranges": ranges_of(offsets)[:MAX_NODE_RANGES].tolist()}
    return entry
