"""Tokens of predicates and selectors, and errors that point at one."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError, quoted

MAX_NESTING = 100

_TOKEN = re.compile(
    r"""
      (?P<number> -?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)? )
    | (?P<name>   [^\W\d]\w* )
    | (?P<field>  `[^`]+` )
    | (?P<string> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<symbol> [=!<>]= | [<>()\[\],.$&|=] )
    """,
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}

Literal = bool | int | float | str | None


class RuleError(ProvenanceError):
    """A rule cannot be right, whatever the data."""


def pointing(text: str, position: int, message: str) -> RuleError:
    start = max(0, position - 50)
    shown = "".join(c if c.isprintable() else " " for c in text[start : position + 40])
    lead = "..." if start else ""
    return RuleError(f"{message}\n    {lead}{shown}\n    {' ' * (len(lead) + position - start)}^")


def string_literal(text: str) -> str:
    escaped = {char: f"\\{code}" for code, char in _ESCAPES.items() if char != "'"}
    return '"' + "".join(escaped.get(char, char) for char in text) + '"'


class Token(NamedTuple):
    kind: str
    text: str
    position: int


class Tokens:
    def __init__(self, text: str, what: str, max_length: int) -> None:
        if not isinstance(text, str):
            raise RuleError(f"A {what} is text, not {quoted(text)}. Put it in quotes.")
        if len(text) > max_length:
            raise RuleError(
                f"The {what} {quoted(text)} has {len(text):,} characters. "
                f"Shorten it to {max_length:,}."
            )
        self.text = text
        self._depth = 0
        self.next = self._read(0)

    def _read(self, position: int) -> Token:
        space = _SPACE.match(self.text, position)
        position = space.end() if space else position
        if position == len(self.text):
            return Token("end", "", position)
        if match := _TOKEN.match(self.text, position):
            return Token(str(match.lastgroup), match.group(), position)
        char = self.text[position]
        if char in "\"'`":
            raise pointing(self.text, position, "This quote is never closed.")
        hint = " Use straight quotes." if char in "\u2018\u2019\u201c\u201d" else ""
        raise pointing(self.text, position, f"{char!r} has no meaning in a rule.{hint}")

    def take(self) -> Token:
        token = self.next
        self.next = self._read(token.position + len(token.text))
        return token

    def accept(self, text: str) -> bool:
        if found := self.next.text == text:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(repr(text))

    def expected(self, what: str, hint: str = "") -> RuleError:
        found = "the end" if self.next.kind == "end" else quoted(self.next.text)
        return self.error(self.next, f"Expected {what}, but found {found}. {hint}".strip())

    def error(self, token: Token, message: str) -> RuleError:
        return pointing(self.text, token.position, message)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(self.next, f"This is nested more than {MAX_NESTING} deep. Flatten it.")
        yield
        self._depth -= 1

    def at_literal(self) -> bool:
        return self.next.kind in ("number", "string") or self.next.text in CONSTANTS

    def literal(self) -> Literal:
        if not self.at_literal():
            raise self.expected("a number, a quoted string, true, false or null")
        token = self.take()
        if token.kind == "string":
            return re.sub(r"(?s)\\(.)", lambda m: self._unescape(token, m), token.text[1:-1])
        if token.kind == "name":
            return CONSTANTS[token.text]
        if len(token.text) > 100 or not math.isfinite(float(token.text)):
            raise self.error(token, "This number is too large.")
        return int(token.text) if token.text.lstrip("-").isdigit() else float(token.text)

    def _unescape(self, token: Token, match: re.Match[str]) -> str:
        if match[1] not in _ESCAPES:
            position = token.position + 1 + match.start()
            raise pointing(self.text, position, "Unknown escape. Write a backslash as \\\\.")
        return _ESCAPES[match[1]]
