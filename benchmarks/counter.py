"""A long history of one worker's counter, written by the journal's own encoder."""

import time

import numpy as np

from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Table, Topology
from tests.support.cluster import Message

_BATCH = 2000  # steps


def batches(keys, source, out, topic_ids):
    """What capture journals for `counts[key] += 1; await out.send(value=counts[key])`."""
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    topology = Topology(
        "app", "w", (PE("count", "agent", (source,), (out,)),), (Table("counts", "memory"),)
    )
    for number, start in enumerate(range(0, len(keys), _BATCH)):
        offset = np.arange(start, start + _BATCH)
        names, key = np.unique(keys[offset], return_inverse=True)
        table = np.zeros((4, _BATCH, 4), np.int64)
        table[0] = ops.BEGIN, ops.UPDATE | ops.SOLE, ops.READ, ops.SEND
        table[0, is_first[offset], 1] = ops.WRITE | ops.SOLE
        table[1] = offset[:, None] * 4
        table[2, :, 3] = 1
        table[3, :, 0], table[3, :, 1], table[3, :, 2] = offset, key, key
        acks = np.stack([offset * 4 + 3, np.full(_BATCH, 2), offset])
        header = journal.Header(1, "app", number, start * 4, int(time.time() * 1000), 1)
        header.ports = {0: Port("count", source, 0), 1: Port("", out), 2: Port("", out, 0)}
        header.shards, header.topic_ids = {0: Shard("counts")}, topic_ids
        header.topology = None if number else topology.to_json()
        header.closed = start + _BATCH == len(keys)
        columns = journal.Columns(
            table.reshape(4, -1), acks, [b'"key-%d"' % name for name in names]
        )
        yield Message(journal.encode(header, journal.pack(columns, header.first)), b"00000000001")
