"""A table's keys as answers show them, and what a person may have meant by the key they give."""

import ast
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from difflib import get_close_matches
from heapq import nlargest
from typing import Any, NamedTuple
from uuid import UUID

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.keys import bounded, key_digest, memory_key, spelled, start_of
from provenance_plugin.formats.values import binary_key

Window = tuple[float, float]

_SECONDS = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_WINDOWED = re.compile(rf"\[(.*),\[({_SECONDS}),({_SECONDS})\]\]")
_CUT = re.compile(r"\.\.\.([0-9a-f]{16})$")
_IDENTITY = re.compile(r"#-?[0-9a-f]+")
_MODEL = re.compile(r"<\w+: ([^<>]*)>")
_ENUM = re.compile(r"<[\w.]+: ([^<>]*)>")
_OFFERED = 5


class ShownKey(NamedTuple):
    key: Any
    window: Window | None = None


def key_text(stored: bytes) -> str:
    """A long key has only its start in the journal, so its cell's number follows that."""
    start = start_of(stored)
    text = start.decode(errors="backslashreplace")
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if start == stored else f"{text}...{key_digest(stored)[:8].hex()}"


def own_text(stored: bytes, *, is_windowed: bool) -> str:
    """A key's text without its window."""
    text = key_text(stored)
    return parts[1] if is_windowed and (parts := _WINDOWED.fullmatch(text)) else text


def cell_named(key: Any) -> int | None:
    """The number at the end of a long key's text."""
    found = _CUT.search(key) if isinstance(key, str) else None
    return found and int.from_bytes(bytes.fromhex(found[1]), "little", signed=True)


def shown_key(stored: bytes, *, is_windowed: bool) -> ShownKey:
    """As JSON if it is that, and otherwise as text."""
    text, window = key_text(stored), None
    if is_windowed and (parts := _WINDOWED.fullmatch(text)):
        window, text = (exact_json.loads(parts[2]), exact_json.loads(parts[3])), parts[1]
    with suppress(ValueError):
        if text[:1] in '"[{-0123456789tf':  # null stands for any key in an answer
            return ShownKey(exact_json.loads_finite(text), window)
    return ShownKey(text, window)


def spellings(key: Any, window: Window | None = None) -> list[set[bytes]]:
    """How stores may have spelled a key that a query gives as JSON, from the most literal on."""

    def of(value: Any) -> set[bytes]:
        value = [value, window] if window else value
        found = {memory_key(value)}
        with suppress(TypeError):  # only memory holds what JSON cannot
            texts = (exact_json.dumps(value, ensure_ascii=plain) for plain in (True, False))
            found |= {bounded(_encoded(text)) for text in texts}
        return found

    levels = [of(key)]
    if isinstance(key, str):
        text = f"[{key},{spelled(window)}]" if window else key
        levels.append({bounded(_encoded(text))})
    if (data := binary_key(key)) is not None:
        levels.append(of(data) | (set() if window else {bounded(data)}))
    return levels + [of(_retyped(key, retype)) for retype in (_as_text, _as_uuid, _as_bytes)]


def plain_data(text: str) -> Any:
    """The JSON that a person would write for the text of a Python object, or else that text."""
    if (end := text.find(',"__faust":')) > 0 and text[0] == "{":  # a model, cut after its fields
        text = f"{text[:end]}}}"
    source = _ENUM.sub(r"\1", _MODEL.sub(r"model(\1)", without_identity(text)))
    if source == text and not text.endswith(tuple(")]}'\"")):
        return text
    try:
        return _data(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        return text


def without_identity(text: str) -> str:
    return _IDENTITY.sub("", text) if ">#" in text or ")#" in text else text


def offered(asked: str, known: Iterable[str]) -> str:
    """A sentence with the known keys that are nearest, or with some of them."""
    core = asked.strip('"').casefold()
    pieces = {core[at : at + 4] for at in range(0, min(len(core), 96), 4)}

    def overlap(text: str) -> int:
        return sum(map(text.casefold().__contains__, pieces))

    likely = nlargest(200, known, key=overlap)  # difflib is too slow for them all
    if near := get_close_matches(asked[:256], likely, _OFFERED):
        return f"The nearest: {', '.join(near)}."
    return f"Among its keys: {', '.join(likely[:_OFFERED])}." if likely else ""


def _data(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_data(item) for item in items]
        case ast.Dict(names, items):
            return {
                name and _data(name): _data(item) for name, item in zip(names, items, strict=True)
            }
        case ast.Call(ast.Attribute(_, "date" | "datetime" as kind), parts, zone):
            moment = (date if kind == "date" else datetime)(*map(_data, parts)).isoformat()
            is_utc = [ast.unparse(each.value).lower()[-3:] for each in zone] == ["utc"]
            return f"{moment}+00:00" if is_utc else moment
        case ast.Call(_, [], fields) if fields:
            return {field.arg: _data(field.value) for field in fields}
        case ast.Call(_, [only], []):  # UUID, Decimal, Path and the like
            return _data(only)
        case ast.Name("null" | "true" | "false" as name):
            return exact_json.loads(name)
    value = ast.literal_eval(node)
    if isinstance(value, complex) or value is ...:
        raise ValueError(value)
    return value.decode() if isinstance(value, bytes) else value


def _retyped(key: Any, retype: Callable[[Any], Any]) -> Any:
    return [_retyped(part, retype) for part in key] if isinstance(key, list) else retype(key)


def _as_text(part: Any) -> Any:
    return part if isinstance(part, str | dict) else exact_json.dumps(part)


def _as_uuid(part: Any) -> Any:
    try:
        return UUID(part) if isinstance(part, str) else part
    except ValueError:
        return part


def _as_bytes(part: Any) -> Any:
    return part if isinstance(part, dict) else _encoded(_as_text(part))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
