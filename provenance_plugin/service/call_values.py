"""Keeps the table of calls level with their topic, once some worker records values."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.query import Query
from provenance_plugin.index.call_values import CallStore, DamagedCallsError, RecordedValues
from provenance_plugin.service.answerer import Answerer, Handler
from provenance_plugin.service.follower import TopicFollower
from provenance_plugin.service.parts import Options
from provenance_plugin.trace.context import NotYetError, TraceContext

_LOOK_SECONDS = 0.5

Work = Callable[[Query, TraceContext], tuple[Answer, bool]]


class CallFollower(TopicFollower[CallStore]):
    store_name = "The table of calls"
    record_name = "a batch of calls"
    contents = "calls' values"
    kind = CallStore

    def __init__(self, options: Options, answerer: Answerer) -> None:
        super().__init__(options.connection, options.topics.calls, options.data_dir / "calls")
        self._answerer = answerer

    async def run(self) -> None:
        """Until then the service needs neither the topic nor the right to read it."""
        while not self._is_needed():
            await asyncio.sleep(_LOOK_SECONDS)
        await super().run()

    def handler(self, work: Work) -> Handler:
        """As `Answerer.in_threads`, with the values in each attempt's context."""

        async def handle(query: Query) -> Answer:
            asked_ms = int(time.time() * 1000)

            def attempt(query: Query, context: TraceContext) -> tuple[Answer, bool]:
                is_level = self.caught_up.is_set() and not self.lag
                values = RecordedValues(
                    self.table, asked_ms=asked_ms, is_level=is_level, trouble=self.failure
                )
                try:
                    return work(query, replace(context, call_values=values))
                except DamagedCallsError as error:
                    self.report_damage(error)
                    raise NotYetError(f"{error} It is being rebuilt.", "error") from error

            return await self._answerer.in_threads(attempt)(query)

        return handle

    async def wait_until_level(self) -> None:
        if self._is_needed():
            await self.caught_up.wait()

    def _is_needed(self) -> bool:
        indexer = self._answerer.indexer
        runs = indexer.reader.runs.values() if indexer.caught_up.is_set() else ()
        return any(run.topology and run.topology.calls == VALUES for run in runs)
