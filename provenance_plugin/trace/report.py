"""Sets what a trace found against what Kafka holds now: its records, its graph and their values."""

from typing import Protocol

import numpy as np

from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Extent
from provenance_plugin.formats.values import Presenter, shown_record
from provenance_plugin.index.rows import Ints, among, ints, union
from provenance_plugin.trace.graph import Graph, Node
from provenance_plugin.trace.lineage import MAX_SHOWN_RANGES, REPLAYED, Lineage
from provenance_plugin.trace.result import Found

MAX_VALUES = 1000
_GONE = "are no longer in Kafka."


class RecordParts(Protocol):
    """Which elements and fields of its records an answer is about."""

    def elements(self, log: int, offsets: Ints) -> list[list[int]]: ...

    def fields(self, log: int) -> list[str]: ...

    def presenter(self, log: int, present: Presenter) -> Presenter:
        """One that shows no field that the answer's consumers did not receive."""


class Report:
    def __init__(self, lineage: Lineage, query: Query, parts: RecordParts) -> None:
        self._lineage, self._context, self._query, self._parts = (
            lineage,
            lineage.context,
            query,
            parts,
        )
        self._logs = lineage.index.catalog.logs
        self._is_why = query.kind == "why"

    def found(self, by_log: dict[int, list[Ints]]) -> list[Found]:
        logs = [log for log in by_log if not is_channel(self._logs[log].topic)]
        extents = self._context.extents(logs, self._context.records)
        entries = (
            self._found(log, union(by_log[log]), extents.get(log))
            for log in sorted(logs, key=self._logs.__getitem__)
        )
        return [entry for entry in entries if entry and len(entry.offsets)]

    def graph(self, graph: Graph) -> tuple[list[Node], list[dict[str, str]]]:
        nodes, edges = graph.build()
        of_records = [
            (node, *graph.records[node["id"]]) for node in nodes if node["id"] in graph.records
        ]
        for node, log, offsets in of_records:
            if self._is_why and (elements := self._parts.elements(log, offsets)):
                node["elements"] = elements[:MAX_SHOWN_RANGES]
                node |= {"truncated": True} if len(elements) > MAX_SHOWN_RANGES else {}
            if self._is_why and (fields := self._parts.fields(log)):
                node["fields"] = fields
        for node in nodes if not self._context.shows_keys else ():
            node |= {"keys": []} if node["kind"] == "table" else {}
        if self._query.values:
            self._add_values(of_records)
        if replay := self._context.replay:
            made = {
                node["id"] for node, log, offsets in of_records if replay.was_made(log, offsets)
            }
            nodes = [node | {"replayed": True} if node["id"] in made else node for node in nodes]
            edges = [edge | {"basis": REPLAYED} if edge["to"] in made else edge for edge in edges]
        return nodes, edges

    def _found(self, log: int, offsets: Ints, extent: Extent | None) -> Found | None:
        topic, _, partition = self._logs[log]
        if extent is None and self._context.kafka.extents([(topic, partition)]):
            predicate = (
                "belong to a topic that was since deleted and made again. "
                "Their addresses now name other records."
            )
            self._lineage.gap_at(GapKind.TOPIC_RECREATED, log, offsets, predicate)
            return None
        if not self._is_why:
            return Found(topic, partition, offsets)
        self._lineage.gone(log, offsets[offsets < extent.start] if extent else offsets, _GONE)
        return Found(
            topic, partition, offsets, self._parts.elements(log, offsets), self._parts.fields(log)
        )

    def _add_values(self, nodes: list[tuple[Node, int, Ints]]) -> None:
        """Gives each node its share of values, from both ends of its offsets."""
        share = max(2, MAX_VALUES // max(len(nodes), 1))
        wanted: dict[int, list[tuple[Node, Ints]]] = {}
        for node, log, offsets in nodes[:MAX_VALUES]:
            if len(offsets) > share:
                offsets = np.concatenate([offsets[: share // 2], offsets[-(share // 2) :]])
            wanted.setdefault(log, []).append((node, offsets))
        context, present = self._context, self._context.present
        extents = context.extents(list(wanted), context.records)
        for log, parts in wanted.items():
            (topic, _, partition), offsets = self._logs[log], union(offsets for _, offsets in parts)
            if is_channel(topic):
                made = context.replay.hand_offs(log, offsets) if context.replay else {}
                offsets, fetched = ints(made), {o: record for o, record in made.items() if record}
            else:
                fetched = (
                    dict(context.records.fetch(topic, partition, offsets.tolist()))
                    if log in extents
                    else {}
                )
            show = self._parts.presenter(log, present)
            for node, shown in parts if len(offsets) else ():
                node["records"] = [
                    shown_record(fetched[o], show) for o in shown.tolist() if o in fetched
                ]
            self._lineage.gone(log, offsets[~among(offsets, ints(fetched))], _GONE)
