"""Kafka's Metadata request in version 10, the first to give a topic's id. aiokafka stops at 5."""

from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.protocol.api import Response
from aiokafka.protocol.metadata import MetadataRequest_v1, MetadataRequest_v4
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

from provenance_plugin.kafka.requests import Request, RequestStruct

_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)


class TopicInfo(NamedTuple):
    error: int
    id: str  # empty on a broker older than 2.8
    leaders: dict[int, int]
    rights: int  # a bit for each of Kafka's ACL operations that this user has; all, if not told
    leader_epochs: dict[int, int]  # 0 on a broker older than 2.8


class Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(
                ("node", Int32),
                ("host", _TEXT),
                ("port", Int32),
                ("rack", _TEXT),
                ("tags", TaggedFields),
            ),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error", Int16),
                ("name", _TEXT),
                ("id", Uuid),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", _NODES),
                        ("in_sync", _NODES),
                        ("offline", _NODES),
                        ("tags", TaggedFields),
                    ),
                ),
                ("operations", Int32),
                ("tags", TaggedFields),
            ),
        ),
    )

    @classmethod
    def decode(cls, data: bytes | BytesIO) -> Any:
        return cls._decoded(data if isinstance(data, bytes) else data.read())

    @classmethod
    @lru_cache(maxsize=32)
    def _decoded(cls, data: bytes) -> Any:
        """Every query asks, the reply seldom changes, and many partitions are slow to decode."""
        return super().decode(data)


class _Request(RequestStruct):  # type: ignore[misc]
    FLEXIBLE_VERSION = True
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(("id", Uuid), ("name", _TEXT), ("tags", TaggedFields))),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        ("tags", TaggedFields),
    )


def describe_topics(names: list[str]) -> Request:
    """It never creates a topic, on Kafka 0.11 or later."""
    return Request(
        MetadataRequest_v1(names),
        MetadataRequest_v4(names, False),
        _Request([(_NO_ID, name, {}) for name in names], False, False, True, {}),
    )


def topics_in(response: Any) -> dict[str, TopicInfo]:
    found = {}
    for topic in response.topics:
        has_id = isinstance(response, _Response)
        topic_id = topic[2].hex() if has_id and topic[2] != _NO_ID else ""
        partitions = topic[4 if has_id else 3]
        leaders = {partition[1]: partition[2] for partition in partitions}
        epochs = {partition[1]: max(partition[3], 0) if has_id else 0 for partition in partitions}
        rights = topic[5] if has_id and topic[5] > 0 else -1
        found[topic[1]] = TopicInfo(topic[0], topic_id, leaders, rights, epochs)
    return found
