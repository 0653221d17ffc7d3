"""The forward trace: from records to the steps that took them, and on to those steps' outputs."""

from collections import defaultdict

import numpy as np

from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.records import Records
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import NEVER, Ints, Rows, Seen, among, distinct
from provenance_plugin.trace import gaps, spells, tenure
from provenance_plugin.trace.lineage import Edges, Lineage
from provenance_plugin.trace.walk_forward import WalkForward

# A producer that retries can write a record twice, and learns only the second address. The first
# copy is sought this far back, among the records that no journaled send accounts for.
RETRY_REACH = 1000


class Impact:
    def __init__(self, lineage: Lineage, records: Records, depth: int | None = None) -> None:
        self.lineage = lineage
        self.view = lineage.view
        self.records = records
        self.walk = WalkForward(lineage)
        self._depth = depth
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self._frontier: dict[int, list[Ints]] = defaultdict(list)
        self._apps: set[str] = set()

    def from_record(self, log: int, offset: int) -> None:
        lineage = self.lineage
        self._frontier[log].append(np.array([offset]))
        self._seen[log].add(np.array([offset]))
        level = 0
        while self._frontier:
            frontier, self._frontier = self._frontier, defaultdict(list)
            for number, parts in frontier.items():
                self._find_steps(number, distinct(np.concatenate(parts)), stop=level == self._depth)
            for edges in self.sends():
                self._address(self.view.runs[edges.run], edges.rows.sorted_by("seq"), edges.basis)
            if level == 0 and lineage.pending:
                lineage.behind |= bool(self._live_readers())
            level += 1
        for app in sorted(self._apps - {run.app for run in self._live_readers()}):
            lineage.warn(f"No worker of {app} is running with capture on.")
        for name in self.view.progress.unreadable:
            if int(name, 16) not in self.view.runs:
                gaps.absent_operation(lineage, int(name, 16), 0)

    def as_of_ms(self) -> int:
        """The answer lacks nothing that was sent before this time, by the workers' clocks."""
        return min([self.lineage.now_ms, *(run.latest_ms for run in self._live_readers())])

    def _live_readers(self) -> list[Run]:
        runs = (run for run in self.view.runs.values() if run.app in self._apps)
        return [run for run in runs if tenure.is_live(self.lineage, run)]

    def follow(self, run: Run, inputs: Rows) -> None:
        """Takes affected inputs, with the columns step, port, seq and offset, for `sends`."""
        self.lineage.add(
            self.lineage.consumed, run, inputs.only("step", "port", "offset").plus(code=0)
        )
        self.walk.add_steps(run, inputs)

    def sends(self) -> list[Edges]:
        """The sends that follow from the inputs so far: step, port, seq, and the topic as `a`."""
        return self.walk.run()

    def _find_steps(self, log: int, offsets: Ints, *, stop: bool) -> None:
        inputs = self.view.unexpired(self.view.series("inputs", log).select(offsets))
        self._check_readers(log, offsets, inputs)
        if stop:
            predicate = "have effects beyond the depth asked for."
            self.lineage.gap_at("depth", log, inputs.offset, predicate)
            return
        for number, rows in inputs.groups("run"):
            self.follow(self.view.runs[number], rows)

    def _check_readers(self, log: int, offsets: Ints, inputs: Rows) -> None:
        """Looks for readers that have not got this far, or whose steps the journal may lack."""
        lineage, catalog = self.lineage, self.view.catalog
        name = catalog.logs[log]
        by_app: dict[str, list[Run]] = defaultdict(list)
        for run in self.view.runs.values():
            by_app[run.app].append(run)
        for app, runs in by_app.items():
            reached = self._reached(runs, log)
            if not reached:
                continue
            self._apps.add(app)
            explained = among(
                offsets, distinct(inputs.offset[np.isin(inputs.run, [r.id for r in runs])])
            )
            for run in runs:
                if run.topic_ids.get(name.topic, name.topic_id) != name.topic_id:
                    if tenure.is_live(lineage, run):
                        predicate = f"are on a topic that was made again while {app} was running."
                        lineage.gap_at("topic_recreated", log, offsets, predicate)
                    continue
                for hole in tenure.holes_of(lineage, run):
                    suspect = tenure.may_have_taken(lineage, run, hole, log, offsets)
                    if is_channel(name.topic) and run_name(run.id) in name.topic:
                        suspect = ~explained
                    if suspect.any():
                        gaps.hole_gap(lineage, run, hole)
                        explained |= suspect
            spells.check_records(lineage, runs, log, offsets)
            passed = offsets <= max(reached.values())
            predicate = (
                f"have no step of {app} in the journal, though it has read on. "
                "Capture was off, the journal has expired, or the app skipped them."
            )
            lineage.gap_at("unjournaled", log, offsets[passed & ~explained], predicate)
            latest = max(runs, key=lambda run: run.latest_ms)
            for pe, highest in reached.items():
                if pe and offsets[-1] > highest and latest.topology and latest.topology.pe(pe):
                    waiting = {"topic": name.topic, "partition": name.partition}
                    lineage.pending.append({"app": app, "pe": pe, "state": "waiting", **waiting})

    def _reached(self, runs: list[Run], log: int) -> dict[str, int]:
        """For each PE that reads the log, the highest offset that it is known to have taken.

        The empty name stands for the app's committed offset, which capture may not have seen.
        """
        catalog = self.view.catalog
        name = catalog.logs[log]
        reached: dict[str, int] = {}
        for run in runs:
            for pe in run.topology.pes if run.topology else ():
                if name.topic in pe.inputs:
                    reached.setdefault(pe.name, -1)
            for number, offset in run.highest.items():
                port = catalog.ports[number]
                if port.log == log:
                    collects = port.role == ops.COLLECT
                    reached[port.pe] = max(reached.get(port.pe, -1), -1 if collects else offset)
        if is_channel(name.topic) and not reached:
            # No log reads this channel, so whatever does cannot be followed.
            reached = {"": NEVER} if any(run_name(run.id) in name.topic for run in runs) else {}
        committed = [
            entry[2] - 1
            for run in runs
            if run.topic_ids.get(name.topic) == name.topic_id
            for event in run.events_of("positions")
            for entry in event["partitions"]
            if entry[:2] == [name.topic, name.partition]
        ]
        if committed:
            reached = {pe: max(offset, *committed) for pe, offset in {"": -1, **reached}.items()}
        return reached

    def _address(self, run: Run, sends: Rows, basis: str) -> None:
        acks = self.view.series("acks", run.id).select(distinct(sends.seq))
        unacked = sends[~among(sends.seq, distinct(acks.seq))]
        failed = sends[among(sends.seq, distinct(acks.seq[acks.offset < 0]))]
        self._check_unaddressed(run, unacked, failed)
        for log, rows in acks[acks.offset >= 0].groups("log"):
            rows = rows.only("seq", "offset")
            rows = Rows.join([rows, self._retried(run, log, rows)])
            made = sends[np.searchsorted(sends.seq, rows.seq)].only("step", "port", "seq")
            made = made.plus(log=log, offset=rows.offset)
            self.lineage.add(self.lineage.produced, run, made, basis)
            new = rows.offset[self._seen[log].add(rows.offset)]
            if len(new):
                self.lineage.find(log, new)
                self._frontier[log].append(new)

    def _check_unaddressed(self, run: Run, unacked: Rows, failed: Rows) -> None:
        lineage, topics = self.lineage, self.view.catalog.topics
        if len(unacked):
            holes = [h for h in tenure.holes_of(lineage, run) if h.end > unacked.seq.min()]
            if holes:
                gaps.hole_gap(lineage, run, holes[0])
            elif run.closed:
                failed = Rows.join([failed, unacked])
            else:
                for topic in distinct(unacked.a).tolist():
                    lineage.pending.append(
                        {"app": run.app, "state": "sending", "topic": topics[topic]}
                    )
        for topic in distinct(failed.a).tolist():
            lineage.gap(
                "unacknowledged",
                f"{run.app} sent records to {topics[topic]} and never learnt their addresses. "
                "The sends failed, though they may have been written, or producer_acks is 0.",
                app=run.app,
                topic=topics[topic],
            )

    def _retried(self, run: Run, log: int, acked: Rows) -> Rows:
        topic, topic_id, partition = self.view.catalog.logs[log]
        copies: list[tuple[int, int]] = []
        unaccounted = (
            self._unaccounted(log, distinct(acked.offset)) if not is_channel(topic) else []
        )
        if len(unaccounted):
            extent = self.records.extents([(topic, partition)]).get((topic, partition))
            if extent and extent.topic_id == topic_id:
                seqs = set(acked.seq.tolist())
                for offset, record in self.records.fetch(topic, partition, unaccounted).items():
                    header = stamp.find_stamp(record.headers, topic)
                    parsed = stamp.parse_stamp(header) if header else None
                    if parsed and parsed.run == run.id and parsed.seq in seqs:
                        copies.append((parsed.seq, offset))
        seq, offset_column = np.array(copies, np.int64).reshape(-1, 2).T
        return Rows(seq=seq, offset=offset_column)

    def _unaccounted(self, log: int, offsets: Ints) -> list[int]:
        first, last = max(0, int(offsets[0]) - RETRY_REACH), int(offsets[-1])
        starts, ends = self.view.series("outputs", log).coverage(first, last)
        after = np.maximum.accumulate(np.concatenate([[first - 1], ends]))[:-1] + 1
        missing: list[int] = []
        for at in np.flatnonzero((starts > after) & (starts <= last)).tolist():
            following = int(offsets[np.searchsorted(offsets, starts[at])])
            missing += range(max(int(after[at]), following - RETRY_REACH), int(starts[at]))
        return missing[-20 * RETRY_REACH :]
