"""An answer's sources, or its derived records, as CSV with a row for each, and then its calls.

Keys, values and targets are written as JSON, which loses nothing and never begins as a formula
does.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TextIO

from provenance_plugin.formats.answer import Answer, entry_ranges
from provenance_plugin.formats.times import iso_time
from provenance_plugin.render.doubt import DoubtfulRecords
from provenance_plugin.render.text import json_text
from provenance_plugin.render.wording import entries_of

COLUMNS = ("address", "topic", "partition", "offset", "elements", "fields", "answer")
VALUE_COLUMNS = ("timestamp", "key", "value")
CALL_COLUMNS = ("system", "operation", "target", "agent", "app", "count")

# Gives the records at these ranges of a topic's partition, as `find` does.
Fetch = Callable[[str, int, list[list[int]]], list[dict[str, Any]]]

_PAGE = 1000
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
# Where lists are written with semicolons, a spreadsheet begins a new cell after each.
_SEMICOLON_FORMULA = re.compile(r";(?= *[-=+@])")


def write_csv(answer: Answer, file: TextIO, fetch: Fetch | None) -> None:
    writer = csv.writer(file, lineterminator="\n")
    doubtful = DoubtfulRecords(answer) if "derived" in answer else None
    calls = answer.get("external") or ()
    of_records, of_calls = COLUMNS + (VALUE_COLUMNS if fetch else ()), CALL_COLUMNS if calls else ()
    writer.writerow(of_records + of_calls + (("doubtful",) if doubtful else ()))
    verdict = "exact" if answer["exact"] else answer["status"]
    elements: dict[tuple[str, int, int], list[list[int]]] = defaultdict(list)
    fields: dict[tuple[str, int], list[str]] = {}
    for entry in entries_of(answer):
        topic, partition = place = entry["topic"], entry["partition"]
        # A long entry comes in pieces, and only the first names its elements and fields.
        read = fields.setdefault(place, entry.get("fields") or [])
        for offset, *span in entry.get("elements") or ():
            elements[topic, partition, offset].append(span)
        name = f"'{topic}" if topic.startswith("-") else topic
        for page in _pages(entry):
            found = {r["offset"]: r for r in fetch(*place, _ranges(page))} if fetch else {}
            for offset in page:
                parts = [_cell(p) if p else "" for p in (elements.get((*place, offset)), read)]
                row = [f"{name}:{partition}:{offset}", name, partition, offset, *parts, verdict]
                row += _values(found.get(offset), read) if fetch else []
                row += [""] * len(of_calls)
                row += [_cell(doubtful.holds(entry, offset))] if doubtful else []
                writer.writerow(row)
    for call in calls:
        row = [verdict if column == "answer" else "" for column in of_records] + _call(call)
        writer.writerow(row + ([_cell(bool(call.get("doubtful")))] if doubtful else []))


def _call(call: dict[str, Any]) -> list[Any]:
    system, operation, agent, app = (
        name if _PLAIN_NAME.fullmatch(name) else _cell(name)
        for name in (call["system"], call["operation"], call["agent"], call["app"])
    )
    target = "" if call.get("withheld") else _cell(call["target"])
    return [system, operation, target, agent, app, call["count"]]


def _pages(entry: dict[str, Any]) -> Iterator[list[int]]:
    offsets = (offset for first, last in entry_ranges(entry) for offset in range(first, last + 1))
    while page := list(islice(offsets, _PAGE)):
        yield page


def _ranges(offsets: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for offset in offsets:
        if ranges and ranges[-1][1] == offset - 1:
            ranges[-1][1] = offset
        else:
            ranges.append([offset, offset])
    return ranges


def _values(record: dict[str, Any] | None, fields: list[str]) -> list[str]:
    if record is None:
        return ["", "", ""]
    if record.get("withheld"):
        return [iso_time(record["timestamp"]), "", ""]
    value = record["value"]
    if fields and isinstance(value, dict):
        value = {name: value[name] for name in fields if name in value} or value
    return [iso_time(record["timestamp"]), _cell(record["key"]), _cell(value)]


def _cell(value: Any) -> str:
    return _SEMICOLON_FORMULA.sub(r"\\u003b", json_text(value))
