"""Answers `why` with `minimal`: finds a few of a record's sources that suffice to make it again.

It tries ever longer tails of the history until one suffices, and then takes from that what it can.
BigSift (Gulzar et al., SoCC 2017) did the same for Spark. The answer's own sources never change.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import shown_record
from provenance_plugin.index.rows import NO_INTS, Offsets, among, ints, ranges_of, union
from provenance_plugin.replay.plan import regression
from provenance_plugin.replay.plan.causes import Causes
from provenance_plugin.replay.plan.context import by_log
from provenance_plugin.replay.plan.reduction import reductions
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.scope import Firing, Start
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.replay.plan.timetable import Timetable
from provenance_plugin.replay.plan.trials import Trial, Trials
from provenance_plugin.replay.plan.verify import ignored_names
from provenance_plugin.replay.protocol import InputRecord, Problem, ReplayError
from provenance_plugin.trace.context import LimitError
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.result import Found
from provenance_plugin.trace.tracer import observed_causes

MAX_RECORDS = 20_000  # in one trial
# The field cannot be cut into parts, so it must fit in one record.
_MAX_RANGES = 10_000
_MOST_SHOWN = 20


def _refusal(kind: str, message: str) -> ReplayError:
    return ReplayError(Problem(kind, message))


class Minimal:
    def __init__(self, replayed: ReplayedRecords, lineage: Lineage, query: Query) -> None:
        self._replayed, self._context = replayed, replayed.context
        self._lineage, self._query = lineage, query
        self._found = {log: union(parts) for log, parts in lineage.found.items()}
        self._trigger: set[Start] = set()
        self._ignored: list[str] = []

    def answer(self, asked: Offsets) -> dict[str, Any]:
        root = next(((log, int(offsets[0])) for log, offsets in asked.items()), None)
        try:
            return self._search(*self._begin(root))
        except ReplayError as error:
            problem = error.problem
        except LimitError as error:
            problem = Problem(GapKind.LIMIT, f"{error.cause}.")
        sources = self._found
        if sum(len(ranges_of(offsets)) for offsets in sources.values()) > _MAX_RANGES:
            sources = self._among_sources(_offsets(self._trigger))
        return self._fields(sources, problem.message, reason=str(problem.kind))

    def _begin(self, root: Place | None) -> tuple[Causes, InputRecord]:
        context, address = self._context, self._query.record
        if (
            root is None
            or address is None
            or address.element is not None
            or is_channel(address.topic)
        ):
            raise _refusal(GapKind.NOT_REPLAYED, "Replay deals in whole records of a topic.")
        if (origin := context.origins(root[0], [root[1]]).get(root[1])) is None:
            message = f"The journal has no step that sent {address}, so there is none to replay."
            raise _refusal(GapKind.NOT_REPLAYED, message)
        context.sandbox.code(context.index.runs[origin.run].app)
        causes = Causes(context, self._lineage, origin)
        self._trigger = causes.trigger()
        if isinstance(record := self._replayed.inputs([root])[root], Problem):
            raise ReplayError(record)
        return causes, record

    def _search(self, causes: Causes, record: InputRecord) -> dict[str, Any]:
        context, trials = self._context, Trials(self._context, causes, record)
        timetable = self._sufficient_tail(causes, trials)
        self._ignored = ignored_names({record.topic: trials.ignored}, self._lineage.context)
        if context.fields.is_all_of(record, trials.ignored):
            message = "All of its value comes from the clock or from randomness."
            raise _refusal(GapKind.RANDOMNESS, f"{message} Nothing is left to compare.")

        def suffices(starts: Sequence[Start]) -> bool:
            schedule = timetable.schedule({*starts, *self._trigger})
            return trials.run(timetable.wiring, schedule).made is not None

        fewest: Sequence[Start] = [s for s in timetable.starts() if s not in self._trigger]
        is_finished = False
        with suppress(ReplayError, LimitError):
            for fewer in reductions(fewest, suffices):
                fewest = fewer
            is_finished = True
        starts = {*fewest, *self._trigger}
        schedule = timetable.schedule(starts)
        places = [
            *(s for s in starts if not isinstance(s, Firing)),
            *filter(causes.is_reply, timetable.replies(schedule)),
        ]
        sources = _offsets(place for place in places if causes.is_source(place))
        given = _offsets(place for place in places if not causes.is_source(place))
        # A record that cannot be made again here, such as another app's, stands for its sources.
        behind = observed_causes(self._lineage.context, given).found
        for log, offsets in self._among_sources({n: union(o) for n, o in behind.items()}).items():
            sources[log] = union([offsets, sources.get(log, NO_INTS)])
        message = self._message(causes, is_finished=is_finished, has_given=bool(given))
        fields = self._fields(sources, message, is_irreducible=is_finished and not given)
        if self._query.values:
            fields["records"] = self._shown(sources)
        if self._query.test:
            try:
                writer = regression.Writer(
                    context, self._lineage.context, causes.run, trials.ignored
                )
                fields["test"] = writer.test(record, timetable.wiring, schedule)
            except ProvenanceError as error:
                fields["test"] = {"error": str(error)}
        return fields

    def _sufficient_tail(self, causes: Causes, trials: Trials) -> Timetable:
        count = 1
        while len(starts := causes.latest(count) | self._trigger) <= MAX_RECORDS:
            timetable = Timetable(self._context, causes, starts)
            trial = trials.first(timetable.wiring, timetable.schedule(starts))
            if trial.made:
                timetable.expect(trial.inner)
                return timetable
            if len(starts) >= len(causes) or _is_hopeless(trial):
                raise ReplayError(self._diagnosis(causes, timetable, trial))
            count *= 2
        message = f"No {MAX_RECORDS:,} of its latest sources suffice, and no more are tried."
        raise _refusal(GapKind.LIMIT, message)

    def _diagnosis(self, causes: Causes, timetable: Timetable, trial: Trial) -> Problem:
        """Why even the whole history does not make the record."""
        context, gaps = self._context, self._lineage.gaps()
        if found := context.changed_code(causes.run, causes.names) or trial.problem:
            return found
        if timetable.lacking:
            topic = context.index.catalog.logs[timetable.lacking[0][0]].topic
            return Problem(GapKind.EXPIRED, f"Records of {topic} that it may need are gone.")
        if gaps:
            return Problem(
                gaps[0].kind, f"The sources that are known do not make it. {gaps[0].message}"
            )
        return trial.nondeterminism or Problem(
            GapKind.MISMATCH,
            "Its sources alone do not make it again. Its steps may have overlapped, or a rule may "
            "leave out a record that it needs.",
        )

    def _message(self, causes: Causes, *, is_finished: bool, has_given: bool) -> str:
        sentences = ["From empty state, these records alone make it again."]
        if not is_finished:
            sentences.append("Time ran out before each was shown to be needed.")
        if has_given:
            sentences.append(
                "Some are the sources of a record that was taken as it really was, such as another "
                "app's, and fewer of those may do."
            )
        if self._context.changed_code(causes.run, causes.names):
            sentences.append("The code has changed since it was made.")
        return " ".join(sentences)

    def _shown(self, sources: Offsets) -> list[dict[str, Any]]:
        logs, present = self._context.index.catalog.logs, self._lineage.context.present
        places = (
            (log, n) for log in sorted(sources, key=logs.__getitem__) for n in sources[log].tolist()
        )
        kept = self._context.kept_at(islice(places, _MOST_SHOWN)).values()
        return [
            {"address": str(Address(*record[:3])), **shown_record(Record(*record[:7]), present)}
            for record in kept
        ]

    def _among_sources(self, by_log: Offsets) -> Offsets:
        return {log: own[among(own, self._found.get(log, NO_INTS))] for log, own in by_log.items()}

    def _fields(
        self,
        sources: Offsets,
        message: str,
        *,
        reason: str | None = None,
        is_irreducible: bool = False,
    ) -> dict[str, Any]:
        logs = self._context.index.catalog.logs
        found = (
            Found(logs[log].topic, logs[log].partition, sources[log])
            for log in sorted(sources, key=logs.__getitem__)
            if len(sources[log]) and not is_channel(logs[log].topic)
        )
        return {
            "sources": [e for each in found for e in each.to_json(packed=self._query.packed)],
            "reproduced": reason is None,
            "irreducible": is_irreducible,
            "ignored": self._ignored,
            "reason": reason,
            "message": message,
        }


def _offsets(starts: Iterable[Start]) -> Offsets:
    places = (start for start in starts if not isinstance(start, Firing))
    return {log: ints(offsets) for log, offsets in by_log(places).items()}


def _is_hopeless(trial: Trial) -> bool:
    """A step whose calls were not recorded has no replies, however long the tail."""
    return any(ran.step.recording.lack and ran.outcome.lack for ran in trial.ran)
