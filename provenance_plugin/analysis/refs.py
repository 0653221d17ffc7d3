"""The small records that the analysis passes about. world.py says how they fit together."""

import ast
import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from provenance_plugin.analysis import peek
from provenance_plugin.analysis.drivers import Reach
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.source import Scope
from provenance_plugin.formats.topology import Site, Variable

ITEMS = "[]"  # the field for a container's items, and for attributes whose name is not known

EVERY = "*"  # reading this field reads them all


class Spot(NamedTuple):
    file: str
    line: int


@dataclass(eq=False)
class Ref:
    kind: Kind
    key: str  # the same in every process
    name: str  # as the app's author would call it
    spot: Spot | None = None
    value: Any = peek.MISSING  # the object, if it exists at start-up
    cls: type | None = None
    born: "Context | None" = None  # None if it exists at start-up
    parent: "Ref | None" = None
    detail: Any = None
    client: Reach | None = None  # of a client, and of what one returned

    @property
    def is_live(self) -> bool:
        return self.value is not peek.MISSING


Refs = list[Ref]

HeapCell = tuple[Ref, str]


class Argument(list[Ref]):
    """Refs, with where they come from: the cursor at an expression, or the objects themselves."""

    def __init__(self, refs: Refs, origins: Iterable[Hashable]) -> None:
        super().__init__(refs)
        self.origins = tuple(origins)


class Made(list[Ref]):
    """What an assignment gives, if it only sets or clears a client."""


class TableUse(NamedTuple):
    """A read or a write of a table, in the function that makes it."""

    table: str
    function: ast.AST | None
    node: ast.AST
    stored: tuple[type, ...] = ()  # the classes of what it surely may store, other than scalars


@dataclass(eq=False)
class Observations:
    """What one reading of a root saw."""

    reads: dict[HeapCell, Spot] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    opaque: dict[str, Variable] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    code: set[str] = field(default_factory=set)
    constants: dict[HeapCell, Ref] = field(default_factory=dict)
    carried: list[tuple[Variable, HeapCell]] = field(default_factory=list)
    early_reads: list[Variable] = field(default_factory=list)
    writes: list[tuple[HeapCell, "Write"]] = field(default_factory=list)
    table_sites: dict[str, Site] = field(default_factory=dict)
    table_uses: set[TableUse] = field(default_factory=set)
    declared: dict[str, Site] = field(default_factory=dict)
    pure_calls: dict[str, Site] = field(default_factory=dict)
    trusted_lines: set[tuple[str, int]] = field(default_factory=set)  # the lines of those calls
    calls: dict[str, Site] = field(default_factory=dict)
    sinks: dict[str, Variable] = field(default_factory=dict)
    explained_lines: set[tuple[str, int]] = field(default_factory=set)  # where I/O is no surprise
    models: dict[Ref, Variable] = field(default_factory=dict)  # each is a gap if it is changed
    tested: set[Ref] = field(default_factory=set)  # clients whose being there decides something
    data_cells: set[HeapCell] = field(default_factory=set)  # those given more than a client
    catching: int = 0  # how many handlers that put a failure to use enclose the reading
    # listing.py fills these, and destinations.py reads them.
    addressees: set[Hashable] = field(default_factory=set)
    repartitions: set[tuple[Ref, Hashable]] = field(default_factory=set)
    rechained: dict[Ref, set[Hashable]] = field(default_factory=dict)
    resolved_sends: set[Hashable] = field(default_factory=set)
    unresolved_sends: set[Hashable] = field(default_factory=set)
    is_listed: bool = True
    hands_off: bool = False
    has_loop: bool = False
    class_count: int = -1
    is_stale: bool = False  # a cell that it looked in has gained a ref since
    done: set[Hashable] = field(default_factory=set)


@dataclass(eq=False)
class Root:
    """Where reading starts: a PE, or the rest of the app."""

    name: str
    is_agent: bool = False
    takes_data: bool = False  # as a page does, though it has no stream loop
    found: Observations = field(default_factory=Observations)


class Context(NamedTuple):
    root: Root
    steps: tuple[ast.AST, ...] = ()  # the stream loops that enclose this code
    outsider: str = ""  # what runs this code, if no step does
    cache: Ref | None = None  # the cached function that this code computes
    unseen: str = ""  # where this code runs, if no adapter can place its calls


class Write(NamedTuple):
    context: Context
    spot: Spot
    is_made: bool = False


@dataclass(eq=False)
class CallFrame:
    """The calls of one function from one place."""

    locals: Ref
    names: set[str]
    module: Ref
    file: str
    function: Ref | None = None
    scope: Scope | None = None
    parent: "CallFrame | None" = None
    class_name: str = ""
    # The origins of each parameter's arguments. None stands for one that is not known.
    passed: dict[str, set[Hashable]] = field(default_factory=dict)


@dataclass
class Arguments:
    positional: list[Refs] = field(default_factory=list)
    keywords: dict[str, Refs] = field(default_factory=dict)
    spread: Refs = field(default_factory=list)  # may land in any parameter
    has_spread: bool = False  # the call has * or **, perhaps of values that no ref stands for

    def after(self, first: Refs) -> "Arguments":
        return replace(self, positional=[Argument(first, first), *self.positional])

    def every(self) -> Refs:
        given = (*self.positional, *self.keywords.values(), self.spread)
        return unique(ref for refs in given for ref in refs)

    def at(self, index: int, keyword: str = "") -> Refs:
        if index < len(self.positional):
            return self.positional[index]
        return self.keywords.get(keyword, self.spread)


def unique(refs: Iterable[Ref]) -> Refs:
    return list(dict.fromkeys(refs))


def variable(key: str, name: str, spot: Spot, reason: str) -> Variable:
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:10]
    return Variable(digest, name, spot.file, spot.line, reason)
