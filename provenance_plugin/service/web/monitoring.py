"""The probes, and the service's metrics."""

import asyncio
import time
from collections import Counter, defaultdict

from aiohttp import web

from provenance_plugin.capture.metrics import Metric, metrics_response
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.service.parts import Service
from provenance_plugin.trace.overview import state_of

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
_STATES = ("live", "closed", "lost")
_HOLES = ("shed", "unreadable", "lost_tail")


class Monitor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._answers: Counter[tuple[str, str]] = Counter()
        self._gaps: Counter[str] = Counter()
        self._within: Counter[tuple[str, float]] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        service.answerer.observers.append(self._observe)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._readiness),
            web.get("/metrics", self._metrics),
        ]

    def _observe(self, query: Query, answer: Answer, seconds: float) -> None:
        self._answers[query.kind, answer["status"]] += 1
        self._gaps.update(gap["kind"] for gap in answer["gaps"])
        self._within.update((query.kind, bound) for bound in _BUCKETS if seconds <= bound)
        self._seconds[query.kind] += seconds

    def _unready(self) -> str | None:
        indexer = self._service.answerer.indexer
        if not indexer.caught_up.is_set():
            return f"Building the index: {indexer.lag:,} journal records to go."
        return None if self._service.queries else "Joining the consumer group."

    async def _health(self, _: web.Request) -> web.Response:
        # A restart would not bring Kafka back, and what one would mend ends the process anyway.
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        reason = self._unready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def _metrics(self, _: web.Request) -> web.Response:
        indexed = await asyncio.to_thread(self._index_metrics)
        return metrics_response([*indexed, *self._query_metrics(), *_plain(self._figures())])

    def _index_metrics(self) -> list[Metric]:
        indexer = self._service.answerer.indexer
        ready = Metric("ready", "gauge", "1 while this replica answers queries.")
        lag = Metric("journal_lag_records", "gauge", "Journal records not yet indexed.")
        metrics = [ready.add(int(self._unready() is None)), lag.add(indexer.lag)]
        metrics += _plain(indexer.figures())
        try:
            index = indexer.reader
        except ProvenanceError:  # it is still being opened
            return metrics
        now_ms = int(time.time() * 1000) - indexer.behind_ms
        return metrics + _journal_metrics(index) + _run_metrics(index, now_ms)

    def _figures(self) -> dict[str, tuple[int, str]]:
        budget, queries = self._service.answerer.budget, self._service.queries
        crashed = queries.crashes.refusals if queries else 0
        figures = {
            "memory_budget_bytes": (budget.size, "The memory that queries share."),
            "memory_charged_bytes": (budget.charged, "How much of it they hold."),
            "memory_waiting_queries": (budget.waiting, "Queries that wait for some."),
            "memory_refusals_total": (budget.refusals, "Queries that were cut or refused for it."),
            "crashed_queries_total": (crashed, "Queries refused after two crashes."),
        }
        if keeper := self._service.keeper:
            figures |= {
                "evidence_files_total": (keeper.written, "Evidence files written."),
                "evidence_lag_records": (keeper.lag, "Records that have not had their turn."),
                "evidence_waiting_records": (keeper.waiting, "Records with no final file yet."),
                "evidence_missed_total": (keeper.missed, "Records that will never have one."),
            }
        return figures

    def _query_metrics(self) -> list[Metric]:
        answers = Metric("queries_total", "counter", "Queries answered.")
        totals: Counter[str] = Counter()
        for (kind, status), count in sorted(self._answers.items()):
            answers.add(count, {"kind": kind, "status": status})
            totals[kind] += count
        times = Metric("query_seconds", "histogram", "Time to answer, with waits for the journal.")
        for kind, count in totals.items():
            for bound in _BUCKETS:
                times.add(self._within[kind, bound], {"kind": kind, "le": str(bound)}, "_bucket")
            times.add(count, {"kind": kind, "le": "+Inf"}, "_bucket")
            times.add(self._seconds[kind], {"kind": kind}, "_sum")
            times.add(count, {"kind": kind}, "_count")
        gaps = Metric("answer_gaps_total", "counter", "Gaps that answers have named.")
        for kind, count in sorted(self._gaps.items()):
            gaps.add(count, {"kind": kind})
        running = Metric("queries_running", "gauge", "Queries that are running or waiting.")
        skipped = Metric("unanswerable_queries_total", "counter", "Queries that had no id.")
        running.add(self._service.answerer.running)
        skipped.add(self._service.queries.unanswerable if self._service.queries else 0)
        return [answers, times, gaps, running, skipped]


def _plain(figures: dict[str, tuple[int, str]]) -> list[Metric]:
    return [
        Metric(name, "counter" if name.endswith("_total") else "gauge", meaning).add(value)
        for name, (value, meaning) in figures.items()
    ]


def _journal_metrics(index: IndexReader) -> list[Metric]:
    counts = (
        ("steps", index.progress.steps, "Steps indexed."),
        ("skipped_records", index.progress.skipped, "Journal records that could not be read."),
        ("duplicate_records", index.progress.duplicates, "Journal records that came twice."),
    )
    return [
        Metric(f"journal_{name}_total", "counter", meaning).add(count)
        for name, count, meaning in counts
    ]


def _run_metrics(index: IndexReader, now_ms: int) -> list[Metric]:
    """These are gauges, since they fall as runs expire from the journal."""
    runs = Metric("runs", "gauge", "Lives of worker processes that the journal holds.")
    shed = Metric("shed_steps", "gauge", "Steps that those runs shed.")
    holes = Metric("journal_gaps", "gauge", "Parts of those runs that the journal lacks.")
    age = Metric("journal_age_seconds", "gauge", "Age of the app's latest indexed batch.")
    for app in sorted({run.app for run in index.runs.values()}):
        own = [run for run in index.runs.values() if run.app == app]
        states = Counter(state_of(index, run, now_ms) for run in own)
        kinds = Counter(hole.kind for run in own for hole in index.holes(run, now_ms))
        for state in _STATES:
            runs.add(states[state], {"app": app, "state": state})
        for kind in _HOLES:
            holes.add(kinds[kind], {"app": app, "kind": kind})
        shed.add(sum(run.shed for run in own), {"app": app})
        age.add(max(0, now_ms - max(run.appended_ms for run in own)) / 1000, {"app": app})
    return [runs, shed, holes, age]
