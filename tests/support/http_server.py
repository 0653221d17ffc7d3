"""A web service on loopback, which remembers what it was asked.

/redirect?to=URL    redirects there, and quotes the URL in its body, as frameworks do
/status/404         answers with that status
/token              gives an OAuth token
anything else       gives JSON: the method, the path, the body, and `n`, the request's number
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Self
from urllib.parse import parse_qs

from provenance_plugin.local.process import LOOPBACK


class Asked(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self) -> None:
        service, (path, _, query), body = (
            self.server.service,
            self.path.partition("?"),
            self._body(),
        )
        service.asked.append(Asked(self.command, path, query, dict(self.headers), body))
        status, headers = 200, {"Content-Type": "application/json", **service.headers}
        answer = {"method": self.command, "path": path, "n": len(service.asked)}
        answer["body"] = "" if path == "/login" else body.decode(errors="replace")
        if path == "/redirect":
            status, headers["Location"] = 302, parse_qs(query)["to"][0]
            answer = {"moved": headers["Location"]}
        elif path.startswith("/status/"):
            status = int(path.removeprefix("/status/"))
        elif path == "/token":
            answer = {"access_token": service.token}
        data = json.dumps(answer).encode()
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(data))}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass


class HttpServer:
    """`with HttpServer() as server:` gives `server.url`. Each answer has `headers` too."""

    def __init__(self, headers: dict[str, str] | None = None, token: str = "token") -> None:
        self.asked: list[Asked] = []
        self.headers, self.token = headers or {}, token
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
        self._server.service = self
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __exit__(self, *_: object) -> None:
        self.stop()
