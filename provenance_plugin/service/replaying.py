"""Snapshots and replay: verify, what-if and backtest."""

from collections.abc import Callable
from dataclasses import replace

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.index.rows import Offsets
from provenance_plugin.kafka.partitioning import partitioner
from provenance_plugin.replay.plan.backtest import Backtest
from provenance_plugin.replay.plan.context import ReplayContext, new_cache
from provenance_plugin.replay.plan.fields import Fields
from provenance_plugin.replay.plan.recordings import Recordings
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from provenance_plugin.replay.plan.verify import verify
from provenance_plugin.replay.plan.whatif import WhatIf
from provenance_plugin.replay.sandbox.processes import ForkServer, ReplayBudget
from provenance_plugin.replay.worker.declare import declarations
from provenance_plugin.service.follower import TopicFollower
from provenance_plugin.service.parts import Service
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import locate_all


class SnapshotFollower(TopicFollower[SnapshotStore]):
    store_name = "The table of snapshots"
    record_name = "a snapshot's record"
    contents = "snapshots"
    kind = SnapshotStore


class Replayer:
    def __init__(self, service: Service) -> None:
        options, self._answerer = service.options, service.answerer
        self._cache, self._topology = new_cache(), self._answerer.handlers["topology"]
        self._keeper = SnapshotFollower(
            options.connection, options.topics.snapshots, options.data_dir / "snapshots"
        )
        self._fork_server: ForkServer | None = None
        if service.app is None or options.app_name is None:
            self._keeper.caught_up.set()
            return
        self._fork_server = ForkServer(options.app_name, service.app.conf.id)
        service.exits.callback(self._fork_server.close)
        if declarations(service.app):  # for any other app, the first verify starts it
            self._fork_server.warm()
        self._keeper.start(service.exits)

    def new_replay(self, trace: TraceContext) -> ReplayedRecords:
        snapshots, is_level = self._keeper.table, self._keeper.caught_up.is_set()
        sandbox = ReplayBudget(
            self._fork_server, snapshots.chunk if snapshots else bytes.fromhex, trace.pace
        )
        decoder = self._answerer.disclosure.decoder
        context = ReplayContext(
            *(trace.index, trace.kafka, snapshots, sandbox, self._cache, trace.pace),
            Recordings(trace),
            Fields(lambda record: decoder.decode(record.value, record.headers, topic=record.topic)),
            partitioner(lambda topic: len(trace.kafka.partitions([topic]))),
        )
        context.behind = not is_level
        return ReplayedRecords(context)

    def verify(self, query: Query, trace: TraceContext) -> tuple[Answer, bool]:
        def work(replayed: ReplayedRecords, app: str, asked: Offsets) -> Answer:
            assert query.record is not None
            return verify(replayed.context, trace, query.id, query.record, next(iter(asked)))

        return self._replay(query, trace, work)

    def whatif(self, query: Query, trace: TraceContext) -> tuple[Answer, bool]:
        def work(replayed: ReplayedRecords, app: str, asked: Offsets) -> Answer:
            self._require_values(trace, asked)
            return WhatIf(replayed, Lineage(trace), app).answer(query, asked)

        return self._replay(query, trace, work)

    def backtest(self, query: Query, trace: TraceContext) -> tuple[Answer, bool]:
        def work(replayed: ReplayedRecords, app: str, asked: Offsets) -> Answer:
            self._require_values(trace, asked)
            return Backtest(replayed.context, Lineage(trace), app).answer(query, asked)

        return self._replay(query, trace, work)

    def _require_values(self, trace: TraceContext, asked: Offsets) -> None:
        """How outputs answer to a guess would give away what a withheld record holds."""
        for log in asked:
            self._answerer.disclosure.require(trace.index.catalog.logs[log].topic)

    async def topology(self, query: Query) -> Answer:
        """With the app whose code the service has, so that a page offers only what can be done."""
        app = self._fork_server.app_id if self._fork_server else None
        return await self._topology(query) | {"replays": app}

    def _replay(
        self,
        query: Query,
        trace: TraceContext,
        work: Callable[[ReplayedRecords, str, Offsets], Answer],
    ) -> tuple[Answer, bool]:
        """The answer, and whether what is on its way may yet improve it."""
        if self._fork_server is None:
            raise ProvenanceError(
                f"A {query.kind} query runs the app's code, which this service lacks. "
                "Start it with `faust-provenance serve -A myapp`."
            )
        if query.record and query.record.element is not None:
            whole = query.record._replace(element=None)
            raise ProvenanceError(f"Replay deals in whole records. Ask about {whole}.")
        replayed = self.new_replay(trace)
        record = query.record
        selected = {record[:2]: [record.offset]} if record else query.selected or {}
        asked = locate_all(replace(trace, replay=replayed), selected)
        answer = work(replayed, self._fork_server.app_id, asked)
        return answer, replayed.may_improve({gap["kind"] for gap in answer["gaps"]})
