"""A Faust topic whose values follow a contract.

Faust's serializer hooks are synchronous, so records are decoded in the topic's own `decode`,
which can wait for the registry. Two things in Faust's conductor shape the rest. It shares one
event among channels of equal `value_type`, so each contract has a type of its own. And a decode
error there drops the record for every channel not yet served, so none is raised: a record to be
skipped travels as a marker, which the channel's own queue acknowledges and drops.
"""

import asyncio
from collections.abc import Awaitable, Iterator
from functools import cached_property
from typing import Any

import faust
from faust.agents import current_agent
from faust.exceptions import KeyDecodeError
from faust.types import AppT, Message, RecordMetadata, TopicT
from mode.utils.queues import ThrowableQueue

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.faust_private.typed import Skipped, SkippingQueue
from provenance_plugin.formats.address import Address
from provenance_plugin.rules.elements import ELEMENT_CURSOR, Function, Row, convert
from provenance_plugin.typed import framing
from provenance_plugin.typed.contract import Contract, ContractSchema
from provenance_plugin.typed.errors import BadRecordError, RegistryError
from provenance_plugin.typed.startup import Startup, logger

ADDRESS_HEADER = "provenance-bad-record"
REASON_HEADER = "provenance-bad-reason"

_RETRY_SECONDS = 2.0
_DRAIN_SECONDS = 10.0


