"""Adds calls to a lineage, with what is taken on trust of each system."""

from provenance_plugin.formats.calls import BY_KEY, BY_TABLE, KAFKA, Endpoint
from provenance_plugin.index.calls import family_of
from provenance_plugin.index.rows import Rows, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.lineage import Lineage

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


def target_of(lineage: Lineage, run: Run, seq: int, cell: int) -> bytes:
    return lineage.index.key_of(run, seq, cell) or b"*"


def family_at(lineage: Lineage, endpoint: Endpoint, calls: Rows) -> str:
    """Of calls to one target, which have `run`."""
    run, seq, cell = next(calls.tuples("run", "seq", "cell"))
    return family_of(endpoint, target_of(lineage, lineage.index.runs[run], seq, cell))
