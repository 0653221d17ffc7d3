"""The index's series and their columns."""

import numpy as np

from provenance_plugin.formats.keys import key_digest
from provenance_plugin.index.rows import Ints

# `end` and `outcome` are the seq and the code of the call's RETURN. The times are the journal's:
# before it began, and after it ended. `end` and `until_ms` are NEVER if it ended in a later batch.
_CALLS = (
    *("cell", "seq", "run", "step", "port", "code", "endpoint"),
    *("end", "outcome", "after_ms", "until_ms"),
)

# The first column is the key. `port` is that of the step's trigger, or -1 if the step began in
# an earlier batch. `a` and `b` are as in formats/ops.py, with the index's numbers for names.
COLUMNS = {
    # Of a run:
    "steps": ("step", "seq", "code", "port", "a", "b"),
    "keys": ("cell", "seq"),  # and the key itself. `seq` is where the run's rows in the part begin
    "acks": ("seq", "offset", "log"),
    "applied": ("origin", "seq", "run", "shard", "cell"),  # its writes, as other stores got them
    "unstamped_writes": ("seq", "offset", "log"),  # the acks of its changelog records with no stamp
    "batches": ("first", "position", "time_ms", "appended_ms"),
    "beginnings": ("first", "opened_ms", "after_ms"),  # times before each batch's operations
    "raised": ("step", "error"),
    "returns": ("first", "seq", "count", "code", "until_ms"),  # of calls from earlier batches
    # Of a run and a shard. The trigger's offset is inline, so a counter's history is one slice.
    # For an APPLY, `step` and `offset` are the origin's run and seq. For one with no stamp
    # they are 0 and the record's offset, and `port` is its log.
    "cells": ("cell", "seq", "step", "code", "port", "offset", "check"),
    "shared_copies": ("value", "seq", "code"),  # the APPLYs of large recoveries (recoveries.py)
    "scans": ("seq", "step", "port", "size"),
    # Of a log:
    "inputs": ("offset", "seq", "run", "step", "port"),
    "outputs": ("offset", "seq", "run"),
    "unstamped_copies": ("offset", "seq", "run", "shard", "cell"),  # APPLYs of its records
    # Of a run and a log: its inputs in the order in which it took them.
    "taken": ("seq", "offset", "step", "port", "code"),
    # Of a system that is a store:
    "call_reads": _CALLS,
    "call_writes": _CALLS,
    # Of an app, numbered in the order of the journal's append times.
    "watermarks": ("number", "log", "first", "second", "epoch", "run", "after_ms", "until_ms"),
    # Of a directory:
    "pieces": ("least", "greatest", "low", "high", "page", "start", "stop", "part", "rank"),
}


OF_A_RUN = frozenset(
    (
        "steps",
        "keys",
        "acks",
        "unstamped_writes",
        "batches",
        "beginnings",
        "raised",
        "returns",
        "cells",
        "scans",
        "taken",
    )
)
# These hold the catalog's numbers. So does `a`, for the operations that name something.
NAMED = frozenset(("port", "log", "shard", "endpoint", "error"))

SeriesName = tuple[str, int, int]  # the kind, and two numbers that say whose it is


def cell_ids(keys: list[bytes]) -> Ints:
    """A row for each key: its cell, and the check that would expose a collision."""
    return np.frombuffer(b"".join(map(key_digest, keys)), "<i8").reshape(-1, 2)
