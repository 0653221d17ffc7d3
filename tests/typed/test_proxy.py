"""A registry behind a proxy. Both are ours, and on loopback."""

import base64
import os
import select
import socket
import socketserver
import threading

import pytest
from yarl import URL

from provenance_plugin.typed.errors import RegistryError
from provenance_plugin.typed.http import proxy_for
from provenance_plugin.typed.registry import Registry
from provenance_plugin.typed.schema import Schema
from tests.support.registry import Proxy, self_signed
from tests.typed.schemas import BP

SECRET = "s3cret-word"


class Tunnel(socketserver.StreamRequestHandler):
    """Connects whoever gives the password to the test's registry, and to nothing else."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.requests.append(head.decode())
        if base64.b64encode(f"ann:{SECRET}".encode()) not in head:
            self.wfile.write(b"HTTP/1.1 407 Sign in\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.target.port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                other[end].sendall(data)


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tunnel(registry, tmp_path, monkeypatch):
    with (
        Proxy(registry, self_signed(tmp_path)) as secured,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server,
    ):
        server.daemon_threads, server.requests, server.target = True, [], URL(secured.url)
        server.place = f"127.0.0.1:{server.server_address[1]}"
        monkeypatch.setenv("FAUST_PROVENANCE_REGISTRY_CAFILE", str(tmp_path / "cert"))
        monkeypatch.setenv("FAUST_PROVENANCE_REGISTRY_TOKEN", "registry-token")
        secured.authorization = "Bearer registry-token"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def test_https_proxy_is_used_unless_no_proxy_lists_the_registry(tunnel, name, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:{SECRET}@{tunnel.place}")
    schema_id = await Registry(str(tunnel.target)).register(name, Schema.load(BP))
    assert len(tunnel.requests) == 2
    for head in tunnel.requests:
        assert head.startswith(f"CONNECT 127.0.0.1:{tunnel.target.port} ")
        assert "registry-token" not in head
    monkeypatch.setenv("NO_PROXY", "other.example, 127.0.0.1")
    assert await Registry(str(tunnel.target)).find(name, Schema.load(BP)) == schema_id
    assert len(tunnel.requests) == 2


async def test_a_proxy_that_refuses_is_named_without_the_password(tunnel, name, monkeypatch):
    monkeypatch.setenv("https_proxy", f"bob:{SECRET}@{tunnel.place}")
    with pytest.raises(
        RegistryError, match=f"HTTP 407.*http://{tunnel.place}.*NO_PROXY"
    ) as refusal:
        await Registry(str(tunnel.target)).versions(name)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://registry.example", "http://secure.example:1"),
        ("http://registry.example", "http://plain.example:2"),
        ("https://registry.inner.example", None),
        ("https://ported.example:8081", None),
        ("https://ported.example:8082", "http://secure.example:1"),
        ("http://127.0.0.1:8081", None),
    ],
)
def test_which_proxy_is_chosen(url, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "secure.example:1")
    monkeypatch.setenv("HTTP_PROXY", "http://plain.example:2")
    monkeypatch.setenv("NO_PROXY", ".inner.example,ported.example:8081")
    assert proxy_for(URL(url)) == (proxy and URL(proxy))


def test_a_proxy_of_another_kind_is_refused(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://ann:{SECRET}@secure.example:1")
    with pytest.raises(RegistryError, match="must be an HTTP proxy") as refusal:
        proxy_for(URL("https://registry.example"))
    assert SECRET not in str(refusal.value)
