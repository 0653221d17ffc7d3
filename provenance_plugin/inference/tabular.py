"""Reads CSV files as people and spreadsheets save them, for `infer` and the demos alike.

The delimiter and the header's line are found from the file. Numbers and times are read a column at
a time, because one cell such as `1,234` or `01/02/2024` often has two readings and the rest of its
column settles which. Where it does not, the file is refused.
"""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, takewhile
from typing import Self

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.dates import DATE_ORDERS, date_ms
from provenance_plugin.formats.text import decode

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_MISSING = {"", "null", "none", "na", "n/a", "#n/a", "nan", "-", "\\n"}
_LATEST_MS = 253_402_300_800_000  # the year 10000
_NUMBER = {
    point: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{point}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){1,2})?")
# Words, or a dated row that was commented out. #1 and #N/A are cells.
_COMMENT = re.compile(r"#(.*[\s:=]|\d+[-/.]\d|$)")
_SUMMARY = re.compile(r"(?i)(grand |sub-?)?(totals?|totale|sum|summe|summary|average|mean)\b")


def column_key(name: str) -> str:
    """What stays of a column's name when its case and spacing are ignored."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class Sheet:
    name: str
    delimiter: str
    header: tuple[str, ...]
    lines: tuple[int, ...]  # each row's line in the file
    rows: tuple[tuple[str, ...], ...]
    skipped: tuple[int, ...]  # the lines of the comments and notes that have a row below them

    def only(self, wanted: Sequence[bool]) -> Self:
        lines, rows = compress(self.lines, wanted), compress(self.rows, wanted)
        return replace(self, lines=tuple(lines), rows=tuple(rows))

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def cells(self, column: str) -> list[str]:
        keys = [column_key(name) for name in self.header]
        if keys.count(column_key(column)) != 1:
            raise ProvenanceError(
                f"{self.name} needs exactly one column named {quoted(column)}. Check its header."
            )
        index = keys.index(column_key(column))
        return [row[index] for row in self.rows]

    def numbers(self, column: str) -> list[float | None]:
        """The column's numbers, with None for an empty cell or a word such as NULL."""
        cells = [_plain(cell) for cell in self.cells(column)]
        present = [None if cell.casefold() in _MISSING else cell for cell in cells]
        readings = {
            point: [None if cell is None else _number(cell, point) for cell in present]
            for point in ".,"
        }
        faults = {
            point: [row for row, value in enumerate(values) if value != value]
            for point, values in readings.items()
        }
        point = min(faults, key=lambda point: len(faults[point]))
        if faults[point]:
            raise self.fault(faults[point][0], column, "is not a number. Correct it or empty it")
        # A point is a decimal point, unless the file is of the kind that uses decimal commas.
        in_doubt = self.delimiter == ";" or any("," in cell for cell in cells)
        if in_doubt and not faults[","] and not faults["."]:
            for row, (first, second) in enumerate(zip(*readings.values(), strict=True)):
                if first != second:
                    raise self.fault(
                        row, column, f"may be {first} or {second}. Save the column with a "
                        "decimal point and no thousands separator, in a file separated by commas",
                    )  # fmt: skip
        return readings[point]

    def times_ms(
        self, column: str, unit_ms: float = 1, *, stated: bool = False, order: str | None = None
    ) -> list[int]:
        """Milliseconds since 1970, from numbers of `unit_ms` or from dates in this `order`.

        Unless the user has `stated` that unit, numbers that look like another one are refused.
        """
        cells = self.cells(column)
        if cells and _is_number(cells[0]):
            numbers = self.numbers(column)
            if not stated and (unit := _other_unit(numbers, unit_ms)):
                raise self.fault(
                    0, column, f"looks like {unit}. Save it as 2024-01-31 13:45:00, or, in a "
                    "chain file, set 'time_unit'",
                )  # fmt: skip
            times = [epoch_ms(number, unit_ms) for number in numbers]
        else:
            times = self._dates_ms(column, order)
        if None in times:
            raise self.fault(
                times.index(None), column, "is not a time. Write it as 2024-01-31 13:45:00"
            )
        return [time for time in times if time is not None]

    def fault(self, row: int, column: str, problem: str) -> ProvenanceError:
        return ProvenanceError(
            f"{self.name}, line {self.lines[row]}: {quoted(self.cells(column)[row])} in column "
            f"{quoted(column)} {problem}."
        )

    def _dates_ms(self, column: str, stated: str | None) -> list[int | None]:
        cells = self.cells(column)
        times = [date_ms(cell) for cell in cells]
        unsettled = [row for row, time in enumerate(times) if time is None]
        readings = {
            order: list(takewhile(_is_some, (date_ms(cells[row], order) for row in unsettled)))
            for order in ([stated] if stated else DATE_ORDERS)
        }
        most = max(map(len, readings.values()))
        if most < len(unsettled):
            row, problem = unsettled[most], "is not a time. Write it as 2024-01-31 13:45:00"
            if _is_date(cells[row]):
                source = "--date-order" if stated else "the dates above it"
                problem = f"does not follow the order of {source}. Write it as 2024-01-31"
            raise self.fault(row, column, problem)
        fitting = {order: found for order, found in readings.items() if len(found) == most}
        for row, time, *others in zip(unsettled, *fitting.values(), strict=True):
            if any(other != time for other in others):
                raise self.fault(
                    row, column, "is ambiguous. Give the order of day, month and year with "
                    f"--date-order {' or '.join(fitting)}, or save dates as 2024-01-31",
                )  # fmt: skip
            times[row] = time
        return times


