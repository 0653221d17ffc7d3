"""A finished trace. It alone decides an answer's status, and writes its JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from provenance_plugin import memory
from provenance_plugin.formats.answer import ENTRY_RANGES, Answer, judged_answer, pack_differences
from provenance_plugin.formats.gaps import Assumption, Gap, Widening
from provenance_plugin.index.rows import Ints, Offsets
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.graph import Node
from provenance_plugin.trace.influence import AffectedCell
from provenance_plugin.trace.lineage import RANGE_BYTES, Lineage, Pending
from provenance_plugin.trace.pieces import ranges_in_pieces


@dataclass
class Found:
    """An answer's records on one partition."""

    topic: str
    partition: int
    offsets: Ints
    elements: list[list[int]] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)

    def to_json(self, *, packed: bool) -> list[dict[str, Any]]:
        bare: dict[str, Any] = {"topic": self.topic, "partition": self.partition}
        parts = {name: value for name in ("elements", "fields") if (value := getattr(self, name))}
        pieces = ranges_in_pieces(self.offsets, 2 * ENTRY_RANGES)
        if not packed:
            memory.keep(int(np.count_nonzero(np.diff(self.offsets) != 1) + 1) * RANGE_BYTES)
            return [bare | {"ranges": [r for piece in pieces for r in piece.tolist()]} | parts]
        differences = (np.diff(piece.ravel(), prepend=0).astype("<i8") for piece in pieces)
        texts = [pack_differences(each.tobytes()) for each in differences]
        memory.keep(4 * sum(map(len, texts)))
        return [bare | ({} if at else parts) | {"packed": text} for at, text in enumerate(texts)]


@dataclass
class Effects:
    """What only `impact` has."""

    doubtful: list[Found]
    pending: list[Pending]
    cells: list[AffectedCell]
    is_held: bool  # a cell, a variable or a store may still hold the record's influence
    affected: Affected


@dataclass
class TraceResult:
    record: str | None
    found: list[Found]
    external: list[dict[str, Any]]
    roots: list[str]
    nodes: list[Node]
    edges: list[dict[str, str]]
    gaps: list[Gap]
    assumptions: list[Assumption]
    widenings: list[Widening]
    warnings: list[str]
    as_of_ms: int | None
    effects: Effects | None
    behind: bool  # the journal may yet improve it
    lineage: Lineage
    asked: Offsets  # the records that it began from

    def to_answer(self, query_id: str, *, packed: bool, shows_keys: bool) -> Answer:
        def entries(found: list[Found]) -> list[dict[str, Any]]:
            return [entry for each in found for entry in each.to_json(packed=packed)]

        fields: dict[str, Any] = {"kind": "why", "sources": entries(self.found)}
        if effects := self.effects:
            fields = {
                "kind": "impact",
                "derived": fields["sources"],
                "doubtful": entries(effects.doubtful),
                "pending": [
                    {name: value for name, value in each._asdict().items() if value is not None}
                    for each in effects.pending
                ],
                "cells": [cell.to_json(shows_key=shows_keys) for cell in effects.cells],
                "settled": not (self.gaps or effects.pending or effects.is_held),
            }
        known = {"record": self.record, "as_of": self.as_of_ms}
        return judged_answer(
            query_id,
            self.gaps,
            exact=not self.widenings,
            external=self.external,
            roots=self.roots,
            nodes=self.nodes,
            edges=self.edges,
            warnings=self.warnings,
            assumptions=[each.to_json() for each in self.assumptions],
            widened_by=[each.to_json() for each in self.widenings],
            **{name: value for name, value in known.items() if value is not None},
            **fields,
        )


def entries_by_partition(
    offsets: Mapping[tuple[str, int], Ints], *, packed: bool
) -> list[dict[str, Any]]:
    """As `sources` has them."""
    found = (Found(*name, offsets[name]) for name in sorted(offsets) if len(offsets[name]))
    return [entry for each in found for entry in each.to_json(packed=packed)]
