"""Answers `erasure` and `whynot`, each of which needs several parts of the service."""

from functools import partial

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.incident.copies import Archive, copies
from provenance_plugin.incident.erasure import Erasure
from provenance_plugin.incident.stops import Stop, Stops
from provenance_plugin.kafka.configs import ConfigReader
from provenance_plugin.replay.groups import readable_groups
from provenance_plugin.replay.plan.explaining import explanation
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.protocol import ReplayError
from provenance_plugin.service.answerer import Handler
from provenance_plugin.service.evidence_keeper import FOLDER
from provenance_plugin.service.parts import Service
from provenance_plugin.service.tracing import Tracing
from provenance_plugin.settings import archive_days
from provenance_plugin.trace.context import LimitError, TraceContext
from provenance_plugin.trace.lineage import Lineage

_MOST_EXPLAINED = 10
_DAY_MS = 86_400_000
_OWN_TOPICS = ("journal", "snapshots", "calls", "answers", "queries")


def erasure_handler(service: Service, tracing: Tracing) -> Handler:
    topics = {kind: getattr(service.options.topics, kind) for kind in _OWN_TOPICS}
    archive = None
    if bucket := service.options.archive:
        archive = Archive(bucket.url, f"{bucket.url}/{FOLDER}", int(archive_days() * _DAY_MS))

    def work(
        lifetimes_ms: dict[str, int], query: Query, context: TraceContext
    ) -> tuple[Answer, bool]:
        erasure = Erasure(context, query, partial(tracing.result, context=context))
        held = copies(
            erasure.own,
            topics,
            lifetimes_ms,
            lambda run: bool(readable_groups(run.topology)),
            archive,
        )
        return erasure.answer() | {"copies": list(held)}, erasure.own.behind

    async def handle(query: Query) -> Answer:
        async with ConfigReader(service.options.connection) as cluster:
            lifetimes_ms = await cluster.lifetimes_ms(topics.values())
        return await service.answerer.in_threads(partial(work, lifetimes_ms))(query)

    return handle


def whynot(tracing: Tracing, query: Query, context: TraceContext) -> tuple[Answer, bool]:
    assert query.record is not None and query.topic is not None
    if query.record.element is not None:
        raise ProvenanceError(f"Ask about the whole record, {query.record._replace(element=None)}.")
    lineage = Lineage(context)
    stops, replayed = Stops(lineage, query.topic), tracing.new_replay(context)
    try:
        stops.follow(query.record)
        for stop in [stop for stop in stops.found if stop.step][:_MOST_EXPLAINED]:
            _explain(replayed, lineage, stop, stops.topics)
    except LimitError as error:
        lineage.gap(GapKind.LIMIT, str(error))
    answer = judged_answer(
        query.id,
        lineage.gaps(),
        record=str(query.record),
        topic=query.topic,
        stopped=[stop.entry for stop in stops.found],
        reached=stops.reached,
        warnings=list(lineage.warnings),
    )
    return answer, lineage.behind


def _explain(replayed: ReplayedRecords, lineage: Lineage, stop: Stop, topics: set[str]) -> None:
    assert stop.step is not None
    try:
        stop.entry.update(explanation(replayed, lineage.context, *stop.step, topics))
    except ReplayError as error:
        lineage.warn(f"The condition that decided is not known. {error}")
        lineage.behind |= replayed.may_improve({error.problem.kind})
