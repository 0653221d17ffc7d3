"""Record-level provenance for Faust apps on Apache Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from provenance_plugin.capture.reference import reference
    from provenance_plugin.client import AsyncClient, Client
    from provenance_plugin.errors import ProvenanceError
    from provenance_plugin.provenance import Provenance
    from provenance_plugin.rules.language import between, last, where

__all__ = [
    "AsyncClient",
    "Client",
    "Provenance",
    "ProvenanceError",
    "between",
    "last",
    "reference",
    "where",
]

# Every Faust app imports this package through its entry point, so names load only when used.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Provenance": "provenance",
    "ProvenanceError": "errors",
    "between": "rules.language",
    "last": "rules.language",
    "reference": "capture.reference",
    "where": "rules.language",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
