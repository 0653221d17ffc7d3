"""What the three Kafka producers share. A call ends when the producer has taken the record."""

from collections.abc import Mapping
from typing import Any

from provenance_plugin.calls.adapter import Request, keeps_values
from provenance_plugin.calls.clients import web
from provenance_plugin.calls.clients.replaying import in_replay, nothing

_TRANSACTING = (
    "init_transactions",
    "begin_transaction",
    "send_offsets_to_transaction",
    "commit_transaction",
    "abort_transaction",
)


def idle_in_replay(producer: type, *names: str) -> None:
    """There these methods do nothing, and nor do those of transactions, if it has them."""
    for name in (*names, *_TRANSACTING):
        if hasattr(producer, name):
            in_replay(producer, name, nothing)


def request(topic: str | bytes, key: Any, value: Any, partition: Any, headers: Any) -> Request:
    if not isinstance(topic, str | bytes):
        return Request()  # the producer will refuse it
    if not keeps_values():
        return Request(writes=(topic,))
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    decides = web.deciding(pairs) if isinstance(headers, Mapping | list | tuple) else None
    parameters = web.opened(key), web.opened(value)
    return Request(writes=(topic,), parameters=parameters, rest=(partition, decides))


def address(metadata: Any) -> tuple[int, int, int | None]:
    return metadata.partition, metadata.offset, metadata.timestamp


def recorded_address(parts: list[Any]) -> tuple[int, int, int | None]:
    """A record whose acknowledgement was not recorded has no address, as with `acks=0`."""
    return parts[-1] or (-1, -1, None)
