"""Indexes a world's journal, asks questions as a user would, and has each answer checked."""

import json
import traceback
from dataclasses import dataclass

from provenance_plugin.formats.answer import error_answer
from provenance_plugin.index.index import Index
from provenance_plugin.trace.context import NotYetError
from tests.simulator.checks import Check, Verdict
from tests.simulator.oracle import Oracle
from tests.support.memory import MemoryStore, ask

_UNSHOWN = ("nodes", "edges", "roots", "id", "part", "last")


@dataclass
class Result:
    kind: str  # why, why --table or impact
    query: str
    answer: dict
    verdict: Verdict

    @property
    def grade(self):
        status = self.answer["status"]
        if status == "complete":
            return "exact" if self.answer["exact"] else "complete"
        if self.verdict.is_rightly_refused:
            return "exact"
        return "partial" if status == "partial" else "refused"

    def __str__(self):
        shown = {name: value for name, value in self.answer.items() if name not in _UNSHOWN}
        faults = [f"  {kind.upper()}: {explanation}" for kind, explanation in self.verdict.faults]
        return "\n".join([self.query, f"  {json.dumps(shown, default=str)}", *faults])


class Examiner:
    def __init__(self, world):
        self.world, self.store = world, MemoryStore()
        self.index, self._position, self._starts = Index(self.store), 0, {}
        self.oracle = None

    def catch_up(self, *, reopens=False):
        """The index reads the journal to its end. It may be opened again from its store first."""
        cluster = self.world.cluster
        if reopens:
            self.index.commit()
            self.index = Index(self.store)
        if not self._position:
            self._expire()  # an index that starts late never sees what has expired
        starts = self._starts
        waiting = [record for record, _ in cluster.journal[self._position :]]
        errors = self.index.add([r for r in waiting if r.offset >= starts.get(r.partition, 0)])
        assert not errors, errors
        if len(waiting) % 3 == 1:  # so that rows are met both in parts and in the tail
            self.index.commit()
        self._position = len(cluster.journal)
        self._expire()
        self.oracle = Oracle(self.world)
        return self

    def why(self, record, **fields):
        return self._ask("why", lambda check: check.why(record), record.address, fields)

    def why_cell(self, cell, **fields):
        fields |= {"app": cell[0], "table": cell[1], "key": json.loads(cell[2])}
        return self._ask("why --table", lambda check: check.why_cell(cell), None, fields)

    def impact(self, record, **fields):
        return self._ask("impact", lambda check: check.impact(record), record.address, fields)

    def answer(self, kind, address, **fields):
        """Unchecked. A refusal, such as not_found, is an answer too."""
        try:
            return ask(
                self.index.reader, self.world.cluster, self.world.now_ms, kind, address, **fields
            )
        except NotYetError as error:
            return error_answer("q", str(error), error.status)

    def questions(self):
        """All that can be asked now, by method."""
        world, oracle = self.world, self.oracle
        present = [record for record in oracle.records if not record.is_gone]
        read = {topic for app in world.apps for topic in app.inputs}
        return {
            self.why: [record for record in present if record.step],
            self.why_cell: list(world.cells.histories()),
            self.impact: [record for record in present if record.record.topic in read],
        }

    def knows_every_app(self):
        """To the service, an app with no topology in the journal is any other client of Kafka."""
        known = {header.app for header in self.oracle.journal if header.topology}
        return len(known) == len(self.world.apps)

    def _expire(self):
        if self._starts != self.world.cluster.journal_starts:
            self._starts = dict(self.world.cluster.journal_starts)
            self.index.expire(self._starts)

    def _ask(self, kind, judge, address, fields):
        world = self.world
        query = " ".join([kind, *[":".join(map(str, address or ()))] * bool(address), str(fields)])
        world.scheduler.log(f"ASKED {query}")
        query += ", at the end" if world.is_settled else f", at {world.now_ms}"
        try:
            answer = self.answer(kind.split()[0], address, **fields)
        except Exception as error:
            verdict = Verdict([("exception", traceback.format_exc())])
            return Result(kind, query, error_answer("q", str(error)), verdict)
        verdict = judge(Check(self.oracle, answer, fields.get("rules", True)))
        return Result(kind, query, answer, verdict)
