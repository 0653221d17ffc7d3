"""The journal's vocabulary.

A run is a sequence of operations, numbered densely by `seq`. Each is four integers:

    code    step         a       b
    BEGIN   its own seq  port    the trigger's offset, or -1
    INPUT   step         port    the offset of a further input: a batch's member, a reply
    CELL    step         shard   key
    SCAN    step         shard   the number of keys, -1 if that is costly to know, or RESCAN
    SEND    step         port    a checksum of the record or 0, + (element + 1) << 32
    APPLY   origin run   shard   key; a changelog record reached the local store
    ORIGIN  origin run   0       the seq of the write behind the APPLY just before it
    ORIGIN  0            port    with ADDRESSED: the offset of its record, which had no stamp
    MARK    step         label   a value that replay needs, or a read that found none
    CALL    step        endpoint a target: each that a call reads, and then each that it writes
    RETURN  step         count   the seq of the first of the call's `count` operations

A send or a write depends on what its step took in before it: inputs, scans, and reads that FEED.
The higher bits of its code say which of those reads it does not use (flow.py).
A send's element is the one of its trigger that the agent was on, or -1 for the whole record.
"""

from typing import NamedTuple

BEGIN, INPUT, CELL, SCAN, SEND, APPLY, ORIGIN, MARK = range(8)
CALL, RETURN = 1 << 14, 1 << 14 | 1  # version 3's, in a bit that no earlier flag uses
KIND = 0b111 | CALL

STAMPED = 1 << 3  # the input bore a stamp
SEES = 1 << 4  # depends on the cell's previous write
FEEDS = 1 << 5  # what it saw is a cause of the rest of the step
WRITES = 1 << 6
LATE = 1 << 7  # the value can be changed in place, so it depends on all of the step
LOOSE = 1 << 8  # a container: its history may hold more than the causes
BLANK = 1 << 9  # the value has no causes
GONE = 1 << 10  # the cell has no value
SOLE = 1 << 11  # the step had taken in nothing but its trigger
MAYBE = 1 << 12  # the cell may have had no value
ADDRESSED = 1 << 13  # the write is whichever one the journal has that address for

READ = CELL | SEES | FEEDS
WRITE = CELL | WRITES
UPDATE = CELL | SEES | WRITES
BORROW = READ | WRITES | LATE | LOOSE
REREAD = READ | LOOSE | MAYBE  # of a value that the step held while other steps ran
RESET = WRITE | BLANK
DELETE = RESET | GONE
# A call's write SEES unless it replaces its target. A MAYBE read's request went out earlier.
# A RETURN is MAYBE if the call raised, and GONE if it read one key and found no value.
CALL_READ = CALL | FEEDS
CALL_WRITE = CALL | WRITES

# Other steps have run while this one kept a table in view, so it may have seen any value since it
# began.
RESCAN = -2

# The table whose cells stand for variables outside tables. No Faust table can have this name.
VARIABLES = "(variables)"

# A port's role. A relay passes events on for group_by or through, and a collector gathers them for
# take. A stray port stands for input that capture could not see. A record that Faust could not
# decode reaches no PE, and is journaled as a step that does nothing. A changelog port is
# where a write's record went, for one that has no stamp to name the write.
CHANGELOG = "changelog"
RELAY = "relay"
COLLECT = "collect"
UNDECODABLE = "undecodable"
ENDED = "ended"
OUTSIDE = "outside"
UNSEEN = "unseen"
STRAY = (ENDED, OUTSIDE, UNSEEN)


class Port(NamedTuple):
    """Where a step's input came from, or, with no PE, where an output went."""

    pe: str
    topic: str = ""
    partition: int = -1
    role: str = ""


class Shard(NamedTuple):
    """One local store. RocksDB has one for each partition; memory has one in all, numbered -1."""

    table: str
    partition: int = -1
