"""librdkafka's in-process cluster, for a demo on a machine with no Java.

It speaks Kafka's protocol, holds the last 5 MB of each partition in memory, and has no admin
requests. Faust needs one of those, CreateTopics, so clients reach the cluster through a relay that
answers that request itself and passes on the rest.
"""

import asyncio
import ctypes
import struct
import threading
from contextlib import closing, suppress
from io import BytesIO
from typing import Any, Self

from aiokafka.errors import TopicAlreadyExistsError
from aiokafka.protocol.admin import CreateTopicsRequest_v1, CreateTopicsResponse_v1
from aiokafka.protocol.types import String

from provenance_plugin.errors import ProvenanceError, missing_extra
from provenance_plugin.local.process import LOOPBACK

_NAME = "librdkafka's in-process cluster"
_FETCH, _API_VERSIONS, _CREATE_TOPICS = 1, 18, 19
_FETCH_WAIT_MS = 20
_BROKER = 1
_HEADER = struct.Struct(">hhi")  # the request's kind, its version, and an id that pairs the reply
_POINTER, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
# From rdkafka.h and rdkafka_mock.h: the result's type, then the arguments'.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "conf_new": (_POINTER,),
    "conf_set": (_INT, _POINTER, _TEXT, _TEXT, _TEXT, ctypes.c_size_t),
    "new": (_POINTER, _INT, _POINTER, _TEXT, ctypes.c_size_t),
    "destroy": (None, _POINTER),
    "mock_cluster_new": (_POINTER, _POINTER, _INT),
    "mock_cluster_destroy": (None, _POINTER),
    "mock_cluster_bootstraps": (_TEXT, _POINTER),
    "mock_broker_set_host_port": (None, _POINTER, _INT, _TEXT, _INT),
    "mock_set_controller_id": (None, _POINTER, _INT),
    "mock_group_initial_rebalance_delay_ms": (None, _POINTER, _INT),
    "mock_topic_create": (_INT, _POINTER, _TEXT, _INT, _INT),
}


class BuiltinKafka:
    """As a context manager it starts, and then stops. `address` is its HOST:PORT."""

    def __init__(self) -> None:
        self._c = _bind()
        self.address = ""

    def __enter__(self) -> Self:
        c, error = self._c, ctypes.create_string_buffer(512)
        conf = c["conf_new"]()
        c["conf_set"](conf, b"log_level", b"2", error, len(error))
        self._handle = c["new"](0, conf, error, len(error))
        self._cluster = self._handle and c["mock_cluster_new"](self._handle, 1)
        if not self._cluster:
            raise ProvenanceError(f"Cannot start {_NAME}. Check that loopback is up.")
        self._port = int(c["mock_cluster_bootstraps"](self._cluster).rpartition(b":")[2])
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop, self._stopping = runner.get_loop(), asyncio.Event()
        server = runner.run(asyncio.start_server(self._relay, LOOPBACK, 0))
        port = server.sockets[0].getsockname()[1]
        c["mock_broker_set_host_port"](self._cluster, _BROKER, LOOPBACK.encode(), port)
        c["mock_set_controller_id"](self._cluster, _BROKER)
        c["mock_group_initial_rebalance_delay_ms"](self._cluster, 0)

        def serve() -> None:
            with runner, closing(server):
                runner.run(self._stopping.wait())

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()
        self.address = f"{LOOPBACK}:{port}"
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._c["mock_cluster_destroy"](self._cluster)
        self._c["destroy"](self._handle)

    async def _relay(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        ours: dict[int, bytes | None] = {}  # replies to change: a new body, or None to extend one

        async def forward() -> None:
            with closing(cluster), suppress(OSError, EOFError):
                while True:
                    frame = await _receive(requests)
                    kind, version, number = _HEADER.unpack_from(frame)
                    if kind == _CREATE_TOPICS:
                        ours[number] = self._create_topics(frame[_HEADER.size :])
                        # Replies must keep their order, so a harmless request holds its place.
                        frame = _HEADER.pack(_API_VERSIONS, 0, number) + b"\xff\xff"
                    elif kind == _API_VERSIONS and version == 0:
                        ours[number] = None
                    elif kind == _FETCH and version <= 11:
                        frame = _with_short_wait(frame)
                    await _send(cluster, frame)

        with closing(client), suppress(OSError, EOFError, asyncio.CancelledError):
            replies, cluster = await asyncio.open_connection(LOOPBACK, self._port)
            forwarding = asyncio.create_task(forward())
            try:
                while True:
                    frame = await _receive(replies)
                    if (number := int.from_bytes(frame[:4], signed=True)) in ours:
                        frame = frame[:4] + (ours.pop(number) or _with_create_topics(frame[4:]))
                    await _send(client, frame)
            finally:
                forwarding.cancel()

    def _create_topics(self, request: bytes) -> bytes:
        data = BytesIO(request)
        String("utf-8").decode(data)  # the client's id
        outcomes = []
        for name, partitions, *_ in CreateTopicsRequest_v1.SCHEMA.decode(data)[0]:
            failed = self._c["mock_topic_create"](self._cluster, name.encode(), partitions, 1)
            outcomes.append((name, TopicAlreadyExistsError.errno if failed else 0, None))
        return bytes(CreateTopicsResponse_v1.SCHEMA.encode([outcomes]))


def _bind() -> dict[str, Any]:
    try:
        from confluent_kafka import cimpl
    except ImportError as error:
        raise missing_extra("Running without Java", "nojava") from error
    # The extension brings librdkafka with it, though it wraps none of these functions.
    library = ctypes.CDLL(cimpl.__file__)
    try:
        return {
            name: ctypes.CFUNCTYPE(*types)((f"rd_kafka_{name}", library))
            for name, types in _FUNCTIONS.items()
        }
    except AttributeError as error:
        raise ProvenanceError(
            f"This confluent-kafka is too old to run {_NAME}. "
            "Upgrade it: pip install --upgrade confluent-kafka"
        ) from error


def _with_create_topics(versions: bytes) -> bytes:
    code, count = struct.unpack_from(">hi", versions)
    return struct.pack(">hihhh", code, count + 1, _CREATE_TOPICS, 1, 1) + versions[6:]


def _with_short_wait(fetch: bytes) -> bytes:
    """An empty fetch waits its whole time here, even if records arrive meanwhile."""
    client_id = max(0, int.from_bytes(fetch[_HEADER.size : _HEADER.size + 2], signed=True))
    at = _HEADER.size + 2 + client_id + 4  # past the replica's id
    wait_ms = min(_FETCH_WAIT_MS, int.from_bytes(fetch[at : at + 4]))
    return fetch[:at] + wait_ms.to_bytes(4) + fetch[at + 4 :]


async def _receive(stream: asyncio.StreamReader) -> bytes:
    return await stream.readexactly(int.from_bytes(await stream.readexactly(4)))


async def _send(stream: asyncio.StreamWriter, frame: bytes) -> None:
    stream.write(len(frame).to_bytes(4) + frame)
    await stream.drain()
