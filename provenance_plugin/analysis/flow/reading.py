"""One reading of a PE's code: where it has got to, and the reads and effects that it has met."""

import ast
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from provenance_plugin.analysis.flow.state import State
from provenance_plugin.analysis.flow.values import (
    FIRST_LABEL,
    MOST_LABELS,
    NOTHING,
    VARIABLES,
    Root,
    Value,
    aged,
    doubted,
)
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.source import Scope
from provenance_plugin.formats.topology import Site

if TYPE_CHECKING:
    from provenance_plugin.analysis.flow.live import LiveObjects

WORK_LIMIT = 40_000
# How likely a place is to read, or to have an effect. Below these it is only possible.
CALL_RANK, TABLE_RANK = 2, 3

Span = tuple[str, int | None, int | None, int | None, int | None]  # a file, and Python's positions


class TooLongError(Exception):
    """The work limit was reached."""


@dataclass(eq=False)
class Access:
    """A place in the code, by way of one chain of calls, that may read or have an effect."""

    spans: set[Span]
    caller: "Access | None"
    label: int = 0
    rank: int = 0
    effect_rank: int = 0
    feeds_itself: bool = False  # its read may come before its effect
    is_trigger: bool = False  # the head of a stream loop
    reads_one_cell: bool = True
    is_unread: bool = False  # code that was not read may run here, or may be started
    is_effect: bool = False
    uses: int = 0
    seen: int = 0
    # What may hold the value that it stores or hands out, and so may change that in place.
    holders: set[Root] = field(default_factory=set)


@dataclass(eq=False)
class Block:
    """A function, a loop, a turn of one, or a `try`, with the states in which it is left early."""

    left: State | None = None
    value: Value = NOTHING  # returned or raised
    exits: int = 0
    is_open: bool = False


@dataclass(eq=False)
class Frame:
    scope: Scope
    file: str
    names: dict[str, Any]  # its globals
    cells: dict[str, Any]  # of a function that exists at start-up
    parent: "Frame | None"  # of one that is defined as the code runs
    caller: Access | None
    class_name: str  # of the class that it is defined in, if any
    body: Block = field(default_factory=Block)
    loops: list[tuple[Block, Block]] = field(default_factory=list)  # each with its turn
    comprehensions: list[tuple[ast.AST, set[str]]] = field(default_factory=list)

    def mangled(self, name: str) -> str:
        is_private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name.lstrip('_')}{name}" if is_private else name


