"""Stands before a real broker, to give replies that one local broker cannot be made to give."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    """`changes` has, for a class of aiokafka's responses, a function that alters one in place."""

    daemon_threads = True

    def __init__(self, broker, changes):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.broker_port = int(broker.rpartition(":")[2])
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self._changes = changes

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def changed(self, request, reply):
        ports = (self.broker_port, self.server_address[1])
        reply = reply.replace(*(b"127.0.0.1" + struct.pack(">i", port) for port in ports))
        for kind, change in self._changes.items():
            if struct.unpack_from(">hh", request) == (kind.API_KEY, kind.API_VERSION):
                response = kind.decode(reply[4:])
                change(response)
                reply = reply[:4] + response.encode()
        return reply


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        address = ("127.0.0.1", self.server.broker_port)
        with (
            suppress(OSError, struct.error),
            socket.create_connection(address) as broker,
            broker.makefile("rb") as replies,
        ):
            while True:
                request = _frame(self.rfile)
                broker.sendall(struct.pack(">i", len(request)) + request)
                reply = self.server.changed(request, _frame(replies))
                self.wfile.write(struct.pack(">i", len(reply)) + reply)


def _frame(stream):
    return stream.read(struct.unpack(">i", stream.read(4))[0])
