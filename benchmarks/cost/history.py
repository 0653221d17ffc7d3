"""How fast a long history is indexed and answered. It is written by the journal's own encoder."""

import asyncio
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.cost import machine
from provenance_plugin import Client
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.answer import entry_ranges
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Table, Topology
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from tests.support.cluster import Message
from tests.support.rig import Rig

_BATCH = 2000  # steps
_HOT, _RARE = 0, 1
_RARE_EVERY = 5000


def _keys(steps):
    """A tenth are one hot key, 200 in the last million are a rare one, and 1,000 share the rest."""
    keys = np.random.default_rng(1).integers(2, 1002, steps)
    keys[::10] = _HOT
    keys[steps - 200 * _RARE_EVERY + 1 :: _RARE_EVERY] = _RARE
    return keys


def _batches(keys, source, out, topic_ids):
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


async def _topic_ids(broker, names):
    async with Cluster(Connection.to(broker)) as cluster:
        return {name: topic.id for name, topic in (await cluster.topics(names)).items()}


def _offsets(answer):
    entries = answer["derived" if "derived" in answer else "sources"]
    return [
        n
        for entry in entries
        for first, last in entry_ranges(entry)
        for n in range(first, last + 1)
    ]


def _timed(call, times):
    took = []
    for _ in range(times):
        started = time.perf_counter()
        answer = call()
        took.append((time.perf_counter() - started) * 1000)
    return answer, took


def measure(broker, folder, steps):
    keys = _keys(steps)
    rare, hot = (np.flatnonzero(keys == key).tolist() for key in (_RARE, _HOT))
    with Rig(broker, folder) as rig:
        source, out, topic = rig.topics("in", "out", "journal")
        rig.kafka.produce(
            topic, _batches(keys, source, out, asyncio.run(_topic_ids(broker, [source, out])))
        )
        started = time.monotonic()
        agent = rig.serve(wait=False)
        machine.pin(agent.child.pid, *machine.CORES)
        agent.child.wait_for("Indexed the journal", 1200)
        results = {"ingest_rate": steps / (time.monotonic() - started)}
        agent.wait_ready()
        with Client(broker, prefix=rig.name) as client:
            small = {
                "why": lambda: client.why(f"{out}:0:{rare[-1]}"),
                "impact": lambda: client.impact(f"{source}:0:{rare[0]}"),
            }
            for kind, call in small.items():
                answer, took = _timed(call, 310)
                assert (answer["exact"], _offsets(answer)) == (True, rare)
                results[f"{kind}_p50_ms"], results[f"{kind}_p99_ms"] = np.percentile(
                    took[10:], [50, 99]
                )
            results["memory_mb"] = machine.resident_mb(agent.child.pid)
            answer, took = _timed(lambda: client.why(f"{out}:0:{hot[-1]}", packed=True), 5)
            assert (answer["exact"], _offsets(answer)) == (True, hot)
            results |= {"large_sources": len(hot), "large_ms": statistics.median(took)}
        command = [Path(sys.executable).with_name("faust-provenance"), "why", f"{out}:0:{rare[-1]}"]
        command += ["--broker", broker, "--prefix", rig.name]
        _, took = _timed(lambda: subprocess.run(command, check=True, capture_output=True), 7)
        index_bytes = sum(
            file.stat().st_size for file in (agent.folder / "data" / "index").iterdir()
        )
        return results | {"command_ms": statistics.median(took), "index_bytes": index_bytes / steps}
