"""The tracer with all that the service gives it: rules, bindings and replay. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.replay.plan.minimal import Minimal
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.rules.apply.declarations import AppDeclarations
from provenance_plugin.rules.apply.reader import Conversion
from provenance_plugin.trace.context import StampCache, TraceContext, new_stamp_cache
from provenance_plugin.trace.result import TraceResult
from provenance_plugin.trace.tracer import trace


@dataclass
class Tracing:
    """One serves every query."""

    conversion: Conversion
    new_replay: Callable[[TraceContext], ReplayedRecords]
    stamps: StampCache = field(default_factory=new_stamp_cache)

    def result(self, query: Query, context: TraceContext) -> TraceResult:
        declared = partial(AppDeclarations, self.conversion, query)
        return trace(replace(context, stamps=self.stamps), query, declared)

    def answer(self, query: Query, context: TraceContext) -> tuple[Answer, bool]:
        """The answer, and whether the journal or a snapshot on its way may yet improve it."""
        replay = self.new_replay(context)
        if not query.values:
            replay.spare_replay()
        result = self.result(query, replace(context, replay=replay))
        answer = result.to_answer(query.id, packed=query.packed, shows_keys=context.shows_keys)
        lacks = {gap.kind for gap in result.gaps}
        if query.minimal:
            answer["minimal"] = Minimal(replay, result.lineage, query).answer(result.asked)
            lacks.add(answer["minimal"]["reason"])
        return answer, result.behind or replay.may_improve(lacks)
