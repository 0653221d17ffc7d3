"""The header on each output, which names the operation that sent it.

A stamp is atomic with its record, so it is what remains when a crash loses the journal's tail.
It is 28 characters of base64, because consumers often decode every header as text:

    version 5 | sole 1 | destination 12 | run 44 | seq 42 | topic 10 | partition 14 | offset 40

`destination` is a hash of the topic that the record was sent to. It exposes a stamp that an app
without capture copied to another topic. The last three fields name the step's trigger, and
`sole` says that the trigger was the only cause.
"""

import binascii
import zlib
from collections.abc import Iterable
from typing import NamedTuple

HEADER = "_prv"
STAMP_VERSION = 1
RUN_BITS = 44
STAMP_BYTES = 21

_LENGTH = 28
_NO_TOPIC = 2**10 - 1
NO_TRIGGER = _NO_TOPIC << 54
SOLE = 1 << 162
SEQ_SHIFT = 64


class Trigger(NamedTuple):
    topic: int  # a position in the run's Topology.topics
    partition: int
    offset: int


class Stamp(NamedTuple):
    run: int
    seq: int
    trigger: Trigger | None
    sole: bool


def _destination(topic: str) -> int:
    return zlib.crc32(topic.encode()) & 0xFFF


def fixed_bits(run: int, topic: str) -> int:
    """The part of a stamp that all of a run's sends to one topic share."""
    return STAMP_VERSION << 163 | _destination(topic) << 150 | run << 106


def trigger_bits(topic: int, partition: int) -> int | None:
    """The trigger's fields but for the offset, or None if they do not fit."""
    if topic >= _NO_TOPIC or not 0 <= partition < 2**14:
        return None
    return topic << 54 | partition << 40


def binding(topic: str) -> bytes:
    """Characters 1 and 2 of any stamp that was made for this topic."""
    return binascii.b2a_base64(fixed_bits(0, topic).to_bytes(STAMP_BYTES))[1:3]


def seq_of(stamp: bytes) -> int:
    return int.from_bytes(binascii.a2b_base64(stamp)) >> SEQ_SHIFT & 2**42 - 1


def find_stamp(headers: Iterable[tuple[str, bytes | None]] | None, topic: str) -> bytes | None:
    """The stamp among a record's headers, unless it was made for another topic."""
    for name, value in headers or ():
        if name == HEADER and value and value[1:3] == binding(topic):
            return value
    return None


def parse_stamp(value: bytes) -> Stamp | None:
    """None for a stamp that is damaged or of another version."""
    if len(value) != _LENGTH:
        return None
    try:
        bits = int.from_bytes(binascii.a2b_base64(value, strict_mode=True))
    except binascii.Error:
        return None
    if bits >> 163 != STAMP_VERSION:
        return None
    topic = bits >> 54 & _NO_TOPIC
    trigger = Trigger(topic, bits >> 40 & 2**14 - 1, bits & 2**40 - 1)
    return Stamp(
        run=bits >> 106 & 2**RUN_BITS - 1,
        seq=bits >> SEQ_SHIFT & 2**42 - 1,
        trigger=None if topic == _NO_TOPIC else trigger,
        sole=bool(bits & SOLE) and topic != _NO_TOPIC,
    )