class Reading:
    def __init__(self, live: "LiveObjects", *, has_variables: bool) -> None:
        self.live, self.has_variables = live, has_variables
        self.state = State(seen=VARIABLES * has_variables)
        self.frames: list[Frame] = []
        self.trying: list[Block] = []
        self.accesses: dict[Hashable, Access] = {}
        self.yielded = Access(set(), None)
        self.has_sinks = False  # that are functions
        # All that lasts between steps and that the app changes, as if it were one object.
        self.shared = Root(Kind.SCOPE)
        self.event = Root(Kind.DATA, has_fields=live.has_plain_events, is_of_step=True)
        self.trigger = 0  # the taint of what decides that there is a step, and with what event
        self.private: dict[
            tuple[object, str], str
        ] = {}  # variables that may be overwritten: their ids
        self.overwritten: Value | None = None  # what they hold after a step
        self.step_loops: set[ast.AST] = set()
        self.is_plain_loop = True  # it takes each event, one at a time
        self.is_in_step = False
        self.is_unsure_for_good = False
        self.has_given_up = self.is_recursive = False
        self.changes_lasting = False  # an object that was there before the first step
        self.changed_tables: set[Root] = set()  # in place, by any PE
        self.entry: Root | None = None
        self.unsure: dict[Site, int] = {}  # with the taint that each put in doubt
        self.views: dict[Root, Root] = {}  # by table
        self.changes: dict[Root, Value] = {}  # all that is ever put in each
        self.stored: dict[Root, set[Root]] = {}  # by table
        # Since the turn of the innermost loop began:
        self.labels_met = 0
        self.roots_made: set[Root] = set()
        self._condition = self._work = 0
        self._labels = FIRST_LABEL
        self._memo: dict[Hashable, Any] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def control(self) -> int:
        """The taint of all that decides whether the code at hand runs."""
        taint = self._condition
        for block, guard in self.state.guards.items():
            taint |= guard * block.is_open
        return taint

    @contextmanager
    def deciding(self, taint: int) -> Iterator[None]:
        before, self._condition = self._condition, self._condition | taint
        yield
        self._condition = before

    @contextmanager
    def opening(self, block: Block) -> Iterator[None]:
        """Its guard counts only within."""
        self.state.guards.pop(block, None)
        block.is_open = True
        yield
        block.is_open = False
        self.state.guards.pop(block, None)

    def guard(self, block: Block, taint: int = 0) -> None:
        self.state.guards[block] = self.control | taint

    def may_raise(self, taint: int) -> None:
        """That the step might have failed is no cause, so this matters only in a `try`."""
        for block in self.trying:
            self.guard(block, taint)

    def note_for_handlers(self) -> None:
        for block in self.trying:
            block.left = self.state.join(block.left)

    def leave(self, block: Block) -> None:
        self.guard(block)
        self.note_for_handlers()
        block.left, block.exits = self.state.join(block.left), block.exits + 1
        self.state.is_reached = False

    def spend(self) -> None:
        self._work += 1
        if self._work > WORK_LIMIT:
            raise TooLongError

    def once(self, key: Hashable, made: Any) -> Any:
        """The same object in each pass over the code, so that passes can be compared."""
        return self._memo.setdefault((self.frames[-1] if self.frames else None, key), made)

    def make(
        self, node: ast.AST, kind: Kind, detail: Hashable = None, *, has_fields: bool = False
    ) -> Root:
        made = Root(kind, has_fields=has_fields, detail=detail, is_of_step=self.is_in_step)
        root: Root = self.once((node, kind, detail), made)
        self.roots_made.add(root)
        return root

    def access(self, node: ast.AST) -> Access:
        frame = self.frame
        if (key := (frame.caller, node)) not in self.accesses:
            self.accesses[key] = Access(_spans(frame, node), frame.caller)
        return self.accesses[key]

    def read(self, node: ast.AST, rank: int, *, of_one_cell: bool = False) -> int:
        """Gives the taint of what is read here."""
        access = self.access(node)
        if not access.label:
            if self._labels == MOST_LABELS:
                raise TooLongError
            access.label, self._labels = 1 << 3 * self._labels, self._labels + 1
        access.rank = max(access.rank, rank)
        access.reads_one_cell &= of_one_cell
        self.state.seen |= access.label
        self.labels_met |= access.label
        return access.label

    def effect(self, where: ast.AST | Access, taint: int, rank: int) -> Access:
        access = where if isinstance(where, Access) else self.access(where)
        access.is_effect, access.effect_rank = True, max(access.effect_rank, rank)
        access.uses |= taint | self.control
        access.seen |= self.state.seen
        if self.state.is_unsure:
            access.uses |= aged(doubted(self.state.seen))
        self.may_raise(taint)
        return access

    def doubt(self, node: ast.AST, reason: str, taint: int = -1) -> None:
        """Notes why an answer may not be exact, in words that follow the PE's name."""
        file = self.live.world.relative(self.frame.file)
        site = Site(reason, file, getattr(node, "lineno", 0))
        self.unsure[site] = self.unsure.get(site, 0) | taint

    def give_up(self, node: ast.AST, reason: str, *, for_good: bool = False) -> None:
        """Each later effect of the step may depend on every read. So may those of later steps."""
        self.doubt(node, reason)
        self.state.is_unsure = self.has_given_up = True
        self.is_unsure_for_good |= for_good


def _spans(frame: Frame, node: Any) -> set[Span]:
    """The positions that Python may give to the instructions that carry it out."""
    parents = frame.scope.parents
    nodes = [node]
    if isinstance(parents.get(node), ast.Await):
        nodes.append(parents[node])
    match parents.get(nodes[-1]):
        case ast.AugAssign(target=part) | ast.For(iter=part) | ast.AsyncFor(iter=part):
            nodes += [parents[part]] * (part is nodes[-1])
        case ast.withitem(context_expr=part) | ast.comprehension(iter=part):
            nodes += [parents[parents[part]]] * (part is nodes[-1])
    spans: set[Span] = set()
    for each in nodes:
        end = each.end_lineno, each.end_col_offset
        spans.add((frame.file, each.lineno, end[0], each.col_offset, end[1]))
        name = each.func if isinstance(each, ast.Call) else each
        if isinstance(name, ast.Attribute) and name.end_lineno != each.lineno:
            start = (name.end_col_offset or 0) - len(name.attr)
            spans.add((frame.file, name.end_lineno, end[0], start, end[1]))
    return spans
