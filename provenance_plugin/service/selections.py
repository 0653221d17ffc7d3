"""Turns a query's `select` into addresses, and answers `find` for a selection, a page at a time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from provenance_plugin import memory
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer, judged_answer, new_answer
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Record, size_in_memory
from provenance_plugin.formats.selection import Selected, check_size
from provenance_plugin.formats.values import shown_record
from provenance_plugin.index.rows import ints
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.selecting import Report, Search
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.result import entries_by_partition
from provenance_plugin.trace.tracer import check_topic

_COUNTED, _OFFSET_BYTES = 1000, 120


class NothingSelectedError(Exception):
    """No record matches, and none was left unread."""


def resolve(
    context: TraceContext, query: Query, disclosure: Disclosure, report: Report
) -> tuple[Selected, list[Gap]]:
    assert query.select is not None
    search, selected = Search(context, query.select, disclosure, report), defaultdict(list)
    for count, record in enumerate(search.records(), 1):
        check_size(count)
        if count % _COUNTED == 0:
            memory.keep(_COUNTED * _OFFSET_BYTES)
        selected[record.topic, record.partition].append(record.offset)
    if not ((gaps := search.gaps()) or selected):
        raise NothingSelectedError(search.absence())
    return {partition: sorted(offsets) for partition, offsets in selected.items()}, gaps


def entries(selected: Selected, *, packed: bool) -> list[dict[str, Any]]:
    return entries_by_partition({name: ints(own) for name, own in selected.items()}, packed=packed)


def page(context: TraceContext, query: Query, disclosure: Disclosure, report: Report) -> Answer:
    """`next` is what to give as `after` for the rest, or null."""
    search = Search(context, query.select, disclosure, report) if query.select else None
    gone: list[Address] = []
    found = search.records(query.after, in_order=True) if search else _listed(context, query, gone)
    records = []
    for record in islice(found, query.limit + 1):
        memory.keep(size_in_memory([record]))
        records.append(record)
    following = search.stopped_at if search else None
    if len(records) > query.limit:
        following = Address(*(records := records[:-1])[-1][:3])
    gaps = search.gaps() if search else []
    if gone:
        message = f"{len(gone):,} of these records are not in Kafka, such as {gone[0]}."
        gaps.append(Gap(GapKind.EXPIRED, message))
    if search and not (records or gaps or query.after):
        return new_answer(query.id, "not_found", records=[], selected=[], error=search.absence())
    selected = defaultdict(list)
    for record in records:
        selected[record.topic, record.partition].append(record.offset)
    aborted = {name: context.kafka.aborted(*name, offsets) for name, offsets in selected.items()}
    shown = [
        {"address": str(Address(*record[:3])), **shown_record(record, disclosure.present)}
        | ({"aborted": True} if record.offset in aborted[record[:2]] else {})
        for record in records
    ]
    listed, rest = entries(selected, packed=False), following and str(following)
    return judged_answer(query.id, gaps, records=shown, selected=listed, next=rest)


def _listed(context: TraceContext, query: Query, gone: list[Address]) -> Iterator[Record]:
    for (topic, partition), offsets in sorted((query.selected or {}).items()):
        check_topic(context.index, topic)
        due = [n for n in offsets if query.after is None or (topic, partition, n) > query.after[:3]]
        for at in range(0, len(due), query.limit + 1):
            context.pace()
            wanted = due[at : at + query.limit + 1]
            fetched = context.kafka.fetch(topic, partition, wanted)
            for offset in wanted:
                if offset in fetched:
                    yield fetched[offset]
                else:
                    gone.append(Address(topic, partition, offset))
