"""requests. All of it passes `Session.send`."""

import sys
from http.client import responses
from types import FrameType
from typing import Any

import requests
from requests.hooks import dispatch_hook
from requests.utils import get_encoding_from_headers

from provenance_plugin.calls.adapter import Adapter, Replies, Request
from provenance_plugin.calls.clients import web
from provenance_plugin.calls.clients.origin import is_machinery
from provenance_plugin.calls.clients.replaying import not_recorded

adapter = Adapter(web.SYSTEM, "requests")
adapter.untraced = frozenset(("get_adapter",))

_REDIRECTING = requests.Session.resolve_redirects.__code__


class _Unread:
    """In a replay, the stream of a response whose body was not recorded."""

    def read(self, *_: object, **__: object) -> bytes:
        not_recorded(adapter, "a streamed body")

    stream = readinto = readline = read

    def close(self) -> None: ...


def _dump(response: Any) -> object:
    body = None if response._content is False else response._content or b""
    return web.kept_reply(response.status_code, response.headers, body)


def _load(data: Any, session: Any, request: Any, **options: Any) -> object:
    head, body = web.Head(*data[0]), data[1]
    response: Any = requests.Response()
    response.status_code, response.reason = head.status, responses.get(head.status, "")
    response.headers.update(head.headers)
    response.encoding = get_encoding_from_headers(response.headers)
    response.url, response.request, response.raw = request.url, request, _Unread()
    if body is not None:
        response._content, response._content_consumed = body, True
    return dispatch_hook("response", request.hooks, response, **options)


def _is_redirect() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").startswith(("provenance_plugin.", "wrapt")):
        frame = frame.f_back
    return frame is not None and frame.f_code is _REDIRECTING


@adapter.traces(requests.Session, "send", replies=Replies(_dump, _load))
def _send(session: Any, request: Any, **options: Any) -> Request | None:
    if _is_redirect() or is_machinery("requests"):
        return None
    body = request.body if isinstance(request.body, bytes | str | None) else web.STREAM
    return web.request(request.method, request.url, lambda: (request.headers.items(), body, None))
