"""Addresses of records, `topic:partition:offset`, and of elements, which add `#index`."""

import re
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError, quoted

# Kafka's own rule for topic names.
TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")

# Hand-offs through in-memory channels are addressed like records, under names that no
# Kafka topic can have.
CHANNEL_MARK = "@"

_ADDRESS = re.compile(
    rf"({CHANNEL_MARK}?{TOPIC_NAME.pattern}):([0-9]{{1,10}}):([0-9]{{1,19}})(?:#([0-9]{{1,10}}))?"
)


class Address(NamedTuple):
    topic: str
    partition: int
    offset: int
    element: int | None = None

    def __str__(self) -> str:
        record = f"{self.topic}:{self.partition}:{self.offset}"
        return record if self.element is None else f"{record}#{self.element}"


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text.strip())
    if match is None:
        raise ProvenanceError(
            f"{quoted(text)} is not an address. Write topic:partition:offset, as in alerts:0:41. "
            "`faust-provenance find TOPIC` lists records with their addresses."
        )
    topic, partition, offset, element = match.groups()
    if int(partition) >= 2**31 or int(offset) >= 2**62 or int(element or 0) >= 2**31:
        raise ProvenanceError(
            f"{quoted(text)} has a number larger than Kafka allows. Check the partition and offset."
        )
    return Address(topic, int(partition), int(offset), None if element is None else int(element))


def step_address(run: int, step: int) -> Address:
    """What `reference()` gives. A channel's name goes on after its run's."""
    return Address(f"{CHANNEL_MARK}{run:011x}", 0, step)


def referenced_run(address: Address) -> int | None:
    """The run, if the address is that of a step."""
    match = re.fullmatch(f"{CHANNEL_MARK}([0-9a-f]{{11}})", address.topic)
    return int(match[1], 16) if match and not address.partition else None


def channel_name(topic: str) -> str:
    """The same in every run: the mark, and then the agent that reads the channel, if one does."""
    name = re.sub(r"[^A-Za-z0-9._-]", "_", re.sub(r"^[0-9a-f]{11}\.", "", topic[1:]))[-200:]
    return CHANNEL_MARK + ("" if name.startswith("channel-") else name)


def is_channel(topic: str) -> bool:
    return topic.startswith(CHANNEL_MARK)
