"""Checks the fields that a rule names against any Faust model or Avro schema."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import faust
from faust.types import FieldDescriptorT, TopicT

from provenance_plugin.errors import choices
from provenance_plugin.formats.topology import PE
from provenance_plugin.rules.elements import Function
from provenance_plugin.rules.language.predicate import Field
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.rules.language.tokens import RuleError, pointing

# A value's fields, or None where they are not known. Those inside are found when asked for,
# since a type may contain itself.
Shape = dict[str, Callable[[], "Shape"]] | None


def check_fields(app: faust.App, pe: PE, reader: str, rule: Rule) -> None:
    agent = app.agents.data.get(reader)
    received = _received(agent.channel, rule.topic) if agent else None
    for field in rule.input_fields:
        if error := _lacking(received, field, f"{reader} reads from topic {rule.topic}"):
            raise RuleError(f"A rule of {pe.name} names {error}")
    topics = topics_in_reach(app, pe.name)
    leaving = [t for t in pe.outputs if t not in pe.inputs and not is_repartition(pe, t)]
    outputs = [rule.output] if rule.output else leaving
    shapes = {name: _sent(app, topics.get(name), name) for name in outputs}
    for field in rule.output_fields:
        errors = [_lacking(shape, field, f"it sends to {name}") for name, shape in shapes.items()]
        # A guard may be what tells one output from another. Without one, all must have the time.
        if errors and (all(errors) if rule.when else any(errors)):
            remedy = "" if all(errors) else "\nName the output that the rule is for, with output=."
            raise RuleError(f"A rule of {pe.name} names {next(filter(None, errors))}{remedy}")


def is_repartition(pe: PE, topic: str) -> bool:
    """Whether it is named as a group_by's topic, which is no input until the agent runs."""
    return topic.endswith("-repartition") and any(source in topic for source in pe.inputs)


def topics_in_reach(app: faust.App, pe: str) -> dict[str, TopicT]:
    """The topics among an agent's globals and enclosing variables, by name."""
    agent = app.agents.data.get(pe)
    function = inspect.unwrap(agent.fun) if agent else None
    values = list(getattr(function, "__globals__", {}).values())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    topics = (value for value in values if issubclass(type(value), TopicT))
    return {name: topic for topic in topics for name in topic.topics}


def _lacking(shape: Shape, field: Field, what: str) -> str | None:
    for step, position in zip(field.path, field.positions, strict=True):
        if shape is None or isinstance(step, int):
            break
        if step not in shape:
            message = f"the field {field}, which is not in what {what}. {choices(step, shape)}"
            return str(pointing(field.text, position, message))
        shape = shape[step]()
    return None


def _contracts(channel: object) -> list[Any]:
    if "provenance_plugin.typed" not in sys.modules:
        return []
    from provenance_plugin.typed.contract import contracts_of

    return contracts_of(channel)


def _received(channel: object, topic: str) -> Shape:
    if contracts := _contracts(channel):
        binding = next((c for c in contracts if c.topic == topic), contracts[0]).binding
        if isinstance(binding.mapping, Function):
            return None
        if binding.reader is not None:
            return _of_avro(binding.reader)
        return None if binding.fields is None else dict.fromkeys(binding.fields, lambda: None)
    return _of_model(getattr(channel, "value_type", None))


def _sent(app: faust.App, topic: TopicT | None, name: str) -> Shape:
    if contracts := _contracts(topic):
        writer = next((c.writer for c in contracts if c.topic == name), None)
        return _of_avro(writer.definition) if writer else None
    return _of_model(topic.value_type) if topic else None


def _of_avro(schema: Any) -> Shape:
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        return _of_avro(branches[0]) if len(branches) == 1 else None
    if not isinstance(schema, dict) or schema.get("type") != "record":
        return None
    return {field["name"]: _later(_of_avro, field["type"]) for field in schema["fields"]}


def _of_model(model: Any) -> Shape:
    if get_origin(model) in (Union, UnionType):
        branches = [branch for branch in get_args(model) if branch is not NoneType]
        return _of_model(branches[0]) if len(branches) == 1 else None
    if not (isinstance(model, type) and issubclass(model, faust.Record)):
        return None
    # A record may be of any subclass, and names its class in `__faust`.
    shape: dict[str, Callable[[], Shape]] = {"__faust": lambda: None}
    for subclass in model.__subclasses__():
        shape |= _of_model(subclass) or {}
    for name in dir(model):
        if isinstance(field := inspect.getattr_static(model, name, None), FieldDescriptorT):
            for spelling in (field.input_name, field.output_name):
                shape[spelling] = _later(_of_model, field.type)
    return shape


def _later(find: Callable[[Any], Shape], inner: Any) -> Callable[[], Shape]:
    return lambda: find(inner)
