"""All that is known at one point of the code, over every way of getting there."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from provenance_plugin.analysis.flow.values import NOTHING, UNBOUND, Path, Place, Root, Value

_UNSET = Value(UNBOUND)


@dataclass
class State:
    names: dict[Hashable, Value] = field(default_factory=dict)
    # What may have been put at each path. An inner dict is replaced, and never changed.
    heap: dict[Root, dict[Path, Value]] = field(default_factory=dict)
    # By loop, function or `try`: the taint that decides whether the rest of it runs.
    guards: dict[Any, int] = field(default_factory=dict)
    seen: int = 0  # the labels of the reads that may have happened
    is_unsure: bool = False  # code has run that may have carried any of those anywhere
    is_reached: bool = True

    def copy(self) -> "State":
        return replace(self, names={**self.names}, heap={**self.heap}, guards={**self.guards})

    def join(self, other: "State | None") -> "State":
        """A way that has been left still says what decided that."""
        if other is None:
            return self.copy()
        guards = {
            scope: self.guards.get(scope, 0) | other.guards.get(scope, 0)
            for scope in self.guards.keys() | other.guards.keys()
        }
        if not (self.is_reached and other.is_reached):
            return replace((self if self.is_reached else other).copy(), guards=guards)
        names, heap = {}, {**self.heap}
        for name in self.names.keys() | other.names.keys():
            mine, theirs = self.names.get(name, _UNSET), other.names.get(name, _UNSET)
            names[name] = mine if mine is theirs else mine | theirs
        for root, entries in other.heap.items():
            heap[root] = _merged(heap.get(root, entries), entries)
        return State(names, heap, guards, self.seen | other.seen, self.is_unsure or other.is_unsure)

    def put(self, root: Root, path: Path, value: Value) -> None:
        self.heap[root] = _merged(self.heap.get(root, {}), {path: value})

    def mapped(self, taint: Callable[[int], int], root: Callable[[Root], Root]) -> "State":
        def place(old: Place) -> Place:
            return root(old[0]), old[1]

        def value(old: Value) -> Value:
            return Value(taint(old.taint), frozenset(map(place, old.places)))

        heap: dict[Root, dict[Path, Value]] = {}
        for owner, entries in self.heap.items():
            changed = {path: value(held) for path, held in entries.items()}
            heap[root(owner)] = _merged(heap.get(root(owner), changed), changed)
        return replace(
            self,
            names={name: value(held) for name, held in self.names.items()},
            heap=heap,
            guards={scope: taint(guard) for scope, guard in self.guards.items()},
            seen=taint(self.seen),
        )


def _merged(first: dict[Path, Value], second: dict[Path, Value]) -> dict[Path, Value]:
    if first is second:
        return first
    return first | {path: first.get(path, NOTHING) | held for path, held in second.items()}
