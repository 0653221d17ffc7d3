"""Loops, each of which is read until another turn teaches nothing new."""

import ast
from collections.abc import Callable, Hashable
from functools import partial

from provenance_plugin.analysis.flow import expressions, heap, statements
from provenance_plugin.analysis.flow.reading import Block, Reading
from provenance_plugin.analysis.flow.state import State
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    IN_STEP,
    NOTHING,
    UNBOUND,
    VARIABLES,
    Root,
    Value,
    aged,
    has,
    joined,
    value_of,
)
from provenance_plugin.analysis.kinds import Kind

_Run = Callable[[], object]


def repeat(
    at: Reading, key: Hashable, head: Callable[[], int], body: _Run, orelse: _Run = int
) -> None:
    """`head` begins each turn, and gives the taint of what decides whether there is one."""
    loop, turn = at.once((key, "loop"), Block()), at.once((key, "turn"), Block())
    outer_labels, outer_roots = at.labels_met, at.roots_made
    at.labels_met, at.roots_made, loop.left = 0, set(), None
    start, ended = at.state, None
    with at.opening(loop):
        while True:
            at.state = start.copy()
            at.guard(loop, head())
            ended = at.state.join(ended)
            _turn(at, loop, turn, body)
            older = {root: root.older for root in at.roots_made}
            again = at.state.mapped(partial(aged, labels=at.labels_met), partial(_renamed, older))
            if (again := start.join(again)) == start:
                break
            start = again
        at.labels_met, at.roots_made = at.labels_met | outer_labels, at.roots_made | outer_roots
        at.state = ended
        orelse()
        at.state = at.state.join(loop.left)


def _renamed(names: dict[Root, Root], root: Root) -> Root:
    return names.get(root, root)


def _turn(at: Reading, loop: Block, turn: Block, body: _Run) -> None:
    turn.left = None
    at.frame.loops.append((loop, turn))
    with at.opening(turn):
        body()
        at.state = at.state.join(turn.left)
    at.frame.loops.pop()


def over(
    at: Reading, node: ast.expr, iterable: Value, target: ast.expr, body: _Run, orelse: _Run = int
) -> None:
    """`node` is the iterable's."""
    # What is left of an iterator depends on how the loop ends.
    lazy = [
        root for root in iterable.roots if root.kind in (Kind.ITERATOR, Kind.UNKNOWN, Kind.SCOPE)
    ]

    def turn() -> None:
        statements.assign(at, target, expressions.items(at, node, iterable))
        body()

    repeat(at, (node, "for"), lambda: expressions.items(at, node, iterable).taint, turn, orelse)
    loop: Block = at.once(((node, "for"), "loop"), Block())
    for left in filter(None, (loop.left, at.frame.body.left)):
        ending = joined(Value(guard) for guard in left.guards.values())
        heap.store(at, node, joined(map(value_of, lazy)), ANY_DEPTH, ending)


def over_stream(at: Reading, node: ast.AsyncFor) -> None:
    """Each turn is a step of its own, to which only variables carry anything."""
    if at.is_in_step:
        at.give_up(node, "has one stream loop inside another", for_good=True)
    at.step_loops.add(node)
    at.is_plain_loop &= not (at.trying or at.frame.loops or at.frame.caller)
    at.access(node.iter).is_trigger = True
    loop, turn = at.once((node, "loop"), Block()), at.once((node, "turn"), Block())
    was_in_step, at.is_in_step, loop.left = at.is_in_step, True, None
    start = _between_steps(at, at.state)

    def step() -> None:
        statements.assign(at, node.target, value_of(at.event))
        statements.run(at, node.body)

    with at.opening(loop):
        while True:
            at.state = start.copy()
            for key in at.private:
                at.state.names[key] = start.names.get(key, NOTHING) | heap.shared(at, node)
            at.guard(loop, IN_STEP | at.trigger)
            _turn(at, loop, turn, step)
            kept = joined(at.state.names.get(key, Value(VARIABLES)) for key in at.private)
            at.overwritten = heap.whole(at, node, kept)
            if (again := start.join(_between_steps(at, at.state))) == start:
                break
            start = again
        at.is_plain_loop &= loop.left is None and at.frame.body.left is None
        at.state = at.state.join(start).join(loop.left)
        statements.run(at, node.orelse)
    at.is_in_step = was_in_step


def _between_steps(at: Reading, state: State) -> State:
    def carried(taint: int) -> int:
        return taint & UNBOUND | VARIABLES * (has(taint, IN_STEP) or has(taint, VARIABLES))

    def lasting(root: Root) -> Root:
        is_kept = not root.is_of_step or root.kind in (Kind.FUNCTION, Kind.HARMLESS)
        return root if is_kept else at.shared

    state = state.mapped(carried, lasting)
    # What is in a table or a variable by then is read from there like any other value.
    state.heap = {
        root: entries
        for root, entries in state.heap.items()
        if not root.is_live and root is not at.shared and root.kind is not Kind.MEMBER
    }
    state.guards, state.seen = {}, VARIABLES * at.has_variables
    state.is_unsure = at.is_unsure_for_good
    return state