def read_sheet(data: bytes, name: str, columns: Sequence[str]) -> Sheet:
    """The records under the first line that names all of `columns`, of which the first is the time.

    Blank rows, repeated headers, comments, and rows of units, notes or totals are no records.
    """
    text = decode(data, name)
    if not text.strip():
        raise ProvenanceError(f"{name} is empty. Add a header line, and a row for each record.")
    wanted = {column_key(column) for column in columns}
    seen: set[str] = set()
    for skip, line in enumerate(islice(io.StringIO(text), _LINES_ABOVE_HEADER)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(_rows([line], name, delimiter, skip), (0, ()))[1]
            if wanted <= set(map(column_key, header)):
                time = list(map(column_key, header)).index(column_key(columns[0]))
                return _sheet(text, name, delimiter, header, skip + 1, time)
            if not seen and len(header) > 1:
                seen = {cell for cell in header if cell}
    absent = min(columns, key=lambda column: column_key(column) in map(column_key, seen))
    raise ProvenanceError(
        f"{name} has no header that names the column {quoted(absent)}. "
        + (choices(absent, (quoted(cell)[1:-1] for cell in seen)) if seen else "Add a header line.")
    )


def _rows(
    lines: Iterator[str] | list[str], name: str, delimiter: str, skipped: int
) -> Iterator[tuple[int, tuple[str, ...]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield skipped + reader.line_num, tuple(cell.strip() for cell in row)
    except csv.Error as error:
        raise ProvenanceError(
            f"{name}, line {skipped + reader.line_num}: {error}. Check the quotation marks."
        ) from error


def _sheet(
    text: str, name: str, delimiter: str, header: tuple[str, ...], skip: int, time: int
) -> Sheet:
    lines: list[int] = []
    rows, skipped = [], []
    width = len(header)
    for line, row in _rows(islice(io.StringIO(text), skip, None), name, delimiter, skip):
        if not any(row) or row == header:
            continue
        # Before anything is skipped, since a comment can hold the quotation mark too.
        if any(cell.count("\n") > 1 and cell.count(delimiter) >= width for cell in row):
            raise ProvenanceError(
                f"{name}: a quotation mark before line {line} swallows whole rows. Close it."
            )
        row += ("",) * (width - len(row))
        if _is_comment(row, row[time]) or _is_note(row, row[time]):
            if lines or row[0].startswith("#"):  # units belong to the header
                skipped.append(line)
            continue
        if any(row[width:]):
            raise ProvenanceError(
                f"{name}, line {line} has {len(row)} cells, and the header has {width}. "
                f"Put quotation marks around a cell that holds {delimiter!r}."
            )
        lines.append(line)
        rows.append(row[:width])
    among = tuple(line for line in skipped if lines and line < lines[-1])
    return Sheet(name, delimiter, header, tuple(lines), tuple(rows), among)


def _is_comment(row: Sequence[str], time: str) -> bool:
    if not row[0].startswith("#") or _is_number(time) or _is_date(time):
        return False
    alone = len(row) > 1 and not any(row[1:]) and row[0].casefold() not in _MISSING
    return alone or bool(_COMMENT.match(row[0]))


def _is_note(row: Sequence[str], time: str) -> bool:
    """Units, totals or remarks. A record whose time is wrong is none: it must be refused."""
    if time[:1].isdigit() or _is_number(time) or _is_date(time):
        return False
    if _SUMMARY.match(time) or (not re.search(r"\d", time) and any(map(_SUMMARY.match, row))):
        return True
    lost = time.startswith("#") or time.casefold() in _MISSING - {"", "-"}
    return not (lost or re.search(r"\d", time) or any(map(_is_number, row)))


def _is_number(cell: str) -> bool:
    return any(not math.isnan(_number(_plain(cell), point)) for point in ".,")


def _is_date(cell: str) -> bool:
    return any(date_ms(cell, order) is not None for order in DATE_ORDERS)


def _is_some(time: int | None) -> bool:
    return time is not None


def _plain(cell: str) -> str:
    """A number without its typography, or the apostrophe that makes it text in a spreadsheet."""
    # NFKC would turn 10 squared into 102.
    if not cell.isascii() and not any(unicodedata.category(each) == "No" for each in cell):
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")
    return cell.lstrip("'")


def _number(cell: str, point: str) -> float:
    """NaN where the cell is no number under this decimal mark."""
    if not _NUMBER[point].fullmatch(cell):
        return math.nan
    try:
        number = float(re.sub(rf"[^-+\deE{point}]", "", cell).replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _other_unit(numbers: Sequence[float | None], unit_ms: float) -> str | None:
    present = [number for number in numbers if number is not None]
    low, high = min(present, default=0), max(present, default=0)
    if 25_569 < low <= high < 73_051 and any(number % 1 for number in present):  # 1970 to 2100
        return "a spreadsheet's count of days"
    if present and all(_COMPACT_DATE.fullmatch(f"{number:.15g}") for number in present):
        return "a date without separators"
    # As milliseconds these are before 1973, and as seconds they are from 1973 on.
    return "seconds" if unit_ms == 1 and 1e8 <= low <= high < 1e11 else None


def epoch_ms(number: float | None, unit_ms: float) -> int | None:
    """A count of `unit_ms` as whole milliseconds, or None if it is no time."""
    if number is None or not abs(number) < _LATEST_MS / unit_ms:
        return None
    # 1.001 s is 1000.9999... ms in floating point.
    return math.floor(round(number * unit_ms, 3))
