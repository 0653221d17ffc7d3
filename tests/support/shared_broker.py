"""One Kafka for a whole run.

pytest's main process owns it, and starts it when the first test asks. Tests, which xdist runs in
other processes, ask through a socket in a private folder.
"""

import contextlib
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local.kafka import Kafka

_FAILED = "failed: "


class _Server(socketserver.UnixStreamServer):
    request_queue_size = 256  # every process of the run may ask at once


@contextlib.contextmanager
def offer_broker() -> Iterator[str]:
    """Gives the socket's path, for `ask_for_broker`."""
    with tempfile.TemporaryDirectory(prefix="test-kafka-") as folder:
        kafka = Kafka(Path(folder))

        class Answer(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                try:
                    kafka.start()
                    self.wfile.write(kafka.address.encode())
                except ProvenanceError as error:
                    self.wfile.write(f"{_FAILED}{error}".encode())

        path = f"{folder}/ask"
        with _Server(path, Answer) as server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield path
            finally:
                server.shutdown()
                kafka.kill()


def ask_for_broker(path: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        with connection.makefile() as stream:
            answer = stream.read()
    assert answer and not answer.startswith(_FAILED), f"The tests need Kafka, which {answer}"
    return answer
