"""Adds calls to a lineage, with what is taken on trust of each system."""

from collections.abc import Iterator

import numpy as np

from provenance_plugin.formats.calls import ANY_TARGET, BY_KEY, BY_TABLE, KAFKA
from provenance_plugin.formats.keys import start_of
from provenance_plugin.index.calls import family_of
from provenance_plugin.index.rows import Rows, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.lineage import Lineage

_MOST_FAMILIES = 256
_TRUSTED = {
    "": ("service", "No reply of {} depends on a call that a captured step made earlier."),
    BY_TABLE: ("store", "In {}, no view, trigger or other program copies between two tables."),
    BY_KEY: (
        "store",
        "In {}, no other program copies between two keys, and a key that was replaced keeps "
        "nothing of its old value.",
    ),
}


def add_calls(lineage: Lineage, run: Run, calls: Rows, *, doubtful: bool = False) -> None:
    rows = lineage.index.with_ports(
        run, calls.only("step", "port", "seq", "code", "endpoint", "cell")
    )
    lineage.add(lineage.called, run, rows.plus(doubtful=doubtful))
    for number in distinct(calls.endpoint).tolist():
        system, link, _ = lineage.index.catalog.endpoints[number]
        if system != KAFKA:
            kind, message = _TRUSTED.get(link, _TRUSTED[""])
            lineage.assume(kind, message.format(system), system=system)


def went_through(lineage: Lineage, system: str) -> None:
    lineage.widen(
        "store",
        f"Steps passed values through {system}, and each read counts for every write that it may "
        "have seen.",
        "Keep that state in a table, by key. Or declare a rule that says which records are used.",
        system=system,
    )


class Targets:
    """Spells calls' targets."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._index = lineage, lineage.index
        self._known: dict[int, bytes] = {}

    def of(self, run: int, seq: int, cell: int) -> bytes:
        if cell not in self._known:
            self._lineage.pace()
            if (target := self._index.key_of(self._index.runs[run], seq, cell)) is None:
                return ANY_TARGET.encode()
            self._known[cell] = target
        return self._known[cell]

    def text(self, run: int, seq: int, cell: int) -> str:
        start = start_of(target := self.of(run, seq, cell))
        return start.decode(errors="backslashreplace") + ("" if start == target else "…")

    def by_family(self, calls: Rows) -> Iterator[tuple[str, Rows]]:
        """Takes calls to one system, with `run`."""
        if not len(calls):
            return
        endpoint, numbers = self._index.catalog.endpoints[int(calls.endpoint[0])], dict[str, int]()
        first = calls.unique("cell")
        places, of_cell = first.plus(at=np.arange(len(first))), np.zeros(len(first), np.int64)
        for run, seq, cell, at in sorted(places.tuples("run", "seq", "cell", "at")):
            family = family_of(endpoint, self.of(run, seq, cell))
            if family not in numbers and len(numbers) >= _MOST_FAMILIES:
                family = ANY_TARGET
            of_cell[at] = numbers.setdefault(family, len(numbers))
        names = list(numbers)
        for number, rows in calls.plus(family=of_cell[first.cell.searchsorted(calls.cell)]).groups(
            "family"
        ):
            yield names[number], rows
