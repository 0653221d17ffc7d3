"""aiohttp's client. All of it passes `ClientSession._request`, which gives a response unread.

So a reply's first part is its head, and its second the body, if the app reads that whole.
"""

import asyncio
import inspect
from collections.abc import Mapping
from http.client import responses
from types import SimpleNamespace
from typing import Any

import aiohttp
import wrapt
from multidict import CIMultiDict, CIMultiDictProxy

from provenance_plugin.calls.adapter import Adapter, Call, Request
from provenance_plugin.calls.clients import web
from provenance_plugin.calls.clients.origin import is_machinery
from provenance_plugin.calls.clients.replaying import not_recorded

adapter = Adapter(web.SYSTEM, "aiohttp")
adapter.untraced = frozenset(("ws_connect", "ClientWebSocketResponse", "WebSocketResponse"))
adapter.traced.add("aiohttp.client.ClientSession._request")

_NOTE = "provenance_call"


class _Body:
    """In a replay, a response's stream. It can only be read whole, as it was."""

    def __init__(self, parts: list[bytes]) -> None:
        self._parts = parts

    async def read(self, n: int = -1) -> bytes:
        return self._parts.pop() if self._parts and n < 0 else self.__aiter__()

    def __aiter__(self) -> Any:
        not_recorded(adapter, "a streamed body")

    def __getattr__(self, name: str) -> Any:
        return self.__aiter__()

    def exception(self) -> None: ...

    def set_exception(self, *_: object) -> None: ...


def _describe(session: Any, method: str, str_or_url: Any, **options: Any) -> Request | None:
    if is_machinery("aiohttp"):
        return None
    try:
        url = str(session._build_url(str_or_url))
    except ValueError:
        return None  # aiohttp will refuse it too
    return web.request(method, url, lambda: _content(session, options))


def _content(session: Any, options: dict[str, Any]) -> tuple[Any, object, object]:
    headers, body, query = options.get("headers") or (), options.get("data"), options.get("params")
    if not isinstance(headers, Mapping | list | tuple):
        return (), web.STREAM, None
    if options.get("json") is not None:
        body = options["json"]
    elif isinstance(body, Mapping) and all(isinstance(v, str | int | float) for v in body.values()):
        body = [{name: value} for name, value in body.items()]
    elif not isinstance(body, bytes | bytearray | str | None):
        body = web.STREAM
    query = [*query.items()] if isinstance(query, Mapping) else query
    return session._prepare_headers(headers).items(), body, query


def _request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    if (call := adapter.begin(_describe, session, *args, **kwargs)) is None:
        return wrapped(*args, **kwargs)
    if call.is_replayed:
        return _replay(call, session, *args, **kwargs)
    return _make(call, wrapped, args, kwargs, _status_check(session, kwargs) is True)


def _status_check(session: Any, options: dict[str, Any]) -> Any:
    given = options.get("raise_for_status")
    return getattr(session, "_raise_for_status", None) if given is None else given


async def _make(call: Call, wrapped: Any, args: Any, kwargs: Any, checks_status: bool) -> Any:
    try:
        response = await wrapped(*args, **kwargs)
    except BaseException as error:
        if checks_status and _is_bad_status(error):
            # Kept as a reply, so that a replay's error has its status too.
            adapter.keep(call, web.kept_head, error.status, error.headers)  # type: ignore[attr-defined]
            call.use()
            call.end()
        else:
            call.end(error)
        raise
    adapter.keep(call, _note_head, call, response)
    call.end()
    return response


def _is_bad_status(error: BaseException) -> bool:
    """A reply that cannot be parsed raises the same class, but from the parser's error."""
    return type(error) is aiohttp.ClientResponseError and error.__cause__ is None


def _note_head(call: Call, response: Any) -> object:
    if (head := web.kept_head(response.status, response.headers)) is not NotImplemented:
        vars(response)[_NOTE] = call
    return head


def _read(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    reading = wrapped(*args, **kwargs)
    call = vars(response).pop(_NOTE, None)
    return reading if call is None else _keep_body(call, reading)


async def _keep_body(call: Call, reading: Any) -> bytes:
    body: bytes = await reading
    adapter.keep(call, web.kept_body, body)
    return body


async def _replay(call: Call, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
    head, *body = call.replay()
    if head is None:  # a write while the app is imported
        head, body = (200, ""), [b""]
    head, url = web.Head(*head), session._build_url(str_or_url).with_user(None)
    url = url.with_query([*url.query.items(), *url.with_query(options.get("params")).query.items()])
    sent = CIMultiDictProxy(session._prepare_headers(options.get("headers")))
    given = {
        "request_info": aiohttp.RequestInfo(url, method.upper(), sent, url),
        "traces": [],
        "loop": asyncio.get_running_loop(),
        "session": session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    names = list(inspect.signature(aiohttp.ClientResponse).parameters)[2:]
    response = session._response_class(method.upper(), url, **{n: given.get(n) for n in names})
    response.status, response.reason = head.status, responses.get(head.status, "")
    response._headers, response._raw_headers = CIMultiDictProxy(CIMultiDict(head.headers)), ()
    response.content = _Body(body)
    if callable(check := _status_check(session, options)):
        await check(response)
    elif check:
        response.raise_for_status()
    return response


wrapt.wrap_function_wrapper(aiohttp.ClientSession, "_request", _request)
wrapt.wrap_function_wrapper(aiohttp.ClientResponse, "read", _read)
