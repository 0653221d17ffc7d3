"""For `whynot`: follows a record towards a topic, and finds where it stopped."""

from collections import deque
from typing import Any, NamedTuple

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.topology import PE
from provenance_plugin.incident.steps import (
    address_of,
    named_cell,
    named_step,
    own_reads,
    raised_in,
)
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Rows, distinct, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.context import LimitError
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import check_topic, locate

_MAX_STEPS = 10_000
_NamedPE = tuple[str, str]  # with its app


class Stop(NamedTuple):
    entry: dict[str, Any]
    step: tuple[Run, int] | None = None  # that ran to its end and sent nothing on


class Stops:
    def __init__(self, lineage: Lineage, topic: str) -> None:
        self.found: list[Stop] = []
        self.reached: list[str] = []  # what it did lead to on the topic
        self._lineage, self._index, self._topic = lineage, lineage.index, topic
        check_topic(self._index, topic)
        runs = sorted(self._index.runs.values(), key=lambda run: run.appended_ms)
        pes = ((run, pe) for run in runs if run.topology for pe in run.topology.pes)
        self._pes = {(run.app, pe.name): pe for run, pe in pes}
        self._latest = {run.app: run for run in runs if run.topology}
        self.topics = {topic}  # it, and those from which there is a way to it
        self._leading: set[_NamedPE] = set()
        self._find_ways()
        self._steps: deque[tuple[Run, int, bool]] = deque()  # and whether a cell led there
        self._seen: set[tuple[int, int]] = set()

    def follow(self, address: Address) -> None:
        log = locate(self._lineage.context, address)
        if not any(address.topic in self._pes[name].inputs for name in self._leading):
            raise ProvenanceError(
                f"No agent that reads {address.topic} has a way to {self._topic}. "
                "`faust-provenance topology` shows what leads where."
            )
        self._take(log, address.offset)
        while self._steps:
            self._lineage.pace()
            if len(self._seen) > _MAX_STEPS:
                raise LimitError(f"It led to over {_MAX_STEPS:,} steps. Ask about a later record.")
            self._look_at(*self._steps.popleft())

    def _find_ways(self) -> None:
        count = -1
        while count < (count := len(self._leading)):
            for (app, name), pe in self._pes.items():
                others = (self._pes[other] for other in self._leading if other[0] == app)
                if self._may_send(pe) or any(
                    pe.state & other.state or pe.hands_off for other in others
                ):
                    self._leading.add((app, name))
                    self.topics.update(pe.inputs)

    def _may_send(self, pe: PE) -> bool:
        return not pe.is_fully_listed or not self.topics.isdisjoint(pe.outputs)

    def _take(self, log: int, offset: int) -> None:
        index, topic = self._index, self._index.catalog.logs[log].topic
        takers: dict[_NamedPE, list[tuple[Run, int, str]]] = {}
        for run, step, port in index.takers(log, ints([offset])).tuples("run", "step", "port"):
            app, pe, role, _ = index.catalog.ports[port]
            takers.setdefault((app, pe), []).append((index.runs[run], step, role))
        readers = {name for name in self._leading if self._reads(name, topic)}
        for name in sorted(readers | (takers.keys() & self._leading)):
            own = takers.get(name, [])
            entry = {"app": name[0], "agent": name[1], "record": self._address(log, offset)}
            if steps := [each for each in own if each[2] != ops.COLLECT]:
                self._steps += ((run, step, False) for run, step, _ in steps)
            elif own and self._is_passed(name, log, offset):  # a filter kept it from every batch
                self._steps.append((own[0][0], own[0][1], False))
            elif (name[0], "") in takers:
                self.found.append(Stop(entry | {"outcome": "undecodable"}))
            elif not self._is_passed(name, log, offset):
                self._wait(entry)
            else:
                predicate = f"have no step of {name[1]} in the journal, though it has read on."
                self._lineage.gap_at(GapKind.UNJOURNALED, log, ints([offset]), predicate, name)

    def _reads(self, name: _NamedPE, topic: str) -> bool:
        topology = self._latest[name[0]].topology
        is_current = topology is not None and topology.pe(name[1]) is not None
        is_handed = is_channel(topic) and topic.partition(".")[2] == name[1]
        return is_current and (is_handed or topic in self._pes[name].inputs)

    def _is_passed(self, name: _NamedPE, log: int, offset: int) -> bool:
        ports = self._index.catalog.ports
        own = [n for n in self._index.ports_of(log) if ports[n][:2] == name]
        own = [n for n in own if ports[n].role != ops.COLLECT]
        runs = self._index.runs_by_app[name[0]]
        return any(run.highest.get(port, -1) > offset for run in runs for port in own)

    def _wait(self, entry: dict[str, Any], *, is_soon: bool = True) -> None:
        self.found.append(Stop(entry | {"outcome": "waiting"}))
        runs = self._index.runs_by_app[entry["app"]]
        if any(self._index.is_live(run, self._lineage.now_ms) for run in runs):
            self._lineage.behind |= is_soon
        else:
            self._lineage.warn(f"No worker of {entry['app']} is running with capture on.")

    def _look_at(self, run: Run, step: int, is_by_cell: bool) -> None:
        lineage, context = self._lineage, self._lineage.context
        if (run.id, step) in self._seen:
            return
        self._seen.add((run.id, step))
        members = self._index.steps(run, ints([step]))
        if not len(members.begins):
            notes.absent_operation(lineage, run.id, step)
            return
        entry = named_step(context, run, members.begins) | {"cells": self._cells(run, members)}
        has_sent = self._follow_sends(run, members.sends, entry)
        holes = [h for h in self._index.holes(run, lineage.now_ms) if step in h.open_steps]
        for hole in holes:
            notes.hole_gap(lineage, run, hole, "The step may have gone on then.")
        if raised := raised_in(context, run, step):
            self.found.append(Stop(entry | {"outcome": "raised"} | raised))
        elif has_sent or holes:
            return
        elif step in run.open_steps and not run.closed:
            self._wait(entry)
        elif is_by_cell or not self._follow_cells(run, members, entry):
            self.found.append(Stop(entry | {"outcome": "sent_nothing"}, (run, step)))

    def _cells(self, run: Run, members: Operations) -> list[dict[str, Any]]:
        reads = own_reads(members.cells)
        firsts = {(shard, cell): seq for seq, shard, cell in reads.tuples("seq", "shard", "cell")}
        return [named_cell(self._lineage.context, run, seq, *name) for name, seq in firsts.items()]

    def _follow_sends(self, run: Run, sends: Rows, entry: dict[str, Any]) -> bool:
        topics = self._index.catalog.topics
        onward = {
            seq: topics[number]
            for seq, number in sends.tuples("seq", "topic")
            if topics[number] in self.topics or is_channel(topics[number])
        }
        acks = self._index.addresses(run, ints(onward))
        for seq, log, offset in acks[acks.offset >= 0].tuples("seq", "log", "offset"):
            if onward[seq] == self._topic:
                self.reached.append(self._address(log, offset))
            else:
                self._take(log, offset)
        for seq in onward.keys() - set(acks.seq[acks.offset >= 0].tolist()):
            if seq not in acks.seq and self._index.is_live(run, self._lineage.now_ms):
                self._wait(entry)
            else:
                message = (
                    f"{entry['agent']} sent a record to {onward[seq]}, and never learnt where."
                )
                self._lineage.gap(GapKind.UNACKNOWLEDGED, message, app=run.app, topic=onward[seq])
        return bool(onward)

    def _follow_cells(self, run: Run, members: Operations, entry: dict[str, Any]) -> bool:
        """An agent that only keeps a record leaves the decision to the next that reads its cell."""
        pe, ports = self._pes.get((run.app, entry["agent"])), self._index.catalog.ports
        writes = members.cells[has(members.cells.code, ops.WRITES)]
        if pe is None or self._may_send(pe) or not len(writes):
            return False
        readers: dict[str, int] = {}
        for shard, rows in writes.groups("shard"):
            after, end = int(rows.seq.max()) + 1, run.next_seq
            later = self._index.accesses(run, shard, distinct(rows.cell), after, end)
            later = later[has(later.code, ops.FEEDS)].only("step", "port")
            scans = self._index.scans(run, shard, after, end).only("step", "port")
            reads = self._index.with_ports(run, Rows.join([later, scans])).sorted_by("step")
            for step, port in reads[reads.port >= 0].unique("port").tuples("step", "port"):
                readers[ports[port].pe] = min(step, readers.get(ports[port].pe, step))
        deciders = [
            other
            for (app, _), other in self._pes.items()
            if app == run.app and other.state & pe.state and self._may_send(other)
        ]
        for other in deciders:
            if other.name in readers:
                self._steps.append((run, readers[other.name], True))
            else:
                self._wait(entry | {"agent": other.name}, is_soon=False)
        return bool(deciders)

    def _address(self, log: int, offset: int) -> str:
        return address_of(self._lineage.context, log, offset) or ""
