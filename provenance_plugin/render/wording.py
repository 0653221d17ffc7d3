"""The words that every format shares."""

from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.render.text import SHOWN_NOTES, caveats, printable, verdict


def findings(answer: Answer, most: int | None = SHOWN_NOTES) -> list[str]:
    """The verdict, then a line for each of its caveats."""
    return [printable(line) for line in (verdict(answer), *caveats(answer, most))]


def entries_of(answer: Answer) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = answer["derived" if "derived" in answer else "sources"]
    return entries


def spans_text(ranges: list[list[int]]) -> str:
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
