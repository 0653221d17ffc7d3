"""Runs the generated agents itself, with the set of source records beside every value.

A value has the records of the data that it came from, and of the conditions under which it was
made. A way that was not taken counts too: what it would have assigned or appended to, and all that
its early exit would have skipped, depend on the condition. This uses nothing of the product.
"""

import ast
import heapq
import operator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NONE = frozenset()
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Gt: operator.gt,
    ast.Lt: operator.lt,
}


class V(NamedTuple):
    value: Any
    causes: frozenset = NONE

    def plus(self, *causes):
        return V(self.value, self.causes.union(*causes))


@dataclass(eq=False)
class Box:
    """A list or a dict of V. Its own causes decided what is where."""

    items: Any
    causes: frozenset = NONE


@dataclass(eq=False)
class Table:
    default: Any
    cells: dict = field(default_factory=dict)


@dataclass(eq=False)
class Scope:
    """A function, a loop, a turn of one, or a `try`."""

    kind: str
    guard: frozenset = NONE


class ExitError(Exception):
    def __init__(self, kind, value=None):
        self.kind, self.value = kind, value


class RaisedError(Exception):
    """In the program."""


def deep(v):
    if not isinstance(v.value, Box):
        return v.causes
    items = v.value.items
    return v.causes.union(
        v.value.causes, *map(deep, items.values() if type(items) is dict else items)
    )


def plain(v):
    return [plain(item) for item in v.value.items] if isinstance(v.value, Box) else v.value