class TypedTopic(faust.Topic):
    def __init__(self, app: AppT, **options: Any) -> None:
        super().__init__(app, **options)
        if not isinstance(self.schema, ContractSchema):
            raise ProvenanceError(f"Topic {self} is typed, and takes no schema=. Use app.topic.")
        self._terms = self.schema
        self._startup = Startup.of(app)
        self._given_queue: ThrowableQueue[Any] | None = options.get("queue")
        self.decode = self._decode  # type: ignore[method-assign]

    def __or__(self, other: "TypedTopic") -> "TypedTopic":
        """Both topics, for one agent to read, each under its own contract."""
        if not isinstance(other, TypedTopic):
            raise ProvenanceError(f"Only typed topics combine with |. Use typed_topic for {other}.")
        options = _shared_options(self)
        if set(self.topics) & set(other.topics) or options != _shared_options(other):
            raise ProvenanceError(
                f"To combine {self} with {other}, they must be different topics "
                f"that agree in {', '.join(options)}."
            )
        contracts = [part.contract_for(topic) for part in (self, other) for topic in part.topics]
        topics = [*self.topics, *other.topics]
        return TypedTopic(self.app, topics=topics, schema=ContractSchema(*contracts), **options)

    def contract_for(self, topic: str) -> Contract:
        # A repartition topic holds its source's records, under another name.
        return self._terms.contracts.get(topic, self._terms.first)

    def elements(self, value: Any) -> Iterator[Any]:
        """The elements of one record. What the loop sends depends on none that come later."""
        event = faust.current_event()
        contract = self.contract_for(event.message.topic if event else "")
        binding = contract.binding
        if isinstance(binding.mapping, Function) and binding.mapping.by:
            raise ProvenanceError(
                f"An element of topic {self} spans records. Gather them in a table, and call "
                "the mapping function yourself."
            )
        row = Row(0, None, event.message.timestamp if event else 0, value)
        converted = convert(binding, [row], contract.functions)
        if converted.failed:
            raise ProvenanceError(f"Cannot split a record of topic {self}. {converted.failed[0]}")
        try:
            for element in converted.elements:
                ELEMENT_CURSOR.set(-1 if element.position is None else element.position)
                yield element.value
        finally:
            ELEMENT_CURSOR.set(-1)

    @cached_property
    def queue(self) -> ThrowableQueue[Any]:
        if self._given_queue is not None:
            return self._given_queue
        size = self.app.conf.stream_buffer_maxsize if self.maxsize is None else self.maxsize
        return SkippingQueue(self.app, size)

    def derive_topic(self, **options: Any) -> TopicT:
        derived = super().derive_topic(**options)
        if (agent := current_agent()) is not None:
            self._terms.first.derived.update((agent.name, topic) for topic in derived.topics)
        return derived

    async def send(self, **options: Any) -> Awaitable[RecordMetadata]:
        await self._startup.register(self._terms.first)  # a script sends without starting the app
        return await super().send(**options)

    async def _decode(self, message: Message, *, propagate: bool = False) -> Any:
        contract = self.contract_for(message.topic)
        try:
            if self._startup.halted:
                await self._startup.halt(ProvenanceError())
            try:
                key, value = self._key(message), await self._value(message, contract)
                contract.check_items(value)
            except BadRecordError as error:
                await self._report(message, error)
                return Skipped(message)
        except asyncio.CancelledError:
            # A rebalance or a stop. The record will be fetched again, so Faust must not wait for
            # it on account of another agent that already has it.
            message.tracked = True
            self.app.consumer.unacked.discard(message)
            raise
        # Agents copy an event's headers onto what they derive from it.
        headers = framing.without(message.headers, framing.VALUE_HEADER)
        return self.app.create_event(key, value, headers, message)

    def _key(self, message: Message) -> Any:
        try:
            return self.schema.loads_key(self.app, message)
        except KeyDecodeError as error:
            raise BadRecordError(f"Its key cannot be read: {str(error)[:200]}.") from None

    async def _value(self, message: Message, contract: Contract) -> Any:
        if message.value is None:
            if self.allow_empty:
                return None
            raise BadRecordError("It has no value. To receive None, set allow_empty=True.")
        if contract.reader is None:
            return contract.read_json(message.value, message.headers)
        frames = framing.frames(message.value, message.headers)
        while True:
            try:
                return await self._startup.registry.decode(
                    frames, contract.reader, contract.subject
                )
            except RegistryError as error:
                logger.warning("Record %s waits for its schema. %s", _address(message), error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _report(self, message: Message, error: BadRecordError) -> None:
        """Returns only if the policy lets the record be passed over."""
        policy, address = self.contract_for(message.topic).on_error, _address(message)
        problem = f"Cannot read record {address}. {error}"
        if policy == "skip":
            logger.error("%s It is skipped.", problem)
            return
        remedy = "To go on, correct the reader, or set on_error to 'skip' or a topic."
        if isinstance(policy, TopicT):
            try:
                await _set_aside(message, policy, address, str(error))
            except Exception as failure:
                remedy = f"Copying it to topic {policy} failed too: {failure!r}."
            else:
                logger.error("%s It is copied to topic %s.", problem, policy)
                return
        for _ in range(int(_DRAIN_SECONDS * 100)):  # the records before it are good
            if not self.queue.qsize():
                break
            await asyncio.sleep(0.01)
        await self._startup.halt(
            ProvenanceError(f"{problem} The worker stops, and does not commit it. {remedy}")
        )


def _shared_options(topic: TopicT) -> dict[str, Any]:
    names = ("key_type", "key_serializer", "allow_empty", "acks")
    return {name: getattr(topic, name) for name in names}


async def _set_aside(message: Message, topic: TopicT, address: str, reason: str) -> None:
    headers = message.headers or ()
    copied = list(headers.items() if isinstance(headers, dict) else headers)
    copied += [(ADDRESS_HEADER, address.encode()), (REASON_HEADER, reason.encode(errors="replace"))]
    await topic.maybe_declare()
    # Straight to the producer: no serializer may touch the bytes, and no step sent them.
    producer = await topic.app.maybe_start_producer()
    # aiokafka refuses a record that has neither a key nor a value.
    value = b"" if message.key is None and message.value is None else message.value
    await producer.send_and_wait(topic.get_topic_name(), message.key, value, None, None, copied)


def _address(message: Message) -> str:
    return str(Address(message.topic, message.partition, message.offset))
