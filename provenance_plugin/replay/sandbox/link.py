"""Messages between the service and its own replay processes."""

import marshal
import socket
import struct
from typing import Any

_LENGTH = struct.Struct(">I")


def plain(value: Any) -> Any:
    """`marshal` takes no named tuple."""
    if isinstance(value, tuple):
        return tuple([plain(part) if isinstance(part, tuple) else part for part in value])
    return value


def send(link: socket.socket, *message: Any) -> None:
    data = marshal.dumps(message)
    link.sendall(_LENGTH.pack(len(data)) + data)


def receive(link: socket.socket) -> tuple[Any, ...]:
    """Raises EOFError once the other end has gone."""
    (length,) = _LENGTH.unpack(_exactly(link, _LENGTH.size))
    message: tuple[Any, ...] = marshal.loads(_exactly(link, length))
    return message


def _exactly(link: socket.socket, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        if not (more := link.recv(min(count - len(data), 1 << 20))):
            raise EOFError
        data += more
    return data
