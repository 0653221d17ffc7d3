"""Brings an index of formats 1 to 5 to today's. If that is cut short, it goes on at the next start.

Format 5 only lacked supporting parts. The others kept each series in segments of its own, under the
letters s, g and p, and each batch's keys under k. Every segment becomes a part, and so do a run's
keys, some batches at a time.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np

from provenance_plugin.errors import FormatError
from provenance_plugin.index import headers, pages, saving
from provenance_plugin.index.catalog import Catalog, Progress
from provenance_plugin.index.chunks import Chunk
from provenance_plugin.index.columns import COLUMNS, SeriesName, cell_ids
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.coverage import Coverage, ranges_in
from provenance_plugin.index.ownership import Generations
from provenance_plugin.index.pages import Store
from provenance_plugin.index.parts import Pages, Part
from provenance_plugin.index.rows import NEVER, Ints, Rows, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.index.saving import Changes, Saved, key
from provenance_plugin.index.sorting import Table, table_of
from provenance_plugin.index.state import State

_TYPES = {1: "<u1", 2: "<u2", 4: "<u4", 8: "<i8"}
_BATCHES_A_PART = 2000


def migrate(store: Store) -> None:
    if (version := store.get(b"v")) == b"5":
        store.write({b"v": b"6"})
    if version not in (b"1", b"2", b"3", b"4"):
        return
    data = json.loads(store.get(b"j") or b"")
    data.pop("watermarks", None)
    names = {"journal_ids": [data.pop("journal_id")], "next_part": data.pop("next_segment")}
    state = State(saving.load_catalog(store), Progress.from_json(data | names))
    if version == b"1" and state.progress.unreadable:
        raise FormatError("The index skipped records of the journal that may be readable now.")
    for name, segment in (*store.items(b"g"), *store.items(b"s")):
        store.write(_from_segment(store, name, segment))
    contents = Contents(Pages(store))
    contents = contents.with_parts(Part.from_bytes(part) for _, part in store.items(b"d"))
    stored = [json.loads(run) for _, run in store.items(b"r")]
    numbers = iter(range(max([state.progress.next_part, *contents.parts]) + 1, NEVER))
    for run in stored:
        for changes in _from_keys(store, run, contents, numbers):
            store.write(changes)
    state.progress.next_part, saved = next(numbers), Saved(state)
    if version == b"1":
        state.runs = _runs_from_1(stored, state.progress, contents)
        state.coverage = _coverage_from_1(contents)
    for run in () if version == b"1" else stored:
        run["open_ports"] = _named(state.catalog, run.get("open_ports", {}))
        history = json.loads(store.get(key(b"h", run["id"])) or b"")
        state.runs[run["id"]] = Run.from_json(run, history)
    for migrated in state.runs.values():
        state.name_folders(migrated)
    store.write(saved.changes(state))


def _from_segment(store: Store, name: bytes, data: bytes) -> Changes:
    head, _, fences = data.partition(b"\n")
    number, (kind, *owners), _, positions = json.loads(head)
    keys = [struct.pack(">cQI", b"p", number, page) for page in range(len(fences) // 32)]
    changes: Changes = dict.fromkeys([name, *keys])
    if name.startswith(b"g") or kind == "effects":  # which repeated rows of "steps"
        return changes
    columns = np.hstack([_page(store.get(page) or b"", len(COLUMNS[kind])) for page in keys])
    table = Table(
        list(columns), np.arange(columns.shape[1]), np.zeros(1, np.int64), np.array([owners]).T
    )
    return changes | _part(number, kind, table, {p: last + 1 for p, last in positions})


def _page(data: bytes, columns: int) -> Ints:
    """A count, each column's base and width, and then the columns."""
    head = struct.Struct(f"<I{columns}q{columns}B")
    if len(data) < head.size:
        raise FormatError("A page of the index is missing.")
    count, *fields = head.unpack_from(data)
    table, at = np.repeat(np.array(fields[:columns])[:, None], count, axis=1), head.size
    for column, width in zip(table, fields[columns:], strict=True):
        if width:
            column += np.frombuffer(data, _TYPES[width], count, at)
            at += width * count
    return table


