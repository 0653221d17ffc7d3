"""The index's state and parts in the local store.

Keys begin with a letter: v the format, j the progress, n a name, r a run, t its topology, h its
assignments and sessions, c a log's coverage, a the changelog offsets applied of one origin,
d a part, x a part that is no longer needed, q a page.
"""

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index.catalog import Catalog, Progress
from provenance_plugin.index.coverage import Coverage
from provenance_plugin.index.pages import Store
from provenance_plugin.index.parts import Part, Pieces
from provenance_plugin.index.runs import Run
from provenance_plugin.index.state import State

INDEX_VERSION = 6

Changes = dict[bytes, bytes | None]


def key(letter: bytes, number: int) -> bytes:
    return struct.pack(">cQ", letter, number)


def load_catalog(store: Store) -> Catalog:
    catalog = Catalog()
    for table, (names, restore) in enumerate(catalog.tables()):
        for _, data in store.items(b"n" + bytes([table])):
            names.id(restore(json.loads(data)))
    return catalog


def load(store: Store) -> tuple[State, list[tuple[Part, Pieces]]]:
    if (version := store.get(b"v")) != b"%d" % INDEX_VERSION:
        raise FormatError(f"The index has format {version!r}, not {INDEX_VERSION}.")
    state = State(load_catalog(store), Progress.from_json(json.loads(store.get(b"j") or b"")))
    for data in (json.loads(data) for _, data in store.items(b"r")):
        history = json.loads(store.get(key(b"h", data["id"])) or b"")
        run = state.runs[data["id"]] = Run.from_json(data, history)
        if topology := store.get(key(b"t", run.id)):
            state.topologies[run.id], run.topology = (
                topology,
                Topology.from_json(json.loads(topology)),
            )
    state.regroup()
    for name, data in store.items(b"c"):
        state.coverage[int.from_bytes(name[1:])] = Coverage.from_json(json.loads(data))
    for app, origin, rows in (json.loads(data) for _, data in store.items(b"a")):
        state.applied[app, origin] = {(topic, p): offset for topic, p, offset in rows}
    for name, data in store.items(b"x"):
        store.write(dict.fromkeys([name, *Part.from_bytes(data)[0].page_keys()]))
    return state, [Part.from_bytes(data) for _, data in store.items(b"d")]


def without_pages(store: Store) -> dict[bytes, bytes]:
    return {name: value for letter in b"vjnrthcad" for name, value in store.items(bytes([letter]))}


def restore(store: Store, items: Mapping[bytes, bytes], archive: str) -> None:
    """`items` are as `without_pages` gives them. Their archive may have had another address."""
    progress = _json(json.loads(items[b"j"]) | {"archive": archive})
    store.write({**dict.fromkeys(without_pages(store)), **items, b"j": progress})


class Saved:
    """What the store has of a state. Nothing in a shared state changes, so identity tells."""

    def __init__(self, state: State) -> None:
        self._things = {name: thing for name, thing, _ in _things(state)}
        self._names = [len(names.names) for names, _ in state.catalog.tables()]

    def changes(self, state: State) -> Changes:
        """What to write so that the store has this state, as it is then taken to."""
        changes: Changes = {b"v": b"%d" % INDEX_VERSION, b"j": _json(vars(state.progress))}
        saved, self._things = self._things, {}
        for name, thing, spell in _things(state):
            known, self._things[name] = saved.pop(name, None), thing
            if known is not thing and known != thing:
                changes[name] = thing if isinstance(thing, bytes) else _json(spell())
        for table, (names, _) in enumerate(state.catalog.tables()):
            count = len(names.names)
            for number in range(self._names[table], count):
                changes[struct.pack(">cBQ", b"n", table, number)] = _json(names[number])
            self._names[table] = count
        return changes | dict.fromkeys(saved)


def _things(state: State) -> Iterator[tuple[bytes, object, Callable[[], Any]]]:
    for run in state.runs.values():
        yield key(b"r", run.id), run, run.to_json
        yield key(b"h", run.id), (run.assignments, run.sessions), run.history_to_json
    for number, text in state.topologies.items():
        yield key(b"t", number), text, bytes
    for log, coverage in state.coverage.items():
        yield key(b"c", log), coverage, coverage.to_json
    for (app, origin), applied in state.applied.items():
        name = key(b"a", origin) + app.encode(errors="surrogatepass")
        yield name, applied, partial(_applied, app, origin, applied)


def _applied(app: str, origin: int, applied: dict[tuple[str, int], int]) -> list[Any]:
    return [app, origin, [[*name, offset] for name, offset in applied.items()]]


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def page_changes(part: Part, pages: dict[str, list[bytes]]) -> Changes:
    return dict(zip(part.page_keys(), (p for kind in part.pages for p in pages[kind]), strict=True))
