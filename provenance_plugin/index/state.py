"""What the index keeps in memory of runs and logs, and brings up to date with each digest.

Readers share these objects, so each is copied before it is changed.
"""

import json
from dataclasses import dataclass, field

from provenance_plugin.formats import journal
from provenance_plugin.formats.journal import Evidence, Header
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index import headers
from provenance_plugin.index.catalog import Catalog, Progress, TableShard
from provenance_plugin.index.coverage import Coverage
from provenance_plugin.index.intake import Cursor
from provenance_plugin.index.ownership import Generations, generations_of
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Run, TopicPartition
from provenance_plugin.index.summaries import Digest, Summary


@dataclass
class State:
    catalog: Catalog
    progress: Progress
    runs: dict[int, Run] = field(default_factory=dict)
    topologies: dict[int, bytes] = field(default_factory=dict)  # by run, as the journal had them
    generations: dict[str, Generations] = field(default_factory=dict)
    coverage: dict[int, Coverage] = field(default_factory=dict)
    # By app and origin.
    applied: dict[tuple[str, int], dict[TopicPartition, int]] = field(default_factory=dict)
    _unshared: set[int] = field(default_factory=set)
    _disordered: dict[str, int] = field(default_factory=dict)  # by app, since which append time

    def shared(self) -> "State":
        """A copy, which nothing that is done to this state will change, nor the other way."""
        for app, since_ms in self._disordered.items():
            runs = [run for run in self.runs.values() if run.app == app]
            late = (r for r in runs if any(a.until_ms >= since_ms for a in r.assignments))
            for run in late:
                self.changeable(run.id)
            headers.order_eras([self.runs[run.id] for run in runs], since_ms)
        if self._disordered:
            self.regroup()
        self._unshared, self._disordered = set(), {}
        for generations in self.generations.values():
            for generation in generations:
                generation.prepare()
        kept = self.runs, self.topologies, self.generations, self.coverage, self.applied
        return State(self.catalog, self.progress.copy(), *(each.copy() for each in kept))  # type: ignore[arg-type]

    def cursor_of(self, number: int) -> Cursor | None:
        return Cursor.of(run) if (run := self.runs.get(number)) else None

    def take(self, digest: Digest, partitions: int) -> set[int]:
        """Gives the runs that it left out, since it knew of later batches of theirs."""
        progress, outdated = self.progress, set()
        progress.positions |= digest.ends
        progress.horizons = digest.begun_ms | progress.horizons
        progress.unreadable |= digest.unreadable
        progress.steps += digest.steps
        progress.skipped += digest.skipped
        progress.duplicates += digest.duplicates
        for summary in digest.summaries:
            known = self.runs.get(summary.header.run)
            if known and summary.header.number < known.next_number:
                outdated.add(known.id)
            else:
                self._take_summary(summary)
        for log, *acks in digest.acks:
            self.coverage[log] = self._covered(log).with_acks(*acks)
        for log, sent in digest.sends.items():
            self.coverage[log] = self._covered(log).with_sends(sent, partitions - 1)
        return outdated

    def changeable(self, number: int) -> Run:
        if number not in self._unshared:
            self._unshared.add(number)
            self.runs[number] = self.runs[number].copy()
        return self.runs[number]

    def forget(self, number: int) -> None:
        del self.runs[number]
        self.topologies.pop(number, None)

    def name_folders(self, run: Run) -> None:
        """A folder may hold values that no journaled step used."""
        for name in run.sessions:
            self.catalog.shards.id(TableShard(run.app, *name))

    def regroup(self) -> None:
        """After runs or their assignments were changed or forgotten."""
        self.generations = generations_of(self.runs.values())

    def drop_unknown_origins(self) -> None:
        """What a forgotten run wrote is as little explained as what has no stamp."""
        for app, origin in [name for name in self.applied if name[1] and name[1] not in self.runs]:
            for changelog, offset in self.applied.pop((app, origin)).items():
                self._note_applied(app, 0, changelog, offset)

    def _take_summary(self, summary: Summary) -> None:
        header = summary.header
        run = self.changeable(header.run) if header.run in self.runs else self._new_run(summary)
        ids = header.topic_ids
        if remade := {topic for topic in ids if run.topic_ids.get(topic, ids[topic]) != ids[topic]}:
            headers.forget_offsets(run, remade)
            self.regroup()
        headers.advance(run, summary)
        if header.events or header.evidence.watermarks or run.lapsed_ms:
            self._take_events(run, header)
        if header.topology is not None:
            self._take_topology(run, header)
        headers.take_inputs(run, self.catalog, summary.inputs)
        if run.has_evidence:
            self._take_evidence(run, header.evidence)

    def _new_run(self, summary: Summary) -> Run:
        header, progress = summary.header, self.progress
        run = self.runs[header.run] = Run(header.run, header.app, header.time_ms, summary.partition)
        self._unshared.add(run.id)
        lost = header.shed or journal.run_name(run.id) in progress.unreadable
        if progress.starts.get(summary.partition) and not lost:
            run.floor = run.next_seq = header.first
            run.next_number = header.number
        return run

    def _take_events(self, run: Run, header: Header) -> None:
        generations = self.generations.get(run.app, ())
        is_assigned = any(event["kind"] == "assigned" for event in header.events)
        if is_assigned and any(
            member.until_ms > run.appended_ms
            and self.runs[member.run].journal_partition != run.journal_partition
            for generation in generations
            if generation.last_heard_ms > run.appended_ms
            for member in generation.members.values()
        ):
            self._disordered[run.app] = min(run.appended_ms, self._disordered.get(run.app, NEVER))
        for event in header.events:
            generations = headers.take_event(run, generations, event, header.time_ms)
        self.name_folders(run)
        if header.evidence.watermarks:
            generations = headers.note_size(run, generations, header.evidence.watermarks)
        if run.lapsed_ms:
            generations = headers.note_lapse(run, generations)
        self.generations[run.app] = generations

    def _take_topology(self, run: Run, header: Header) -> None:
        text = json.dumps(header.topology).encode()
        if header.topology is None or text == self.topologies.get(run.id):
            return
        self.topologies[run.id], run.topology = text, Topology.from_json(header.topology)
        for pe in run.topology.pes:
            for topic in (*pe.inputs, *pe.outputs):
                self.catalog.topics.id(topic)
            for topic in pe.outputs:
                self.catalog.writers.id((run.topology.app, topic))

    def _take_evidence(self, run: Run, evidence: Evidence) -> None:
        run.sequences.update(((table, p), number) for table, p, number in evidence.stores)
        run.committed.update(((topic, p), offset) for topic, p, offset in evidence.committed)
        for topic, has_room in evidence.has_room.items():
            run.has_room = run.has_room | {topic: has_room and run.has_room.get(topic, True)}
        for topic, partition, epoch, offset in evidence.fetched:
            if topic in run.topic_ids:
                log = self.catalog.log(topic, run.topic_ids[topic], partition)
                self.coverage[log] = self._covered(log).with_fetch(epoch, offset)
                run.leader_epochs[log] = epoch
        for topic, partition, origin, offset in evidence.applied:
            self._note_applied(run.app, origin, (topic, partition), offset)

    def _note_applied(self, app: str, origin: int, partition: TopicPartition, offset: int) -> None:
        known = self.applied.get((app, origin), {})
        if offset > known.get(partition, -1):
            self.applied[app, origin] = known | {partition: offset}

    def _covered(self, log: int) -> Coverage:
        return self.coverage.get(log) or Coverage()
