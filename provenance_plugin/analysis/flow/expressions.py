"""The taint of each kind of expression."""

import ast
from collections.abc import Callable

from provenance_plugin.analysis import source
from provenance_plugin.analysis.flow import (
    calls,
    clients,
    framework,
    heap,
    inlining,
    loops,
    names,
    tables,
)
from provenance_plugin.analysis.flow.reading import CALL_RANK, Block, Reading
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    ANY_FIELD,
    NOTHING,
    Value,
    joined,
    value_of,
)
from provenance_plugin.analysis.kinds import Kind

# With these operators, only arrays and sets give something that can be changed.
_NUMERIC = (ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.LShift, ast.RShift)
_GROWS = "looks a key up in what may be a defaultdict"


def evaluate(at: Reading, node: ast.expr | None, *, is_consumed: bool = False) -> Value:
    """An iterator that `is_consumed` runs to its end, or is dropped, within the expression."""
    at.spend()
    match node:
        case None | ast.Constant():
            return NOTHING
        case ast.Name():
            return names.load(at, node, node.id)
        case ast.Attribute():
            return attribute(at, node, evaluate(at, node.value), node.attr)
        case ast.Subscript():
            return item(at, node, evaluate(at, node.value), evaluate(at, node.slice))
        case ast.Call():
            return calls.evaluate(at, node, is_consumed=is_consumed)
        case ast.Await(value=ast.Call()):
            return evaluate(at, node.value)
        case ast.Await():
            return used(at, node, evaluate(at, node.value))
        case ast.BinOp():
            return combined(at, node, evaluate(at, node.left) | evaluate(at, node.right))
        case ast.UnaryOp():
            operand = used(at, node, evaluate(at, node.operand))
            is_test = isinstance(node.op, ast.Not)
            return Value(operand.taint) if is_test else heap.holding(at, node, Kind.DATA, operand)
        case ast.Compare():
            return _compare(at, node, evaluate(at, node.left), 0)
        case ast.BoolOp():
            return _short_circuit(at, node.values)
        case ast.IfExp():
            return _choice(at, node)
        case ast.NamedExpr():
            names.bind(at, node, node.target.id, value := evaluate(at, node.value))
            return value
        case ast.List() | ast.Set() | ast.Tuple():
            return _sequence(at, node)
        case ast.Dict():
            return _dictionary(at, node)
        case ast.Starred():
            return items(at, node, evaluate(at, node.value, is_consumed=True))
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(at, node)
        case ast.GeneratorExp() if is_consumed:
            return _comprehension(at, node)
        case ast.Lambda():
            return inlining.define(at, node)
        case ast.Yield():
            return _yield(at, node)
        case ast.JoinedStr() | ast.FormattedValue() | ast.Slice():
            parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
            return Value(used(at, node, joined(evaluate(at, part) for part in parts)).taint)
    what = "a generator" if isinstance(node, ast.GeneratorExp) else f"a {type(node).__name__}"
    return calls.unread(at, node, NOTHING, f"has {what}, which may run at any time", for_good=True)


def used(at: Reading, node: ast.AST, value: Value) -> Value:
    """All of a value, for an operation that may look at any part of it, and may fail."""
    value = heap.whole(at, node, value)
    value = value | tables.scan(at, node, value) | clients.touch(at, node, value)
    for root in value.roots:
        if root.kind is Kind.ITERATOR:
            heap.store(at, node, value_of(root), ANY_DEPTH, Value(value.taint))
    at.may_raise(value.taint)
    return value


def test(at: Reading, node: ast.expr) -> int:
    return used(at, node, evaluate(at, node)).taint


def combined(at: Reading, node: ast.BinOp | ast.AugAssign, operands: Value) -> Value:
    operands = used(at, node, operands)
    if not operands.places:
        return operands
    held = Value(operands.taint) if isinstance(node.op, _NUMERIC) else operands
    return heap.holding(at, node, Kind.DATA, held)


def attribute(at: Reading, node: ast.AST, owner: Value, name: str) -> Value:
    name = at.frame.mangled(name)
    special, rest = framework.split(owner)
    found = joined(framework.attribute(at, node, root, name) for root in special)
    if name in ("__dict__", "__class__"):
        found |= heap.whole(at, node, rest) | value_of(at.make(node, Kind.BOUND))
    found |= clients.parts(rest, heap.load(at, node, rest, f".{name}"))
    found |= clients.touch(at, node, rest)
    if calls.may_be_method(at, rest, name):
        found |= heap.holding(at, node, Kind.BOUND, heap.whole(at, node, rest))
    at.may_raise(found.taint)
    return found


def item(at: Reading, node: ast.Subscript, owner: Value, key: Value) -> Value:
    key_taint = used(at, node, key).taint
    found, rest = tables.item(at, node, owner, key_taint)
    if rest.places or not owner.places:
        field = heap.item_field(node.slice, rest)
        value = heap.load(at, node, rest, field) | clients.touch(at, node, rest.tainted(key_taint))
        if isinstance(node.slice, ast.Slice | ast.Tuple):  # a copy, or an array's view
            views = frozenset(place for place in rest.places if not place[0].has_fields)
            value = heap.holding(at, node, Kind.DATA, value) | Value(0, views)
        grows = frozenset(place for place in rest.places if tables.may_grow(at, place[0]))
        heap.store(at, node, Value(0, grows), ANY_FIELD, Value(key_taint), doubt=_GROWS)
        found |= value.tainted(key_taint)
        at.may_raise(found.taint)
    return found


