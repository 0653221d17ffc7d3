"""Turns a lineage into the nodes and edges of an answer. Edges point from cause to effect.

The summary has a node for each partition, PE and table, so a chain of a million steps is one
node. The full graph has one for each record, step and cell.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from provenance_plugin import memory
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.key_names import key_text
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import Ints, Rows, among, distinct, firsts, union
from provenance_plugin.trace.calls.listing import CallGroup, call_groups
from provenance_plugin.trace.calls.naming import Targets
from provenance_plugin.trace.lineage import (
    INFERRED,
    MAX_SHOWN_RANGES,
    OBSERVED,
    RANGE_BYTES,
    Edges,
    Lineage,
    LostSteps,
    in_pieces,
)
from provenance_plugin.trace.pieces import count_distinct, kept, ranges_in_pieces

MAX_FULL_EDGES = 20_000
_SHOWN_KEYS = 5
_NODE_BYTES = 4000  # with its edges, here and in the answer

Node = dict[str, Any]


class Graph:
    def __init__(self, lineage: Lineage, *, full: bool) -> None:
        self._lineage = lineage
        self._catalog = lineage.index.catalog
        self._full = full and lineage.edge_count <= MAX_FULL_EDGES
        if full and not self._full:
            lineage.warn(
                f"The full graph has over {MAX_FULL_EDGES:,} edges, so this is its summary. "
                "Ask again with a depth."
            )
        self._nodes: dict[str, Node] = {}
        self._edges: dict[tuple[str, str, str], None] = {}
        self._offsets: dict[str, list[Ints]] = defaultdict(list)
        self._steps: dict[str, dict[int, list[Rows]]] = defaultdict(lambda: defaultdict(list))
        self._taken: dict[str, dict[int, dict[int, list[Rows]]]] = defaultdict(dict)
        self._cells: dict[str, list[Edges]] = defaultdict(list)
        self._calls: dict[str, list[CallGroup]] = defaultdict(list)
        self._asked: dict[int, Ints] = {}  # the writes that are roots, by run
        self._targets: dict[
            tuple[str, int | None], int
        ] = {}  # numbers, since a hash tells a target
        # The log and offsets behind each node of records.
        self.records: dict[str, tuple[int, Ints]] = {}
        self._logs: dict[str, int] = {}

    def add_records(self, log: int, offsets: Ints) -> str:
        topic, _, partition = self._catalog.logs[log]
        name = f"{topic}:{partition}" + (f":{offsets[0]}" if self._full else "")
        if self._logs.setdefault(name, log) != log:
            name += f" ({log})"  # the same partition of a topic that was made again
            self._logs[name] = log
        kind = "channel" if is_channel(topic) else "records"
        self._nodes.setdefault(
            name, {"id": name, "kind": kind, "topic": topic, "partition": partition}
        )
        self._offsets[name].append(offsets)
        return name

    def add_table(self, run: int, shard: int, rows: Rows) -> str:
        app, table, _ = self._catalog.shards[shard]
        name = f"table:{app}/{table}"
        if self._full and rows.cell[0]:
            name += f"/{int(rows.cell[0]) % 2**64:016x}"
        kind = "variables" if table == ops.VARIABLES else "table"
        self._nodes.setdefault(name, {"id": name, "kind": kind, "app": app, "table": table})
        self._cells[name].append(Edges(run, kept(rows.only("cell", "seq"))))
        return name

    def add_writes(self, run: int, seqs: Ints) -> set[str]:
        """Nodes for these calls alone, or what led to them would seem to have read them."""
        self._asked[run] = union([self._asked.get(run, seqs), seqs])
        return {
            store
            for group in call_groups(self._lineage, writes=True)
            if group.run.id == run
            for store in self._link_calls(
                group, group.rows[among(group.rows.seq, seqs)], is_write=True, suffix="/written"
            )
        }

    def build(self) -> tuple[list[Node], list[dict[str, str]]]:
        lineage = self._lineage
        memory.keep(lineage.edge_count * _NODE_BYTES if self._full else 0)
        for run, rows, basis in in_pieces(lineage.consumed):
            for port, part in self._parts(rows, "port"):
                if self._catalog.ports[port].role == ops.COLLECT:
                    continue
                step = self.add_steps(run, port, part)
                if (log := self._catalog.ports[port].log) >= 0:
                    self._edges[self.add_records(log, part.offset), step, basis] = None
                    if basis == OBSERVED:  # a rule's windows overlap, which is no reprocessing
                        taken = self._taken[step].setdefault(log, {}).setdefault(run, [])
                        taken.append(kept(part.only("step", "offset")))
        for run, rows, basis in in_pieces(lineage.produced):
            for log, in_log in rows.groups("log"):
                for port, part in self._parts(in_log, "port"):
                    step = self.add_steps(run, port, part)
                    self._edges[step, self.add_records(log, part.offset), basis] = None
        for edges, is_write in ((lineage.wrote, True), (lineage.read, False)):
            for run, rows, _ in in_pieces(edges):
                by_shard = (self._parts(part, "port") for _, part in rows.groups("shard"))
                for port, part in chain.from_iterable(by_shard):
                    step = self.add_steps(run, port, part)
                    table = self.add_table(run, int(part.shard[0]), part)
                    self._edges[
                        (step, table, OBSERVED) if is_write else (table, step, OBSERVED)
                    ] = None
        for is_write in (True, False):
            for group in call_groups(lineage, writes=is_write):
                rows = group.rows
                if group.run.id in self._asked:
                    rows = rows[~among(rows.seq, self._asked[group.run.id])]
                self._link_calls(group, rows, is_write=is_write)
        for (app, run), steps in lineage.lost.items():
            self._add_lost(app, run, steps)
        for node in self._nodes.values():
            self._describe(node)
        return (
            sorted(self._nodes.values(), key=lambda node: node["id"]),
            [
                {"from": cause, "to": effect, "basis": basis}
                for cause, effect, basis in sorted(self._edges)
            ],
        )

    def _link_calls(
        self, group: CallGroup, rows: Rows, *, is_write: bool, suffix: str = ""
    ) -> list[str]:
        stores = []
        for port, part in self._parts(rows, "port"):
            step = self.add_steps(group.run.id, port, part)
            stores.append(store := self._add_calls(group._replace(rows=part), suffix))
            self._edges[(step, store, OBSERVED) if is_write else (store, step, OBSERVED)] = None
        return stores

    def _add_calls(self, group: CallGroup, suffix: str) -> str:
        name = f"external:{group.system}{suffix}"
        if self._full:
            target = group.system, int(group.rows.cell[0]) if group.is_shown else None
            name += f"/{self._targets.setdefault(target, len(self._targets))}"
        self._nodes.setdefault(name, {"id": name, "kind": "external", "system": group.system})
        self._calls[name].append(group)
        return name

    def _add_lost(self, app: str, run: int, steps: LostSteps) -> None:
        name = f"lost:{app}/{run_name(run)}"
        pe = f"(lost steps of {app})" if run else f"(steps of {app} outside the journal)"
        count = sum(len(union(parts)) for parts in steps.sent.values())
        node: Node = {
            "id": name,
            "kind": "steps",
            "app": app,
            "pe": pe,
            "relay": False,
            "lost": True,
        }
        self._nodes[name] = node | {"count": max(count, 1), "repeated": 0, "run": run_name(run)}
        for log, offsets in steps.took.items():
            self._edges[self.add_records(log, offsets), name, INFERRED] = None
        for log, parts in steps.sent.items():
            for _, rows in self._parts(Rows.of(offset=union(parts), log=log), "log"):
                self._edges[name, self.add_records(log, rows.offset), INFERRED] = None
        for table in steps.read:
            self._edges.update(
                ((other, name, INFERRED), None) for other in self._tables(app, table)
            )
        for table in steps.wrote:
            self._edges.update(
                ((name, other, INFERRED), None) for other in self._tables(app, table)
            )

    def _tables(self, app: str, table: str) -> list[str]:
        nodes = self._nodes.values()
        return [
            node["id"] for node in nodes if (node.get("app"), node.get("table")) == (app, table)
        ]

    def _parts(self, rows: Rows, column: str) -> list[tuple[int, Rows]]:
        if self._full:
            return [(int(rows.columns[column][i]), rows[i : i + 1]) for i in range(len(rows))]
        return list(rows.groups(column))

    def add_steps(self, run: int, number: int, rows: Rows) -> str:
        app = self._lineage.index.runs[run].app
        port = self._catalog.ports[number] if number >= 0 else None
        pe = port.pe if port and port.pe else "(unknown)"
        relay = port is not None and port.role == ops.RELAY
        node: Node = {"kind": "steps", "app": app, "pe": pe, "relay": relay}
        if self._full:
            node |= {"id": f"step:{run_name(run)}/{rows.step[0]}", "run": run_name(run)}
        else:
            node["id"] = f"{'relay' if relay else 'pe'}:{app}/{pe}"
        self._nodes.setdefault(node["id"], node)
        self._steps[node["id"]][run].append(kept(rows.only("step")))
        return str(node["id"])

    def _describe(self, node: Node) -> None:
        name = node["id"]
        if name in self._offsets:
            offsets = distinct(np.concatenate(self._offsets.pop(name)))
            self.records[name] = (self._logs[name], offsets)
            ranges = next(ranges_in_pieces(offsets, MAX_SHOWN_RANGES + 1))
            memory.keep(len(ranges) * RANGE_BYTES)
            node |= {"count": len(offsets), "ranges": ranges[:MAX_SHOWN_RANGES].tolist()}
            if len(ranges) > MAX_SHOWN_RANGES:
                node["truncated"] = True
        elif name in self._steps:
            steps = self._steps[name].values()
            node["count"] = sum(count_distinct(parts, "step") for parts in steps)
            node["repeated"] = sum(map(_repeats, self._taken[name].values()))
        elif name in self._cells:
            cells = distinct(
                np.concatenate([distinct(edges.rows.cell) for edges in self._cells[name]])
            )
            shown = cells[cells != 0][:_SHOWN_KEYS].tolist()
            keys = sorted(self._key(self._cells[name], cell) for cell in shown)
            node |= {
                "count": int(np.count_nonzero(cells)),
                "keys": keys,
                "scanned": bool((cells == 0).any()),
            }
            if node["kind"] == "variables":
                node["variables"] = self._variables(self._cells[name], cells)
        elif name in self._calls:
            groups = self._calls[name]
            node["count"] = len(union(group.rows.cell for group in groups))
            node["targets"] = self._shown_targets(group for group in groups if group.is_shown)

    def _shown_targets(self, groups: Iterable[CallGroup]) -> list[str]:
        found: dict[int, str] = {}
        for group in groups:
            for seq, cell in group.rows.unique("cell")[:_SHOWN_KEYS].tuples("seq", "cell"):
                if cell not in found and len(found) < _SHOWN_KEYS:
                    found[cell] = Targets(self._lineage).text(group.run.id, seq, cell)
        return sorted(found.values())

    def _variables(self, accesses: list[Edges], cells: Ints) -> list[dict[str, Any]]:
        topologies = (self._lineage.index.runs[run].topology for run in {e.run for e in accesses})
        known = {v for each in topologies if each for pe in each.pes for v in pe.variables}
        used = (v for v in known if cell_ids([v.id.encode()])[0, 0] in cells)
        places = sorted({(v.file, v.line, v.name) for v in used})
        return [{"name": name, "file": file, "line": line} for file, line, name in places]

    def _key(self, accesses: list[Edges], cell: int) -> str:
        index = self._lineage.index
        for run, rows, _ in accesses:
            at = int(np.argmax(rows.cell == cell))
            if rows.cell[at] == cell and (
                key := index.key_of(index.runs[run], int(rows.seq[at]), cell)
            ):
                return key_text(key)
        return "?"


def _repeats(by_run: dict[int, list[Rows]]) -> int:
    """How many steps took a record that another of them had taken already."""
    every = [part for parts in by_run.values() for part in parts]
    if count_distinct(every, "offset") == (count := sum(map(len, every))):
        return 0
    memory.use(64 * count)
    offsets = []
    for parts in by_run.values():
        rows = Rows.join(parts).sorted_by("offset")
        if not firsts(rows.offset).all():
            rows = rows.sorted_by("step").sorted_by("offset")
            rows = rows[firsts(rows.offset) | firsts(rows.step)]
        offsets.append(rows.offset)
    taken = np.concatenate(offsets)
    return len(taken) - len(distinct(taken))
