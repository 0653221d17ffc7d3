"""The calls topic's format: what calls were given, and what they gave back.

    "FPC" | version u8 | zlib(JSON)

A run's batches are numbered, so a shed one shows. Each holds all that was recorded while the run's
seq went from `first` up to `end`. Its rows are, in the order in which they came about:

    [step, call, seq, port, system, link, written, digest, [reads, writes, parameters]]
    [step, call, ending, part, ...]

`call` counts a run's calls. A request that was too large has no digest, and null for its content.
A reply can have several rows. `ending` is null for more parts, and otherwise says how it ended.
Parts are the trees of `objects`. A request is only searched, so it is plain JSON.

The digest is keyed, because it also covers what is never recorded, such as a query string. The key
is random for each run, and is in its topology: neither topic alone lets anyone test a guess.
"""

import json
import zlib
from binascii import b2a_base64
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, NamedTuple

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.objects import TooLargeError, UnsupportedError, plain_tree

CALL_VALUES_VERSION = 1
MAX_VALUE_BYTES = 256 << 10  # as JSON: of one call's parameters, and of all of its reply

# Endings. Any other is the module and the name of the exception that the call raised.
RETURNED, TOO_LARGE, NOT_PLAIN = "", "too large", "not plain"

_MAGIC = b"FPC"
_MAX_BATCH_BYTES = 4 << 20
_REQUEST_FIELDS = (int, int, int, int, str, str, int, str, list, list)
TYPE_MARK = "\0"  # begins the one key of an object that stands for a value of another type


class RequestRow(NamedTuple):
    step: int
    call: int
    seq: int  # of its first operation, if it has targets
    port: int  # of its step
    system: str
    link: str
    written: int  # how many targets it writes
    digest: str
    content: list[Any] | None

    @property
    def reads(self) -> list[str]:
        return self.content[0] if self.content else []

    @property
    def writes(self) -> list[str]:
        return self.content[1] if self.content else []


class ReplyRow(NamedTuple):
    step: int
    call: int
    ending: str | None
    parts: list[Any]


class Batch(NamedTuple):
    run: int
    number: int
    first: int
    end: int
    pes: dict[int, str]  # by port
    requests: list[RequestRow]
    replies: list[ReplyRow]


def keyed_digest(key: str) -> blake2b:
    return blake2b(key=key.encode()[: blake2b.MAX_KEY_SIZE], digest_size=12)


def spell_request(
    keyed: blake2b, system: str, content: tuple[object, object, object], rest: object
) -> tuple[str, str]:
    """The digest of a request, and as JSON its reads, writes and parameters."""
    try:
        try:
            text = "".join(_encode(content, 0))
            whole = text if rest is None else text + "".join(_encode(rest, 0))
        except TypeError:  # JSON has no such key
            text = "".join(_encode(_with_text_keys(content), 0))
            whole = text + "".join(_encode(_with_text_keys(rest), 0))
    except Exception:  # too large, too deep, or the `str` of one of the app's objects raised
        return "", "null"
    if len(text) > MAX_VALUE_BYTES:
        return "", "null"
    digest = keyed.copy()
    digest.update((system + whole).encode())
    return digest.hexdigest(), text


def spell_lookup(keyed: blake2b, system: str, words: tuple[str, ...]) -> tuple[str, str]:
    """`spell_request`, done briskly, for a few short words of which the second is read."""
    text = f"[[{_quoted(words[1])}],[],[{','.join(map(_quoted, words))}]]"
    digest = keyed.copy()
    digest.update((system + text).encode())
    return digest.hexdigest(), text


def spell_part(part: object, room: int) -> str:
    """Raises TooLargeError, or UnsupportedError for what is not plain data."""
    if type(part) is str and len(part) <= room:
        text = _quoted(part)
    elif type(part) is bytes and len(part) <= room:
        text = f'["bytes","{b2a_base64(part, newline=False).decode()}"]'
    else:
        try:
            text = "".join(_encode(plain_tree(part, [room], _refused), 0))
        except (RecursionError, ValueError):
            raise TooLargeError("a value that is too deep") from None
    if len(text) > room:
        raise TooLargeError("a value that is too large")
    return text


def as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _refused(value: Any, room: list[int]) -> Any:
    if type(value) is memoryview:
        return plain_tree(value.tobytes(), room, _refused)
    raise UnsupportedError("a value that is not plain data")


def _for_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        if len(value) > _MAX_BATCH_BYTES:
            raise TooLargeError("a value that is too large")
        return as_text(bytes(value))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return dict(value)
    return {TYPE_MARK + type(value).__name__: str(value)}


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            as_text(key) if isinstance(key, str | bytes) else str(key): _with_text_keys(member)
            for key, member in value.items()
        }
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value


# Made once, since `JSONEncoder.encode` would make it again for each of a call's small values.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _for_json, _quoted, None, ":", ",", False, False, True
)


def pack(run: int, number: int, span: range, pes: Mapping[int, str], rows: Iterable[str]) -> bytes:
    header = {"run": run, "number": number, "first": span.start, "end": span.stop, "pes": pes}
    body = f"[{json.dumps(header)},[{','.join(rows)}]]"
    return _MAGIC + bytes([CALL_VALUES_VERSION]) + zlib.compress(body.encode(), 1)


def unpack(data: bytes) -> Batch:
    if data[:3] != _MAGIC or len(data) < 4:
        raise FormatError("This is not a batch of calls.")
    if data[3] != CALL_VALUES_VERSION:
        raise FormatError(
            f"A batch of calls has format {data[3]}, and this release reads up to "
            f"{CALL_VALUES_VERSION}. Upgrade the service."
        )
    try:
        header, rows = json.loads(zlib.decompressobj().decompress(data[4:], _MAX_BATCH_BYTES))
        numbers = [_number(header[name]) for name in ("run", "number", "first", "end")]
        pes = {int(port): str(name) for port, name in header["pes"].items()}
        batch = Batch(numbers[0], numbers[1], numbers[2], numbers[3], pes, [], [])
        for row in rows:
            _number(row[0])
            if type(row[2]) is int:
                batch.requests.append(_request(RequestRow(*row)))
            elif type(row[1]) is int and isinstance(row[2], str | None):
                batch.replies.append(ReplyRow(row[0], row[1], row[2], row[3:]))
            else:
                raise ValueError("a row of no known kind")
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
    ) as error:
        raise FormatError(f"A batch of calls is damaged ({type(error).__name__}).") from error
    return batch


def _number(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError("a number out of range")
    return value


def _request(row: RequestRow) -> RequestRow:
    _number(row.seq)
    reads, writes, _ = ([], [], None) if row.content is None else row.content
    is_named = all(type(target) is str for target in [*reads, *writes])
    if tuple(map(type, (*row[:-1], reads, writes))) != _REQUEST_FIELDS or not is_named:
        raise ValueError("a field of the wrong type")
    return row
