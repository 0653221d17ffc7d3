"""Times as queries give them and as answers show them."""

import math
import re
from datetime import UTC, datetime
from typing import Any

from provenance_plugin.errors import ProvenanceError, quoted

_UNITS = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:(?P<minute>\d\d)(?P<second>:\d\d)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
)


def parse_time(value: Any) -> float:
    """Seconds since the epoch, from a number or from ISO 8601 text. No zone means UTC."""
    seconds = math.nan
    try:
        if isinstance(value, str) and not re.fullmatch(r"\s*[0-9.]+\s*", value):
            moment = datetime.fromisoformat(value.strip())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif not isinstance(value, bool):
            seconds = float(value)
    except (ValueError, TypeError, OverflowError):
        pass
    if not 0 <= seconds < 1e11:
        raise ProvenanceError(
            f"{quoted(value)} is not a time. Give seconds since 1970, not milliseconds, "
            "or ISO 8601 such as 2026-03-01T14:30:00Z."
        )
    return seconds


def parse_end(value: Any) -> float:
    """The last millisecond of the day, the minute or the second that ISO 8601 text names."""
    named = _UNITS.fullmatch(value.strip()) if isinstance(value, str) else None
    if named is None:
        return parse_time(value)
    return parse_time(value) + (1 if named["second"] else 60 if named["minute"] else 86_400) - 0.001


def iso_time(time_ms: int) -> str:
    moment = datetime.fromtimestamp(min(max(time_ms, 0), 253402300799000) / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
