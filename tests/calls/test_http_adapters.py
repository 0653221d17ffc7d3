"""The three HTTP adapters against a real server, with no worker."""

import asyncio
import io
import json

import aiohttp
import httpx
import pytest
import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from provenance_plugin.calls.adapter import listen
from provenance_plugin.calls.clients import web
from provenance_plugin.typed.http import Endpoint
from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step
from tests.support.http_server import HttpServer

SECRET = "planted-secret"
UUID = "3f2b8c1e-9d4a-4b7e-8a61-0c5d2e7f9b13"


def with_requests(method, url, *, follow=True, check=False, **options):
    response = requests.request(method, url, allow_redirects=follow, **options)
    if check:
        response.raise_for_status()
    return response.status_code, response.headers["content-type"], response.text


def with_httpx(method, url, *, follow=True, check=False, **options):
    response = httpx.request(method, url, follow_redirects=follow, verify=False, **options)
    if check:
        response.raise_for_status()
    return response.status_code, response.headers["content-type"], response.text


def with_async_httpx(method, url, *, follow=True, check=False, **options):
    async def ask():
        async with httpx.AsyncClient(follow_redirects=follow, verify=False) as client:
            response = await client.request(method, url, **options)
        if check:
            response.raise_for_status()
        return response.status_code, response.headers["content-type"], response.text

    return asyncio.run(ask())


def with_aiohttp(method, url, *, follow=True, check=False, **options):
    async def ask():
        async with (
            aiohttp.ClientSession(raise_for_status=check) as session,
            session.request(method, url, allow_redirects=follow, **options) as response,
        ):
            return response.status, response.content_type, await response.text()

    return asyncio.run(ask())


def requests_of(heard):
    assert all(call.ends == 1 for call in heard.calls)
    return [call.request for call in heard.calls]


@pytest.fixture(params=[with_requests, with_httpx, with_async_httpx, with_aiohttp])
def ask(request):
    return request.param


@pytest.fixture
def server():
    headers = {"Set-Cookie": f"session={SECRET}", "X-Issued": SECRET}
    with HttpServer(headers, token=SECRET) as server:
        yield server


@pytest.fixture
def heard():
    with listening(Recording()) as heard, step():
        yield heard


def status_of(error):
    return getattr(error, "status", None) or error.response.status_code


def test_a_request_is_sent_as_without_capture_and_replayed_with_no_server(ask, server, heard):
    def run(token):
        headers = {"Authorization": token, "traceparent": token, "X-Api-Key": token, "X-Lang": "fi"}
        seen = [
            ask("GET", f"{server.url}/a?x=1", params={"y": "2"}, headers=headers),
            ask("POST", f"{server.url}/b", json={"id": "A-17"}),
            ask("PUT", f"{server.url}/c", data={"id": "A-18"}),
            ask("HEAD", server.url),
            ask("GET", f"{server.url}/redirect?to=/d"),
            ask("DELETE", f"{server.url}/status/404"),
        ]
        with pytest.raises(Exception, match="503") as failure:
            ask("GET", f"{server.url}/status/503", check=True)
        return seen, type(failure.value), status_of(failure.value)

    listen(None)
    plain = run("one")
    listen(heard)
    asked, server.asked = server.asked, []
    assert run("one") == plain
    assert server.asked == asked
    assert [(request.reads, request.writes, request.tells) for request in requests_of(heard)] == [
        ((f"GET {server.url}/a",), (), False),
        ((), (f"POST {server.url}/b",), True),
        ((), (f"PUT {server.url}/c",), True),
        ((f"HEAD {server.url}/",), (), False),
        ((f"GET {server.url}/redirect",), (), False),
        ((), (f"DELETE {server.url}/status/404",), True),
        ((f"GET {server.url}/status/503",), (), False),
    ]
    assert [each.parameters for each in requests_of(heard)[1:3]] == [
        {"id": "A-17"},
        [{"id": "A-18"}],
    ]
    server.stop()
    listen(Replaying(heard))
    assert run("another") == plain


