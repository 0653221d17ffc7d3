"""Holds one answer against the truth."""

import json
from dataclasses import dataclass, field

from provenance_plugin.formats.answer import entry_ranges


@dataclass
class Verdict:
    faults: list = field(default_factory=list)  # (kind, explanation)
    excused: int = 0  # records that are missing because a step broke the ownership assumption
    broken: set = field(default_factory=set)  # the clauses that those steps broke
    named: int = 0
    true: int = 0
    is_rightly_refused: bool = False  # the cell has no value

    def fail(self, kind, explanation):
        self.faults.append((kind, explanation))


def addresses(entries):
    return {
        (entry["topic"], entry["partition"], offset)
        for entry in entries
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }


class Check:
    def __init__(self, oracle, answer, rules):
        self.oracle, self.answer, self.rules = oracle, answer, rules
        self.world, self.cluster = oracle.world, oracle.world.cluster
        self.is_complete = answer["status"] == "complete"
        self.assumed = {
            (each["kind"], each.get("app"), each.get("system"))
            for each in answer.get("assumptions", ())
        }
        self.assumes_ownership = any(kind == "ownership" for kind, _, _ in self.assumed)

    def why(self, target):
        """The target is a record, a cell's value, or None for a cell that has none."""
        verdict = self._new_verdict()
        if not self.is_complete:
            return verdict
        named, truth = addresses(self.answer["sources"]), self.oracle.sources(target, self.rules)
        verdict.named, verdict.true = len(named), len(truth)
        for source in truth:
            if source.address not in named:
                self._missing(verdict, "missing", source, source, target)
            elif source.is_gone and self.cluster.at(source.address):
                verdict.fail("reused address", f"{source} is a cause, and another has its address")
        if self.answer["exact"] and (extra := named - {source.address for source in truth}):
            verdict.fail("not exact", f"{sorted(extra)} are no causes")
        for call in self.world.calls if target else ():
            if call.operation == "read" and not self._is_listed(call):
                self._missing(verdict, "missing call", call[1:], call.fact, target)
        return verdict

    def why_cell(self, cell):
        """While workers run, it may be about any value that the cell has had since `as_of`."""
        as_of = float("inf") if self.world.is_settled else self.answer.get("as_of") or 0
        values = self.oracle.values_since(cell, as_of)
        verdicts = [self.why(value) for value in values]
        if None in values and self.answer["status"] == "not_found":
            return Verdict(is_rightly_refused=True)
        return min(verdicts, key=lambda verdict: (bool(verdict.faults), verdict.excused))

    def impact(self, source):
        answer, verdict = self.answer, self._new_verdict()
        if answer["status"] not in ("complete", "partial"):
            return verdict
        named, doubtful = addresses(answer["derived"]), addresses(answer.get("doubtful", ()))
        truth = self.oracle.derived(source, self.rules)
        self._doubtful(verdict, named, doubtful)
        self._extra(verdict, source, named, doubtful)
        if self.world.is_settled and answer["pending"]:
            verdict.fail("pending at the end", str(answer["pending"]))
        if answer.get("settled") and answer["pending"]:
            verdict.fail("settled", "something is pending")
        if self.is_complete:
            present = [record for record in truth if not record.is_gone]
            verdict.named, verdict.true = len(named), len(present)
            for record in present:
                if record.address not in named:
                    self._missing(verdict, "missing", record, source, record, self._is_late)
            self._state(verdict, source)
            self._writes(verdict, source)
        return verdict

    def _new_verdict(self):
        answer, verdict = self.answer, Verdict()
        if self.is_complete and not answer["exact"] and answer.get("widened_by") == []:
            verdict.fail("no widened_by", "it is complete and not exact, and does not say why")
        if answer["exact"] and (answer.get("doubtful") or not self.is_complete):
            verdict.fail("not exact", "it says exact, and is in doubt or not complete")
        if self.is_complete and answer["gaps"]:
            verdict.fail("status", "it is complete, and has gaps")
        return verdict

    def _doubtful(self, verdict, named, doubtful):
        if stray := doubtful - named:
            verdict.fail("doubtful outside derived", str(sorted(stray)))
        for address in sorted(doubtful):
            record = self.cluster.at(address)
            if record and not self.oracle.may_be_doubted(record):
                maker = self.oracle.describe([record])
                verdict.fail("needless doubt", f"no lost step is behind {record}:\n{maker}")

    def _extra(self, verdict, source, named, doubtful):
        answer = self.answer
        # A rule that meets a gap may fall back on what was observed.
        truth = self.oracle.derived(source, self.rules and self.is_complete)
        true_now = {record.address for record in truth if not record.is_gone}
        true_once = {record.address for record in truth if record.is_gone}
        widened = answer.get("widened_by")
        is_narrow = widened is not None and all(cause["kind"] == "crash" for cause in widened)
        for address in sorted(named - doubtful - true_now):
            record = self.cluster.at(address)
            if address in true_once:
                # A widened answer may have reached the new record in its own right.
                is_explained = widened and not is_narrow and record and record.step
                if record and self.is_complete and not is_explained:
                    verdict.fail("reused address", f"{record} is not the record that was derived")
            elif answer["exact"] or is_narrow:
                maker = self.oracle.describe([record]) if record else "      no record is there"
                kind = "not exact" if answer["exact"] else "false and not doubtful"
                verdict.fail(kind, f"{address} is not derived:\n{maker}")

    def _state(self, verdict, source):
        answer, live = self.answer, self.oracle.live_cells(source, self.rules)
        if "cells" in answer:
            listed = {
                (cell["app"], cell["table"], json.dumps(cell["key"]).encode())
                for cell in answer["cells"]
                if cell["live"]
            }
            for cell, value in live.items():
                # A key of null stands for any that lost steps may have written.
                if cell not in listed and (*cell[:2], b"null") not in listed:
                    self._missing(verdict, "live cell", cell, source, value, self._is_late_value)
        if answer.get("settled"):
            if any(cell["live"] for cell in answer.get("cells", ())):
                verdict.fail("settled", "it lists a live cell")
            for value in [*live.values(), *self.oracle.live_variables(source, self.rules)]:
                self._missing(verdict, "settled", value, source, value, self._is_late_value)

    def _writes(self, verdict, source):
        writes = [call for call in self.world.calls if call.operation == "write"]
        true = [call for call in writes if call.fact.taint(self.rules) & source.bit]
        for call in (call for call in true if not self._is_listed(call)):
            self._missing(verdict, "missing call", call[1:], source, call.fact, self._is_late_value)
        if self.answer["exact"] and self.world.is_settled:
            # A worker can die between journaling a write and making it.
            made = {(call.fact.step.pe, call.target) for call in true}
            is_cut = any(not (w.is_alive or w.is_closed) for w in self.world.workers)
            for entry in () if is_cut else self.answer["external"]:
                if (entry["agent"], entry["target"]) not in made:
                    verdict.fail("not exact", f"{entry} is no effect")
        for value in self.oracle.stored(source, self.rules) if self.answer.get("settled") else ():
            self._missing(verdict, "settled", value, source, value, self._is_late_value)

    def _is_listed(self, call):
        return any(
            (entry["system"], entry["operation"], entry["target"]) == call[1:]
            and entry["agent"] in (call.fact.step.pe, "(unknown)")
            for entry in self.answer["external"]
        )

    def _broke_assumption(self, fact, kind):
        """`no_reset` excuses only state, and never a record that is missing."""
        oracle, is_state = self.oracle, kind in ("live cell", "settled")
        is_reset = is_state and any(each == "no_reset" for each, _, _ in self.assumed)
        if (self.assumes_ownership or is_reset) and oracle.broke_ownership(fact):
            return True
        return not self.assumed.isdisjoint(oracle.broken_by_calls(fact))

    def _missing(self, verdict, kind, what, source, target, is_late=lambda fact: False):
        """It is excused only if every path from the source to the target is."""
        oracle = self.oracle
        path = oracle.path(source, target, self.rules, is_late)
        if path and self.assumed:
            verdict.broken.update(*(f.step.broke for f in path if oracle.broke_ownership(f)))
            path = oracle.path(
                source, target, self.rules, lambda f: is_late(f) or self._broke_assumption(f, kind)
            )
            verdict.excused += not path
        if path:
            verdict.fail(kind, f"{what}, by this path:\n{oracle.describe(path)}")

    def _is_late(self, fact):
        if self.world.is_settled or not fact.step:
            return False
        if fact.record and max(fact.true_ms, fact.clock_ms) >= self.answer["as_of"]:
            return True
        return any(_is_named(entry, fact) for entry in self.answer["pending"])

    def _is_late_value(self, fact):
        is_recent = max(fact.true_ms, fact.clock_ms) >= self.answer["as_of"]
        return (is_recent and not self.world.is_settled) or self._is_late(fact)


def _is_named(entry, fact):
    """Whether an entry of `pending` is about the step that made this fact, or about its send."""
    step = fact.step
    if entry.get("app") != step.worker.app.name or entry.get("pe", "") not in ("", step.pe):
        return False
    if "topic" not in entry:
        return bool(entry.get("pe"))
    about = fact if entry.get("state") == "sending" else step.trigger
    record = about and about.record
    return bool(
        record
        and record.topic == entry["topic"]
        and entry.get("partition", record.partition) == record.partition
    )
