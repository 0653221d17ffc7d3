"""Finds the write that gave a table cell its present value."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats import ops
from provenance_plugin.formats.keys import spellings
from provenance_plugin.formats.topology import Table
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import distinct, has
from provenance_plugin.index.view import View, cell_ids
from provenance_plugin.trace import gaps, spells, tenure
from provenance_plugin.trace.history import FIRST_SPAN, GROWTH
from provenance_plugin.trace.lineage import Lineage


class CellWrite(NamedTuple):
    generation: int
    own: bool  # and not a copy from the changelog, which may lag
    time_ms: int
    seq: int
    run: int
    shard: int
    cell: int
    gone: bool


def find_table(view: View, name: str, app: str | None) -> tuple[str, Table]:
    tables = {
        (run.app, table.name): table
        for run in sorted(view.runs.values(), key=lambda run: run.latest_ms)
        if run.topology and app in (None, run.app)
        for table in run.topology.tables
    }
    apps = sorted(owner for owner, table in tables if table == name)
    if not apps:
        where = f" in app {quoted(app)}" if app else ""
        known = choices(name, {table for _, table in tables})
        raise ProvenanceError(f"No table {quoted(name)} has been captured{where}. {known}")
    if len(apps) > 1:
        raise ProvenanceError(f"Apps {', '.join(apps)} each have a table {name}. Name the app.")
    return apps[0], tables[apps[0], name]


def cell_key(table: Table, key: Any, time: float | None) -> Any:
    if not table.window:
        return key
    if time is None:
        raise ProvenanceError(
            f"Table {table.name} has windows. Give a time within the one you mean."
        )
    size, step = table.window
    start = float(math.floor(time / step) * step)
    return [key, [start, start + size - 0.1]]


def current_writes(lineage: Lineage, app: str, table: str, key: Any) -> list[CellWrite]:
    """The cell's latest write, for each partition of a RocksDB table that has the key."""
    view = lineage.view
    latest: dict[int, CellWrite] = {}
    for run in view.runs.values():
        for write in _last_writes(lineage, run, table, key) if run.app == app else ():
            partition = view.catalog.shards[write.shard].partition
            latest[partition] = max(latest.get(partition, write), write)
    writes = list(latest.values())
    # An app that changed its store has the cell in both kinds.
    if -1 in latest and len(latest) > 1:
        in_memory = max(writes) is latest[-1]
        writes = [write for partition, write in latest.items() if (partition == -1) == in_memory]
    for write in writes:
        run = view.runs[write.run]
        own = [(run, hole) for hole in tenure.holes_of(lineage, run) if hole.end > write.seq]
        for other, hole in [*own, *tenure.holes_since(lineage, run, write.seq)]:
            gaps.hole_gap(lineage, other, hole)
        spells.check_since(lineage, run, write.seq)
    return [write for write in writes if not write.gone]


def _last_writes(lineage: Lineage, run: Run, table: str, key: Any) -> Iterator[CellWrite]:
    view = lineage.view
    cells = distinct(cell_ids(sorted(spellings(key)))[:, 0])
    for shard in run.shards:
        if view.catalog.shards[shard].table != table:
            continue
        high, span = run.next_seq, FIRST_SPAN
        while high > run.floor:
            low = max(run.floor, high - span)
            rows = view.series("cells", run.id, shard).select(cells, low, high)
            writes = rows[has(rows.code, ops.WRITES)]
            if len(writes):
                last = int(np.argmax(writes.seq))
                seq, code = int(writes.seq[last]), int(writes.code[last])
                yield CellWrite(
                    generation=run.generation_at(seq),
                    own=code & ops.KIND == ops.CELL,
                    time_ms=view.time_ms(run, seq),
                    seq=seq,
                    run=run.id,
                    shard=shard,
                    cell=int(writes.cell[last]),
                    gone=bool(code & ops.GONE),
                )
                break
            high, span = low, span * GROWTH
            lineage.pace()
