"""`typed_topic`, the one way to declare a typed stream."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from faust.types import AppT

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.rules.elements import Each, Several
from provenance_plugin.typed.contract import Contract, ContractSchema, Converter, Policy
from provenance_plugin.typed.startup import Startup
from provenance_plugin.typed.topic import TypedTopic

if TYPE_CHECKING:
    from provenance_plugin.typed.schema import SchemaSource

_REPLACED = {"schema", "value_type", "value_serializer", "pattern"}


def typed_topic(
    app: AppT,
    name: str,
    *,
    writes: "SchemaSource | None" = None,
    reads: "SchemaSource | None" = None,
    fields: Sequence[str] | None = None,
    elements: Each | Several | Converter | None = None,
    by: str | None = None,
    on_error: Policy = "stop",
    subject: str | None = None,
    **options: Any,
) -> TypedTopic:
    """A topic of dicts: Avro if `writes` or `reads` is given, and JSON otherwise.

    writes    the Avro schema to send with, as a path or a dict; it is registered at start-up
    reads     the Avro schema that agents receive (default: `writes`); other fields are stripped
    fields    for JSON, the fields that agents receive
    elements  what rules and answers count in: `each(...)`, a sum of them, or a function
    by        the field whose value is shared by the records that the function makes one element of
    on_error  for a record that cannot be read: "stop", "skip", or a topic to copy it to
    subject   where the registry keeps the topic's schemas (default: NAME-value)
    options   as for `app.topic`, such as `partitions` and `key_type`
    """
    if replaced := _REPLACED & options.keys():
        raise ProvenanceError(
            f"Typed topic {name}: {min(replaced)}= does not apply. Use writes=, reads= or fields=."
        )
    contract = Contract(name, writes, reads, fields, elements, by, on_error, subject)
    topic = TypedTopic(app, topics=[name], schema=ContractSchema(contract), **options)
    Startup.of(app).contracts.append(contract)
    return topic
