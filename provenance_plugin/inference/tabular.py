"""Reads CSV files as people and spreadsheets save them.

The encoding, the delimiter and the header's line are found from the file. Numbers and times are
read a column at a time, because one cell such as `1,234` or `01/02/2024` often has two readings
and the rest of its column settles which. Where it does not, the file is refused.
"""

import codecs
import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from provenance_plugin.errors import ProvenanceError, choices, quoted

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_MISSING = {"", "null", "none", "na", "n/a", "#n/a", "nan", "-", "\\n"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_MS = 253_402_300_800_000  # the year 10000
_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(?:[ T,]+(.+))?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY_AND_MONTH = re.compile(
    rf"(?i)^(\d\d?[- ])?({'|'.join(_MONTHS)})[a-z]*\.?[- ](\d\d?,? )?(\d{{4}})\b"
)
_CLOCK = re.compile(r"(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(Z|UTC|[-+][\d:]{2,5})?")
_NUMBER = {
    point: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{point}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}


def decode(data: bytes, name: str) -> str:
    """Text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace") if encoding == "utf-8" else "\0."
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise ProvenanceError(f"{name} is not a text file. Save it as text, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
        cells = [
            unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")
            for cell in self.cells(column)
        ]
        present = [None if cell.casefold() in _MISSING else cell.lstrip("'") for cell in cells]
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

    def times_ms(self, column: str, unit_ms: float = 1, *, stated: bool = False) -> list[int]:
        """Milliseconds since 1970, from dates (UTC unless they say) or numbers of `unit_ms`.

        Unless the user has `stated` that unit, numbers that look like another one are refused.
        """
        cells = [_DAY_AND_MONTH.sub(_numeric_date, cell) for cell in self.cells(column)]
        if not any(_DATE.fullmatch(cell) or ":" in cell for cell in cells):
            numbers = self.numbers(column)
            if not stated and (unit := _other_unit(numbers, unit_ms)):
                raise self.fault(
                    0, column, f"looks like {unit}. Save it as 2024-01-31 13:45:00, or, in a "
                    "chain file, set 'time_unit'",
                )  # fmt: skip
            times = [epoch_ms(number, unit_ms) for number in numbers]
        else:
            day_first = self._day_first(column, cells)
            times = [date_ms(cell, day_first) for cell in cells]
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

    def _day_first(self, column: str, cells: Sequence[str]) -> bool:
        matches = enumerate(map(_DATE.fullmatch, cells))
        dates = [(row, int(m[1]), int(m[2])) for row, m in matches if m and len(m[1]) <= 2]
        if any(first > 12 for _, first, _ in dates):
            return True
        if not any(second > 12 for _, _, second in dates):
            for row, first, second in dates:
                if first != second:
                    raise self.fault(
                        row, column, "may have the day or the month first. Save dates as 2024-01-31"
                    )
        return False


def read_sheet(data: bytes, name: str, columns: Sequence[str]) -> Sheet:
    """The rows under the first line that names all of `columns`."""
    text = decode(data, name)
    wanted = {column_key(column) for column in columns}
    seen: set[str] = set()
    for skip, line in enumerate(islice(io.StringIO(text), _LINES_ABOVE_HEADER)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(_rows([line], name, delimiter, skip), (0, ()))[1]
            if wanted <= set(map(column_key, header)):
                return _sheet(text, name, delimiter, header, skip + 1)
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


def _sheet(text: str, name: str, delimiter: str, header: tuple[str, ...], skip: int) -> Sheet:
    lines, rows = [], []
    width = len(header)
    for line, row in _rows(islice(io.StringIO(text), skip, None), name, delimiter, skip):
        if not any(row) or row == header or row[0].startswith("#"):
            continue
        if any(row[width:]):
            raise ProvenanceError(
                f"{name}, line {line} has {len(row)} cells, and the header has {width}. "
                f"Put quotation marks around a cell that holds {delimiter!r}."
            )
        if any(cell.count("\n") > 1 and cell.count(delimiter) >= width for cell in row):
            raise ProvenanceError(
                f"{name}: a quotation mark before line {line} swallows whole rows. Close it."
            )
        lines.append(line)
        rows.append(row[:width] + ("",) * (width - len(row)))
    return Sheet(name, delimiter, header, tuple(lines), tuple(rows))


def _number(cell: str, point: str) -> float:
    """NaN where the cell is no number under this decimal mark."""
    if not _NUMBER[point].fullmatch(cell):
        return math.nan
    try:
        number = float(re.sub(rf"[^-+\deE{point}]", "", cell).replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _numeric_date(match: re.Match[str]) -> str:
    day = (match[1] or match[3] or "0").strip("-, ")
    return f"{match[4]}-{_MONTHS.index(match[2].lower()) + 1}-{day}"


def _other_unit(numbers: Sequence[float | None], unit_ms: float) -> str | None:
    present = [number for number in numbers if number is not None]
    low, high = min(present, default=0), max(present, default=0)
    if 25_569 < low <= high < 73_051 and any(number % 1 for number in present):  # 1970 to 2100
        return "a spreadsheet's count of days"
    # As milliseconds these are before 1973, and as seconds they are from 1973 on.
    return "seconds" if unit_ms == 1 and 1e8 <= low <= high < 1e11 else None


def epoch_ms(number: float | None, unit_ms: float) -> int | None:
    """A count of `unit_ms` as whole milliseconds, or None if it is no time."""
    if number is None or not abs(number) < _LATEST_MS / unit_ms:
        return None
    # 1.001 s is 1000.9999... ms in floating point.
    return math.floor(round(number * unit_ms, 3))


def date_ms(text: str, day_first: bool | None = None) -> int | None:
    """Milliseconds since 1970, or None. A date that ends in its year needs `day_first`."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(_iso(text, day_first))
        except ValueError:
            return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def _iso(text: str, day_first: bool | None) -> str:
    date = _DATE.fullmatch(unicodedata.normalize("NFKC", text).upper())
    clock = _CLOCK.fullmatch(date[4] or "0:00") if date else None
    if date is None or clock is None or (len(date[1]) <= 2 and day_first is None):
        return ""
    year, month, day = map(int, date.groups()[:3])
    if len(date[1]) <= 2:
        year, month, day = (day, month, year) if day_first else (day, year, month)
        year += 0 if year > 99 else 2000 if year < 69 else 1900
    hour = int(clock[1]) % 12 + 12 * (clock[3] == "PM") if clock[3] else int(clock[1])
    zone = (clock[4] or "").replace("UTC", "Z")
    return f"{year:04}-{month:02}-{day:02}T{hour:02}{clock[2]}{zone}"
