"""Snapshots, replay, verify and what-if."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka.partitioner import murmur2

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Records
from provenance_plugin.formats.values import Presenter
from provenance_plugin.index.view import View
from provenance_plugin.kafka.blocking import BlockingRecords
from provenance_plugin.replay.plan.context import MadeRecords, ReplayContext
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.verify import verify
from provenance_plugin.replay.plan.whatif import WhatIf
from provenance_plugin.replay.protocol import ReplayError
from provenance_plugin.replay.sandbox.processes import ForkServer, ReplayBudget
from provenance_plugin.replay.worker.declare import declarations
from provenance_plugin.service.parts import Service
from provenance_plugin.service.snapshots import SnapshotFollower
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import Tracer


async def install(agent: Service) -> None:
    replayer = Replayer(agent)
    answerer = agent.answerer
    answerer.new_tracer = replayer.new_tracer
    answerer.handlers |= {"why": replayer.trace, "impact": replayer.trace}
    answerer.handlers |= {"verify": replayer.verify, "whatif": replayer.whatif}


class Replayer:
    def __init__(self, agent: Service) -> None:
        options, self._answerer = agent.options, agent.answerer
        self._inner_tracer = agent.answerer.new_tracer
        self._cache = MadeRecords()
        self._keeper = SnapshotFollower(
            options.connection, options.topics, options.data_dir / "snapshots"
        )
        self._fork_server: ForkServer | None = None
        if agent.app is None or options.app_name is None:
            self._keeper.caught_up.set()
            return
        self._fork_server = ForkServer(options.app_name, agent.app.conf.id)
        agent.exits.callback(self._fork_server.close)
        if declarations(agent.app):  # for any other app, the first verify starts it
            self._fork_server.warm()
        keeping = asyncio.create_task(self._keeper.run())
        agent.exits.push_async_callback(asyncio.wait, [keeping])
        agent.exits.callback(keeping.cancel)

    def new_tracer(
        self, view: View, records: Records, now_ms: int, pace: Callable[[], None], show: Presenter
    ) -> Tracer:
        snapshots = self._keeper.snapshots
        sandbox = ReplayBudget(
            self._fork_server, snapshots.chunk if snapshots else bytes.fromhex, pace
        )
        context = ReplayContext(view, records, snapshots, sandbox, self._cache, pace)
        return self._inner_tracer(view, ReplayedRecords(context), now_ms, pace, show)

    async def trace(self, query: Query) -> Answer:
        def work(tracer: Tracer, replayed: ReplayedRecords) -> tuple[Answer, bool]:
            if not query.values:
                replayed.spare_replay()
            answer, behind = tracer.answer(query)
            if query.values:
                replayed.add_channel_values(answer, tracer.present)
            replayed.annotate(answer)
            return answer, behind

        return await self._ask(query, work)

    async def verify(self, query: Query) -> Answer:
        def work(tracer: Tracer, replayed: ReplayedRecords) -> tuple[Answer, bool]:
            stream = self._locate(query, tracer)
            assert query.record is not None
            return verify(replayed.context, query.id, query.record, stream, tracer.present), False

        return await self._ask(query, work)

    async def whatif(self, query: Query) -> Answer:
        def work(tracer: Tracer, replayed: ReplayedRecords) -> tuple[Answer, bool]:
            stream = self._locate(query, tracer)
            assert query.record is not None and self._fork_server is not None
            # How outputs answer to a guess would give away what a withheld record holds.
            self._answerer.disclosure.require(query.record.topic)
            lineage = Lineage(tracer.view, tracer.now_ms)
            partitioner = self._partitioner(replayed.context.records)
            whatif = WhatIf(replayed, lineage, self._fork_server.app_id, partitioner)
            return whatif.answer(query, stream, tracer.present), False

        return await self._ask(query, work)

    async def _ask(
        self, query: Query, work: Callable[[Tracer, ReplayedRecords], tuple[Answer, bool]]
    ) -> Answer:
        def attempt(tracer: Tracer) -> tuple[Answer, bool]:
            replayed, was_level = tracer.records, self._keeper.caught_up.is_set()
            assert isinstance(replayed, ReplayedRecords)
            try:
                answer, behind = work(tracer, replayed)
            except ReplayError as error:
                raise ProvenanceError(str(error)) from None
            kinds = {gap["kind"] for gap in answer["gaps"]}
            early = "no_snapshot" in kinds and (replayed.context.behind or not was_level)
            return answer, behind or early

        return await self._answerer.retry_until_indexed(
            query, lambda: self._answerer.in_thread(attempt)
        )

    def _locate(self, query: Query, tracer: Tracer) -> int:
        assert query.record is not None
        if self._fork_server is None:
            raise ProvenanceError(
                f"A {query.kind} query runs the app's code, which this provenance agent lacks. "
                "Start it with `faust-provenance serve -A myapp`."
            )
        if query.record.element is not None:
            whole = query.record._replace(element=None)
            raise ProvenanceError(f"Replay deals in whole records. Ask about {whole}.")
        return tracer.locate(query.record)

    def _partitioner(self, records: Records) -> Callable[[str, bytes | None, int], int]:
        counts: dict[str, int] = {}

        def partition_of(topic: str, key: bytes | None, preferred: int) -> int:
            assert isinstance(records, BlockingRecords)
            if topic not in counts:
                found: Any = records.wait(self._answerer.cluster.topics([topic])).get(topic)
                counts[topic] = len(found.leaders) if found else 1
            return int(preferred if key is None else murmur2(key) & 0x7FFFFFFF) % counts[topic]

        return partition_of
