"""The predicate language. Text is parsed into closures over a fixed set of operations.

    either     = both {"or" both}
    both       = negation {"and" negation}
    negation   = "not" negation | "(" either ")" | comparison
    comparison = operand {("==" | "!=" | "<" | "<=" | ">" | ">=" | "in" | "not in") operand}
    operand    = literal | "[" literal, ... "]" | ("$" | name) {"." name | "[" integer "]"}

A missing field is null, and null is neither less nor greater than anything. Comparing unlike
things, such as text with a number, is `Undecidable` rather than false: it is a mistake in the rule
or the data, and false would hide it.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.exact_json import Number
from provenance_plugin.rules.elements import seconds
from provenance_plugin.rules.language.tokens import Token, Tokens

MAX_PREDICATE = 10_000

Getter = Callable[[Any], Any]
Test = Callable[[Any], bool]

_KEYWORDS = ("and", "or", "not", "in")
_HINTS = {"=": "Compare with '=='.", "&": "Write 'and'.", "|": "Write 'or'."}
_HINTS |= {"(": "A predicate cannot call functions.", "is": "Write '== null' or '!= null'."}


class Undecidable(Exception):  # noqa: N818
    """This value gives the rule no answer."""


class Field(NamedTuple):
    """A path into a value, and where a rule's text names it."""

    path: tuple[str | int, ...]
    text: str
    positions: tuple[int, ...]

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".") or "$"

    def get(self, value: Any, missing: Any = None) -> Any:
        for step in self.path:
            if isinstance(step, str):
                if not isinstance(value, dict) or step not in value:
                    return missing
            elif not isinstance(value, list) or not -len(value) <= step < len(value):
                return missing
            value = value[step]
        return value


@dataclass(frozen=True)
class Predicate:
    text: str
    test: Test = field(compare=False, repr=False)
    fields: tuple[Field, ...] = field(compare=False, repr=False)


def parse_predicate(text: str) -> Predicate:
    parser = _Parser(Tokens(text, "predicate", MAX_PREDICATE))
    test = parser.either()
    parser.finish("a comparison, 'and' or 'or'")
    return Predicate(text, test, tuple(parser.fields))


def parse_field(text: str) -> Field:
    parser = _Parser(Tokens(text, "field name", MAX_PREDICATE))
    found = parser.field()
    parser.finish("one field, such as ts or meta.ts")
    return found


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.fields: list[Field] = []

    def finish(self, what: str) -> None:
        if self.tokens.next.kind != "end":
            raise self.tokens.expected(what, _HINTS.get(self.tokens.next.text, ""))

    def either(self) -> Test:
        tests = [self.both()]
        while self.tokens.accept("or"):
            tests.append(self.both())
        return tests[0] if len(tests) == 1 else lambda value: any(t(value) for t in tests)

    def both(self) -> Test:
        tests = [self.negation()]
        while self.tokens.accept("and"):
            tests.append(self.negation())
        return _all(tests)

    def negation(self) -> Test:
        if self.tokens.accept("not"):
            with self.tokens.nested():
                inner = self.negation()
            return lambda value: not inner(value)
        if self.tokens.accept("("):
            with self.tokens.nested():
                test = self.either()
            self.tokens.expect(")")
            return test
        return self.comparison()

    def comparison(self) -> Test:
        first, named = self.tokens.next, len(self.fields)
        left = self.operand()
        tests = []
        while self.tokens.next.text in (*_COMPARISONS, "not"):
            sign = self.tokens.take()
            if sign.text == "not":
                self.tokens.expect("in")
            right = self.operand(after=sign)
            tests.append(_comparing(left, _COMPARISONS.get(sign.text, _not_in), right))
            left = right
        if len(self.fields) == named and first.text.lower() not in ("true", "false"):
            raise self.tokens.error(first, "This tests no field. Write fields without quotes.")
        return _all(tests) if tests else lambda value: _truth(left(value))

    def operand(self, after: Token | None = None) -> Getter:
        tokens = self.tokens
        listing = after is not None and after.text in ("in", "not")
        if listing and tokens.next.text in ("[", "("):
            close = "]" if tokens.take().text == "[" else ")"
            items = []
            while not tokens.accept(close):
                items.append(tokens.literal())
                if tokens.next.text != close:
                    tokens.expect(",")
            return lambda _: items
        if not tokens.at_literal():
            return self.field().get
        if listing and tokens.next.kind != "string":
            raise tokens.expected("a list, such as [1, 2]")
        constant = tokens.literal()
        return lambda _: constant

    def field(self) -> Field:
        tokens = self.tokens
        path: list[str | int] = []
        positions = []
        if not tokens.accept("$"):
            if tokens.next.text in _KEYWORDS:
                raise tokens.expected("a field or a value", "Put such a field's name in backticks.")
            positions.append(tokens.next.position)
            path.append(self.name())
        while tokens.next.text in (".", "["):
            dotted = tokens.take().text == "."
            positions.append(tokens.next.position)
            path.append(self.name() if dotted else self.index())
        self.fields.append(Field(tuple(path), tokens.text, tuple(positions)))
        return self.fields[-1]

    def name(self) -> str:
        if self.tokens.next.kind not in ("name", "field"):
            raise self.tokens.expected("a field or a value")
        return self.tokens.take().text.strip("`")

    def index(self) -> str | int:
        token = self.tokens.next
        index = self.tokens.literal()
        if isinstance(index, bool) or not isinstance(index, int | str):
            raise self.tokens.error(token, "An index is a whole number or a quoted name.")
        self.tokens.expect("]")
        return index


