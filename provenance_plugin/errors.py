"""Errors meant for people: each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class ProvenanceError(Exception):
    """Something that the user can put right. Commands print it without a traceback."""


class FormatError(ProvenanceError):
    """Stored bytes are damaged, or were written by a later release."""


class ArchiveError(ProvenanceError):
    """The object store cannot be used just now, or lacks something that it should have."""


def quoted(value: object, limit: int = 60) -> str:
    """A value for a message: escaped, and short however large the input was."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= limit else text[:limit] + "..."


def choices(wrong: str, known: Iterable[str], limit: int = 12) -> str:
    """A sentence that suggests the nearest known name, or lists them."""
    names = sorted(known)
    if near := get_close_matches(wrong[:256], names, n=1, cutoff=0.75):
        return f"Did you mean {near[0]!r}?"
    if not names:
        return "None is known."
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return f"Choose from {', '.join(names[:limit])}{more}."


def missing_extra(feature: str, extra: str) -> ProvenanceError:
    return ProvenanceError(
        f"{feature} needs the {extra!r} extra. "
        f"In a checkout of faust-provenance, run: pip install '.[{extra}]'"
    )
