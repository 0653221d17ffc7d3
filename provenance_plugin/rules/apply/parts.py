"""Which elements and fields of its records an answer is about."""

from collections import defaultdict
from typing import Any

import numpy as np

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import to_bytes
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import Presenter, plain_value
from provenance_plugin.index.rows import Ints, ranges_of
from provenance_plugin.rules.apply.cache import ElementAddress
from provenance_plugin.rules.apply.outputs import RuleContext
from provenance_plugin.rules.elements import Binding, ElementMapping
from provenance_plugin.rules.language.evaluate import Unreadable
from provenance_plugin.trace.lineage import OBSERVED, merged


class Parts:
    def __init__(self, context: RuleContext) -> None:
        self._context, self._lineage = context, context.lineage
        self._positions: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._whole: dict[int, set[int]] = defaultdict(set)
        self._mappings: dict[int, set[ElementMapping | None]] = defaultdict(set)
        self._bindings: dict[int, dict[tuple[int, str], Binding | None]] | None = None

    def add(self, log: int, binding: Binding | None, origin: ElementAddress) -> None:
        if origin.position is None or binding is None:
            self._whole[log].add(origin.offset)
            return
        self._positions[log][origin.offset].add(origin.position)
        self._mappings[log].add(binding.mapping)

    def elements(self, log: int, offsets: Ints) -> list[list[int]]:
        """Offset, first and last index, for those records that count only by their elements."""
        self._settle()
        positions, whole = self._positions.get(log), self._whole[log]
        if not positions:
            return []
        if len(self._mappings[log]) > 1:
            topic = self._lineage.index.catalog.logs[log].topic
            message = f"Agents split {topic} in different ways, so records stand whole."
            self._lineage.warn(message)
            self._lineage.widen("element", message, "Give them one mapping.", name=topic)
            return []
        return [
            [offset, *span]
            for offset in offsets.tolist()
            if offset in positions and offset not in whole
            for span in _spans(positions[offset])
        ]

    def _received_by(self, log: int) -> list[Binding]:
        """How the answer's consumers read the log. Empty if any of them saw every field."""
        found = list(self._settle().get(log, {}).values())
        narrow = [binding for binding in found if binding and binding.fields is not None]
        return narrow if len(narrow) == len(found) else []

    def fields(self, log: int) -> list[str]:
        return list(dict.fromkeys(f for each in self._received_by(log) for f in each.fields or ()))

    def presenter(self, log: int, present: Presenter) -> Presenter:
        bindings = self._received_by(log)

        def narrowed(record: Record) -> dict[str, Any]:
            shown = present(record)
            if "value" in shown and record.value is not None:
                shown["value"] = self._received(record, bindings)
            return shown

        return narrowed if bindings else present

    def _received(self, record: Record, bindings: list[Binding]) -> Any:
        value: dict[str, Any] = {}
        for binding in dict.fromkeys(bindings):
            try:
                seen = self._context.readers.conversion.decode(record, binding).value
            except ProvenanceError as error:
                seen = Unreadable(str(error))
            if not isinstance(seen, dict):
                return {"unreadable": seen.reason} if isinstance(seen, Unreadable) else seen
            value |= seen
        return plain_value(to_bytes(value))

    def _settle(self) -> dict[int, dict[tuple[int, str], Binding | None]]:
        """Reads the finished lineage, once. An observed edge takes in the whole record."""
        if self._bindings is None:
            self._bindings, index = defaultdict(dict), self._lineage.index
            for run, rows, basis in (
                merged(self._lineage.consumed) if self._context.has_declarations else ()
            ):
                run_rules = self._context.run_rules(index.runs[run])
                for number in _present(rows.port):
                    _, pe, _, log = index.catalog.ports[number]
                    if log < 0:
                        continue
                    topic = index.catalog.logs[log].topic
                    ruled_inputs = (
                        p for p in run_rules.ruled_inputs.get(pe, ()) if p.topic == topic
                    )
                    binding = next((p.binding for p in ruled_inputs), run_rules.binding(pe, topic))
                    self._bindings[log][run, pe] = binding
                    if basis == OBSERVED and log in self._positions:
                        self._whole[log].update(rows.offset[rows.port == number].tolist())
        return self._bindings


def _present(ports: Ints) -> list[int]:
    present: list[int] = np.flatnonzero(np.bincount(ports[ports >= 0])).tolist()
    return present


def _spans(positions: set[int]) -> list[list[int]]:
    first, last = min(positions), max(positions)
    if last - first < len(positions):
        return [[first, last]]
    spans: list[list[int]] = ranges_of(np.array(sorted(positions))).tolist()
    return spans
