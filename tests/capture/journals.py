"""A rig's journal, read straight from its topic."""

from typing import NamedTuple

from provenance_plugin.formats import journal


class Batch(NamedTuple):
    appended_ms: int
    header: journal.Header
    columns: journal.Columns


def batches_of(rig):
    records = rig.kafka.read(rig.named("journal"))
    return [Batch(record.timestamp_ms, *journal.decode(record.value)) for record in records]


def rows(batches, name):
    return [row for batch in batches for row in getattr(batch.header.evidence, name)]


def events(batches, kind):
    return [(b, event) for b in batches for event in b.header.events if event["kind"] == kind]
