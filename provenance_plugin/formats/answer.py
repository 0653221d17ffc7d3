"""Answers as JSON: their common fields, packed offsets, and cutting them into parts."""

import base64
import sys
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.gaps import Gap

Answer = dict[str, Any]

# Well under the broker's default limit of 1 MB to a record.
PART_BYTES = 800_000
MAX_ANSWER_BYTES = 64 << 20
# An entry of `sources` or `derived` is cut at this many ranges, so that it fits in a part.
ENTRY_RANGES = 16_000

_RANGE_LISTS = ("sources", "derived", "doubtful", "selected", "changelogs", "shared")


def new_answer(query_id: str, status: str, **fields: Any) -> Answer:
    return {
        "id": query_id,
        "part": 0,
        "last": True,
        "status": status,
        "exact": False,
        "sources": [],
        "nodes": [],
        "edges": [],
        "gaps": [],
        "warnings": [],
        "error": None,
        **fields,
    }


def judged_answer(
    query_id: str, gaps: Sequence[Gap], *, exact: bool = True, **fields: Any
) -> Answer:
    """An answer is complete if it has no gap."""
    return new_answer(
        query_id,
        "partial" if gaps else "complete",
        exact=exact and not gaps,
        gaps=[gap.to_json() for gap in gaps],
        **fields,
    )


def with_gaps(answer: Answer, gaps: Sequence[Gap]) -> Answer:
    """Adds gaps that were met outside the trace, as while its records were selected."""
    if not gaps or answer["error"]:
        return answer
    unsettled = {"settled": False} if "settled" in answer else {}
    listed = [*(gap.to_json() for gap in gaps), *answer["gaps"]]
    return answer | {"status": "partial", "exact": False, "gaps": listed} | unsettled


def error_answer(query_id: str, message: str, status: str = "error") -> Answer:
    return new_answer(query_id, status, error=message)


def pack_differences(differences: bytes) -> str:
    """Takes the ranges' bounds, each less the one before, as little-endian int64."""
    return base64.b64encode(zlib.compress(differences, 1)).decode()


def entry_ranges(entry: dict[str, Any]) -> list[list[int]]:
    """The ranges of an entry of `sources` or `derived`, whether packed or not."""
    if entry.get("packed") is None:
        return list(entry["ranges"])
    differences = array("q", zlib.decompress(base64.b64decode(entry["packed"])))
    if sys.byteorder == "big":
        differences.byteswap()
    bounds = accumulate(differences)
    return [[first, last] for first, last in zip(bounds, bounds, strict=False)]


def addresses_in(entries: Iterable[dict[str, Any]]) -> list[Address]:
    """Each record in an answer's `sources` or `derived`."""
    return [
        Address(entry["topic"], entry["partition"], offset)
        for entry in entries
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    ]


def to_bytes(answer: Any) -> bytes:
    return exact_json.dumps(answer, allow_nan=False).encode()


def split(answer: Answer) -> list[Answer]:
    """Parts that each fit in a record. Every part has all fields; the lists are shared out."""
    size = len(to_bytes(answer))
    if size <= PART_BYTES:
        return [answer]
    if size > MAX_ANSWER_BYTES:
        raise ProvenanceError(
            f"The answer has {size >> 20} MB, and the limit is {MAX_ANSWER_BYTES >> 20} MB. "
            "Ask again with packed offsets, a depth, or no values."
        )
    lists = [name for name, value in answer.items() if isinstance(value, list)]
    room = PART_BYTES - len(to_bytes({**answer, **{name: [] for name in lists}}))
    parts: list[Answer] = []
    used = room
    for name in lists:
        for item in _items(name, answer[name]):
            length = len(to_bytes(item)) + 1
            if length > room:
                raise ProvenanceError(f"One of the answer's {name} is too large for a record.")
            if used + length > room:
                parts.append(
                    {**answer, **{n: [] for n in lists}, "part": len(parts), "last": False}
                )
                used = 0
            parts[-1][name].append(item)
            used += length
    if not parts:
        raise ProvenanceError("The answer is too large for a record.")
    parts[-1]["last"] = True
    return parts


def _items(name: str, items: list[Any]) -> Iterator[Any]:
    for item in items:
        long = [
            field
            for field in ("ranges", "elements")
            if name in _RANGE_LISTS and len(item.get(field) or ()) > ENTRY_RANGES // 4
        ]
        if not long:
            yield item
            continue
        # Later pieces carry `continued`, which tells `merge` to join them to the one before.
        step = ENTRY_RANGES // 4
        for at in range(0, max(len(item[field]) for field in long), step):
            piece = {field: item[field][at : at + step] for field in long}
            yield {**item, **piece, "continued": long} if at else {**item, **piece}


def merge(parts: list[Answer]) -> Answer:
    merged = {**parts[0], "part": 0, "last": True}
    for name, value in parts[0].items():
        if isinstance(value, list):
            merged[name] = []
            for item in (item for part in parts for item in part[name]):
                if name in _RANGE_LISTS and item.get("continued"):
                    for field in item["continued"]:
                        merged[name][-1][field] += item[field]
                else:
                    merged[name].append(item)
    return merged
