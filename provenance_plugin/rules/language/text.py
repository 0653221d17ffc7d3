"""Selectors from text, as rule files and topologies hold them. It reads like their Python."""

from collections.abc import Callable
from inspect import signature

from provenance_plugin.errors import choices, quoted
from provenance_plugin.rules.language.selectors import (
    AllOf,
    AnyOf,
    Chain,
    Selector,
    between,
    last,
    where,
)
from provenance_plugin.rules.language.tokens import Literal, RuleError, Tokens

MAX_SELECTOR = 100_000

_PRIMITIVES: dict[str, Callable[..., Selector]] = {"between": between, "last": last, "where": where}


def parse_selector(text: str) -> Selector:
    tokens = Tokens(text, "selector", MAX_SELECTOR)
    selector = _any_of(tokens)
    if tokens.next.kind != "end":
        raise tokens.expected("'.', '&' or '|'")
    return selector


def _any_of(tokens: Tokens) -> Selector:
    alternatives = [[_chain(tokens)]]
    while tokens.next.text in ("&", "|"):
        if tokens.take().text == "|":
            alternatives.append([])
        alternatives[-1].append(_chain(tokens))
    return AnyOf.of(*(AllOf.of(*parts) for parts in alternatives))


def _chain(tokens: Tokens) -> Selector:
    if tokens.accept("("):
        with tokens.nested():
            parts = [_any_of(tokens)]
        tokens.expect(")")
    else:
        parts = [_primitive(tokens)]
    while tokens.accept("."):
        parts.append(_primitive(tokens))
    return Chain.of(*parts)


def _primitive(tokens: Tokens) -> Selector:
    if tokens.next.text not in _PRIMITIVES:
        raise tokens.expected("a selector", choices(tokens.next.text, _PRIMITIVES))
    name = tokens.take()
    make = _PRIMITIVES[name.text]
    known = signature(make)
    positional: list[Literal] = []
    named: dict[str, Literal] = {}
    tokens.expect("(")
    while not tokens.accept(")"):
        if tokens.next.kind == "name" and not tokens.at_literal():
            word = tokens.take()
            if word.text in named:
                raise tokens.error(word, f"{word.text} is given twice.")
            if word.text not in known.parameters:
                hint = choices(word.text, known.parameters)
                if tokens.next.text != "=":
                    hint = "Put a predicate in quotes."
                raise tokens.error(word, f"{name.text}() takes no {quoted(word.text)}. {hint}")
            tokens.expect("=")
            named[word.text] = tokens.literal()
        else:
            positional.append(tokens.literal())
        if tokens.next.text != ")" and not tokens.accept(","):
            raise tokens.expected("',' or ')'")
    try:
        known.bind(*positional, **named)
    except TypeError as error:
        raise tokens.error(name, f"{name.text}(): {error}.") from None
    try:
        return make(*positional, **named)
    except RuleError as error:
        if "\n" in str(error):  # it already points into a predicate
            raise
        raise tokens.error(name, str(error)) from None
