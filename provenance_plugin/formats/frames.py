"""Any answer's records as rows with plain columns, for a DataFrame."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, missing_extra, quoted
from provenance_plugin.formats.answer import Answer, addresses_in

Row = dict[str, Any]

# The list that each kind of answer is about.
_MAIN = {"why": "sources", "infer": "sources", "impact": "derived", "erasure": "derived"}
_MAIN |= {"find": "records", "whatif": "changes", "backtest": "changes"}
_MAIN |= {"whynot": "stopped", "failures": "failures", "evidence": "records"}
_PAGE = 1000
_TIMES = ("timestamp", "time", "expires")


def rows_of(answer: Answer, field: str | None) -> list[Row]:
    if answer["error"]:
        raise ProvenanceError(answer["error"])
    lists = {name: held for name, held in answer.items() if isinstance(held, list)}
    lists |= {"minimal": answer["minimal"]["sources"]} if answer.get("minimal") else {}
    name = field or _MAIN.get(answer["kind"], "")
    if name not in lists:
        raise ProvenanceError(f"The answer has no list {quoted(name)}. {choices(name, lists)}")
    if not any(
        isinstance(entry, dict) and entry.keys() & {"ranges", "packed"} and "kind" not in entry
        for entry in lists[name]
    ):
        return [dict(entry) if isinstance(entry, dict) else {name: entry} for entry in lists[name]]
    flags = {
        flag: set(addresses_in(answer[flag]))
        for flag in ("doubtful", "shared")
        if flag in answer and name in ("derived", "changelogs")
    }
    return [
        {"address": str(place)}
        | dict(zip(("topic", "partition", "offset"), place[:3], strict=True))
        | {flag: place in places for flag, places in flags.items()}
        for place in addresses_in(lists[name])
    ]


def lacking_values(
    rows: list[Row],
) -> Iterator[tuple[str, int, list[list[int]], dict[int, list[Row]]]]:
    """A page at a time: a partition, its ranges, and the rows by offset."""
    found: dict[tuple[str, int], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.keys() >= {"address", "topic", "offset"}:
            found[row["topic"], row["partition"]][row["offset"]].append(row)
    for (topic, partition), by_offset in found.items():
        offsets = sorted(by_offset)
        for at in range(0, len(offsets), _PAGE):
            yield topic, partition, [[n, n] for n in offsets[at : at + _PAGE]], by_offset


def to_dataframe(rows: list[Row]) -> Any:
    """A value's fields become columns such as `value.amount`."""
    try:
        import pandas
    except ImportError as error:
        raise missing_extra("A DataFrame", "pandas") from error
    frame = pandas.json_normalize([_plain(row) for row in rows])
    for column in frame.columns.intersection(_TIMES):
        frame[column] = pandas.to_datetime(frame[column], unit="ms", utc=True)
    return frame


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(held) for name, held in value.items() if name != "__faust"}
    if isinstance(value, list):
        return list(map(_plain, value))
    return float(value) if isinstance(value, float | Decimal) else value
