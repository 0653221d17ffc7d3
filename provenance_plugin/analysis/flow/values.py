"""What the reading of a step's flow knows of a value: the reads behind it, and what it may be.

A taint is a set of labels, as the bits of an integer. Each place in the code that may read a cell
or make a call has a label, and each label has three bits: the value comes of that read, it may come
of it, and it may come of one in an earlier turn of a loop.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from provenance_plugin.analysis import peek
from provenance_plugin.analysis.kinds import Kind

MOST_LABELS = 600
EVERY_LABEL = sum(1 << 3 * label for label in range(MOST_LABELS))

# Labels of no read: all that a step assigns has the first, and a name that may be unset the second.
IN_STEP, UNBOUND, VARIABLES = 1, 1 << 3, 1 << 6
FIRST_LABEL = 3


def doubted(taint: int) -> int:
    return (taint & EVERY_LABEL) << 1 | taint & ~EVERY_LABEL


def aged(taint: int, labels: int = EVERY_LABEL) -> int:
    return taint | ((taint | taint >> 1) & labels) << 2


def has(taint: int, label: int) -> bool:
    return bool(taint & label * 7)


@dataclass(eq=False)
class Root:
    """One object that exists at start-up, or those that one place in the code has made."""

    kind: Kind
    thing: Any = peek.MISSING
    # A change to one of its fields leaves the others as they were.
    has_fields: bool = False
    detail: Any = None  # an instance's class, a value's table, a closure's code, a reply's library
    is_of_step: bool = False
    newer: "Root | None" = None

    @property
    def is_live(self) -> bool:
        return self.thing is not peek.MISSING

    @cached_property
    def older(self) -> "Root":
        """Those that the same place made in earlier turns of a loop."""
        return Root(self.kind, self.thing, self.has_fields, self.detail, self.is_of_step, self)


# A field is ".name", "[key" or "#position". These stand for any field, and any depth of them.
ANY_FIELD, ANY_DEPTH = "*", "**"
MOST_DEPTH = 3
Path = tuple[str, ...]
Place = tuple[Root, Path]


class Value(NamedTuple):
    """What is in its places may have more taint. A number or a text has no places."""

    taint: int = 0
    places: frozenset[Place] = frozenset()

    def __or__(self, other: "Value") -> "Value":
        return Value(self.taint | other.taint, self.places | other.places)

    def tainted(self, taint: int) -> "Value":
        return Value(self.taint | taint, self.places)

    @property
    def roots(self) -> set[Root]:
        return {root for root, _ in self.places}

    def has_kind(self, *kinds: Kind) -> bool:
        return any(root.kind in kinds for root, _ in self.places)


NOTHING = Value()


def value_of(root: Root, taint: int = 0) -> Value:
    return Value(taint, frozenset([(root, ())]))


def joined(values: Iterable[Value]) -> Value:
    total = NOTHING
    for value in values:
        total |= value
    return total


def may_overlap(first: Path, second: Path) -> bool:
    """Whether one may lead into the other. An item may be an attribute too, as in a DataFrame."""
    for one, other in zip(first, second, strict=False):
        if ANY_DEPTH in (one, other):
            break
        if one != other and one[0] == other[0]:
            return False
    return True