class Interpreter:
    def __init__(self, program):
        self.functions = {n.name: n for n in ast.parse(program.text).body if hasattr(n, "name")}
        self.tables = {"a": Table(int), "b": Table(None), "c": Table(lambda: Box([]))}
        self.globals = {getattr(program, name): V(table) for name, table in self.tables.items()}
        shared = program.variable == "shared"
        self.globals[f"g_{program.name}"] = V(Box([V(0)]) if shared else 0)
        self.loop = self.functions[program.name].body[-1]
        self.names, self.scopes, self.conditions, self.sent = {"kept": V(0)}, [], [], []

    def load(self, address, event):
        value = V(event["x"], frozenset([address]))
        value = V(Box([value]), value.causes) if event["table"] == "c" else value
        self.tables[event["table"]].cells[event["key"]] = value

    def step(self, address, event):
        trigger = frozenset([address])
        self.names["e"] = V(Box({name: V(x) for name, x in event.items()}), trigger)
        self.conditions = [trigger]
        self.turn(self.loop.body)

    # Control

    @property
    def control(self):
        return NONE.union(*self.conditions, *(scope.guard for scope in self.scopes))

    @contextmanager
    def within(self, kind):
        self.scopes.append(scope := Scope(kind))
        try:
            yield scope
        finally:
            self.scopes.pop()

    @contextmanager
    def under(self, causes):
        self.conditions.append(causes)
        try:
            yield
        finally:
            self.conditions.pop()

    def innermost(self, kind):
        return next((scope for scope in reversed(self.scopes) if scope.kind == kind), None)

    def may_fail(self, *causes):
        """Every `try` here catches everything, so only the innermost matters."""
        if scope := self.innermost("try"):
            scope.guard = self.control.union(*causes)

    def not_taken(self, body, causes):
        """Only what the code would surely have come to, which is its simple statements."""
        causes = causes | self.control
        for node in body:
            kind = {
                ast.Break: "loop",
                ast.Continue: "turn",
                ast.Return: "function",
                ast.Raise: "try",
            }
            if type(node) in kind:
                self.innermost(kind[type(node)]).guard |= causes
                return
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)])
                    | ast.AugAssign(target=ast.Name(id=name))
                ):
                    if name in self.home(name):
                        self.home(name)[name] = self.home(name)[name].plus(causes)
                case ast.Expr(
                    value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"))
                ):
                    self.names[name].value.causes |= causes
                    return
                case ast.If() | ast.For() | ast.While() | ast.Try() | ast.With():
                    return
            if isinstance(node, ast.Assign | ast.AugAssign) and self.rebinds_list(node):
                return

    def rebinds_list(self, node):
        return any(
            getattr(n, "id", "") in ("xs", "ys") and type(n.ctx) is ast.Store
            for n in ast.walk(node)
        )

    def turn(self, body):
        with self.within("turn"):
            try:
                self.run(body)
            except ExitError as leaving:
                if leaving.kind != "turn":
                    raise

    def run(self, body):
        for node in body:
            getattr(self, f"do_{type(node).__name__.lower()}")(node)

    # Statements

    def do_expr(self, node):
        self.value(node.value)

    def do_assign(self, node):
        [target] = node.targets
        if isinstance(target, ast.Tuple):
            for part, value in zip(target.elts, [*map(self.value, node.value.elts)], strict=True):
                self.assign(part, value)
        else:
            is_zero = isinstance(node.value, ast.Constant) and node.value.value == 0
            self.assign(target, self.value(node.value), is_zero)

    def do_augassign(self, node):
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            old, operand = self.item(owner, key), self.value(node.value)
            owner.value.cells[key.value] = V(old.value + operand.value).plus(
                old.causes, operand.causes, self.control
            )
            return
        old, operand = self.value(target), self.value(node.value)
        if isinstance(old.value, Box):
            self.change(old, *operand.value.items)
            self.assign(target, old)
        else:
            self.assign(target, V(old.value + operand.value, old.causes | operand.causes))

    def do_if(self, node):
        test = self.value(node.test)
        taken, other = (node.body, node.orelse) if test.value else (node.orelse, node.body)
        self.not_taken(other, test.causes)
        with self.under(test.causes):
            self.run(taken)

    def do_for(self, node):
        sequence = self.value(node.iter)
        items = iter(sequence.value.items)

        def head():
            item = next(items, None)
            causes = sequence.causes | sequence.value.causes
            with self.under(causes):
                if item is not None:
                    self.assign(node.target, item)
            return V(item is not None, causes)

        self.loop_while(node, head)

    def do_while(self, node):
        self.loop_while(node, lambda: self.value(node.test))

    def loop_while(self, node, head):
        with self.within("loop") as loop:
            try:
                while True:
                    test = head()
                    loop.guard |= test.causes
                    if not test.value:
                        break
                    self.turn(node.body)
            except ExitError as leaving:
                if leaving.kind != "loop":
                    raise
                return
            causes = loop.guard
        with self.under(causes):
            self.run(node.orelse)

    def leave(self, kind, value=None):
        self.innermost(kind).guard |= self.control
        raise ExitError(kind, value)

    def do_break(self, node):
        self.leave("loop")

    def do_continue(self, node):
        self.leave("turn")

    def do_return(self, node):
        self.leave("function", self.value(node.value).plus(self.control))

    def do_raise(self, node):
        self.may_fail()
        raise RaisedError

    def do_with(self, node):
        self.attempt(node.body, [], [])

    def do_try(self, node):
        try:
            self.attempt(node.body, node.handlers[0].body, node.orelse)
        finally:
            self.run(node.finalbody)

    def attempt(self, body, handler, orelse):
        with self.within("try") as scope:
            try:
                self.run(body)
                taken = orelse
            except RaisedError:
                taken = handler
        with self.under(scope.guard):
            self.run(taken)

    # Storage

    def home(self, name):
        return self.globals if name in self.globals else self.names

    def assign(self, target, value, is_zero=False):
        value = value.plus(self.control)
        if isinstance(target, ast.Name):
            self.home(target.id)[target.id] = value
            return
        owner, key = self.value(target.value), self.value(target.slice)
        value = value.plus(owner.causes, key.causes)
        if isinstance(owner.value, Box):
            owner.value.items[key.value] = value
        else:
            is_reset = is_zero and owner.value.default is int
            owner.value.cells[key.value] = V(0) if is_reset else value

    def change(self, target, *items):
        target.value.causes |= target.causes | self.control
        target.value.items += items

    def item(self, owner, key):
        holder, causes = owner.value, owner.causes | key.causes
        if isinstance(holder, Table):
            found = holder.cells.get(key.value) or (holder.default and V(holder.default()))
            if holder.default is None:
                self.may_fail(causes, found.causes if found else NONE)
        elif type(holder.items) is dict or (
            isinstance(key.value, int) and not key.causes and holder is self.shared
        ):
            found = holder.items[key.value]
        else:
            causes |= holder.causes
            self.may_fail(causes)
            found = holder.items[key.value] if key.value < len(holder.items) else None
        if found is None:
            raise RaisedError
        return found.plus(causes)

    @property
    def shared(self):
        return next(v.value for name, v in self.globals.items() if name.startswith("g_"))

    # Expressions

    def value(self, node):
        match node:
            case ast.Constant():
                return V(node.value)
            case ast.Name():
                return self.home(node.id)[node.id]
            case ast.Await():
                return self.value(node.value)
            case ast.Yield():
                return self.send(node.value)
            case ast.List():
                return V(Box([self.value(part) for part in node.elts]))
            case ast.Dict():
                return V(
                    Box(
                        {
                            k.value: self.value(v)
                            for k, v in zip(node.keys, node.values, strict=True)
                        }
                    )
                )
            case ast.Subscript(slice=ast.Slice()):
                whole = self.value(node.value)
                bounds = (
                    part and ast.literal_eval(part) for part in (node.slice.lower, node.slice.upper)
                )
                return V(Box(whole.value.items[slice(*bounds)], whole.value.causes), whole.causes)
            case ast.Subscript():
                return self.item(self.value(node.value), self.value(node.slice))
            case ast.Compare(ops=[ast.In()]):
                key = self.value(node.left)
                found = self.value(node.comparators[0]).value.cells.get(key.value)
                return V(found is not None, key.causes | (found.causes if found else NONE))
            case ast.Compare():
                return self.operate(node.ops[0], node.left, node.comparators[0])
            case ast.BinOp():
                return self.operate(node.op, node.left, node.right)
            case ast.BoolOp():
                first = self.value(node.values[0])
                if bool(first.value) == isinstance(node.op, ast.Or):
                    return first
                with self.under(first.causes):
                    return self.value(node.values[1]).plus(first.causes)
            case ast.IfExp():
                test = self.value(node.test)
                with self.under(test.causes):
                    return self.value(node.body if test.value else node.orelse).plus(test.causes)
            case ast.ListComp() | ast.GeneratorExp():
                return self.comprehension(node)
        return self.call(node)

    def operate(self, op, left, right):
        left, right = self.value(left), self.value(right)
        causes = left.causes | right.causes
        if isinstance(left.value, Box):
            return V(
                Box(left.value.items + right.value.items, left.value.causes | right.value.causes),
                causes,
            )
        if isinstance(op, ast.FloorDiv):
            self.may_fail(right.causes)
            if right.value == 0:
                raise RaisedError
        return V(_OPERATORS[type(op)](left.value, right.value), causes)

    def comprehension(self, node):
        [clause] = node.generators
        sequence = self.value(clause.iter)
        made = Box([], sequence.causes | sequence.value.causes)
        for item in list(sequence.value.items):
            self.names["i"] = item
            tests = [self.value(test) for test in clause.ifs]
            made.causes = made.causes.union(*(test.causes for test in tests))
            if all(test.value for test in tests):
                made.items.append(self.value(node.elt))
        return V(made)

    def send(self, node):
        value = self.value(node)
        self.sent.append((plain(value), deep(value) | self.control))
        return V(None)

    def call(self, node):
        name = getattr(node.func, "id", None) or node.func.attr
        if name == "send":
            return self.send(node.keywords[0].value)
        if name == "indirectly":
            return self.call_helper(node.args[0].id, [*map(self.value, node.args[1:])])
        if name in ("append", "get", "pop", "values"):
            return self.method(self.value(node.func.value), name, [*map(self.value, node.args)])
        given = [*map(self.value, node.args)]
        if name in self.functions:
            return self.call_helper(name, given)
        first = given[0]
        match name:
            case "range":
                return V(Box([V(n, first.causes) for n in range(first.value)]), first.causes)
            case "list":
                return V(Box([*first.value.items], first.value.causes), first.causes)
            case "len":
                return V(len(first.value.items), first.causes | first.value.causes)
            case "sum":
                return V(sum(plain(first)), deep(first))
            case "max" | "min":
                chosen = (max if name == "max" else min)(first.value, given[1].value)
                return V(chosen, first.causes | given[1].causes)
            case "heappush":
                values, causes = plain(first), deep(first) | given[1].causes | self.control
                heapq.heappush(values, given[1].value)
                first.value.items[:] = [V(value, causes) for value in values]
                first.value.causes |= first.causes | self.control
        return first  # of `first`, and of calls whose results are not used

    def method(self, owner, name, given):
        if name == "append":
            return self.change(owner, given[0])
        table = owner.value
        if name == "values":
            return V(Box([*table.cells.values()]))
        key = given[0]
        found = table.cells.pop(key.value, None) if name == "pop" else table.cells.get(key.value)
        return (found or given[1]).plus(key.causes)

    def call_helper(self, name, given):
        outer, self.names = self.names, dict(zip(("m", "n", "given"), given, strict=False))
        try:
            with self.within("function"):
                self.run(self.functions[name].body)
        except ExitError as leaving:
            return leaving.value
        finally:
            self.names = outer
