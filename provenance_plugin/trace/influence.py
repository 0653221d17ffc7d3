"""The cells that a record reached, and whether each still depends on it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from provenance_plugin import memory
from provenance_plugin.formats import ops
from provenance_plugin.formats.key_names import shown_key
from provenance_plugin.index.ownership import may_be_running
from provenance_plugin.index.rows import Ints, Rows, union
from provenance_plugin.index.runs import Run, TopicPartition
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.lineage import Lineage

MAX_CELLS = 10_000
_CELL_BYTES = 800


class AffectedCell(NamedTuple):
    app: str
    table: str
    key: bytes | None  # None where lost steps may have written any key
    is_windowed: bool
    is_live: bool
    is_doubtful: bool

    def to_json(self, *, shows_key: bool) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "app": self.app,
            "table": self.table,
            "key": None,
            "live": self.is_live,
        }
        if self.key is not None and not shows_key:
            entry["withheld"] = True
        elif self.key is not None:
            entry["key"], window = shown_key(self.key, is_windowed=self.is_windowed)
            entry |= {"window": list(window)} if window else {}
        return entry | ({"doubtful": True} if self.is_doubtful else {})


class Influence:
    def __init__(self, lineage: Lineage, affected: Affected) -> None:
        self._lineage, self._index, self._affected = lineage, lineage.index, affected
        # By app, table and cell: a run and a seq at which to find its key.
        self._found: dict[tuple[str, str, int], tuple[Run, int]] = {}
        self._sure: set[tuple[str, str, int]] = set()
        self._partitions: dict[tuple[str, str, int], set[TopicPartition | None]] = defaultdict(set)
        self._live: set[tuple[str, str, int]] = set()
        self._unnamed = {name for name in affected.unnamed if name[1] != ops.VARIABLES}
        # Whether any cell, variable or store still holds its influence.
        self.is_held = bool(self._unnamed) or affected.is_in_unseen_variable
        for (run, shard), parts in affected.written.items():
            self._add_writes(self._index.runs[run], shard, parts)
        for (run, shard), left in affected.live.items():
            self._add_live(self._index.runs[run], shard, left)

    def cells(self) -> list[AffectedCell]:
        """The live ones first."""
        names = sorted(self._found, key=lambda name: (name not in self._live, self._found[name][1]))
        if len(names) > MAX_CELLS:
            self._lineage.warn(
                f"It reached {len(names):,} cells, and only {MAX_CELLS:,} are listed."
            )
        memory.keep(min(len(names), MAX_CELLS) * _CELL_BYTES)
        cells = [AffectedCell(app, table, None, False, True, True) for app, table in self._unnamed]
        # In the journal's order, since each batch has its own keys.
        for name in sorted(
            names[:MAX_CELLS], key=lambda n: (self._found[n][0].id, self._found[n][1])
        ):
            self._lineage.pace()
            (app, table, cell), (run, seq) = name, self._found[name]
            shape = run.topology.table(table) if run.topology else None
            key = self._index.key_of(run, seq, cell) or b"?"
            is_windowed = bool(shape and shape.window)
            cells.append(
                AffectedCell(
                    app, table, key, is_windowed, name in self._live, name not in self._sure
                )
            )
        return sorted(
            cells, key=lambda cell: (not cell.is_live, cell.app, cell.table, cell.key or b"")
        )

    def _add_writes(self, run: Run, shard: int, parts: list[Rows]) -> None:
        catalog = self._index.catalog
        app, table, _ = catalog.shards[shard]
        for rows in parts if table != ops.VARIABLES else ():
            self._lineage.pace()
            for port, part in rows.groups("port"):
                log = catalog.ports[port].log if port >= 0 else -1
                partition = (
                    (catalog.logs[log].topic, catalog.logs[log].partition) if log >= 0 else None
                )
                part = part.unique("cell")
                memory.use((len(self._found) + len(part)) * _CELL_BYTES)
                for cell, seq, is_doubtful in part.tuples("cell", "seq", "doubtful"):
                    self._found.setdefault(name := (app, table, cell), (run, seq))
                    self._partitions[name].add(partition)
                    if not is_doubtful:
                        self._sure.add(name)

    def _add_live(self, run: Run, shard: int, left: list[Ints | None]) -> None:
        self._lineage.pace()
        app, table, number = self._index.catalog.shards[shard]
        self.is_held |= may_be_running(run, self._lineage.now_ms) and number < 0
        if table == ops.VARIABLES:
            return
        known = self._index.ownership(app).partitions
        # A memory store also keeps copies of the cells of partitions that others hold.
        own = [name for name in known if name[1] == number] if number >= 0 else known
        is_any_held = cache(lambda: self._holds(run, own))
        for cell in union(cells for cells in left if cells is not None).tolist():
            written = self._partitions.get(name := (app, table, cell))
            is_placed = number < 0 and written is not None and written <= known
            if self._holds(run, written or ()) if is_placed else is_any_held():
                self.is_held = True
                if name in self._found:
                    self._live.add(name)
                else:
                    self._unnamed.add((app, table))
        if any(cells is None for cells in left) and is_any_held():
            self._unnamed.add((app, table))
            self.is_held = True

    def _holds(self, run: Run, partitions: Iterable[TopicPartition | None]) -> bool:
        """Whether the run's store has any of them as it is now."""
        ownership = self._index.ownership(run.app)
        holders = (h for name in partitions if name for h in ownership.last_holders(name))
        return not run.assignments or any(holder.run == run.id for holder in holders)
