"""Which topics a group's members subscribe to, from either of Kafka's descriptions of a group.

DescribeGroups is for the classic protocol. It calls a group of the newer `consumer` protocol
(KIP-848) dead, and aiokafka lacks the request for those, ConsumerGroupDescribe.
"""

import re
from collections.abc import Collection
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.protocol.api import Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.kafka.metadata import Uuid
from provenance_plugin.kafka.requests import Request, RequestStruct

# Kafka Connect's workers and schema registries form groups only to share out work.
_READ_NOTHING = ("connect", "sr")
_TEXT = CompactString("utf-8")
_TAGS = ("tags", TaggedFields)
_ASSIGNMENT = Schema(
    (
        "topics",
        CompactArray(("id", Uuid), ("name", _TEXT), ("partitions", CompactArray(Int32)), _TAGS),
    ),
    _TAGS,
)
_MEMBERS = CompactArray(
    ("id", _TEXT),
    ("instance", _TEXT),
    ("rack", _TEXT),
    ("epoch", Int32),
    ("client", _TEXT),
    ("host", _TEXT),
    ("topics", CompactArray(_TEXT)),
    ("pattern", _TEXT),
    ("assignment", _ASSIGNMENT),
    ("target", _ASSIGNMENT),
    _TAGS,
)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 69
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "groups",
            CompactArray(
                ("error", Int16),
                ("message", _TEXT),
                ("name", _TEXT),
                ("state", _TEXT),
                ("epoch", Int32),
                ("assignment_epoch", Int32),
                ("assignor", _TEXT),
                ("members", _MEMBERS),
                ("operations", Int32),
                _TAGS,
            ),
        ),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    FLEXIBLE_VERSION = True
    API_KEY = 69
    API_VERSION = 0
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(("groups", CompactArray(_TEXT)), ("include_operations", Boolean), _TAGS)


def describe_consumer_group(name: str) -> Request:
    return Request(_Request([name], False, {}))


class UnknownReadersError(ProvenanceError):
    def __init__(self, group: str, why: str) -> None:
        super().__init__(
            f"The group {quoted(group, 250)} {why}, so it may be reading the discarded topics. "
            "Discarding goes on once that is over, or the group is deleted."
        )


def check(group: str, code: int) -> None:
    if code:
        name = errors.for_code(code).__name__
        raise UnknownReadersError(group, f"cannot be described (error {code}, {name})")


def is_classic(described: Any) -> bool:
    """Of a group in DescribeGroups' response. Brokers have two ways to say that it is not."""
    code, _, state, *_ = described
    return bool(code != errors.GroupIdNotFound.errno and (code or state != "Dead"))


def classic_subscriptions(described: Any) -> set[str]:
    code, group, state, kind, _, members, *_ = described
    check(group, code)
    if state == "Empty" or kind in _READ_NOTHING:
        return set()
    if kind != "consumer":
        raise UnknownReadersError(group, f"has members of the unknown kind {quoted(kind)}")
    if state != "Stable":  # Kafka then withholds its members' subscriptions
        raise UnknownReadersError(group, "is rebalancing")
    try:
        metadata = [ConsumerProtocolMemberMetadata.decode(member[3]) for member in members]
        return {topic for each in metadata for topic in each.subscription}
    except (ValueError, TypeError):
        raise UnknownReadersError(group, "has a member whose subscription is unreadable") from None


def consumer_subscriptions(described: Any, topics: Collection[str]) -> set[str]:
    """Of a group in ConsumerGroupDescribe's response. Patterns are tried on `topics`."""
    code, _, group, *_, members, _, _ = described
    check(group, code)
    found: set[str] = set()
    for *_, names, pattern, assignment, target, _ in members:
        found.update(names, (name for held, _ in (assignment, target) for _, name, *_ in held))
        try:  # the broker takes a while to turn a pattern into an assignment
            found.update(topic for topic in topics if pattern and re.fullmatch(pattern, topic))
        except re.error:
            raise UnknownReadersError(group, "has a member whose pattern is unreadable") from None
    return found
