"""How a step is named in an answer: its agent, its record, and the cells that it used."""

from typing import Any

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import Address, step_address
from provenance_plugin.formats.key_names import shown_key
from provenance_plugin.index.rows import Rows, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import TraceContext


def address_of(context: TraceContext, log: int, offset: int) -> str | None:
    if log < 0:
        return None
    topic, _, partition = context.index.catalog.logs[log]
    return str(Address(topic, partition, offset))


def named_step(context: TraceContext, run: Run, begin: Rows) -> dict[str, Any]:
    """`record` is null for a timer's step, and the first of a batch."""
    ((step, port, offset),) = begin.tuples("step", "port", "offset")
    _, pe, _, log = context.index.catalog.ports[port]
    return {
        "app": run.app,
        "agent": pe,
        "record": address_of(context, log, offset),
        "step": str(step_address(run.id, step)),
        "time": context.index.time_ms(run, step),
    }


def raised_in(context: TraceContext, run: Run, step: int) -> dict[str, Any]:
    """Its `error`, `file` and `line`, or nothing."""
    errors = context.index.raised(run, step, step).error.tolist()
    return context.index.catalog.errors[errors[0]]._asdict() if errors else {}


def own_reads(cells: Rows) -> Rows:
    """Those that the step's code made."""
    return cells[has(cells.code, ops.SEES) & (cells.code & ops.REREAD != ops.REREAD)]


def named_cell(context: TraceContext, run: Run, seq: int, shard: int, cell: int) -> dict[str, Any]:
    name = context.index.catalog.shards[shard].table
    stored = context.index.key_of(run, seq, cell) or b"?"
    if name == ops.VARIABLES:
        variables = (v for pe in (run.topology.pes if run.topology else ()) for v in pe.variables)
        return {"variable": next((v.name for v in variables if v.id.encode() == stored), "?")}
    if not context.shows_keys:
        return {"table": name, "key": None, "withheld": True}
    table = run.topology.table(name) if run.topology else None
    key, window = shown_key(stored, is_windowed=bool(table and table.window))
    return {"table": name, "key": key} | ({"window": list(window)} if window else {})
