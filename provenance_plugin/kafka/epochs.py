"""Kafka's OffsetForLeaderEpoch request, which aiokafka lacks. It shows where a log was cut."""

from aiokafka.protocol.api import Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

from provenance_plugin.kafka.requests import Request, RequestStruct

_TEXT = String("utf-8")
_ANY_LEADER = -1


class _EpochResponse(Response):  # type: ignore[misc]
    API_KEY = 23
    API_VERSION = 2
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            Array(
                ("topic", _TEXT),
                (
                    "partitions",
                    Array(("error", Int16), ("partition", Int32), ("epoch", Int32), ("end", Int64)),
                ),
            ),
        ),
    )


class _EpochRequest(RequestStruct):  # type: ignore[misc]
    API_KEY = 23
    API_VERSION = 2
    RESPONSE_TYPE = _EpochResponse
    SCHEMA = Schema(
        (
            "topics",
            Array(
                ("topic", _TEXT),
                ("partitions", Array(("partition", Int32), ("current", Int32), ("epoch", Int32))),
            ),
        )
    )


def epoch_end_request(topic: str, partition: int, leader_epoch: int) -> Request:
    return Request(_EpochRequest([(topic, [(partition, _ANY_LEADER, leader_epoch)])]))
