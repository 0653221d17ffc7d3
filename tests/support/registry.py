"""A real schema registry for tests, and a proxy that makes it fail or ask for credentials.

`shared_registry()` gives the URL of this process's registry. Use unique subjects with it.
"""

import atexit
import functools
import json
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import requests
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from provenance_plugin.local.process import LOOPBACK
from provenance_plugin.local.registry import LocalRegistry
from tests.support.data import CHECKOUT

QUERY_SCHEMA = json.loads((CHECKOUT / "schemas" / "query.avsc").read_text())


@functools.cache
def shared_registry() -> str:
    folder = tempfile.TemporaryDirectory(prefix="test-registry-")
    registry = LocalRegistry(Path(folder.name))
    atexit.register(folder.cleanup)
    atexit.register(registry.stop)
    registry.start()
    return registry.url


class Confluent:
    """Confluent's own client and serializers, which share no registry code with ours."""

    def __init__(self, url: str) -> None:
        self.client = SchemaRegistryClient({"url": url})
        self._deserializer = AvroDeserializer(self.client, conf=_BY_TOPIC)

    def register(self, subject: str, definition, references=()) -> int:
        schema = Schema(json.dumps(definition), "AVRO", list(references))
        return self.client.register_schema(subject, schema)

    def writer(self, topic: str, definition, references=()):
        """A function from a value to its bytes."""
        schema = Schema(json.dumps(definition), "AVRO", list(references))
        serializer = AvroSerializer(self.client, schema, conf=_BY_TOPIC)
        return lambda value: serializer(value, SerializationContext(topic, MessageField.VALUE))

    def read(self, record):
        context = SerializationContext(record.topic, MessageField.VALUE, list(record.headers))
        return self._deserializer(record.value, context)


_BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def as_json_answer(value):
    """An Avro answer as its JSON twin would be, but without the fields that are null."""
    if isinstance(value, list):
        return [as_json_answer(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {name: as_json_answer(held) for name, held in value.items() if held is not None}
    return json.loads(given.pop("more", "{}")) | given


def self_signed(folder: Path) -> ssl.SSLContext:
    """For a server on loopback. Its certificate is the file `cert`."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *extension], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls


class Proxy:
    """Stands before a registry.

    `failures` are (status, body) answers to give first, `down` drops every connection,
    `authorization` is the header to insist on, and `aliases` map paths to others.
    """

    def __init__(self, registry: str, tls: ssl.SSLContext | None = None) -> None:
        self.failures: list[tuple[int, bytes]] = []
        self.down = False
        self.authorization: str | None = None
        self.aliases: dict[str, str] = {}
        self.requests: list[str] = []
        self._registry = registry
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.requests.append(self.path)
                if not proxy.down:
                    status, answer = proxy._answer(self, body)
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(answer)))
                    self.end_headers()
                    self.wfile.write(answer)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://{LOOPBACK}:{self._server.server_port}{urlsplit(registry).path}"

    def _answer(self, request: BaseHTTPRequestHandler, body: bytes) -> tuple[int, bytes]:
        if self.failures:
            return self.failures.pop(0)
        if self.authorization and request.headers["Authorization"] != self.authorization:
            return 401, f"<h1>Denied: {request.headers['Authorization']}</h1>".encode()
        base = urlsplit(self._registry)
        path = request.path
        for alias, real in self.aliases.items():
            path = path.replace(alias, real)
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type")}
        answer = requests.request(
            request.command, f"http://{base.netloc}{path}", data=body, headers=headers, timeout=60
        )
        return answer.status_code, answer.content

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
