"""The words for calls that workers and the service share."""

import re
from typing import NamedTuple

# FAUST_PROVENANCE_CALLS
NAMES, VALUES, OFF = MODES = ("names", "values", "off")

SYSTEM_NAME = re.compile(r"[a-z0-9_]{1,40}")
# How a read finds the writes that it may have seen. A web service has neither.
BY_KEY, BY_TABLE = LINKS = ("key", "table")
# The target of a call that may use anything in its store: KEYS, or SQL that cannot be read.
ANY_TARGET = "*"
KAFKA = "kafka"


class Endpoint(NamedTuple):
    """Where calls go. One server can have several names, so `server` never rules a link out."""

    system: str
    link: str
    server: str  # a digest of its name
