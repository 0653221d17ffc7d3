"""The ground truth, which travels with values and shares nothing with the tracer.

Every record, cell value and state of a step's knowledge is a `Fact`, made from earlier facts.
Its taint is the set of records behind it, as bits. It has two: by what steps had read, and by
what they really used, which is less where an agent obeys a rule.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, slots=True)
class Step:
    worker: Any
    pe: str
    trigger: Any  # a fact, or None for a timer
    reads: list = field(default_factory=list)  # the values that it got from cells
    # Stores that it kept in view: how many values each had had by its end, or None until then.
    views: dict = field(default_factory=dict)
    folders: dict = field(default_factory=dict)  # folder: its changes before the latest read
    calls: set = field(default_factory=set)  # of system, operation, and table or key prefix
    is_zombie: bool = False  # its worker had been expelled, now or earlier
    has_state: bool = False
    batches: set = field(default_factory=set)  # the numbers of those that tell of it
    unacked: int = 0
    broke: set = field(default_factory=set)  # a to c, as guarantees.md lists ownership's failures

    def __str__(self):
        return f"{self.worker.name}/{self.pe}({self.trigger or ''})"


@dataclass(eq=False, slots=True)
class Fact:
    label: str
    step: Step | None  # None for a foreign producer's record
    read: tuple
    used: tuple
    read_taint: int
    used_taint: int
    true_ms: int
    clock_ms: int  # by its maker's clock
    buffer: tuple = ()  # of a cell that holds the last few inputs
    is_stored: bool = False  # a call left it in a store
    # The rest is for records.
    bit: int = 0
    record: Any = None
    leader_epoch: int = 0
    hops: int = 0
    is_source: bool = True  # a foreign producer sent it, or a timer that had read nothing
    is_gone: bool = False

    @property
    def address(self):
        return self.record[:3]

    def parents(self, rules):
        return self.used if rules else self.read

    def taint(self, rules):
        return self.used_taint if rules else self.read_taint

    def __str__(self):
        return self.label + (" (truncated)" if self.is_gone else "")


class Facts:
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.all, self.records, self.steps = [], [], []

    def new(self, label, step, read=(), used=None):
        used = read if used is None else used
        read_taint = used_taint = 0
        for parent in read:
            read_taint |= parent.read_taint | parent.bit
        for parent in used:
            used_taint |= parent.used_taint | parent.bit
        now = self.scheduler.now_ms
        clock = now + step.worker.skew_ms if step else now
        self.all.append(Fact(label, step, read, used, read_taint, used_taint, now, clock))
        return self.all[-1]

    def new_record(self, record, leader_epoch, sent=None):
        """Each copy that reaches a log is a record of its own, whatever its address."""
        label = "{}:{}:{}".format(*record[:3])
        fact = self.new(label, sent and sent.step, (sent,) if sent else ())
        if sent:
            fact.true_ms, fact.clock_ms, fact.hops = sent.true_ms, sent.clock_ms, sent.hops
            fact.is_source = sent.is_source
        fact.bit, fact.record, fact.leader_epoch = 1 << len(self.records), record, leader_epoch
        self.records.append(fact)
        return fact