def items(at: Reading, node: ast.AST, iterable: Value) -> Value:
    """Any one of them. Its taint also decides how many there are."""
    lazy = frozenset(place for place in iterable.places if not place[0].has_fields)
    found = heap.load(at, node, iterable, ANY_FIELD) | used(at, node, Value(0, lazy))
    at.may_raise(found.taint)
    return tables.split(found)[1] if tables.are_tables(iterable) else found


def _compare(at: Reading, node: ast.Compare, left: Value, position: int) -> Value:
    right, operator = evaluate(at, node.comparators[position]), node.ops[position]
    if isinstance(operator, ast.Is | ast.IsNot):
        result = Value(left.taint | right.taint)
    elif isinstance(operator, ast.In | ast.NotIn) and tables.are_tables(right):
        result = Value(tables.contains(at, node, right, used(at, node, left).taint))
    else:
        operands = used(at, node, left | right)
        result = heap.holding(at, node, Kind.DATA, Value(operands.taint))  # perhaps an array
    if position + 1 < len(node.ops):
        result |= _perhaps(at, result.taint, lambda: _compare(at, node, right, position + 1))
    return result


def _perhaps(at: Reading, decided_by: int, run: Callable[[], Value]) -> Value:
    skipped = at.state.copy()
    with at.deciding(decided_by):
        value = run()
    at.state = at.state.join(skipped)
    return value.tainted(decided_by)


def _short_circuit(at: Reading, operands: list[ast.expr]) -> Value:
    first = evaluate(at, operands[0])
    if len(operands) == 1:
        return first
    decided_by = used(at, operands[0], first).taint
    return first | _perhaps(at, decided_by, lambda: _short_circuit(at, operands[1:]))


def _choice(at: Reading, node: ast.IfExp) -> Value:
    decided_by = test(at, node.test)
    before = at.state.copy()
    with at.deciding(decided_by):
        first = evaluate(at, node.body)
        after, at.state = at.state, before
        second = evaluate(at, node.orelse)
    at.state = at.state.join(after)
    return (first | second).tainted(decided_by)


def _sequence(at: Reading, node: ast.List | ast.Set | ast.Tuple) -> Value:
    values = [evaluate(at, part) for part in node.elts]
    if isinstance(node, ast.Set):
        values = [used(at, node, value) for value in values]
    if isinstance(node, ast.Tuple) and not any(isinstance(p, ast.Starred) for p in node.elts):
        fields = [(f"#{position}", value) for position, value in enumerate(values)]
        return heap.with_fields(at, node, Kind.FROZEN, fields)
    return heap.with_fields(at, node, Kind.CONTAINER, [(ANY_FIELD, joined(values))])


def _dictionary(at: Reading, node: ast.Dict) -> Value:
    fields = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            fields.append((ANY_FIELD, items(at, node, evaluate(at, value))))
        else:
            held = used(at, node, evaluate(at, key)) | evaluate(at, value)
            fields.append((heap.item_field(key), held))
    return heap.with_fields(at, node, Kind.CONTAINER, fields)


def _comprehension(at: Reading, node: source.Comprehension) -> Value:
    first = evaluate(at, node.generators[0].iter)
    made = heap.with_fields(at, node, Kind.CONTAINER, [])
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    consumer = at.once((node, "consumer"), Block())

    def run(depth: int) -> None:
        if depth == len(node.generators):
            value = joined(evaluate(at, part) for part in parts)
            if not isinstance(node, ast.ListComp):
                value = used(at, node, value)
            heap.store(at, node, made, ANY_FIELD, value)
            if isinstance(node, ast.GeneratorExp):  # `any`, for one, stops at an item
                at.guard(consumer, value.taint)
            return
        clause = node.generators[depth]
        iterable = evaluate(at, clause.iter) if depth else first
        framework.check_streams(at, clause.iter, iterable)

        def passing(conditions: list[ast.expr]) -> Value:
            if conditions:
                return _perhaps(at, test(at, conditions[0]), lambda: passing(conditions[1:]))
            run(depth + 1)
            return NOTHING

        loops.over(at, clause.iter, iterable, clause.target, lambda: passing(clause.ifs))

    bound = source.bound([clause.target for clause in node.generators])
    at.frame.comprehensions.append((node, bound))
    with at.opening(consumer):
        run(0)
    at.frame.comprehensions.pop()
    return made


def _yield(at: Reading, node: ast.Yield) -> Value:
    """Faust gives the value to the agent's sinks, and to whoever asked."""
    value = used(at, node, evaluate(at, node.value))
    at.effect(at.yielded, value.taint, CALL_RANK)
    if at.has_sinks:
        at.give_up(node, "has a function as its sink")
    return NOTHING


def changed_in_place(at: Reading, node: ast.AugAssign, target: Value, operand: Value) -> Value:
    """The result of `+=` and its like, which changes a list and replaces a number."""
    operand = used(at, node, operand)
    tables.changed(at, node.target, target, operand.taint)
    doubt = "may change a list or an array in place"
    heap.store(at, node, Value(0, target.places), ANY_FIELD, operand, doubt=doubt)
    return combined(at, node, target | operand) | Value(0, target.places)
