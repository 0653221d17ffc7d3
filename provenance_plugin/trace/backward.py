"""The backward trace: from records to the sends that made them, and on to those steps' inputs.

It meets every hole that lies in its way, so it is complete if it meets none.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import KAFKA
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.ownership import SILENCE_MS
from provenance_plugin.index.rows import NO_INTS, Ints, Offsets, Rows, Seen, among, distinct, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes, truncation
from provenance_plugin.trace.calls.callers import Callers, Use
from provenance_plugin.trace.calls.naming import add_calls
from provenance_plugin.trace.dependence import last_used
from provenance_plugin.trace.edges import Batch, CauseSource, shared_out
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.pieces import kept, pieces
from provenance_plugin.trace.stamps import (
    ABSENT,
    DAMAGED,
    UNSTAMPED,
    Stamps,
    trigger_logs,
    trigger_port,
)
from provenance_plugin.trace.walk_back import WalkBack


class Backward:
    """`declared` sources explain what they can, and `observed` the rest."""

    def __init__(
        self,
        lineage: Lineage,
        stamps: Stamps,
        observed: WalkBack,
        declared: Sequence[CauseSource],
        depth: int | None,
    ) -> None:
        self._lineage, self._index, self._stamps = lineage, lineage.index, stamps
        self._observed, self._sources = observed, [*declared, observed]
        self._has_rules, self._depth = bool(declared), depth
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self._frontier: dict[int, list[Rows]] = defaultdict(list)
        self._queued = 0  # of the lineage's `consumed`

    def from_records(self, records: Offsets) -> None:
        for log, offsets in records.items():
            self._frontier[log].append(Rows.of(offset=offsets, code=ops.STAMPED))
        self._trace(0)

    def from_values(self, values: Batch) -> None:
        """As `WalkBack.add_values` takes them."""
        for run, rows in values:
            self._observed.add_values(run, rows)
        self._explain([])
        self._trace(1)

    def from_writes(self, writes: Batch) -> None:
        """Calls that wrote, with seq and step."""
        for run, rows in writes:
            calls = self._index.effects(run, distinct(rows.seq)).calls
            add_calls(self._lineage, run, calls)
            self._from_effects(run, calls)

    def from_step(self, run: Run, step: int) -> None:
        """All that a step took in, as if it ended by changing a value in place."""
        if step in run.open_steps and self._index.is_live(run, self._lineage.now_ms):
            notes.late_gap(self._lineage, run, "The step had not ended by then.")
        elif step in run.open_steps and not run.closed:
            notes.hole_gap(self._lineage, run, run.tail)
        self._from_effects(run, Rows.of(seq=step, step=step, code=ops.LATE))

    def _from_effects(self, run: Run, effects: Rows) -> None:
        """A rule speaks only of records, so these have their observed causes."""
        self._observed.causes([(run, effects)])
        self._explain([])
        self._trace(1)

    def _trace(self, level: int) -> None:
        while self._frontier:
            frontier, self._frontier = self._frontier, defaultdict(list)
            sends: Batch = []
            for log, piece in ((log, p) for log, parts in frontier.items() for p in pieces(parts)):
                self._lineage.pace()
                records = piece.unique("offset")
                if log in self._lineage.context.replaced:
                    records = records[truncation.avoiding(self._lineage, log, records.offset)]
                if len(records := records[self._seen[log].add(records.offset)]):
                    sends += self._find_sends(log, records, stop=level == self._depth)
            self._explain(sends)
            level += 1

    def _explain(self, sends: Batch) -> None:
        for source, part in zip(self._sources, shared_out(self._sources, sends), strict=True):
            source.causes(part)
        consumed = self._lineage.consumed
        for edges in consumed[self._queued :]:
            for port, rows in edges.rows.only("port", "offset", "code").groups("port"):
                if (log := self._index.catalog.ports[port].log) >= 0:
                    self._frontier[log].append(kept(rows.only("offset", "code")))
        self._queued = len(consumed)

    def _find_sends(self, log: int, records: Rows, *, stop: bool) -> Batch:
        lineage = self._lineage
        sent = self._index.senders(log, records.offset)
        rest = records[~among(records.offset, distinct(sent.offset))]
        stamped = has(rest.code, ops.STAMPED)
        self._unstamped(log, rest.offset[~stamped])
        if stop:
            beyond = np.concatenate([sent.offset, rest.offset[stamped]])
            lineage.gap_at(GapKind.DEPTH, log, beyond, "have causes beyond the depth asked for.")
            lineage.find(log, beyond)
            return []
        if stamped.any():
            sent = Rows.join([sent, self._read_stamps(log, rest.offset[stamped])])
        by_run = sent.groups("run")
        return [
            found for run, rows in by_run for found in self._sends(run, log, rows.sorted_by("seq"))
        ]

    def _unstamped(self, log: int, offsets: Ints) -> None:
        self._lineage.find(log, offsets)
        topic = self._index.catalog.logs[log].topic
        if apps := Callers(self._index).apps(Use(KAFKA, True, topic)):
            predicate = (
                f"may have been sent by {' and '.join(apps)} through a producer of its own, which "
                "leaves no stamp. Send through a Faust topic."
            )
            self._lineage.gap_at(GapKind.UNSTAMPED, log, offsets, predicate, about=KAFKA)
        if len(offsets) and (apps := self._index.writers_of(topic)):
            predicate = (
                f"have no stamp, though {' and '.join(apps)} writes that topic. "
                "They were sent while capture was off, or by another producer, "
                "or had no room for one and the journal lacks their addresses."
            )
            self._lineage.gap_at(GapKind.UNSTAMPED, log, offsets, predicate)
            self._lineage.behind |= any(self._may_yet_ack(app, log, offsets) for app in apps)

    def _may_yet_ack(self, app: str, log: int, offsets: Ints) -> bool:
        """Whether a record is so new that a live worker may have its address still to journal."""
        index, history = self._index, self._index.watermarks(app)
        runs = index.runs_by_app.get(app, ())
        times = [run.after_ms for run in runs if index.is_live(run, self._lineage.now_ms)]
        if not times or not history:
            return False
        marks = history.before_time(min(times))
        return marks is None or bool(offsets.max() >= marks.end(log))

    def _read_stamps(self, log: int, offsets: Ints) -> Rows:
        """The sends of records that the journal has no address for."""
        lineage, index = self._lineage, self._index
        read = self._stamps.read(log, offsets)
        self._unstamped(log, read.offset[read.run == UNSTAMPED])
        damaged = read.offset[read.run == DAMAGED]
        predicate = "have a stamp that is damaged or of a later format."
        lineage.gap_at(GapKind.UNREADABLE, log, damaged, predicate)
        if len(gone := offsets[~among(offsets, read.offset[read.run != ABSENT])]):
            predicate = (
                "came from a step that the journal lacks, and cannot be read for their stamps."
            )
            lineage.gap_at(GapKind.EXPIRED, log, gone, predicate, about="stamps")
            writers = index.writers_of(index.catalog.logs[log].topic)
            runs = (run for app in writers for run in index.runs_by_app.get(app, ()))
            lineage.behind |= any(index.is_live(run, lineage.now_ms) for run in runs)
        lineage.find(log, np.concatenate([gone, damaged]))
        for number, rows in read[read.run > 0].groups("run"):
            if run := index.runs.get(number):
                lineage.behind |= rows.seq.max() >= run.next_seq and index.is_live(
                    run, lineage.now_ms
                )
            else:
                lineage.behind |= bool((abs(lineage.now_ms - rows.timestamp_ms) < SILENCE_MS).any())
        return read[read.run > 0].only("offset", "seq", "run")

    def _sends(self, number: int, log: int, sent: Rows) -> Batch:
        lineage, index, run = self._lineage, self._index, self._index.runs.get(number)
        if run is None:
            lineage.find(log, sent.offset)
            notes.absent_operation(lineage, number, 0)
            return []
        effects = index.effects(run, distinct(sent.seq))
        if not (known := among(sent.seq, effects.seq)).all():
            self._from_stamps_alone(run, log, sent[~known].sorted_by("offset"))
        sends = effects.sends
        # An agent can read a changelog, whose stamps name writes.
        if len(sends) < len(effects):
            writes = self._placed(run, log, effects.cells, sent)
            self._observed.add_values(run, writes)
        topic = index.catalog.topics.ids[index.catalog.logs[log].topic]
        if (copied := sends.topic != topic).any():
            self._unstamped(log, sent.offset[among(sent.seq, sends.seq[copied])])
        if not len(sends := self._placed(run, log, sends[~copied], sent)):
            return []
        self._find_origins(run, log, sends)
        return [(run, sends)]

    def _placed(self, run: Run, log: int, effects: Rows, sent: Rows) -> Rows:
        """The effects, once for each record that they made."""
        sent = sent[among(sent.seq, effects.seq)]
        rows = self._index.with_ports(run, effects[np.searchsorted(effects.seq, sent.seq)])
        rows = rows.plus(log=log, offset=sent.offset)
        lineage = self._lineage
        lineage.add(lineage.produced, run, rows.only("step", "port", "seq", "log", "offset"))
        return rows

    def _find_origins(self, run: Run, log: int, sends: Rows) -> None:
        """A timer's or a page's record is a source itself if it uses nothing that was taken in."""
        for port, rows in sends[sends.port >= 0].groups("port"):
            if self._index.catalog.ports[port].log < 0:
                members = self._index.steps(run, distinct(rows.step))
                fed = members[members.seq != members.step]
                caused = np.zeros(len(rows), bool)
                for send, _ in last_used(fed, rows):
                    caused[send] = True
                self._lineage.find(log, rows.offset[~caused])

    def _from_stamps_alone(self, run: Run, log: int, sent: Rows) -> None:
        """The journal lacks these sends. A stamp still names the trigger, which may be all."""
        lineage, context = self._lineage, self._lineage.context
        read = self._stamps.read(log, distinct(sent.offset))
        read = read[read.run == run.id]
        read = read.plus(trigger_log=trigger_logs(context, run, read), log=log)
        explained = [NO_INTS]
        for source, rows in read[read.trigger_log >= 0].groups("trigger_log"):
            unsure = truncation.unsure_triggers(context, run, rows)
            truncation.add_gap(lineage, source, rows.trigger[unsure])
            steps = rows.plus(step=rows.seq, port=trigger_port(context, run, source))
            lineage.add(lineage.produced, run, steps.only("step", "port", "seq", "log", "offset"))
            # Whether the trigger bore a stamp was lost too, so it is read to find out.
            taken = steps.only("step", "port").plus(offset=rows.trigger, code=ops.STAMPED)
            lineage.add(lineage.consumed, run, taken[~unsure])
            if self._sees_all(run, source):
                explained.append(rows.offset[rows.sole > 0])
        lineage.find(log, sent.offset[~among(sent.offset, read.offset[read.trigger_log >= 0])])
        lacking = sent.seq[~among(sent.offset, np.sort(np.concatenate(explained)))]
        for hole in notes.crossed_holes([*run.missing, run.tail], lacking, lacking + 1):
            notes.hole_gap(lineage, run, hole)
            lacking = lacking[(lacking < hole.first) | (lacking >= hole.end)]
        if len(lacking):  # a stamp names an operation that is no send
            notes.hole_gap(lineage, run, run.tail)

    def _sees_all(self, run: Run, log: int) -> bool:
        """A stamp tells only what capture saw. Opaque state or a rule can add other causes."""
        topology, topic = run.topology, self._index.catalog.logs[log].topic
        if topology is None or (self._has_rules and topology.has_rules):
            return False
        readers = [pe for pe in topology.pes if topic in pe.inputs]
        if any(pe.opaque for pe in readers):
            return False
        for pe in readers:
            notes.check_pe(self._lineage, run, pe)
        return True
