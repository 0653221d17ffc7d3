"""Finds which cell a query means, among the keys that the journal has for a table."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json, key_names
from provenance_plugin.formats.key_names import Window, key_text
from provenance_plugin.formats.times import iso_time
from provenance_plugin.formats.topology import Table
from provenance_plugin.formats.values import likeness
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import NEVER, Ints, distinct, ints
from provenance_plugin.trace.lineage import Lineage

# A key whose spelling can be worked out is found however many there are. Others are searched for.
MAX_SEARCHED_KEYS = 100_000
_MAX_SEARCHED_ACCESSES = 5_000_000
_STRIDE = 200_000  # operations
# Faust ends a window this long before the next begins.
_WINDOW_MARGIN = 0.1
_GONE = "It was deleted, has expired, or had not been written yet."


class NamedCells(NamedTuple):
    cells: Ints  # one key's, as each kind of store spells it
    absence: str  # why the key may have no value


def named_cells(
    lineage: Lineage, app: str, table: Table, key: Any, time: float | None
) -> NamedCells:
    return _Search(lineage, app, table, key, time).run()


class _Search:
    def __init__(
        self, lineage: Lineage, app: str, table: Table, key: Any, time: float | None
    ) -> None:
        self._lineage, self._index, self._table, self._key = lineage, lineage.index, table, key
        self._time = time if table.window else None
        self._window = None if self._time is None else _window_at(table, self._time)
        self._shows_keys = lineage.context.shows_keys
        self._is_cut_short = False
        shards = self._index.catalog.shards
        runs = sorted(self._index.runs_by_app[app], key=lambda run: -run.appended_ms)
        self._stores = [
            (run, shard)
            for run in runs
            for shard in run.shards
            if shards[shard].table == table.name
        ]

    def run(self) -> NamedCells:
        levels = [_cells(level) for level in key_names.spellings(self._key, self._window)]
        if (number := key_names.cell_named(self._key)) is not None:
            levels.insert(1, ints([number]))
        # Faust rounds fractions of a second when it lists windows, but not for the current one.
        is_foreseen = self._time is None or all(span.is_integer() for span in self._table.window)
        if is_foreseen and (level := self._first_written(levels)) is not None:
            return NamedCells(levels[level], _GONE)
        if self._table.window and self._time is None:
            raise ProvenanceError(
                f"Table {self._table.name} has windows. Give a time within the one you mean."
            )
        keys = list(islice(self._journaled(), MAX_SEARCHED_KEYS))
        self._is_cut_short |= len(keys) == MAX_SEARCHED_KEYS
        alike = self._alike(keys)
        if matches := self._in_window(alike):
            return NamedCells(self._chosen(matches), _GONE)
        return NamedCells(levels[0], self._unknown(keys, alike))

    def _first_written(self, levels: list[Ints]) -> int | None:
        best, found = len(levels), None
        for run, shard in self._stores:
            self._lineage.pace()
            while best:
                cells = distinct(ints(cell for level in levels[:best] for cell in level))
                if not len(write := self._index.last_write(run, shard, cells, 0, NEVER)):
                    break
                best = next(n for n, level in enumerate(levels) if write.cell[0] in level)
                found = run, int(write.seq[0]), int(write.cell[0])
            if not best:
                return 0
        if found and (stored := self._index.key_of(*found)):
            self._say_taken_for(stored)
        return best if found else None

    def _journaled(self) -> Iterator[bytes]:
        """Each key once, the latest used first."""
        seen: set[int] = {0}  # which stands for a read of the whole table
        room = _MAX_SEARCHED_ACCESSES
        for run, shard in self._stores:
            for end in range(run.next_seq, run.floor, -_STRIDE):
                self._lineage.pace()
                if room <= 0:
                    self._is_cut_short = True
                    return
                rows = self._index.accesses(run, shard, None, max(end - _STRIDE, run.floor), end)
                room -= len(rows)
                for cell, seq in rows.unique("cell").sorted_by("seq")[::-1].tuples("cell", "seq"):
                    if cell not in seen:
                        seen.add(cell)
                        if (key := self._index.key_of(run, seq, cell)) is not None:
                            yield key

    def _alike(self, keys: list[bytes]) -> dict[bytes, Window | None]:
        wanted, found = likeness(self._key), {}
        for stored in keys:
            self._lineage.pace()
            shown, window = key_names.shown_key(stored, is_windowed=bool(self._table.window))
            is_string = stored.startswith(b'["' if window else b'"')
            is_object = isinstance(shown, str) and not is_string
            if likeness(shown) == wanted or (
                is_object and likeness(key_names.plain_data(shown)) == wanted
            ):
                found[stored] = window
        return found

    def _in_window(self, alike: dict[bytes, Window | None]) -> list[bytes]:
        """Where windows overlap, the last to begin."""
        if (time := self._time) is None:
            return list(alike)
        starts = {
            stored: window[0]
            for stored, window in alike.items()
            if window and window[0] <= time < window[1] + _WINDOW_MARGIN
        }
        return [stored for stored, start in starts.items() if start == max(starts.values())]

    def _chosen(self, matches: list[bytes]) -> Ints:
        by_text = defaultdict(list)
        for stored in matches:
            by_text[key_names.without_identity(key_text(stored))].append(stored)
        if len(by_text) > 1:
            listed = f": {', '.join(key_text(each[0]) for each in islice(by_text.values(), 5))}"
            raise ProvenanceError(
                f"{len(by_text):,} keys of table {self._table.name} are like {self._asked}"
                f"{listed if self._shows_keys else ''}. Give one exactly."
            )
        if len(matches) > 1:
            self._lineage.warn(
                f"{len(matches):,} cells of table {self._table.name} have keys that look like this "
                "one, since the memory store tells such objects apart by identity. "
                "This is the one that was written last."
            )
        else:
            self._say_taken_for(matches[0])
        return _cells(set(matches))

    def _say_taken_for(self, stored: bytes) -> None:
        shown, window = key_names.shown_key(stored, is_windowed=self._time is not None)
        if self._key not in (shown, key_text(stored)) or window not in (None, self._window):
            taken = key_text(stored) if self._shows_keys else "the one that is most like it"
            self._lineage.warn(f"The key {self._asked} was taken to mean {taken}.")

    def _unknown(self, keys: list[bytes], alike: dict[bytes, Window | None]) -> str:
        if starts := {window[0] for window in alike.values() if window}:
            near = sorted(sorted(starts, key=lambda start: abs(start - (self._time or 0)))[:3])
            times = ", ".join(iso_time(round(start * 1000)) for start in near)
            return f"None of its windows holds that time. The nearest begin at {times}."
        absence = "No step has used it while capture was on."
        if self._index.horizon_ms is not None:
            absence = "No step has used it, or all that did have expired."
        if self._is_cut_short:
            absence = (
                f"No step has written it so, and none of the latest {len(keys):,} keys is like it."
            )
        if not self._shows_keys:
            return absence
        is_windowed = bool(self._table.window)
        texts = dict.fromkeys(key_names.own_text(key, is_windowed=is_windowed) for key in keys)
        return f"{absence} {key_names.offered(self._asked, texts)}".rstrip()

    @property
    def _asked(self) -> str:
        return exact_json.dumps(self._key, ensure_ascii=False)[:200]


def _cells(keys: set[bytes]) -> Ints:
    return distinct(cell_ids(sorted(keys))[:, 0])


def _window_at(table: Table, time: float) -> Window:
    """Faust's `current`. Its windows end on multiples of the step, and so need not begin on one."""
    size, step = table.window
    earliest = math.floor(time / step) * step - size + step
    start = float(earliest + step * math.floor((time - earliest) / step))
    return start, start + size - _WINDOW_MARGIN
