"""For `--fields`: an answer whose records have only some fields of their values."""

from collections.abc import Sequence
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.answer import Answer

_ABSENT = object()


def with_fields(answer: Answer, names: Sequence[str] | None) -> Answer:
    """A value that has none of them, as on another topic, stays whole."""
    if not names:
        return answer
    known: set[str] = set()
    found: set[str] = set()

    def picked(value: dict[str, Any]) -> dict[str, Any]:
        known.update(value.keys() - {"__faust"})
        own = {name: held for name in names or () if (held := _get(value, name)) is not _ABSENT}
        found.update(own)
        return own or value

    def walked(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(walked, part))
        if not isinstance(part, dict) or ("ranges" in part and "records" not in part):
            return part
        if isinstance(part.get("value"), dict) and "key" in part and "table" not in part:
            return part | {"value": picked(part["value"])}
        return {name: walked(held) for name, held in part.items()}

    narrowed: Answer = walked(answer)
    for name in (name for name in names if known and name not in found):
        raise ProvenanceError(
            f"No value that is shown has the field {quoted(name)}. {choices(name, known)}"
        )
    return narrowed


def _get(value: Any, name: str) -> Any:
    for part in [name] if name in value else name.split("."):
        value = value.get(part, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value
