"""All that a forward trace has found a record to have reached: records, sends and state."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from provenance_plugin.index.ownership import LAST_ORDER
from provenance_plugin.index.rows import Ints, Rows
from provenance_plugin.index.runs import Order, TopicPartition

LossName = tuple[int, int]  # a run, and where a hole of it ends
Partitions = frozenset[TopicPartition]


@dataclass
class AffectedState:
    """One table of an app, or its variables, or the history that a rule selects from."""

    partitions: set[TopicPartition] = field(default_factory=set)  # whose steps wrote to it
    since: Order = LAST_ORDER
    writes: dict[int, list[Ints]] = field(default_factory=dict)  # seqs by run
    users: set[int] = field(default_factory=set)  # runs whose steps wrote or read such a value
    # By run: the last seq at which it wrote over such a value.
    replaced: dict[int, int] = field(default_factory=dict)
    # By run and the store's partition, or -1 if memory hides that: the last seq at which the
    # changelog replaced such a value there, and at which the run left one behind.
    copied_over: dict[tuple[int, int], int] = field(default_factory=dict)
    left: dict[tuple[int, int], int] = field(default_factory=dict)
    # The holes that began with such a value in the run's store, with the shard that held it.
    holes: set[tuple[LossName, int]] = field(default_factory=set)
    # The tails that began with one in memory, as a copy that no step had used, with the
    # partitions whose steps may have written it.
    copied: set[tuple[LossName, Partitions]] = field(default_factory=set)
    # Append times, between which what lost steps wrote may have been the latest in the changelog.
    lost: set[tuple[int, int]] = field(default_factory=set)


class StoredValue(NamedTuple):
    """Append times of the journal, between which a store outside the app held affected values."""

    after_ms: int
    until_ms: int


@dataclass
class Affected:
    is_doubting: bool = False  # what is found from now on is doubtful
    is_selectable: bool = False  # a rule of a running worker can still select an affected record
    is_in_unseen_variable: bool = False  # lost steps of a worker that may be running left it in one
    records: dict[int, Ints] = field(default_factory=dict)  # by log, within the depth asked for
    sends: dict[int, list[Rows]] = field(default_factory=lambda: defaultdict(list))  # by run
    # By app and table.
    states: dict[tuple[str, str], AffectedState] = field(
        default_factory=lambda: defaultdict(AffectedState)
    )
    stored: dict[tuple[str, str], StoredValue] = field(default_factory=dict)  # by system and family
    # By app: the PEs that read such a value. The empty name stands for any.
    store_readers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Holes that cut a step short, or that began with a value waiting in memory: with their PE.
    interrupted: set[tuple[LossName, str]] = field(default_factory=set)
    # By run and shard. Columns: cell, seq, doubtful, and port, which is -1 for a lost step's.
    written: dict[tuple[int, int], list[Rows]] = field(default_factory=lambda: defaultdict(list))
    # The apps and tables in which lost steps may have left such a value, under any key.
    unnamed: set[tuple[str, str]] = field(default_factory=set)
    # The apps and tables that it reached, but whose every reader's outputs a rule decides.
    ruled: set[tuple[str, str]] = field(default_factory=set)
    # By run and shard: the cells that it left with such a value. None stands for any.
    live: dict[tuple[int, int], list[Ints | None]] = field(
        default_factory=lambda: defaultdict(list)
    )
