"""Compares records field by field, so that those from the clock or from randomness can be left out.

A field is named by its path in the value, as in `meta.id` or `items[].at`. The rest of a record is
`(key)` and `(header NAME)`, and a value that has no fields is `(value)`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.records import Record
from provenance_plugin.replay.plan import headers
from provenance_plugin.replay.protocol import InputRecord, Sent

KEY, VALUE = "(key)", "(value)"
_MODEL = "__faust"

Content = InputRecord | Sent
Decode = Callable[[Record], Any]  # a value as JSON data. It may raise ProvenanceError
_Leaves = dict[tuple[Any, ...], tuple[str, str]]  # by path: the field's name, and its text


class Fields:
    def __init__(self, decode: Decode) -> None:
        self._decode = decode

    def differing(self, old: Content, new: Content) -> set[str]:
        """Empty only if the bytes are the same, apart from headers that instrumentation adds."""
        old_headers, new_headers = headers.compared(old.headers, new.headers)
        names = {f"(header {name})" for name, _ in set(old_headers) ^ set(new_headers)}
        if old_headers != new_headers and not names:
            names = {"(headers)"}
        if old.key != new.key:
            names.add(KEY)
        if old.value != new.value:
            before, after = self._leaves(old), self._leaves(new)
            unequal = (path for path in {**before, **after} if before.get(path) != after.get(path))
            names |= {(before.get(path) or after[path])[0] for path in unequal} or {VALUE}
            names |= {"(shape)"} if before.keys() != after.keys() else set()
        return names

    def varying(self, first: Sent, others: Iterable[Sent]) -> set[str]:
        """Of one send in several variants. One of another shape says nothing of fields."""
        unequal = (other for other in others if other != first)
        alike = (o for o in unequal if self._leaves(o).keys() == self._leaves(first).keys())
        return {name for other in alike for name in self.differing(first, other)}

    def gist(self, sent: Sent, ignored: Collection[str]) -> object:
        """Equal for records whose values differ only in these fields."""
        return tuple(
            (path, text) for path, (name, text) in self._leaves(sent).items() if name not in ignored
        )

    def is_all_of(self, record: Content, ignored: Collection[str]) -> bool:
        """Whether these are all of its value's fields, so that nothing is left to compare."""
        own = (name for path, (name, _) in self._leaves(record).items() if _MODEL not in path)
        return bool(ignored) and all(name in ignored for name in own)

    def _leaves(self, content: Content) -> _Leaves:
        try:
            value = self._decode(
                Record(content.topic, 0, 0, 0, None, content.value, content.headers)
            )
            return {path: (_name(path), exact_json.dumps(leaf)) for path, leaf in _walk(value, ())}
        except (ProvenanceError, RecursionError):
            return {(): (VALUE, repr(content.value))}


def without(value: Any, ignored: Collection[str], path: tuple[Any, ...] = ()) -> Any:
    """JSON data with no ignored field. An item of a list keeps its place, as null."""
    if isinstance(value, dict) and value:
        kept = (
            n for n, held in value.items() if _is_branch(held) or _name((*path, n)) not in ignored
        )
        return {name: without(value[name], ignored, (*path, name)) for name in kept}
    if isinstance(value, list) and value:
        return [without(item, ignored, (*path, at)) for at, item in enumerate(value)]
    return None if _name(path) in ignored else value


def restored(value: Any, real: Any, ignored: Collection[str], path: tuple[Any, ...] = ()) -> Any:
    """JSON data in which the ignored fields are as they really were, where it has the same ones."""
    if isinstance(value, dict) and isinstance(real, dict):
        return {n: restored(v, real.get(n, v), ignored, (*path, n)) for n, v in value.items()}
    if isinstance(value, list) and isinstance(real, list) and len(value) == len(real):
        pairs = enumerate(zip(value, real, strict=True))
        return [restored(new, old, ignored, (*path, at)) for at, (new, old) in pairs]
    return real if _name(path) in ignored else value


def _is_branch(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not _is_branch(value):
        yield path, value
        return
    for name, held in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _walk(held, (*path, name))


def _name(path: tuple[Any, ...]) -> str:
    parts = ("[]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".") or VALUE
