"""Sorts objects into the few kinds that the analysis treats differently."""

import functools
import sys
from enum import Enum, auto
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)

from provenance_plugin.analysis import client_types, library, peek
from provenance_plugin.analysis.app_code import AppCode


class Kind(Enum):
    CONSTANT = auto()  # immutable, or declared constant
    HARMLESS = auto()  # changes, but tells the app nothing: a logger, a lock
    METRIC = auto()
    CONTAINER = auto()
    FROZEN = auto()  # a tuple, whose items may still change
    ITERATOR = auto()  # reading it changes it
    INSTANCE = auto()  # its state is its attributes
    OPAQUE = auto()
    CLIENT = auto()  # of a library that has an adapter
    MODEL = auto()  # fitted before start-up, and trusted if it is only asked to predict
    MODULE = auto()
    CLASS = auto()
    FUNCTION = auto()  # the app's own
    LIBRARY = auto()  # a library's function, perhaps wrapped round one of the app's
    BOUND = auto()
    PARTIAL = auto()
    APP = auto()
    AGENT = auto()
    CHANNEL = auto()
    TABLE = auto()
    STREAM = auto()
    REGISTRY = auto()  # app.tables or app.agents
    # The rest arise only as code runs.
    DATA = auto()  # an event, or what a known library returned; it stands for its parts too
    STORED = auto()  # the same, read from a table
    UNKNOWN = auto()  # the same, returned by a library that is not known
    MEMBER = auto()  # an attribute that a library defines: a method, or a part of its parent
    SUPER = auto()
    SCOPE = auto()  # a call's locals, or a closure's cell


SHAPELESS = (Kind.DATA, Kind.STORED, Kind.UNKNOWN)
MUTABLE = (*SHAPELESS, Kind.CONTAINER, Kind.ITERATOR, Kind.INSTANCE)
FAUST = (Kind.APP, Kind.AGENT, Kind.CHANNEL, Kind.TABLE, Kind.STREAM, Kind.REGISTRY)

_BY_CLASS = {
    "faust.app.base.App": Kind.APP,
    "faust.agents.agent.Agent": Kind.AGENT,
    "faust.channels.Channel": Kind.CHANNEL,
    "faust.tables.base.Collection": Kind.TABLE,
    "faust.tables.wrappers.WindowWrapper": Kind.TABLE,
    "faust.streams.Stream": Kind.STREAM,
    "faust.tables.manager.TableManager": Kind.REGISTRY,
    "faust.agents.manager.AgentManager": Kind.REGISTRY,
}
_BY_BASE = (
    (type, Kind.CLASS),
    (ModuleType, Kind.MODULE),
    (MethodType, Kind.BOUND),
    (functools.partial, Kind.PARTIAL),
    (FunctionType, Kind.LIBRARY),
    (BuiltinFunctionType, Kind.LIBRARY),
    (MethodDescriptorType, Kind.LIBRARY),
    (ClassMethodDescriptorType, Kind.LIBRARY),
    (WrapperDescriptorType, Kind.LIBRARY),
    (MethodWrapperType, Kind.LIBRARY),
)
_BY_FAMILY = (
    (library.FROZEN, Kind.FROZEN),
    (library.IMMUTABLE - {"typing"}, Kind.CONSTANT),
    (library.HARMLESS, Kind.HARMLESS),
    (library.METRICS, Kind.METRIC),
    (library.CONTAINERS | library.FRAMES, Kind.CONTAINER),
    (library.RECORDS, Kind.INSTANCE),
)


def is_cython_function(thing: object) -> bool:
    name = peek.class_name(type(thing))
    return name.endswith((".cython_function_or_method", ".fused_cython_function"))


def of_object(thing: object, own: AppCode) -> Kind:
    if peek.is_scalar(thing) or type(thing) is object:
        return Kind.CONSTANT
    if own.function(thing):
        return Kind.FUNCTION
    if any(thing is out for out in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return Kind.HARMLESS
    for base, kind in _BY_BASE:
        if peek.is_a(thing, base):
            return kind
    if not own.cls(type(thing)) and (
        "__wrapped__" in peek.instance_dict(thing)
        or peek.class_name(type(thing)) in ("numpy.ufunc", "numpy._ArrayFunctionDispatcher")
        or is_cython_function(thing)
    ):
        return Kind.LIBRARY
    kind = of_instances(type(thing), own)
    return Kind.MODEL if kind is Kind.OPAQUE and _is_fitted_model(thing, own) else kind


def _is_fitted_model(thing: object, own: AppCode) -> bool:
    """PyTorch's layers learn from what they are shown, until `eval()` is called."""
    return (
        is_among(type(thing), library.FITTED_MODELS)
        and not own.cls(type(thing))
        and peek.instance_dict(thing).get("training") is not True
    )


def is_among(cls: type | None, names: frozenset[str]) -> bool:
    return cls is not None and any(peek.class_name(base) in names for base in peek.mro(cls))


def of_instances(cls: type, own: AppCode) -> Kind:
    bases = [peek.class_name(base) for base in peek.mro(cls) if not own.cls(base)]
    for name in bases:
        if name in _BY_CLASS:
            return _BY_CLASS[name]
    if own.cls(cls) and client_types.is_orm_model(cls) and not client_types.is_django_model(cls):
        return Kind.INSTANCE
    if client_types.family_of_class(cls):
        return Kind.CLIENT
    if not own.cls(cls) and client_types.traced_by_user(cls):
        return Kind.CLIENT
    if not own.cls(cls):
        package = bases[0].partition(".")[0]
        if library.among(bases[0], library.VALUES):
            return Kind.CONSTANT
        if library.among(bases[0], library.OUTSIDE) and not peek.derives(cls, BaseException):
            return Kind.OPAQUE
        if package == "typing":
            return Kind.CONSTANT
        if package == "provenance_plugin":
            return Kind.HARMLESS
        if package in ("builtins", "itertools") and any(
            peek.lookup(cls, step) is not peek.MISSING for step in ("__next__", "__anext__")
        ):
            return Kind.ITERATOR
    for family, kind in _BY_FAMILY:
        if any(library.among(name, family) for name in bases):
            # A subclass of the app's, such as an enum, may keep state in attributes.
            return Kind.INSTANCE if own.cls(cls) and kind is Kind.CONSTANT else kind
    if peek.lookup(cls, "__dataclass_fields__") is not peek.MISSING:
        return Kind.INSTANCE
    if own.cls(cls):
        plain = all(library.among(name, library.PLAIN_BASES) for name in bases)
        return Kind.INSTANCE if plain else Kind.OPAQUE
    if any(name.startswith("faust.serializers.") for name in bases):
        return Kind.HARMLESS
    return Kind.HARMLESS if bases[0].startswith(("faust.", "mode.")) else Kind.OPAQUE
