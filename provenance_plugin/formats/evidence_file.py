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
    body = _body({name: held for name, held in answer.items() if name not in _OF_THE_EXCHANGE})
    head = {"format": FORMAT, "version": EVIDENCE_VERSION, "bytes": len(body), "sha256": _sum(body)}
    return _first_line(head) + body


def decode(data: bytes, name: str) -> Answer:
    """It forgives what leaves the content as it was: the encoding, line ends and layout."""
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(f"{name} is not an evidence file: it has over {MAX_FILE_BYTES >> 20} MB.")
    whole = text.decode(data, name).strip()
    try:
        return _checked(whole, name)
    except FormatError:
        if (restored := _as_written(whole)) is None:
            raise
    return _checked(restored, name)


def _as_written(whole: str) -> str | None:
    """A JSON tool may have laid it out anew."""
    try:
        head = exact_json.loads(whole)
        body = _body(head.pop("evidence"))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return (_first_line(head) + body).decode().strip()


def _checked(whole: str, name: str) -> Answer:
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
                f"{name} is cut short or damaged: its first line is not whole, "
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


def _first_line(head: dict[str, Any]) -> bytes:
    return f"{json.dumps(head)[:-1]}{_OPENING}\n".encode()


def _body(fields: dict[str, Any]) -> bytes:
    """Each field has a line to itself, and so has each item of a list."""
    members = (to_bytes(name) + b": " + _lines(value) for name, value in fields.items())
    return b",\n".join(members) + b"\n}}\n"


def _lines(value: Any) -> bytes:
    if not (isinstance(value, list) and value):
        return to_bytes(value)
    return b"[\n" + b",\n".join(map(to_bytes, value)) + b"\n]"


def _sum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
