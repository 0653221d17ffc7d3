"""httpx, blocking and async. All of it passes `send`, above its redirects and authentication."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx
import wrapt

from provenance_plugin.calls.adapter import Adapter, Replies, Request, is_replaying
from provenance_plugin.calls.clients import web
from provenance_plugin.calls.clients.origin import is_machinery
from provenance_plugin.calls.clients.replaying import not_recorded

adapter = Adapter(web.SYSTEM, "httpx")
adapter.untraced = frozenset(("handle_request", "handle_async_request"))


class _Unread(httpx.SyncByteStream, httpx.AsyncByteStream):
    """In a replay, the stream of a response whose body was not recorded."""

    def __iter__(self) -> Iterator[bytes]:
        not_recorded(adapter, "a streamed body")

    def __aiter__(self) -> AsyncIterator[bytes]:
        not_recorded(adapter, "a streamed body")


def _dump(response: httpx.Response) -> object:
    body = getattr(response, "_content", None)
    return web.kept_reply(response.status_code, response.headers, body)


def _load(data: Any, client: Any, request: httpx.Request, **options: Any) -> httpx.Response:
    head, body = web.Head(*data[0]), data[1]
    response = httpx.Response(
        head.status,
        headers=head.headers,
        stream=_Unread() if body is None else httpx.ByteStream(body),
        request=request,
        default_encoding=client._default_encoding,
    )
    if body is not None:
        response.read()
    return response


@adapter.traces(httpx.Client, "send", replies=Replies(_dump, _load))
@adapter.traces(httpx.AsyncClient, "send", replies=Replies(_dump, _load))
def _send(client: Any, request: httpx.Request, **options: Any) -> Request | None:
    if is_machinery("httpx"):
        return None
    body = getattr(request, "_content", web.STREAM) or None
    return web.request(
        request.method, str(request.url), lambda: (request.headers.multi_items(), body, None)
    )


def _with_hooks(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """The app's hooks are its own code, so a replay runs them too."""
    if not is_replaying():
        return wrapped(*args, **kwargs)
    if isinstance(client, httpx.AsyncClient):
        return _with_async_hooks(client, wrapped(*args, **kwargs))
    response = wrapped(*args, **kwargs)
    for hook, given in _hooks(client, response):
        hook(given)
    return response


async def _with_async_hooks(client: Any, sending: Any) -> Any:
    response = await sending
    for hook, given in _hooks(client, response):
        await hook(given)
    return response


def _hooks(client: Any, response: httpx.Response) -> list[tuple[Any, object]]:
    given = {"request": response.request, "response": response}
    return [(hook, given[event]) for event in given for hook in client.event_hooks[event]]


wrapt.wrap_function_wrapper(httpx.Client, "send", _with_hooks)
wrapt.wrap_function_wrapper(httpx.AsyncClient, "send", _with_hooks)