def _from_keys(
    store: Store, run: dict[str, Any], contents: Contents, numbers: Iterator[int]
) -> Iterator[Changes]:
    batches = contents.series(("batches", run["id"], 0)).between().tuples("first", "position")
    while group := list(islice(batches, _BATCHES_A_PART)):
        names = [struct.pack(">cQQ", b"k", run["id"], first) for first, _ in group]
        keys = list({text for name in names for text in _keys(store.get(name))})
        rows = Rows.of(cell=cell_ids(keys)[:, 0], seq=group[0][0], owner=run["id"])
        if table := table_of(Chunk({"keys": rows}, keys), "keys"):
            ends = {run["journal_partition"]: group[-1][1] + 1}
            yield dict.fromkeys(names) | _part(next(numbers), "keys", table, ends)


def _keys(data: bytes | None) -> list[bytes]:
    """A count, each key's length, and then the keys."""
    if data is None:
        return []
    start = 4 + int.from_bytes(data[:4], "little")
    return [data[a:b] for a, b in pairwise(accumulate(data[4:start], initial=start))]


def _part(number: int, kind: str, table: Table, ends: dict[int, int]) -> Changes:
    encoded = [pages.encode(kind, page) for page in table.pages()]
    part = Part(number, number, ends, 0, 0, {kind: len(encoded)}, sum(map(len, encoded)))
    changes = saving.page_changes(part, {kind: encoded})
    return changes | {key(b"d", number): part.to_bytes({kind: table.pieces})}


def _named(catalog: Catalog, open_ports: dict[str, int]) -> dict[str, list[Any]]:
    found = {}
    for step, number in open_ports.items():
        if number >= 0:
            _, pe, role, log = catalog.ports[number]
            topic, topic_id, partition = catalog.logs[log] if log >= 0 else ("", "", -1)
            found[step] = [pe, topic, partition, role, topic_id]
    return found


def _runs_from_1(
    stored: list[dict[str, Any]], progress: Progress, contents: Contents
) -> dict[int, Run]:
    """Format 1 kept a run's raw events, and no append time but those of batches with operations."""
    runs, timed = {}, []
    for data in stored:
        events = data.pop("events")
        for hole in data["holes"]:
            del hole["generations"]
        run = runs[data["id"]] = Run.from_json(data, {})
        batches = contents.series(("batches", run.id, 0))
        if len(kept := batches.between(low=progress.starts.get(run.journal_partition, 0))):
            run.clock_lead_ms = int(kept.time_ms[0] - kept.appended_ms[0])
            known_ms = progress.horizons.get(run.journal_partition, NEVER)
            progress.horizons[run.journal_partition] = min(known_ms, int(kept.appended_ms[0]))
        for event in events:
            before = batches.at_or_before(event["seq"] - 1).time_ms
            timed.append((int(max([run.started_ms, *before])), run, event))
    generations: dict[str, Generations] = {}
    for time_ms, run, event in sorted(timed, key=lambda entry: entry[0] - _lead(entry[1])):
        # These times are from before each event, so only one that is long past counts as over.
        run.after_ms, run.appended_ms = run.started_ms - _lead(run), time_ms - _lead(run)
        generations[run.app] = headers.take_event(run, generations.get(run.app, ()), event, time_ms)
    for run in runs.values():
        run.after_ms = run.appended_ms = run.latest_ms - _lead(run)
    return runs


def _coverage_from_1(contents: Contents) -> dict[int, Coverage]:
    found: dict[int, Coverage] = defaultdict(Coverage)
    names: list[SeriesName] = [name for name in contents.pieces if name[0] == "outputs"]
    for name in names:
        for part in contents.series(name).newest_first():
            found[name[1]] = found[name[1]].with_sends(ranges_in(distinct(part.between().offset)))
    return dict(found)


def _lead(run: Run) -> int:
    return 0 if run.clock_lead_ms == -NEVER else run.clock_lead_ms
