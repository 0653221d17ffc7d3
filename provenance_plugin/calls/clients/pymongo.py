"""pymongo, blocking and async, and so Motor. Calls are seen as messages on a connection.

A reply is the server's BSON. In a replay the client talks to a load balancer that is not there,
since that is the one kind of server that it does not monitor.
"""

import inspect
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import bson
import pymongo
import wrapt
from bson.raw_bson import RawBSONDocument
from pymongo import compression_support, message, periodic_executor

from provenance_plugin.calls.adapter import Adapter, Call, Request, is_replaying, keeps_values
from provenance_plugin.calls.clients.mongo_commands import HOUSEKEEPING, Use, use_of
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded, nothing
from provenance_plugin.formats.calls import ANY_TARGET, BY_TABLE
from provenance_plugin.lru import LruCache

adapter = Adapter("mongodb", "pymongo", link=BY_TABLE)
adapter.untraced = frozenset(("watch",))

_COMPRESSED, _MESSAGE, _EXPECTS_NO_REPLY = 2012, 2013, 2
_INTEGER = struct.Struct("<i")
# These differ between a worker and a replay, and do not change what is asked.
_OF_THE_SESSION = frozenset(
    """
    lsid txnNumber startTransaction autocommit $clusterTime $readPreference readConcern
    writeConcern maxTimeMS recoveryToken apiVersion apiStrict apiDeprecationErrors comment
    """.split()  # noqa: SIM905
)
_KEPT_OPTIONS = frozenset(
    ("tz_aware", "tzinfo", "uuidrepresentation", "datetime_conversion", "w", "document_class")
) | {"type_registry", "unicode_decode_error_handler"}
_HELLO = {
    "ok": 1.0,
    "ismaster": True,
    "isWritablePrimary": True,
    "serviceId": bson.ObjectId(bytes(12)),
    "minWireVersion": 0,
    "maxWireVersion": 25,
    "logicalSessionTimeoutMinutes": 30,
    "maxMessageSizeBytes": 48_000_000,
    "maxWriteBatchSize": 100_000,
}
_CURSORS: LruCache[int, tuple[str, ...]] = LruCache(10_000)  # what each aggregation's cursor reads
_DECODING: Any = bson.CodecOptions(
    unicode_decode_error_handler="replace",
    datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
)


class _Exchange:
    """A command and its reply."""

    def __init__(self, data: bytes) -> None:
        self.name, self.use, self.expects_reply = "", Use(), True
        self.call: Call | None = adapter.begin(self._request, data)

    def _request(self, data: bytes) -> Request | None:
        kind, body = _INTEGER.unpack_from(data, 12)[0], memoryview(data)[16:]
        if kind == _COMPRESSED:
            kind, size, method = struct.unpack_from("<iiB", body)
            limit = (size,)[: len(inspect.signature(compression_support.decompress).parameters) - 2]
            body = memoryview(compression_support.decompress(body[9:], method, *limit))
        if kind != _MESSAGE:  # only the first hello is not
            self.name = "hello"
            return None
        self.expects_reply = not body[0] & _EXPECTS_NO_REPLY
        command = _command(body[4:], keeps_values())
        first, target = next(iter(command.items()))
        self.name = first.lower()
        if self.name in HOUSEKEEPING:
            return None
        if self.name == "getmore":
            self.use = Use(_CURSORS.get(target) or (ANY_TARGET,))
        else:
            self.use = use_of(self.name, target, command)
        asked = {name: value for name, value in command.items() if name not in _OF_THE_SESSION}
        # The order of a document's fields counts, in a sort above all.
        rest = bson.encode(asked) if keeps_values() else None
        reads, writes, tells = self.use
        parameters = [value for name, value in asked.items() if name not in (first, "$db")]
        return Request(reads, writes, False, tells, "", parameters, rest)

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.call is not None:
                self.call.end(error)
            raise

    def answered(self, reply: Any) -> None:
        if self.call is None:
            return
        payload = b"" if reply is None else reply.payload_document
        adapter.keep(self.call, bytes, payload)
        self.call.end()
        if payload and self._read(payload):
            self.call.use()  # a key that is taken, say, tells the step what was there

    def replay(self) -> Any:
        if self.name in HOUSEKEEPING:
            is_hello = self.name in ("hello", "ismaster")
            about = _HELLO if is_hello else {"version": "8.0.0", "versionArray": [8, 0, 0, 0]}
            return message._OpMsg(0, bson.encode({"ok": 1.0} | about))
        if self.call is None:
            not_recorded(adapter, "this command")
        nothing_found = {"ok": 1.0, "n": 0, "cursor": {"id": 0, "ns": "a.b", "firstBatch": []}}
        payload = self.call.replay()[0] or bson.encode(nothing_found)
        self._read(payload)
        return message._OpMsg(0, payload)

    def _read(self, payload: Any) -> bool:
        """Notes the cursor that the reply opens, and gives whether it reports a failed write."""
        try:
            if self.use.reads and self.name != "getmore":
                # A batch ends with the cursor's id and its namespace, so it need not be decoded.
                start = max(0, len(payload) - 1024)
                at = bytes(payload[start:]).rfind(b"\x12id\x00")
                if at >= 0 and (cursor := struct.unpack_from("<q", payload, start + at + 4)[0]):
                    _CURSORS.put(cursor, self.use.reads)
            if not self.use.writes:
                return False
            reply = RawBSONDocument(bytes(payload))
            return not reply.get("ok") or "writeErrors" in reply
        except Exception as error:
            adapter.report(error)
            return True


