"""Adapters, through which capture sees an app's calls to databases, caches and web services."""

from provenance_plugin.calls.adapter import Adapter, Request

__all__ = ["Adapter", "Request"]
