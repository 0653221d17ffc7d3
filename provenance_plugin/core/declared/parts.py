"""Which elements and fields of its records an answer is about."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from provenance_plugin.core.declared.cache import Origin
from provenance_plugin.core.declared.outputs import Rulings
from provenance_plugin.core.elements import Binding, ElementMapping
from provenance_plugin.core.index.rows import Ints
from provenance_plugin.core.trace.graph import ranges_of
from provenance_plugin.core.trace.lineage import OBSERVED


class Parts:
    def __init__(self, rulings: Rulings) -> None:
        self._rulings, self._lineage = rulings, rulings.lineage
        self._positions: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._whole: dict[int, set[int]] = defaultdict(set)
        self._mappings: dict[int, set[ElementMapping | None]] = defaultdict(set)
        self._bindings: dict[int, dict[tuple[int, str], Binding | None]] | None = None

    def add(self, stream: int, binding: Binding | None, origin: Origin) -> None:
        if origin.position is None or binding is None:
            self._whole[stream].add(origin.offset)
            return
        self._positions[stream][origin.offset].add(origin.position)
        self._mappings[stream].add(binding.mapping)

    def elements(self, stream: int, offsets: Iterable[int]) -> list[list[int]]:
        """Offset, first and last index, for those records that count only by their elements."""
        self._settle()
        positions, whole = self._positions.get(stream), self._whole[stream]
        if not positions:
            return []
        if len(self._mappings[stream]) > 1:
            topic = self._lineage.view.catalog.streams[stream].topic
            self._lineage.warn(f"Agents split {topic} in different ways, so records stand whole.")
            self._lineage.exact = False
            return []
        return [
            [offset, *span]
            for offset in offsets
            if offset in positions and offset not in whole
            for span in _spans(positions[offset])
        ]

    def bindings(self, stream: int) -> list[Binding]:
        """How the answer's consumers read the stream. Empty if any of them saw every field."""
        found = list(self._settle().get(stream, {}).values())
        narrow = [binding for binding in found if binding and binding.fields is not None]
        return narrow if len(narrow) == len(found) else []

    def fields(self, stream: int) -> list[str]:
        return list(dict.fromkeys(f for each in self.bindings(stream) for f in each.fields or ()))

    def _settle(self) -> dict[int, dict[tuple[int, str], Binding | None]]:
        """Reads the finished lineage, once. An observed edge takes in the whole record."""
        if self._bindings is None:
            self._bindings, view = defaultdict(dict), self._lineage.view
            for run, rows, basis in self._lineage.consumed:
                deployment = self._rulings.deployment(view.runs[run])
                for number in _present(rows.inlet):
                    _, pe, _, stream = view.catalog.inlets[number]
                    if stream < 0:
                        continue
                    topic = view.catalog.streams[stream].topic
                    ports = (p for p in deployment.ports.get(pe, ()) if p.topic == topic)
                    binding = next((p.binding for p in ports), deployment.binding(pe, topic))
                    self._bindings[stream][run, pe] = binding
                    if basis == OBSERVED and stream in self._positions:
                        self._whole[stream].update(rows.offset[rows.inlet == number].tolist())
        return self._bindings


def _present(inlets: Ints) -> list[int]:
    present: list[int] = np.flatnonzero(np.bincount(inlets[inlets >= 0])).tolist()
    return present


def _spans(positions: set[int]) -> list[list[int]]:
    first, last = min(positions), max(positions)
    if last - first < len(positions):
        return [[first, last]]
    spans: list[list[int]] = ranges_of(np.array(sorted(positions))).tolist()
    return spans
