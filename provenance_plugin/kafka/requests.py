"""Requests that every supported aiokafka can send.

From 0.13 on, aiokafka takes an object that picks its own version for each broker. Before that it
takes one version's structure. A `Request` is the first, and `Client` makes the second of it where
it must. So only structures, such as `FetchRequest_v4`, may be imported from `aiokafka.protocol`.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol import admin, api, commit, coordination, fetch, group, metadata, offset
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String, TaggedFields

NEGOTIATES = hasattr(api, "RequestStruct")
RequestStruct: Any = api.RequestStruct if NEGOTIATES else api.Request
_TAGS_HEADERS = hasattr(api, "RequestHeader_v1")

# The oldest and the newest version that a broker takes, for each kind of request.
Versions = Mapping[int, tuple[int, int]]
_UNSET = -1
_TOPIC_RESOURCE = 2
_TEXT = String("utf-8")


class Request:
    """One request, as each of its versions has it, oldest first."""

    def __init__(self, *forms: Any) -> None:
        self.forms = forms

    def prepare(self, versions: Versions) -> Any:
        for form in reversed(self.forms):
            oldest, newest = versions.get(form.API_KEY, (0, _UNSET))
            if oldest <= form.API_VERSION <= newest:
                return form
        raise errors.IncompatibleBrokerVersion(type(self.forms[-1]).__name__)


class Client(AIOKafkaClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._versions_of: dict[int, Versions] = {}

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        send = partial(super().send, node_id, **options)
        if not NEGOTIATES and isinstance(request, Request):
            if node_id not in self._versions_of:
                self._versions_of[node_id] = await _ask_versions(send)
            request = request.prepare(self._versions_of[node_id])
            if request.FLEXIBLE_VERSION and not _TAGS_HEADERS:
                request = _WithHeaderTags(request)
        return await send(request)


class _WithHeaderTags:
    """aiokafka 0.10 leaves out a header's tagged fields. They end it, so they can begin a body."""

    def __init__(self, form: Any) -> None:
        self.API_KEY, self.API_VERSION, self.RESPONSE_TYPE = form.API_KEY, form.API_VERSION, self
        self._form = form

    def encode(self) -> bytes:
        return bytes(TaggedFields.encode({}) + self._form.encode())

    def decode(self, data: bytes) -> Any:
        body = BytesIO(data)
        TaggedFields.decode(body)
        return self._form.RESPONSE_TYPE.decode(body)


async def send_over(link: Any, request: Request) -> Any:
    """For one of aiokafka's connections that no client owns."""
    if NEGOTIATES:
        return await link.send(request)
    return await link.send(request.prepare(await _ask_versions(link.send)))


async def _ask_versions(send: Callable[[Any], Awaitable[Any]]) -> Versions:
    response = await send(admin.ApiVersionRequest_v0())
    return {key: (oldest, newest) for key, oldest, newest in response.api_versions}


def brokers() -> Request:
    return Request(metadata.MetadataRequest_v1([]), metadata.MetadataRequest_v4([], False))


def fetch_records(
    topic: str, partition: int, start: int, size: int, *, isolation: int = 0, wait_ms: int = 0
) -> Request:
    limits = (_UNSET, wait_ms, 1, size, isolation)
    no_session = (0, _UNSET)
    sought = [(topic, [(partition, _UNSET, start, _UNSET, size)])]
    return Request(
        fetch.FetchRequest_v4(*limits, [(topic, [(partition, start, size)])]),
        fetch.FetchRequest_v10(*limits, *no_session, sought, []),  # the first that may read zstd
        fetch.FetchRequest_v11(*limits, *no_session, sought, [], ""),
    )


def list_offsets(times: Sequence[tuple[str, Sequence[tuple[int, int]]]]) -> Request:
    """Takes each topic with its partitions, and for each of those a time."""
    return Request(
        offset.OffsetRequest_v1(_UNSET, times),
        offset.OffsetRequest_v2(_UNSET, 0, times),
        offset.OffsetRequest_v3(_UNSET, 0, times),
    )


def create_topic(
    name: str, partitions: int, replicas: int, config: Mapping[str, str], timeout_ms: int
) -> Request:
    topic: tuple[object, ...] = name, partitions, replicas, [], list(config.items())
    fields = [topic], timeout_ms, False
    forms = admin.CreateTopicsRequest_v1, admin.CreateTopicsRequest_v2, admin.CreateTopicsRequest_v3
    return Request(*(form(*fields) for form in forms))


def describe_topic_configs(topics: Iterable[str], names: Sequence[str]) -> Request:
    resources = [(_TOPIC_RESOURCE, topic, list(names)) for topic in topics]
    forms = admin.DescribeConfigsRequest_v1, admin.DescribeConfigsRequest_v2
    return Request(*(form(resources, False) for form in forms))


def find_coordinator(name: str) -> Request:
    return Request(
        coordination.FindCoordinatorRequest_v0(name),
        coordination.FindCoordinatorRequest_v1(name, 0),
    )


def list_groups() -> Request:
    return Request(admin.ListGroupsRequest_v0(), admin.ListGroupsRequest_v1())


def describe_groups(names: Sequence[str]) -> Request:
    """Not version 3, whose response aiokafka reads as version 2, and so only for one group."""
    return Request(admin.DescribeGroupsRequest_v0(names), admin.DescribeGroupsRequest_v2(names))


def committed_offsets(name: str, only: Sequence[tuple[str, list[int]]] | None = None) -> Request:
    return Request(
        commit.OffsetFetchRequest_v2(name, only), commit.OffsetFetchRequest_v3(name, only)
    )


def heartbeat(name: str, generation: int, member: str) -> Request:
    fields = name, generation, member
    return Request(group.HeartbeatRequest_v0(*fields), group.HeartbeatRequest_v1(*fields))


class _DeleteRecordsResponse(api.Response):  # type: ignore[misc]
    API_KEY = 21
    API_VERSION = 1
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            Array(
                ("topic", _TEXT),
                ("partitions", Array(("partition", Int32), ("start", Int64), ("error", Int16))),
            ),
        ),
    )


class _DeleteRecordsRequest(RequestStruct):  # type: ignore[misc]
    """aiokafka 0.10 lacks it."""

    API_KEY = 21
    API_VERSION = 1
    RESPONSE_TYPE = _DeleteRecordsResponse
    SCHEMA = Schema(
        (
            "topics",
            Array(("topic", _TEXT), ("partitions", Array(("partition", Int32), ("before", Int64)))),
        ),
        ("timeout_ms", Int32),
    )


def delete_records(topic: str, partition: int, before: int, timeout_ms: int) -> Request:
    return Request(_DeleteRecordsRequest([(topic, [(partition, before)])], timeout_ms))
