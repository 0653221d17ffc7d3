"""Dates as people and spreadsheets write them.

dateutil parses them. It is eager: it fills in a missing day, and swaps a day and a month that do
not fit. So a result counts only if it has the text's own numbers, in the order that was asked for.
"""

import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache

from dateutil import parser

DATE_ORDERS = ("dmy", "mdy", "ymd")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PARTS = re.compile(r"([^:]{1,40}?)(?:[ T,]+(\d\d?:.{1,40}))?")  # the day, and the time of day
# dateutil takes UTC+01:00 to be an hour behind UTC, as POSIX does, and refuses 13:45 PM.
_REDUNDANT = re.compile(r"(?:UTC|GMT) ?(?=[-+])|^((?:1[3-9]|2\d):[\d:.,]+) ?PM")


class _Conventions(parser.parserinfo):
    def month(self, name: str) -> int | None:
        return super().month(name[:3])  # Januar and Novembre too

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As strptime does. dateutil's own rule changes with the present year."""
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_CONVENTIONS = _Conventions()


def date_ms(text: str, order: str | None = None) -> int | None:
    """Milliseconds since 1970, in UTC unless the text names an offset. None if it is no date.

    `order` is needed, and heeded, only where the text does not show its own: it does if it begins
    with a year of four digits, or has one and a month's name.
    """
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        parts = _PARTS.fullmatch(unicodedata.normalize("NFKC", text).upper())
        day = _day(parts[1], order) if parts else None
        clock = _clock(parts[2] or "0:00") if parts and day else None
        if day is None or clock is None:
            return None
        moment = datetime.combine(day, clock)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


# dateutil is slow, and a column repeats its days and its times of day.
@lru_cache(1024)
def _day(text: str, order: str | None) -> date | None:
    numbers = re.findall("[0-9]+", text)
    widths = [len(number) for number in numbers]
    named = any(map(_CONVENTIONS.month, re.findall("[A-Z]{3,}", text)))
    if widths[:1] == [4]:
        order = "ymd"
    elif named and widths[1:] == [4]:
        order = "dmy"
    elif order is None or (order == "ymd" and widths[:1] != [2]):
        return None
    if (moment := _parse(text, order)) is None:
        return None
    fields = {"y": moment.year % 100, "m": moment.month, "d": moment.day}
    expected = [fields[part] for part in order if not (named and part == "m")]
    return moment.date() if [int(number) % 100 for number in numbers] == expected else None


@lru_cache(86_400)
def _clock(text: str) -> time | None:
    moment = _parse(_REDUNDANT.sub(r"\1", re.sub("([AP]M)", r"\1 ", text)), "ymd")
    return moment.timetz() if moment and moment.date() == _EPOCH.date() else None


def _parse(text: str, order: str) -> datetime | None:
    try:
        return parser.parse(
            text,
            _CONVENTIONS,
            default=_EPOCH,
            tzinfos=_zone,
            dayfirst=order == "dmy",
            yearfirst=order == "ymd",
        )
    except (ValueError, ArithmeticError):
        return None


def _zone(name: str | None, seconds: int | None) -> timezone:
    if name not in (None, "UTC", "GMT"):
        raise ValueError("a name such as CST or IST stands for several zones")
    return timezone(timedelta(seconds=seconds or 0))