def _command(sections: memoryview, with_documents: bool) -> dict[str, Any]:
    """The documents of a bulk write follow the command, in sections of their own."""
    command: dict[str, Any] = {}
    while sections:
        size = _INTEGER.unpack_from(sections, 1)[0]
        if sections[0] == 0:
            command = bson.decode(sections[1 : 1 + size], _DECODING) | command
        else:
            name = bytes(sections[5:64]).partition(b"\0")[0].decode()
            if with_documents or name == "nsInfo":
                command[name] = bson.decode_all(sections[6 + len(name) : 1 + size], _DECODING)
        sections = sections[1 + size :]
    return command


@contextmanager
def _sending(connection: Any, message: bytes, *args: Any, **kwargs: Any) -> Iterator[None]:
    exchange = _Exchange(message)
    connection.provenance_exchange = exchange if exchange.expects_reply else None
    with exchange.failing():
        yield
    if not exchange.expects_reply:
        exchange.replay() if is_replaying() else exchange.answered(None)


def _awaited(connection: Any) -> _Exchange | None:
    """None where the server sends more by itself, to a monitor or an exhaust cursor."""
    exchange: _Exchange | None = vars(connection).pop("provenance_exchange", None)
    return exchange


def _send(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> None:
    with _sending(connection, *args, **kwargs):
        if not is_replaying():
            wrapped(*args, **kwargs)


async def _send_async(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> None:
    with _sending(connection, *args, **kwargs):
        if not is_replaying():
            await wrapped(*args, **kwargs)


def _receive(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := _awaited(connection)) is None:
        return wrapped(*args, **kwargs)
    if is_replaying():
        return exchange.replay()
    with exchange.failing():
        reply = wrapped(*args, **kwargs)
    exchange.answered(reply)
    return reply


async def _receive_async(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if (exchange := _awaited(connection)) is None:
        return await wrapped(*args, **kwargs)
    if is_replaying():
        return exchange.replay()
    with exchange.failing():
        reply = await wrapped(*args, **kwargs)
    exchange.answered(reply)
    return reply


def _new_id(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """A new ObjectId is recorded like a reply, so a replay writes and finds the same one."""
    is_new = not kwargs and (not args or args[0] is None)
    if not (is_new and keeps_values()) or "settings" in _caller():
        return wrapped(*args, **kwargs)
    call = adapter.begin(Request, rest="ObjectId")
    if call is not None and call.is_replayed:
        return wrapped(call.replay()[0])
    wrapped()
    if call is not None:
        call.add(instance.binary)
        call.end()
    return None


@cache
def _record_new_ids() -> None:
    """Only where it is needed, since it slows the decoding of every id."""
    wrapt.wrap_function_wrapper(bson.ObjectId, "__init__", _new_id)


def _caller() -> str:
    """A client's settings have an id, and a replay may make the client in another step."""
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__", "").startswith("wrapt"):
        frame = frame.f_back
    name = str(frame.f_globals.get("__name__"))
    return name if name.startswith("pymongo.") else ""


def _new_client(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if keeps_values():
        _record_new_ids()
    if not is_replaying():
        return wrapped(*args, **kwargs)
    places = ("host", "port", "document_class", "tz_aware", "connect", "type_registry")
    given = dict(zip(places, args, strict=False)) | kwargs
    host = given.get("host") or ""
    uri = host if isinstance(host, str) else next(iter(host))
    place, _, query = uri.partition("://")[2].partition("?")
    kept = urlencode([pair for pair in parse_qsl(query) if pair[0].lower() in _KEPT_OPTIONS])
    options = {name: value for name, value in given.items() if name.lower() in _KEPT_OPTIONS}
    uri = f"mongodb://replay.invalid/{place.partition('/')[2]}?{kept}".rstrip("?")
    return wrapped(uri, connect=False, loadBalanced=True, **options)


class _NoSocket:
    get_conn = SimpleNamespace(settimeout=nothing)
    __init__ = close = nothing


def _hook(kind: str, connection: str, opener: str, send: Any, receive: Any) -> None:
    pool = import_module(f"pymongo.{kind}.pool")
    wrapt.wrap_function_wrapper(pool, f"{connection}.send_message", send)
    wrapt.wrap_function_wrapper(pool, f"{connection}.receive_message", receive)
    in_replay(pool, opener, _NoSocket)
    in_replay(getattr(pool, connection), "conn_closed", nothing)


_hook("synchronous", "Connection", "_configured_socket_interface", _send, _receive)
_hook(
    "asynchronous", "AsyncConnection", "_configured_protocol_interface", _send_async, _receive_async
)
for _client in (pymongo.MongoClient, pymongo.AsyncMongoClient):
    wrapt.wrap_function_wrapper(_client, "__init__", _new_client)
# These only tidy up, and would keep a replay from ever standing still.
for _executor in (periodic_executor.PeriodicExecutor, periodic_executor.AsyncPeriodicExecutor):
    in_replay(_executor, "open", nothing)
if keeps_values():
    _record_new_ids()
adapter.traced.add("pymongo.MongoClient")
