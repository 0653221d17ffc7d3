"""What a replay's connections to PostgreSQL say of themselves."""

import re

VERSION, VERSION_NUMBER = "16.0", 160000
SETTINGS = {
    "server_version": VERSION,
    "client_encoding": "UTF8",
    "server_encoding": "UTF8",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "standard_conforming_strings": "on",
}
_BOUNDARY = re.compile(r"\s*(?:(begin|start)|commit|end|abort|rollback(?!\s+to))\b", re.IGNORECASE)


def is_in_transaction(was: bool, command: str) -> bool:
    boundary = _BOUNDARY.match(command)
    return bool(boundary[1]) if boundary else was
