"""Replay without its I/O: the snapshot format, and which steps must run to make a record again.

A *unit* is the PEs that share state. A worker snapshots a unit between steps, and journals each
send's checksum. To make a record again, its unit is restored and fed the journaled steps, whose
discarded inputs are made again in the same way. A record counts only if its checksum matches, so
a replay that goes astray, for whatever reason, ends as a gap and never as a wrong value.
"""
