"""Stands before an S3 server, to make it slow, refusing or away, or to hold an upload halfway."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

_REFUSAL = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class S3Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.port = ("127.0.0.1", port), self.server_address[1]
        self.fault = None  # away, refusing, slow or holding
        self.held = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client, proxy = self.request, self.server
        with suppress(OSError), socket.create_connection(proxy.target) as server:
            threading.Thread(target=_copy, args=(server, client), daemon=True).start()
            while (data := client.recv(1 << 16)) and proxy.fault != "away":
                if proxy.fault == "refusing":
                    client.sendall(_REFUSAL)
                    break
                is_upload = data.startswith(b"PUT ") and b"/cells.parquet " in data[:400]
                if proxy.fault == "holding" and is_upload:
                    body = data.index(b"\r\n\r\n") + 4
                    server.sendall(
                        (data + client.recv(100) if len(data) == body else data)[: body + 100]
                    )
                    proxy.held.set()
                    while client.recv(1 << 16):
                        pass
                    break
                time.sleep(0.2 if proxy.fault == "slow" else 0)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
