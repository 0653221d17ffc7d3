"""Gives each step that is to be replayed the calls that were recorded for it."""

import json
from collections import defaultdict

from provenance_plugin.formats.address import step_address
from provenance_plugin.formats.call_values import RETURNED, ReplyRow, RequestRow
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.call_values import STEP_BITS
from provenance_plugin.index.runs import Run
from provenance_plugin.lru import LruCache
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.protocol import Problem, RecordedCall, Recording, ReplayError
from provenance_plugin.trace.context import TraceContext

_CACHED_BUCKETS = 4
_MAX_BYTES = 256 << 20  # of replies, for one query

_ByStep = dict[int, list[RecordedCall]]


class Recordings:
    """For one attempt at a query."""

    def __init__(self, trace: TraceContext) -> None:
        self.behind = False  # values that a step lacked may be on their way
        self._trace, self._values = trace, trace.call_values
        self._buckets: LruCache[tuple[int, int], _ByStep] = LruCache(_CACHED_BUCKETS)
        self._size = 0

    def of(self, run: Run, step: Logged) -> Recording:
        trace = self._trace
        recording = Recording(
            reference=str(step_address(run.id, step.id)),
            key=run.topology.call_key if run.topology else "",
            shows_targets=trace.shows_calls(run, step.pe),
        )
        if not run.topology or run.topology.calls != VALUES:
            return recording._replace(
                lack="its worker recorded no values. Set FAUST_PROVENANCE_CALLS=values"
            )
        is_live = trace.index.is_live(run, trace.now_ms)
        for lack in self._values.lacks(run, trace.now_ms, is_live=is_live):
            if lack.first <= step.last and step.id < lack.end:
                self.behind |= lack.kind == GapKind.LATE
                return recording._replace(lack=f"its worker's values {lack.cause}")
        if (calls := self._buckets.get(name := (run.id, step.id >> STEP_BITS))) is None:
            self._buckets.put(name, calls := self._load(*name))
        if self._values.has_expired_meanwhile:
            self.behind = True
            return recording._replace(lack="its worker's values may just have expired")
        return recording._replace(calls=tuple(map(tuple, calls.get(step.id, ()))))

    def for_a_guess(self, run: Run, step: Logged) -> Recording:
        """How outputs answer to a guess would give away what a withheld reply holds."""
        recording = self.of(run, step)
        if recording.shows_targets:
            return recording._replace(may_guess=True)
        lack = "the service withholds its calls. Its operator can allow them with --values"
        return recording._replace(calls=(), lack=lack, lack_kind=GapKind.WITHHELD.value)

    def _load(self, run: int, bucket: int) -> _ByStep:
        requests: list[RequestRow] = []
        replies: dict[int, list[ReplyRow]] = defaultdict(list)
        found: _ByStep = defaultdict(list)
        for batch, _ in self._values.store.with_steps(run, bucket) if self._values.store else ():
            self._trace.pace()
            requests += (
                row._replace(content=[row.reads[:1], row.writes, None])
                for row in batch.requests
                if row.step >> STEP_BITS == bucket
            )
            for reply in batch.replies:
                if reply.step >> STEP_BITS == bucket:
                    replies[reply.call].append(reply._replace(parts=self._spelled(reply)))
        for row in requests:
            own = replies[row.call]
            endings = [reply.ending for reply in own if reply.ending is not None]
            # An error counts for more than a reply that was not kept, and that for more than none.
            ending = max(endings, key=lambda each: (":" in each, each != RETURNED), default=None)
            parts = ",".join(['"list"', *(part for reply in own for part in reply.parts)])
            ended, target = (ending, f"[{parts}]".encode()), [*row.writes, *row.reads, ""][0]
            call = RecordedCall(row.digest, row.system, (*row.writes,), *ended, target, row.seq)
            found[row.step].append(call)
        return found

    def _spelled(self, reply: ReplyRow) -> list[str]:
        texts = [json.dumps(part) for part in reply.parts]
        self._size += sum(map(len, texts))
        if self._size > _MAX_BYTES:
            message = f"It would take over {_MAX_BYTES >> 20} MB of recorded replies."
            raise ReplayError(Problem("limit", message))
        return texts
