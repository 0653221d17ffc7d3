"""A chain's topics as CSV files, one for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.address import Address
from provenance_plugin.inference.chains import read_file
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.views import Output
from provenance_plugin.inference.stores.store import (
    NoSuchRecordError,
    TimedRow,
    TopicExcerpt,
    empty_file_message,
    view_of,
)
from provenance_plugin.inference.tabular import Sheet, read_sheet

TIME, VALUE = "timestamp", "value"  # the columns that stand for a record's own
MOST_MEGABYTES = 100


class CsvStore:
    def __init__(
        self,
        chain: TimedChain,
        topics: Sequence[str],
        paths: Sequence[Path],
        date_order: str | None = None,
    ) -> None:
        if len(paths) != len(topics):
            raise ProvenanceError(
                f"--csv takes {len(topics)} files here, and has {len(paths)}. Give one for each "
                f"of these, in order: {', '.join(topics)}."
            )
        self._chain = chain
        self._date_order = date_order
        self._warnings: dict[Path, str] = {}
        self._paths = dict(zip(topics, paths, strict=True))
        self._loaded: dict[tuple[str, bool], list[TimedRow]] = {}

    def output(self, address: Address, *, values: bool) -> Output:
        rows = self._rows(address.topic, values)
        for row in rows:
            if (row.partition, row.offset) == (address.partition, address.offset):
                return Output(row.time_ms // self._chain.tick_ms, row.value)
        if not rows:
            raise NoSuchRecordError(empty_file_message(self._paths[address.topic]))
        raise NoSuchRecordError(
            f"{self._paths[address.topic]} has {len(rows):,} records, and none is {address}. "
            "Without columns named partition and offset, rows count from 0 in partition 0."
        )

    def read(self, topic: str, since: int, before: int, *, values: bool) -> TopicExcerpt:
        rows, tick_ms = self._rows(topic, values), self._chain.tick_ms
        ticks = [row.time_ms // tick_ms for row in rows]
        inside = [row for row, tick in zip(rows, ticks, strict=True) if since <= tick < before]
        earlier = sum(tick < since for tick in ticks)
        firsts = {row.partition: row for row in sorted(rows, key=lambda row: -row.offset)}
        position = earlier + sum(row.offset for row in firsts.values())
        cut = [row.time_ms // tick_ms for row in firsts.values() if row.offset]
        return TopicExcerpt(
            view_of(topic, inside, tick_ms, since if earlier else None, position),
            lost_until=max(cut, default=None),
            covers=range(min(ticks, default=0), max(ticks, default=-1) + 1),
            empty_file=None if rows else self._paths[topic],
            warnings=list(self._warnings.values()),
        )

    def latest(self, topic: str) -> int | None:
        rows = self._rows(topic, values=False)
        if not rows:
            raise ProvenanceError(empty_file_message(self._paths[topic]))
        return max(row.time_ms for row in rows) // self._chain.tick_ms

    def _rows(self, topic: str, values: bool) -> list[TimedRow]:
        if (topic, True) in self._loaded:
            return self._loaded[topic, True]
        if (topic, values) not in self._loaded:
            self._loaded[topic, values] = self._load(topic, values)
        return self._loaded[topic, values]

    def _load(self, topic: str, values: bool) -> list[TimedRow]:
        chain, path = self._chain, self._paths[topic]
        time, value = chain.time_fields.get(topic), chain.value_fields.get(topic, VALUE)
        columns = [time or TIME, *([value] if values else [])]
        sheet = read_sheet(read_file(path, MOST_MEGABYTES), str(path), columns)
        unit_ms = chain.unit_ms("s" if time else "ms")
        times = sheet.times_ms(
            time or TIME, unit_ms, stated=chain.time_unit is not None, order=self._date_order
        )
        partitions = _whole_numbers(sheet, "partition") if sheet.has("partition") else None
        offsets = _whole_numbers(sheet, "offset") if sheet.has("offset") else None
        if partitions and not offsets:
            raise ProvenanceError(f"{path} has a column named partition, but none named offset.")
        if sheet.skipped and not offsets:
            self._warnings[path] = (
                f"{path} has notes or comments among its rows, from line {sheet.skipped[0]}. They "
                "were given no offset. If they stand for records, the later offsets are too low."
            )
        places = list(
            zip(partitions or [0] * len(times), offsets or range(len(times)), strict=True)
        )
        if len(set(places)) < len(places):
            raise ProvenanceError(
                f"{path} has two rows with the same {quoted('offset')}. Remove the repeated row, "
                "or rename the column if it is not a Kafka offset."
            )
        cells: Sequence[Any] = sheet.numbers(value) if values else [None] * len(times)
        return [
            TimedRow(t, *place, cell) for t, place, cell in zip(times, places, cells, strict=True)
        ]


def _whole_numbers(sheet: Sheet, column: str) -> list[int]:
    numbers, limit = [], 2**20 if column == "partition" else 2**53
    for row, number in enumerate(sheet.numbers(column)):
        if number is None or number % 1 or not 0 <= number < limit:
            raise sheet.fault(
                row, column, f"is not a Kafka {column}. Correct it, or rename the column"
            )
        numbers.append(int(number))
    return numbers
