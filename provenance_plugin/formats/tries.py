"""How often queries have been begun and not answered: the text beside a committed offset.

It is JSON. `once` and `twice` list offsets of the query topic, each less the committed one.
"""

import json
from collections.abc import Mapping

TRIES_VERSION = 1
MOST_TRIES = 2
_MOST_LISTED = 400  # a broker takes 4,096 bytes by default


def to_text(committed: int, tries: Mapping[int, int]) -> str:
    listed = sorted((-count, at - committed) for at, count in tries.items() if at >= committed)
    once, twice = ([at for count, at in listed[:_MOST_LISTED] if -count == n] for n in (1, 2))
    fields = {"version": TRIES_VERSION, "once": once, "twice": twice}
    return json.dumps(fields, separators=(",", ":")) if once or twice else ""


def from_text(committed: int, text: str | None) -> dict[int, int]:
    """Any other text, such as a tool leaves when it moves the offsets, counts nothing."""
    try:
        fields = json.loads(text or "")
        lists = (fields["once"], fields["twice"]) if fields["version"] == TRIES_VERSION else ()
        return {committed + int(at): n for n, listed in enumerate(lists, 1) for at in listed}
    except (ValueError, TypeError, KeyError):
        return {}
