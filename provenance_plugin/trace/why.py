"""The backward trace: from records to the sends that made them, and on to those steps' inputs."""

from collections import defaultdict

import numpy as np

from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.records import Record, Records
from provenance_plugin.index.catalog import InputPort, PartitionLog, Run
from provenance_plugin.index.rows import Ints, Rows, Seen, among, distinct, firsts, has
from provenance_plugin.trace import gaps, tenure
from provenance_plugin.trace.lineage import Edges, Lineage
from provenance_plugin.trace.walk_back import WalkBack

# Records whose sends the journal has no address for are read for their stamps, up to this many.
MAX_STAMP_READS = 20_000


class Why:
    def __init__(self, lineage: Lineage, records: Records, depth: int | None = None) -> None:
        self.lineage = lineage
        self.view = lineage.view
        self.records = records
        self.walk = WalkBack(lineage)
        self._depth = depth
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self._frontier: dict[int, list[Rows]] = defaultdict(list)
        self._stamp_reads = 0

    def from_record(self, log: int, offset: int) -> None:
        self._frontier[log].append(Rows.of(offset=offset, code=ops.STAMPED))
        self._trace(0)

    def from_writes(self, run: Run, shard: int, cell: int, before: int) -> None:
        self.walk.add_writes(run, Rows.of(a=shard, b=cell, seq=before - 1))
        self._queue(self.walk.run())
        self._trace(1)

    def explain(self, run: Run, sends: Rows) -> None:
        """Adds the inputs behind these sends to `lineage.consumed`, now or in `walk.run`.

        The columns are those of the series `effects`, and the record's log and offset.
        """
        self.walk.add_effects(run, sends)

    def _trace(self, level: int) -> None:
        lineage = self.lineage
        while self._frontier:
            frontier, self._frontier = self._frontier, defaultdict(list)
            start = len(lineage.consumed)
            for log, parts in frontier.items():
                records = Rows.join(parts).sorted_by("offset")
                records = records[firsts(records.offset)]
                records = records[self._seen[log].add(records.offset)]
                if len(records):
                    self._find_sends(log, records, stop=level == self._depth)
            self.walk.run()
            self._queue(lineage.consumed[start:])
            level += 1

    def _queue(self, consumed: list[Edges]) -> None:
        for edges in consumed:
            for number, rows in edges.rows.only("port", "offset", "code").groups("port"):
                log = self.view.catalog.ports[number].log
                if log >= 0:
                    self._frontier[log].append(rows.only("offset", "code"))

    def _find_sends(self, log: int, records: Rows, *, stop: bool) -> None:
        lineage = self.lineage
        sent = self.view.unexpired(self.view.series("outputs", log).select(records.offset))
        rest = records[~among(records.offset, distinct(sent.offset))]
        stamped = has(rest.code, ops.STAMPED)
        self._unstamped(log, rest.offset[~stamped])
        if stop:
            beyond = np.concatenate([sent.offset, rest.offset[stamped]])
            lineage.gap_at("depth", log, beyond, "have causes beyond the depth asked for.")
            lineage.find(log, beyond)
            return
        if stamped.any():
            sent = Rows.join([sent, self._read_stamps(log, rest.offset[stamped])])
        for number, rows in sent.groups("run"):
            self._expand(number, log, rows.sorted_by("seq"))

    def _unstamped(self, log: int, offsets: Ints) -> None:
        self.lineage.find(log, offsets)
        if len(offsets) and (apps := self.view.writers_of(self.view.catalog.logs[log].topic)):
            predicate = (
                f"have no stamp, though {' and '.join(apps)} writes that topic. "
                "They were sent while capture was off, or by another producer."
            )
            self.lineage.gap_at("unstamped", log, offsets, predicate)

    def _fetch(self, log: int, offsets: Ints) -> dict[int, Record]:
        topic, topic_id, partition = self.view.catalog.logs[log]
        allowed = offsets[: max(0, MAX_STAMP_READS - self._stamp_reads)]
        self._stamp_reads += len(allowed)
        if is_channel(topic) or not len(allowed):
            return {}
        extent = self.records.extents([(topic, partition)]).get((topic, partition))
        if extent is None or extent.topic_id != topic_id:
            return {}
        return dict(self.records.fetch(topic, partition, allowed.tolist()))

    def _read_stamps(self, log: int, offsets: Ints) -> Rows:
        """The sends of records that the journal has no address for."""
        lineage, topic = self.lineage, self.view.catalog.logs[log].topic
        fetched = self._fetch(log, offsets)
        sends = []
        unstamped: list[int] = []
        unreadable: list[int] = []
        for offset, record in fetched.items():
            header = stamp.find_stamp(record.headers, topic)
            parsed = stamp.parse_stamp(header) if header else None
            if parsed:
                sends.append((offset, parsed.seq, parsed.run))
                lineage.behind |= self._may_still_come(parsed, record)
            else:
                (unreadable if header else unstamped).append(offset)
        self._unstamped(log, np.array(unstamped, np.int64))
        predicate = "have a stamp that is damaged or of a later format."
        lineage.gap_at("unreadable", log, np.array(unreadable, np.int64), predicate)
        gone = offsets[~np.isin(offsets, list(fetched))]
        if len(gone):
            predicate = (
                "came from a step that the journal lacks, and cannot be read for their stamps."
            )
            lineage.gap_at("expired", log, gone, predicate)
            writers = self.view.writers_of(topic)
            runs = self.view.runs.values()
            lineage.behind |= any(r.app in writers and tenure.is_live(lineage, r) for r in runs)
        lineage.find(log, np.concatenate([gone, np.array(unreadable, np.int64)]))
        table = np.array(sends, np.int64).reshape(-1, 3).T
        return Rows(offset=table[0], seq=table[1], run=table[2])

    def _may_still_come(self, parsed: stamp.Stamp, record: Record) -> bool:
        run = self.view.runs.get(parsed.run)
        if run is None:
            return abs(self.lineage.now_ms - record.timestamp_ms) < tenure.SILENCE_MS
        return parsed.seq >= run.next_seq and tenure.is_live(self.lineage, run)

    def _expand(self, number: int, log: int, sent: Rows) -> None:
        lineage, run = self.lineage, self.view.runs.get(number)
        effects = self.view.series("effects", number).select(distinct(sent.seq)).sorted_by("seq")
        known = among(sent.seq, effects.seq) & (sent.seq >= (run.floor if run else 0))
        if run is None or not known.all():
            self._from_stamps_alone(number, log, sent if run is None else sent[~known])
        if run is None or not known.any():
            return
        sent = sent[known]
        effects = effects[np.searchsorted(effects.seq, sent.seq)]
        effects = self.view.with_ports(run, effects).plus(log=log, offset=sent.offset)
        is_send = effects.code & ops.KIND == ops.SEND
        topic = self.view.catalog.topics.ids[self.view.catalog.logs[log].topic]
        copied = is_send & (effects.a != topic)
        self._unstamped(log, effects.offset[copied])
        effects, is_send = effects[~copied], is_send[~copied]
        lineage.add(lineage.produced, run, effects.only("step", "port", "seq", "log", "offset"))
        # An agent can read a changelog, whose stamps name writes.
        self.walk.add_writes(run, effects[~is_send])
        if is_send.any():
            self._origins(run, log, effects[is_send])
            self.explain(run, effects[is_send])

    def _origins(self, run: Run, log: int, sends: Rows) -> None:
        """A timer's or a page's record is a source itself if its step had taken in nothing."""
        for number, rows in sends[sends.port >= 0].groups("port"):
            if self.view.catalog.ports[number].log < 0:
                members = self.view.series("steps", run.id).select(distinct(rows.step))
                kind = members.code & ops.KIND
                fed = members[
                    (kind == ops.INPUT) | (kind == ops.SCAN) | has(members.code, ops.FEEDS)
                ]
                fed = fed.sorted_by("step")
                fed = fed[firsts(fed.step)]
                caused = among(rows.step, fed.step)
                caused[caused] = (
                    fed.seq[np.searchsorted(fed.step, rows.step[caused])] < rows.seq[caused]
                )
                self.lineage.find(log, rows.offset[~caused])

    def _from_stamps_alone(self, number: int, log: int, sent: Rows) -> None:
        """The journal lacks these sends. A stamp still names the trigger, which may be all."""
        lineage, run = self.lineage, self.view.runs.get(number)
        topic = self.view.catalog.logs[log].topic
        fetched = self._fetch(log, distinct(sent.offset))
        for offset, seq in zip(sent.offset.tolist(), sent.seq.tolist(), strict=True):
            header = stamp.find_stamp(fetched[offset].headers, topic) if offset in fetched else None
            parsed = stamp.parse_stamp(header) if header else None
            port = self._trigger_port(run, parsed) if run and parsed else None
            if run and parsed and parsed.trigger and port is not None:
                step = Rows.of(step=seq, port=port)
                lineage.add(lineage.produced, run, step.plus(seq=seq, log=log, offset=offset))
                # Whether the trigger bore a stamp was lost too, so it is read to find out.
                taken = step.plus(offset=parsed.trigger.offset, code=ops.STAMPED)
                lineage.add(lineage.consumed, run, taken)
                if parsed.sole and self._sees_all(run, port):
                    continue
            else:
                lineage.find(log, np.array([offset]))
            gaps.absent_operation(lineage, number, seq)

    def _sees_all(self, run: Run, port: int) -> bool:
        """A stamp tells only what capture saw. Opaque state or a rule can add other causes."""
        catalog, topology = self.view.catalog, run.topology
        topic = catalog.logs[catalog.ports[port].log].topic
        return (
            topology is not None
            and not topology.declared.get("rules")
            and not any(pe.opaque for pe in topology.pes if topic in pe.inputs)
        )

    def _trigger_port(self, run: Run, parsed: stamp.Stamp) -> int | None:
        topology, trigger = run.topology, parsed.trigger
        if topology is None or trigger is None or trigger.topic >= len(topology.topics):
            return None
        topic = topology.topics[trigger.topic]
        if topic not in run.topic_ids:
            return None
        catalog = self.view.catalog
        log = catalog.logs.id(PartitionLog(topic, run.topic_ids[topic], trigger.partition))
        readers = [pe.name for pe in topology.pes if topic in pe.inputs]
        pe = readers[0] if len(readers) == 1 else f"an agent of {run.app}"
        return catalog.ports.id(InputPort(run.app, pe, "", log))
