"""What the three HTTP clients share: how a request is told, and what is kept of its reply."""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from provenance_plugin.calls.adapter import Request, keeps_values

SYSTEM = "http"
# A body that is a file, a generator or the like. Only the library may read it.
STREAM = object()

_READS = ("GET", "HEAD", "OPTIONS")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
# Headers that differ from one process or request to the next, and do not decide the reply.
_INCIDENTAL = re.compile(
    "auth|cookie|token|key|secret|passw|sign|session|credential|csrf|nonce|date|time"
    "|trace|span|baggage|b3|sentry|datadog|newrelic|request-?id|correlation|user-agent"
    "|^(host|connection|content-length|accept-encoding|x-stainless-.*)$"
)
_CREDENTIAL = re.compile(
    r"passw|secret|token$|api_?key|assertion$|credential|^(code_verifier|pwd|authorization)$", re.I
)
# Java's servers put a session's id after a semicolon. A webhook's token is a long segment that has
# capitals, and small letters or digits, where the id of a thing is a number, a slug or a UUID.
_IN_PATH = re.compile(r";[^/]*|(?<=/)(?=[^/;]*[A-Z])(?=[^/;]*[a-z0-9])[\w:=%+-]{20,}(?=[/;]|$)")
_GRANT = re.compile(rb"\b(access|refresh|id)_?token\b", re.I)


class Head(NamedTuple):
    status: int
    media_type: str  # with its charset

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.media_type} if self.media_type else {}


def request(method: str, url: str, content: Callable[[], tuple[Any, object, object]]) -> Request:
    """`content` gives the headers as pairs, the body, and any more of the query string."""
    method, parts = method.upper(), urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_PORTS.get(parts.scheme)}")
    target = (f"{method} {parts.scheme}://{host}{_IN_PATH.sub(_hidden, parts.path) or '/'}",)
    told = Request(reads=target) if method in _READS else Request(writes=target, tells=True)
    if not keeps_values():
        return told
    pairs, body, query = content()
    headers = deciding(pairs)
    media_type = next((value for name, value in headers if name == "content-type"), "")
    if isinstance(body, str):
        body = body.encode(errors="backslashreplace")
    if isinstance(body, bytes) and (boundary := re.search(r'boundary="?([^";]+)', media_type)):
        body = body.replace(boundary[1].encode(), b"")  # it is random
        headers = [(name, value.replace(boundary[1], "")) for name, value in headers]
    if body is STREAM:
        return told._replace(rest=unmatched())
    shown = _without_credentials(opened(body, media_type))
    return told._replace(parameters=shown, rest=(parts.path, parts.query, query, headers, body))


def _hidden(match: re.Match[str]) -> str:
    return "" if match[0].startswith(";") else "…"


def unmatched() -> str:
    """For a request that cannot be told in full, so that no recorded reply is taken for its own."""
    return secrets.token_hex()


def deciding(headers: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
    pairs = ((_text(name).lower(), _text(value)) for name, value in headers)
    return sorted(pair for pair in pairs if not _INCIDENTAL.search(pair[0]))


def opened(body: object, media_type: str = "") -> object:
    """JSON and forms as their values, which is what a search looks for."""
    if isinstance(body, bytes | bytearray | str):
        with suppress(ValueError, RecursionError):
            return json.loads(body)
        with suppress(ValueError):
            text = body if isinstance(body, str) else body.decode()
            if "x-www-form-urlencoded" in media_type:
                return [{name: value} for name, value in parse_qsl(text, strict_parsing=True)]
            return text
    return body


def kept_head(status: int, headers: Mapping[str, str]) -> object:
    """A redirect's body quotes where it leads, and its header is not kept. Nor is an upgrade."""
    if status == 101 or (300 <= status < 400 and "Location" in headers):
        return NotImplemented
    return status, str(headers.get("Content-Type", ""))


def kept_body(body: bytes | None) -> object:
    """A reply that grants a token is not kept."""
    return NotImplemented if body and _GRANT.search(body) else body


def kept_reply(status: int, headers: Mapping[str, str], body: bytes | None) -> object:
    """`body` is None if the app has yet to read it."""
    reply = kept_head(status, headers), kept_body(body)
    return NotImplemented if any(part is NotImplemented for part in reply) else reply


def _without_credentials(value: object) -> object:
    if isinstance(value, Mapping):
        fields = (item for item in value.items() if not _CREDENTIAL.search(_text(item[0])))
        return {name: _without_credentials(field) for name, field in fields}
    return [*map(_without_credentials, value)] if isinstance(value, list | tuple) else value


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
