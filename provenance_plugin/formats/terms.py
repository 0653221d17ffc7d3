"""The words by which `why --wrote` finds a write. A number and its text have one in common."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from provenance_plugin.formats.call_values import TYPE_MARK, RequestRow
from provenance_plugin.formats.calls import BY_KEY

_FRACTION = re.compile(r"-?(0|[1-9]\d{0,30})(?=[.eE])(\.\d{1,30})?([eE][-+]?\d{1,3})?", re.ASCII)


def terms_of_text(text: str) -> set[str]:
    """So that 17, 17.0 and 17.00 are alike."""
    if not _FRACTION.fullmatch(text) or not math.isfinite(number := float(text)):
        return {text}
    return {text, str(int(number)) if number.is_integer() else repr(number)}


def parameter_terms(row: RequestRow) -> set[str]:
    texts = set(_texts(row.content[2])) if row.content else ()
    return set().union(*map(terms_of_text, texts))


def key_terms(row: RequestRow, target: str) -> set[str]:
    """A table's name and a URL say where a value went, and are not values."""
    return terms_of_text(target) if row.link == BY_KEY else set()


def _texts(parameters: object) -> Iterator[str]:
    waiting: list[Any] = [parameters]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
            waiting += (key for key in value if not key.startswith(TYPE_MARK))
            if isinstance(moment := value.get(f"{TYPE_MARK}datetime"), str):
                yield moment.replace(" ", "T")
        elif isinstance(value, str):
            yield value
            if value.lstrip()[:1] in ("{", "[", '"'):
                with suppress(ValueError, RecursionError):
                    waiting.append(json.loads(value))
        elif value is not None:
            yield json.dumps(value)
