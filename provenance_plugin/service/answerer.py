"""Runs queries, from the topic or the web page, within the limits. It never raises."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats.answer import Answer, error_answer, with_gaps
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.kafka.blocking import BlockingRecords
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.service import heap, selections
from provenance_plugin.service.budget import Budget
from provenance_plugin.service.disclosure import Disclosure
from provenance_plugin.service.finding import find
from provenance_plugin.service.indexer import Indexer
from provenance_plugin.service.pacing import Pace
from provenance_plugin.settings import number_setting
from provenance_plugin.trace.context import NotYetError, TraceContext
from provenance_plugin.trace.overview import overview
from provenance_plugin.trace.tracer import check_topic

logger = logging.getLogger("faust_provenance")

Handler = Callable[[Query], Awaitable[Answer]]

_Result = TypeVar("_Result")
_SLOW_SLOTS = 2
# A name that is unknown after this long is more likely misspelt than new.
_UNKNOWN_NAME_SECONDS = 2.0


class Answerer:
    def __init__(self, indexer: Indexer, cluster: Cluster, disclosure: Disclosure) -> None:
        self.indexer = indexer
        self.cluster = cluster
        self.disclosure = disclosure
        self.handlers: dict[str, Handler] = {"find": self._find, "topology": self._topology}
        # Each is called with a query, its answer and the seconds that it took.
        self.observers: list[Callable[[Query, Answer, float], None]] = []
        self.running = 0
        self.progress: dict[str, dict[str, int]] = {}  # of each running search, by its query's id
        self.seconds = number_setting("QUERY_SECONDS", 20, 0.001)
        self._max_running = int(number_setting("MAX_QUERIES", 128, 1))
        self.budget = Budget(int(number_setting("MEMORY_MB", 768, 1) * 2**20), self._max_running)
        heap.share_between_threads()
        # With some to spare for downloads and evidence files, which are not counted as queries.
        self._threads = ThreadPoolExecutor(2 * self._max_running, "query")
        self._slots = threading.Semaphore(_SLOW_SLOTS)
        self._stopping = threading.Event()

    async def answer(self, query: Query) -> Answer:
        """A caller that has opened the budget's account keeps the answer charged until it goes."""
        started = time.monotonic()
        if self.running >= self._max_running:
            message = (
                f"The limit of {self._max_running} queries in waiting is reached. Ask again soon."
            )
            answer = error_answer(query.id, message)
        else:
            self.running += 1
            try:
                answer = await self.answer_uncounted(query)
            finally:
                self.running -= 1
                self.progress.pop(query.id, None)
        answer["kind"] = query.kind
        for observe in self.observers:
            observe(query, answer, time.monotonic() - started)
        return answer

    async def answer_uncounted(self, query: Query) -> Answer:
        """For the service's own queries, which are never too many and are not in its metrics."""
        with self.budget.account() as account:
            answer = await self._handle(query)
        # Whatever caught the refusal, the answer must say that it was cut.
        if account.refusal and not any(gap["kind"] == GapKind.LIMIT for gap in answer["gaps"]):
            return with_gaps(answer, [Gap(GapKind.LIMIT, account.refusal)])
        return answer

    async def in_thread(self, work: Callable[[TraceContext], _Result]) -> _Result:
        """Runs work off the event loop, on the index as it is now, within the time limit."""
        loop = asyncio.get_running_loop()
        index, records = self.indexer.reader, BlockingRecords(self.cluster, loop)

        def paced() -> _Result:
            with (
                self.budget.account() as account,
                Pace(self._slots, self.seconds, self._stopping, account.check) as pace,
                account.in_this_thread(pace.stand_aside),
            ):
                now_ms = int(time.time() * 1000)
                shown = self.disclosure.present, self.disclosure.shows_all, self.disclosure.shows
                return work(TraceContext(index, records, now_ms, pace, *shown))

        return await loop.run_in_executor(self._threads, contextvars.copy_context().run, paced)

    def in_threads(self, work: Callable[[Query, TraceContext], tuple[Answer, bool]]) -> Handler:
        """A handler that tries `work` again for as long as it says that the journal is behind."""
        return lambda query: self.retry_until_indexed(
            query, lambda: self.in_thread(partial(work, query))
        )

    async def retry_until_indexed(
        self, query: Query, attempt: Callable[[], Awaitable[tuple[Answer, bool]]]
    ) -> Answer:
        """Tries again as the journal comes in, while an attempt says that it is behind."""
        started, start_over = time.monotonic(), self.budget.checkpoint()
        while True:
            began, patience = time.monotonic(), query.timeout
            try:
                await self.indexer.level()
                if not self.indexer.caught_up.is_set():
                    raise NotYetError(
                        "The service is rebuilding its index. Ask again soon.", "error"
                    )
                answer, behind = await attempt()
            except FormatError as error:
                self.indexer.report_damage(error)
                answer, behind = error_answer(query.id, f"{error} It is being rebuilt."), True
            except NotYetError as error:
                answer, behind = error_answer(query.id, str(error), error.status), True
                if error.status == "error" and self.indexer.caught_up.is_set():
                    patience = min(patience, _UNKNOWN_NAME_SECONDS)
            took, left = time.monotonic() - began, started + patience - time.monotonic()
            if not behind or left <= took or self._stopping.is_set():
                return answer
            del answer
            start_over()
            await asyncio.sleep(min(took, left))  # so that waiting costs at most half a core
            await self.indexer.changed(min(0.5, left))

    def close(self) -> None:
        self._stopping.set()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _handle(self, query: Query) -> Answer:
        try:
            if query.kind not in self.handlers:
                raise ProvenanceError(f"The service does not answer {query.kind} queries.")
            await self.indexer.level()
            if query.kind == "find" or not (query.select or query.selected):
                return await self.handlers[query.kind](query)
            return await self._with_selection(query)
        except selections.NothingSelectedError as error:
            return error_answer(query.id, str(error), "not_found") | {"selected": []}
        except ProvenanceError as error:
            return error_answer(query.id, str(error), getattr(error, "status", "error"))
        except Exception:
            logger.exception("Query %r failed.", query.id)
            return error_answer(
                query.id, "The service failed on this query. Its log has the cause."
            )

    async def _with_selection(self, query: Query) -> Answer:
        selected, gaps = query.selected or {}, list[Gap]()
        if select := query.select:
            if refusal := (await self._when_known(query, select.topic)).get("error"):
                raise ProvenanceError(refusal)
            work = partial(selections.resolve, **self._searching(query))
            selected, gaps = await self.in_thread(work)
            self.progress.pop(query.id, None)
        answer = await self.handlers[query.kind](replace(query, select=None, selected=selected))
        entries = await self.in_thread(lambda _: selections.entries(selected, packed=query.packed))
        return with_gaps(answer, gaps) | {"selected": entries}

    async def _when_known(self, query: Query, topic: str) -> Answer:
        async def attempt() -> tuple[Answer, bool]:
            check_topic(self.indexer.reader, topic)
            return {}, False

        return await self.retry_until_indexed(query, attempt)

    def _searching(self, query: Query) -> dict[str, Any]:
        def report(done: int, total: int) -> None:
            self.progress[query.id] = {"read": done, "of": total}

        return {"query": query, "disclosure": self.disclosure, "report": report}

    async def _find(self, query: Query) -> Answer:
        async def attempt() -> tuple[Answer, bool]:
            if query.select or query.selected:
                return await self.in_thread(
                    partial(selections.page, **self._searching(query))
                ), False
            check_topic(self.indexer.reader, query.topic or "")
            return await self.in_thread(
                lambda context: find(query, context.kafka, self.disclosure, self.seconds)
            ), False

        return await self.retry_until_indexed(query, attempt)

    async def _topology(self, query: Query) -> Answer:
        return await self.in_thread(
            lambda context: overview(query.id, context, history=query.history)
        )
