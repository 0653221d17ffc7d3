"""Whose fault it is decides what happens next, so each party has its own error."""

from provenance_plugin.errors import ProvenanceError


class BadRecordError(ProvenanceError):
    """The record cannot be read, and trying again will not help."""


class NotAvroError(BadRecordError):
    """The record names a schema of another format."""

    format = ""


class RegistryError(ProvenanceError):
    """The registry is away or refuses us. That says nothing about any record."""
