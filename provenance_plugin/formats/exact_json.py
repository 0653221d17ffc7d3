"""JSON whose numbers keep their digits, where a float would round or respell them."""

import json
import marshal
import math
from decimal import Decimal
from typing import Any

COMPACT, SPACED = (",", ":"), (", ", ": ")


class Number(float):
    """A float that prints as it was written, so `Decimal(str(number))` is exact."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def number(text: str) -> float:
    return plain if repr(plain := float(text)) == text else Number(text)


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=number)


def loads_finite(text: str | bytes) -> Any:
    """For what goes into an answer: NaN, and numbers beyond a float's range, become text."""
    return json.loads(text, parse_float=_finite, parse_constant=str)


def dumps(value: Any, separators: tuple[str, str] = COMPACT, **options: Any) -> str:
    """Takes the options of `json.dumps`, except those that indent or sort."""
    encode = json.JSONEncoder(separators=separators, **options).encode
    comma, colon = separators

    def written(part: Any) -> str:
        if isinstance(part, Number | Decimal):
            return str(part)
        if not isinstance(part, dict | list | tuple) or _is_built_in(part):
            return encode(part)
        if isinstance(part, dict):
            members = (f"{encode(str(name))}{colon}{written(held)}" for name, held in part.items())
            return f"{{{comma.join(members)}}}"
        return f"[{comma.join(map(written, part))}]"

    return written(value)


def _finite(text: str) -> float | str:
    return found if math.isfinite(found := number(text)) else text


def _is_built_in(value: Any) -> bool:
    """`marshal` refuses subclasses, and looks through a million offsets far sooner than a loop."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True
