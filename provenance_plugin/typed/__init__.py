"""Typed streams: topics with a schema, of which an agent reads only the fields that it declares."""

from provenance_plugin.rules.elements import Each as each  # noqa: N813
from provenance_plugin.typed.declare import typed_topic

__all__ = ["each", "typed_topic"]
