"""The pytest file that `why --test` writes. Whatever came from a topic goes in as a literal."""

import ast
import json
import re
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import objects
from provenance_plugin.formats.address import parse_address

_FILE = '''\
"""From empty state, these records make the app send {address}.

`faust-provenance why --test` wrote this test. It needs the app's code and settings, and no broker.
If that record was wrong, change the assertion to what should have been sent.
"""

from provenance_plugin.testing import replay

RECORDS = {records}

EXPECTED = {expected}

SETUP = {setup}


def test_{name}():
    sent = replay(RECORDS, SETUP)
    assert sent[{place}] == [EXPECTED]
'''


def render_test(record: str, test: dict[str, Any]) -> str:
    """Takes an answer's `record`, and the `test` of its `minimal`."""
    if error := test.get("error"):
        raise ProvenanceError(error)
    data = objects.decode(json.dumps(test["data"]).encode(), objects.no_class)
    address, from_end = parse_address(record), int(data["from_end"])
    return _FILE.format(
        address=address,
        name=re.sub(r"\W", "_", str(address)),
        place=f"-{from_end}:{1 - from_end or ''}",
        **{name: _literal(data[name]) for name in ("records", "expected", "setup")},
    )


def _literal(value: Any) -> str:
    text = _laid_out(value, "")
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        raise ProvenanceError("The answer's test holds more than plain data.") from None
    return text


def _laid_out(value: Any, indent: str) -> str:
    """On one line if it fits, and otherwise a member to a line."""
    text, inner = repr(value), f"{indent}    "
    if len(indent) + len(text) <= 84 or type(value) not in (dict, list):
        return text
    if isinstance(value, dict):
        members = [f"{name!r}: {_laid_out(held, inner)}" for name, held in value.items()]
    else:
        members = [_laid_out(held, inner) for held in value]
    return "\n".join([text[0], *(f"{inner}{member}," for member in members), indent + text[-1]])