def _all(tests: list[Test]) -> Test:
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def _comparing(left: Getter, compare: Callable[[Any, Any], bool], right: Getter) -> Test:
    return lambda value: compare(left(value), right(value))


def _kind(value: Any) -> str:
    """Answers quote these messages, and may be for someone who must not see the value."""
    names = {str: "text", bool: "a boolean", int: "a number", float: "a number", Number: "a number"}
    names |= {list: "a list", dict: "an object", type(None): "null"}
    return names.get(type(value), f"a {type(value).__name__}")


def _truth(value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return bool(value)
    raise Undecidable(f"{_kind(value)} is neither true nor false")


def _plain(value: Any) -> Any:
    """Avro's logical types, as the literals that a predicate can write."""
    if isinstance(value, Decimal | float):
        return float(value)
    if isinstance(value, UUID | date):
        return str(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    if isinstance(left, datetime) or isinstance(right, datetime):
        try:
            return seconds(left), seconds(right)
        except ProvenanceError:
            pass
    else:
        a, b = _plain(left), _plain(right)
        if type(a) is type(b) or (type(a) in (int, float) and type(b) in (int, float)):
            return a, b
    raise Undecidable(f"{_kind(left)} cannot be compared with {_kind(right)}")


def _equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    if type(left) is type(right) is str:  # the commonest, in a search of millions
        return left == right
    return bool(operator.eq(*_alike(left, right)))


def _ordered(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        if left is None or right is None:
            return False
        if isinstance(left, list | dict):
            raise Undecidable(f"{_kind(left)} has no order")
        return bool(compare(*_alike(left, right)))

    return ordered


def _in(item: Any, container: Any) -> bool:
    if container is None:
        return False
    if isinstance(container, str | dict) and isinstance(item, str | None):
        return item is not None and item in container
    if not isinstance(container, list):
        raise Undecidable(f"{_kind(item)} cannot be looked for in {_kind(container)}")
    unlike = []
    for member in container:
        try:
            if _equal(item, member):
                return True
        except Undecidable as error:
            unlike.append(error)
    if unlike and len(unlike) == sum(member is not None for member in container):
        raise unlike[0]
    return False


def _not_in(item: Any, container: Any) -> bool:
    return not _in(item, container)


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": _ordered(operator.lt),
    "<=": _ordered(operator.le),
    ">": _ordered(operator.gt),
    ">=": _ordered(operator.ge),
    "in": _in,
}
