"""Conductivity readings for the river application: from CSV files, or synthetic."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.tabular import Sheet, read_sheet

TIME, VALUE = "datetime", "cond"
NO_DATA = -9999
MAX_FILES = 12
MAX_FILE_MEGABYTES = 20
MAX_YEARS = 10
MAX_VALUE = 1e9

_INSTANT = timedelta(milliseconds=1)


class Reading(NamedTuple):
    time: datetime
    conductivity: float


# Each station's readings, in order of time.
Stations = Mapping[str, Sequence[Reading]]


def synthetic() -> Stations:
    """A week, every 15 minutes. One sensor fails for a moment, and one falls silent."""
    noise = random.Random(2012)
    start = datetime(2019, 3, 1)
    stations: dict[str, list[Reading]] = {}
    for station, level in (("upstream", 344), ("midstream", 361), ("downstream", 369)):
        stations[station] = []
        for quarter in range(1, 7 * 96 + 1):
            time = start + timedelta(minutes=15 * quarter)
            value = level + 6 * math.sin(quarter * math.tau / 96) + noise.gauss(0, 1.5)
            if station == "downstream" and time == datetime(2019, 3, 5, 14, 30):
                value += noise.uniform(2000, 3000)
            if station != "upstream" or time.day != 2 or not 2 <= time.hour < 5:
                stations[station].append(Reading(time, round(value, 1)))
    return stations


def load(paths: Sequence[Path], date_order: str | None = None) -> Stations:
    """One station for each CSV file. A folder stands for the CSV files in it."""
    try:
        files = [file for path in paths for file in _files(path)]
        if len(files) > MAX_FILES:
            raise ProvenanceError(f"There are {len(files)} files. Give at most {MAX_FILES}.")
        recordings = (_read_station(file, date_order) for file in files)
        stations = dict(zip(_station_names(files), recordings, strict=True))
    except OSError as error:
        raise ProvenanceError(
            f"Cannot read {error.filename}: {error.strerror}. Check the path."
        ) from error
    first = min(readings[0].time for readings in stations.values())
    last = max(readings[-1].time for readings in stations.values())
    if last - first > timedelta(days=366 * MAX_YEARS):
        raise ProvenanceError(
            f"The readings run from {first} to {last}, and the demo takes {MAX_YEARS} years at "
            "most. Check those two dates."
        )
    if not whole_days(stations):
        name, readings = min(stations.items(), key=lambda station: station[1][-1].time)
        raise ProvenanceError(
            f"No day is complete: {name} ends at {readings[-1].time}. A day has a fluctuation "
            "once every sensor has reached its midnight, so give a longer recording."
        )
    return stations


def whole_days(stations: Stations) -> set[date]:
    """The days that have a reading and that every station has seen out."""
    reached = min(readings[-1].time for readings in stations.values()).date()
    days = {(time - _INSTANT).date() for readings in stations.values() for time, _ in readings}
    return {day for day in days if day < reached}


def values(stations: Stations) -> dict[str, list[dict[str, object]]]:
    """What each sensor sends: `Reading` in agents/river.py."""
    beginning = min(readings[0].time for readings in stations.values()) - _INSTANT
    sent: dict[str, list[dict[str, object]]] = {}
    for station, readings in stations.items():
        times = [_text(beginning), *(_text(reading.time) for reading in readings)]
        sent[station] = [
            {"time": time, "conductivity": reading.conductivity, "since": since}
            for reading, since, time in zip(readings, times, times[1:], strict=False)
        ]
    return sent


def _text(time: datetime) -> str:
    return time.isoformat(" ", "auto" if time.second or time.microsecond else "minutes")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # A name that begins with a dot is an editor's or macOS's, not a recording.
    files = [f for f in path.iterdir() if f.suffix.lower() == ".csv" and f.name[0] != "."]
    if not files:
        raise ProvenanceError(f"{path} holds no .csv file. Name the files, one for each sensor.")
    return sorted(files)


def _station_names(files: Sequence[Path]) -> list[str]:
    """Names that can be part of a topic's: the files' own where they allow it."""
    names = ["-".join(re.findall("[A-Za-z0-9]+", file.stem))[:40] for file in files]
    if all(names) and len({name.lower() for name in names}) == len(names):
        return names
    return [f"{number}-{name}".rstrip("-") for number, name in enumerate(names, 1)]


def _read_station(file: Path, date_order: str | None) -> list[Reading]:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_MEGABYTES * 10**6 + 1)
    if len(data) > MAX_FILE_MEGABYTES * 10**6:
        raise ProvenanceError(f"{file} is over {MAX_FILE_MEGABYTES} MB. Give a shorter recording.")
    sheet = read_sheet(data, str(file), (TIME, VALUE))
    # A row with neither a time nor a value is no reading, and here it holds no offset either.
    pairs = zip(sheet.cells(TIME), sheet.cells(VALUE), strict=True)
    sheet = sheet.only([bool(re.search(r"\d", time + value)) for time, value in pairs])
    times = _times(sheet, date_order)
    found: dict[datetime, float] = {}
    for row, (time, value) in enumerate(zip(times, sheet.numbers(VALUE), strict=True)):
        if value is None or value == NO_DATA:
            continue
        if abs(value) > MAX_VALUE:
            raise sheet.fault(row, VALUE, "is too large for a conductivity. Correct it or empty it")
        if found.setdefault(time, value) != value:
            raise sheet.fault(
                row, TIME, "comes twice, with different values. Remove one, or if the clocks "
                "went back, save the times with their zone",
            )  # fmt: skip
    if not found:
        raise ProvenanceError(
            f"{file} has no readings. Each row needs a time in {TIME!r} and a number in {VALUE!r}."
        )
    return [Reading(*reading) for reading in sorted(found.items())]


def _times(sheet: Sheet, date_order: str | None) -> list[datetime]:
    for row, cell in enumerate(sheet.cells(TIME)):
        # A bare number could count seconds, or a spreadsheet's days.
        if re.fullmatch(r"\d*[.,]?\d*", cell):
            raise sheet.fault(row, TIME, "is not a date. Write it as 2019-01-31 13:45")
    times = []
    for row, milliseconds in enumerate(sheet.times_ms(TIME, order=date_order)):
        if not -(2**41) < milliseconds < 2**43:  # about 1900 to 2250
            raise sheet.fault(row, TIME, "is centuries away. Correct the year")
        times.append(datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds))
    return times