@pytest.mark.parametrize(
    "change", [{"params": {"q": "2"}}, {"json": {"v": 2}}, {"headers": {"X-Lang": "sv"}}]
)
def test_a_changed_request_gets_no_reply(ask, server, heard, change):
    options = {"params": {"q": "1"}, "json": {"v": 1}, "headers": {"X-Lang": "fi"}}
    reply = ask("POST", server.url, **options)
    listen(Replaying(heard))
    with pytest.raises(NoReplyError):
        ask("POST", server.url, **options | change)
    assert ask("POST", server.url, **options) == reply
    assert len(server.asked) == 1


def test_no_secret_is_recorded(ask, server, heard):
    ask("GET", server.url.replace("//", f"//me:{SECRET}@") + f"/a?key={SECRET}#{SECRET}")
    ask("GET", f"{server.url}/a", params={"key": SECRET}, headers={"Cookie": f"c={SECRET}"})
    ask("GET", f"{server.url}/a", headers={"Authorization": SECRET, "X-Other": SECRET})
    ask("GET", f"{server.url}/redirect", params={"to": f"/b?key={SECRET}"})
    ask("GET", f"{server.url}/redirect", params={"to": f"/b?key={SECRET}"}, follow=False)
    ask("POST", f"{server.url}/login", json={"user": "me", "login": {"password": SECRET}})
    assert SECRET in ask("POST", f"{server.url}/token", data={"client_secret": SECRET})[2]
    assert len(heard.calls) == 7
    assert SECRET not in repr([(c.reads, c.writes, c.parameters, c.parts) for c in heard.calls])


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("https://me:p@ss@Example.test:443?q=1", "GET https://example.test/"),
        ("http://[::1]:8080/a;jsessionid=1/b#c", "GET http://[::1]:8080/a/b"),
        ("http://example.test:8080/a", "GET http://example.test:8080/a"),
        ("http://h/services/T01/B02/aB3dE6gH9jK2mN5pQ8sT1vW4", "GET http://h/services/T01/B02/…"),
        ("http://h/bot1234:AAEhBOweik6ad9r_QXMEN-jcrGbqCr4K/send", "GET http://h/…/send"),
        (
            f"http://h/orders/{UUID}/getShippingLabel",
            f"GET http://h/orders/{UUID}/getShippingLabel",
        ),
    ],
)
def test_a_target_is_a_method_and_a_bare_url(url, target):
    assert web.request("get", url, lambda: ((), None, None)).reads == (target,)


def test_streams_are_left_to_the_app_and_are_gaps_in_a_replay(server, heard):
    def upload():
        return requests.post(server.url, data=iter([b"a", b"b"])).json()["body"]

    def download():
        with requests.get(server.url, stream=True) as response:
            return json.load(response.raw)["method"]

    def upload_with_httpx():
        return httpx.post(server.url, content=io.BytesIO(b"ab"), verify=False).json()["body"]

    def download_with_httpx():
        with httpx.stream("GET", server.url, verify=False) as response:
            return json.loads(b"".join(response.iter_raw()))["method"]

    async def stream_with_aiohttp(data):
        async with aiohttp.request("POST", server.url, data=data) as response:
            return json.loads(b"".join([line async for line in response.content]))["body"]

    uses = [upload, download, upload_with_httpx, download_with_httpx]
    uses.append(lambda: asyncio.run(stream_with_aiohttp(io.BytesIO(b"ab"))))
    uses.append(lambda: asyncio.run(stream_with_aiohttp(b"ab")))
    assert [use() for use in uses] == ["ab", "GET", "ab", "GET", "ab", "ab"]
    listen(Replaying(heard))
    for use in uses:
        with pytest.raises(NoReplyError):
            use()
    assert len(server.asked) == len(uses)


def test_hooks_run_and_uploads_match_in_a_replay(server, heard):
    def run():
        seen = []
        hooks = {"response": [lambda response, **_: seen.append(response.status_code)]}
        requests.post(server.url, files={"file": b"data"}, hooks=hooks)
        with httpx.Client(event_hooks=hooks, verify=False) as client:
            client.get(f"{server.url}/status/404")
        return seen

    assert run() == [200, 404]
    listen(Replaying(heard))
    assert run() == [200, 404]


def test_the_registrys_client_and_tracings_exporter_make_no_calls(server, heard):
    asyncio.run(Endpoint(server.url).request("subjects"))
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{server.url}/traces", session=requests.Session())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_tracer("test").start_span("span").end()
    provider.shutdown()
    assert [asked.path for asked in server.asked] == ["/subjects", "/traces"]
    assert not heard.calls
