"""An evidence file: one `evidence` answer, to be kept. docs/evidence.md describes it.

It is one JSON object, in ASCII. Its first line has the version, and the size and SHA-256 of all the
lines after it, so that any release can tell what it is, and `sha256sum` can check it.
"""

import hashlib
import json
from typing import Any

from provenance_plugin.errors import FormatError, quoted
from provenance_plugin.formats import exact_json, text
from provenance_plugin.formats.answer import MAX_ANSWER_BYTES, Answer, new_answer, to_bytes

EVIDENCE_VERSION = 1
FORMAT = "faust-provenance evidence"
MAX_FILE_BYTES = 2 * MAX_ANSWER_BYTES
LISTS = ("lacks", "records", "cells", "calls", "rules", "code")

_OPENING = ', "evidence": {'
_OF_THE_EXCHANGE = ("id", "part", "last")
_REMEDY = "Use another copy."


def encode(answer: Answer) -> bytes:
    """Each item of a list has a line to itself."""
    members = (
        to_bytes(name) + b": " + _lines(value)
        for name, value in answer.items()
        if name not in _OF_THE_EXCHANGE
    )
    body = b",\n".join(members) + b"\n}}\n"
    head = {"format": FORMAT, "version": EVIDENCE_VERSION, "bytes": len(body), "sha256": _sum(body)}
    return f"{json.dumps(head)[:-1]}{_OPENING}\n".encode() + body


def decode(data: bytes, name: str) -> Answer:
    """It forgives what a copy as text does: the encoding, line ends, and space at either end."""
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(f"{name} is not an evidence file: it has over {MAX_FILE_BYTES >> 20} MB.")
    whole = text.decode(data, name).strip()
    first, _, rest = whole.partition("\n")
    head, body = _head(first, whole, name), f"{rest}\n".encode(errors="replace")
    if (len(body), _sum(body)) != (head["bytes"], head["sha256"]):
        if len(body) < head["bytes"] and not body.endswith(b"\n}}\n"):
            raise FormatError(
                f"{name} is cut short: it has {len(rest):,} of its {head['bytes']:,} bytes. "
                + _REMEDY
            )
        raise FormatError(
            f"{name} is damaged or has been edited: its checksum does not match. {_REMEDY}"
        )
    try:
        fields: Answer = exact_json.loads_finite("{" + rest[:-1])
        return new_answer("", fields.pop("status")) | {each: [] for each in LISTS} | fields
    except (ValueError, KeyError, RecursionError) as error:
        raise FormatError(f"{name} has the right checksum, but holds no answer.") from error


def _head(line: str, whole: str, name: str) -> dict[str, Any]:
    try:
        head = json.loads(line + "}}")
        kind, version = head["format"], head["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        kind = version = None
    if kind != FORMAT:
        if FORMAT in whole:
            raise FormatError(
                f"{name} has been cut short, laid out anew or edited: its first line is not whole, "
                f"so it cannot be checked. {_REMEDY}"
            )
        raise FormatError(
            f"{name} is {'not an evidence file' if whole else 'empty'}. "
            "`faust-provenance evidence ADDRESS --output FILE` writes one."
        )
    if type(version) is int and version > EVIDENCE_VERSION:
        raise FormatError(
            f"{name} has format {quoted(version)}, and this release reads up to "
            f"{EVIDENCE_VERSION}. Upgrade faust-provenance."
        )
    kinds = [type(head.get(field)) for field in ("version", "bytes", "sha256", "evidence")]
    if version != EVIDENCE_VERSION or kinds != [int, int, str, dict] or head["evidence"]:
        raise FormatError(f"{name} is damaged in its first line. {_REMEDY}")
    return dict(head)


def _lines(value: Any) -> bytes:
    if not (isinstance(value, list) and value):
        return to_bytes(value)
    return b"[\n" + b",\n".join(map(to_bytes, value)) + b"\n]"


def _sum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
