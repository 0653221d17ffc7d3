"""Selectors: functions from a sequence of elements to a part of it, held as data.

`str(selector)` is the Python that makes it, and `text.parse_selector` reads that back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from provenance_plugin.errors import quoted
from provenance_plugin.rules.language.predicate import (
    Field,
    Predicate,
    parse_field,
    parse_predicate,
)
from provenance_plugin.rules.language.tokens import MAX_NESTING, RuleError, string_literal

MAX_TERMS = 1_000


class Selector:
    """Which of a port's elements an output depends on. Chain them, or combine with & and |."""

    def between(
        self,
        start: float,
        end: float = 0,
        *,
        time: str | None = None,
        output_time: str | None = None,
        lateness: float | None = None,
        per_key: bool = False,
    ) -> "Selector":
        """Of these, the ones stamped from `start` to `end` seconds before the output."""
        following = between(
            start, end, time=time, output_time=output_time, lateness=lateness, per_key=per_key
        )
        return Chain.of(self, following)

    def last(self, count: int, *, per_key: bool = False) -> "Selector":
        """Of these, the latest `count`."""
        return Chain.of(self, last(count, per_key=per_key))

    def where(self, predicate: str, *, per_key: bool = False) -> "Selector":
        """Of these, the ones that satisfy `predicate`."""
        return Chain.of(self, where(predicate, per_key=per_key))

    def __and__(self, other: "Selector") -> "Selector":
        return AllOf.of(self, other)

    def __or__(self, other: "Selector") -> "Selector":
        return AnyOf.of(self, other)

    def __bool__(self) -> bool:
        # `a and b` would quietly be `b`.
        raise RuleError("Combine selectors with & and |, not with 'and', 'or' or 'not'.")

    def __repr__(self) -> str:
        return str(self)

    def primitives(self) -> Iterator["Between | Last | Where"]:
        raise NotImplementedError

    @property
    def depth(self) -> int:
        return 0


@dataclass(frozen=True, repr=False)
class Between(Selector):
    start: float
    end: float
    time: str | None = None  # None is Kafka's timestamp
    output_time: str | None = None
    lateness: float | None = None
    per_key: bool = False
    # How many comparisons of times this one stands for. Each may be off by TIME_TOLERANCE.
    hops: int = field(default=1, compare=False)

    @cached_property
    def input_field(self) -> Field | None:
        return None if self.time is None else parse_field(self.time)

    @cached_property
    def output_field(self) -> Field | None:
        return None if self.output_time is None else parse_field(self.output_time)

    def primitives(self) -> Iterator["Between"]:
        yield self

    def __str__(self) -> str:
        arguments = [_number(self.start), _number(self.end)]
        if self.time is not None:
            arguments.append(f"time={string_literal(self.time)}")
        if self.output_time not in (None, self.time):
            arguments.append(f"output_time={string_literal(str(self.output_time))}")
        if self.lateness is not None:
            arguments.append(f"lateness={_number(self.lateness)}")
        return _call("between", arguments, self.per_key)


@dataclass(frozen=True, repr=False)
class Last(Selector):
    count: int
    per_key: bool = False

    def primitives(self) -> Iterator["Last"]:
        yield self

    def __str__(self) -> str:
        return _call("last", [str(self.count)], self.per_key)


@dataclass(frozen=True, repr=False)
class Where(Selector):
    predicate: Predicate
    per_key: bool = False

    def primitives(self) -> Iterator["Where"]:
        yield self

    def __str__(self) -> str:
        return _call("where", [string_literal(self.predicate.text)], self.per_key)


@dataclass(frozen=True, repr=False)
class Compound(Selector):
    parts: tuple[Selector, ...]

    @classmethod
    def of(cls, *selectors: Selector) -> Selector:
        parts: list[Selector] = []
        for selector in selectors:
            if not isinstance(selector, Selector):
                raise RuleError(
                    f"{quoted(selector)} is not a selector. Use between, last or where."
                )
            parts += selector.parts if isinstance(selector, cls) else [selector]
        if len(parts) == 1:
            return parts[0]
        made = cls(tuple(parts))
        if made.depth > MAX_NESTING or made.terms > MAX_TERMS:
            raise RuleError(
                f"A selector may have {MAX_TERMS:,} terms, nested {MAX_NESTING} deep. Simplify it."
            )
        return made

    @cached_property
    def depth(self) -> int:
        return 1 + max(part.depth for part in self.parts)

    @cached_property
    def terms(self) -> int:
        return sum(part.terms if isinstance(part, Compound) else 1 for part in self.parts)

    def primitives(self) -> Iterator[Between | Last | Where]:
        for part in self.parts:
            yield from part.primitives()

    def joined(self, sign: str) -> str:
        return sign.join(f"({p})" if isinstance(p, AllOf | AnyOf) else str(p) for p in self.parts)


class Chain(Compound):
    """Each part reads what the one before it selected. All but the first are primitives."""

    def __str__(self) -> str:
        return self.joined(".")


class AllOf(Compound):
    def __str__(self) -> str:
        return self.joined(" & ")


class AnyOf(Compound):
    def __str__(self) -> str:
        return self.joined(" | ")


def between(
    start: float,
    end: float = 0,
    *,
    time: str | None = None,
    output_time: str | None = None,
    lateness: float | None = None,
    per_key: bool = False,
) -> Selector:
    """Inputs stamped from `start` to `end` seconds before the output, both ends included.

    `time` names the field that holds an input's time, and the output's too unless `output_time`
    names another. Without it, times are Kafka's timestamps. `lateness` promises that no input is
    more than that many seconds behind one processed before it, so that a search can stop early.
    """
    if _seconds("start", start) < _seconds("end", end):
        raise RuleError(
            f"between({start}, {end}) is empty, since both count back from the output. "
            f"Write between({end}, {start})."
        )
    if lateness is not None and _seconds("lateness", lateness) < 0:
        raise RuleError(f"lateness is {lateness}. Give zero or more seconds.")
    for name in (time, output_time):
        if name is not None:
            parse_field(name)
    output_time = time if output_time is None else output_time
    return Between(start, end, time, output_time, lateness, _flag(per_key))


def last(count: int, *, per_key: bool = False) -> Selector:
    """The latest `count` inputs, counting the trigger. `per_key` keeps to the trigger's key."""
    if isinstance(count, bool) or not isinstance(count, int) or not 0 < count < 2**62:
        raise RuleError(f"last() takes a whole number of at least 1, not {quoted(count)}.")
    return Last(count, _flag(per_key))


def where(predicate: str, *, per_key: bool = False) -> Selector:
    """Inputs that satisfy `predicate`, such as "systolic > 130", over all the past."""
    return Where(parse_predicate(predicate), _flag(per_key))


def _seconds(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        raise RuleError(f"{name} is {quoted(value)}. Give a finite number of seconds.")
    return value


def _flag(per_key: bool) -> bool:
    if not isinstance(per_key, bool):
        raise RuleError(f"per_key is {quoted(per_key)}. Give True or False.")
    return per_key


def _number(value: float) -> str:
    return str(int(value)) if value == math.floor(value) else repr(float(value))


def _call(name: str, arguments: list[str], per_key: bool) -> str:
    return f"{name}({', '.join([*arguments, 'per_key=True'] if per_key else arguments)})"
