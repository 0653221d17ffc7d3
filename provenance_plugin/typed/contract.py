"""What one `typed_topic` declares: the schemas, the fields, the mapping and the policy."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import faust
from faust.types import AppT, TopicT

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.rules.elements import Binding, Each, ElementMapping, Function, Several
from provenance_plugin.typed import framing
from provenance_plugin.typed.errors import BadRecordError

if TYPE_CHECKING:
    from provenance_plugin.typed.schema import Schema, SchemaSource

Policy = Literal["stop", "skip"] | TopicT
Converter = Callable[[Any], Iterable[Any]]


class Contract:
    """Shared by a topic and by the clones and repartition topics that Faust makes of it."""

    def __init__(
        self,
        topic: str,
        writes: "SchemaSource | None",
        reads: "SchemaSource | None",
        fields: Sequence[str] | None,
        elements: Each | Several | Converter | None,
        by: str | None,
        on_error: Policy,
        subject: str | None,
    ) -> None:
        self.topic = topic
        self.subject = subject or f"{topic}-value"
        self.writer = _load(writes)
        self.reader = _load(reads) or self.writer
        self.writer_id: int | None = None
        self.on_error = on_error
        self.functions: dict[str, Converter] = {}
        self.derived: set[tuple[str, str]] = set()  # (agent, repartition topic)
        if not isinstance(on_error, TopicT) and on_error not in ("stop", "skip"):
            raise self._wrong(f"on_error is {quoted(on_error)}. Use 'stop', 'skip' or a topic.")
        if isinstance(on_error, TopicT) and (len(on_error.topics) != 1 or topic in on_error.topics):
            raise self._wrong("on_error must be one other topic.")
        if fields is not None and self.reader:
            raise self._wrong("fields= is for JSON. With Avro, name the fields in reads=.")
        if isinstance(fields, str):
            raise self._wrong(f"fields= takes a list, as in [{fields!r}].")
        self.binding = Binding(
            pe="",
            topic=topic,
            fields=self.reader.fields if self.reader else None if fields is None else tuple(fields),
            reader=self.reader.definition if self.reader else None,
            mapping=self._mapping(elements, by),
        )
        self._check_mapping()

    def read_json(self, data: bytes, headers: framing.AnyHeaders = None) -> Any:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError) as error:
            frames = framing.frames(data, headers)
            if not frames:
                raise BadRecordError(f"It is not JSON: {error}.") from None
            if (value := framing.json_body(frames)) is None:
                raise BadRecordError(
                    f"It is framed for schema {frames[-1].schema_id} of a registry, and holds no "
                    "JSON object, so it is Avro or Protobuf. For Avro, give typed_topic reads=."
                ) from None
        for name in self.binding.fields or ():
            if not isinstance(value, dict) or name not in value:
                raise BadRecordError(f"It has no field {name!r}, which the reader needs.")
        return self.binding.visible(value)

    def check_items(self, value: Any) -> None:
        """A record whose items cannot be timed is a bad record, and must not crash the agent."""
        if value is not None and isinstance(self.binding.mapping, Each | Several):
            try:
                for part in self.binding.mapping.parts:
                    part.check(value)
            except ProvenanceError as error:
                raise BadRecordError(str(error)) from None

    def _mapping(
        self, elements: Each | Several | Converter | None, by: str | None
    ) -> ElementMapping | None:
        if callable(elements):
            mapping = Function(_name_of(elements), by)
            self.functions[mapping.name] = elements
            return mapping
        if by is not None:
            raise self._wrong("by= gathers records for a function. Give one as elements=.")
        if not isinstance(elements, Each | Several | None):
            raise self._wrong(f"elements is {quoted(elements)}. Use each(...) or a function.")
        return elements

    def _check_mapping(self) -> None:
        fields, mapping = self.binding.fields, self.binding.mapping
        for name in mapping.needs if mapping else ():
            if fields is not None and name not in fields:
                raise self._wrong(
                    f"Its elements need the field {name!r}, which is not read. "
                    + choices(name, fields)
                )

    def _wrong(self, reason: str) -> ProvenanceError:
        return ProvenanceError(f"Typed topic {self.topic}: {reason}")


class ContractSchema(faust.Schema):  # type: ignore[type-arg]  # plain in older Faust
    """Faust hands a topic's schema on to its clones, so this carries the contracts."""

    def __init__(self, *contracts: Contract) -> None:
        super().__init__(value_type=type("TypedValue", (), {}))
        self.contracts = {contract.topic: contract for contract in contracts}
        self.first = contracts[0]

    def dumps_key(self, app: AppT, key: Any, *, serializer: Any = None, headers: Any) -> Any:
        if not isinstance(key, bytes):
            headers = framing.without(headers, framing.KEY_HEADER)
        return super().dumps_key(app, key, serializer=serializer, headers=headers)

    def dumps_value(self, app: AppT, value: Any, *, serializer: Any = None, headers: Any) -> Any:
        contract = self.first
        if isinstance(value, bytes) and _is_forwarded(value, contract):
            return value, headers  # with any header that frames it
        headers = framing.without(headers, framing.VALUE_HEADER)
        if value is None:
            return None, headers
        if contract.reader is None:
            return app.serializers.dumps_value(None, value, serializer="json"), headers
        try:
            if contract.writer is None:
                raise ProvenanceError("It has no writer schema. Give typed_topic one as writes=.")
            if contract.writer_id is None:
                raise ProvenanceError("Its schema is not registered yet. Use `await topic.send`.")
            return framing.prefix(contract.writer_id) + contract.writer.encode(value), headers
        except ProvenanceError as error:
            raise ProvenanceError(f"Cannot send to topic {contract.topic}. {error}") from None


def contracts_of(channel: object) -> list[Contract]:
    schema = getattr(channel, "schema", None)  # an agent may read any async iterable
    return list(schema.contracts.values()) if isinstance(schema, ContractSchema) else []


def _is_forwarded(value: bytes, contract: Contract) -> bool:
    """Bytes are a whole record, unless they are what the topic's schema describes."""
    if not (contract.writer and contract.writer.is_bytes):
        return True
    message = event.message if (event := faust.current_event()) else None
    return bool(message and message.value is value and framing.frames(value, message.headers))


def _load(source: "SchemaSource | None") -> "Schema | None":
    if source is None:
        return None
    from provenance_plugin.typed.schema import Schema

    return Schema.load(source)


def _name_of(function: Converter) -> str:
    """A name that changes with the function's source."""
    try:
        name, source = f"{function.__module__}.{function.__qualname__}", inspect.getsource(function)
    except (AttributeError, OSError, TypeError):
        name = source = ""
    # Closures and lambdas share one name, and bound methods one source, however they differ.
    if not inspect.isfunction(function) or not name or "<" in name:
        raise ProvenanceError(
            f"The mapping {quoted(function)} cannot be found again by its name. "
            "Define it with `def`, at the top level of a module."
        )
    return f"{name}@{hashlib.sha256(source.encode()).hexdigest()[:12]}"
