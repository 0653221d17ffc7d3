"""The compiled hooks journal and stamp exactly what the Python hooks do, and leak nothing."""

import itertools
import random
import time

from provenance_plugin.capture.recorder import MAX_INTS, MAX_KEYS
from provenance_plugin.formats import journal, ops, stamp
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.capture.apps.scripted"
CHANGES = ("add", "add_other", "add_overwritten", "store", "reset", "pop", "append", "window")
MISTAKES = ("unhashable", "unserialisable")
SENDS = ("send", "send_cell", "send_strict", "send_list", "send_window", "send_found")
ON_DISK = ("disk_add", "disk_copy", "disk_pop", "disk_unserialisable", "send_disk")
ACTIONS = CHANGES + MISTAKES + SENDS + ON_DISK
KEYS = ("a", "b", "", 'c"', "d\\", "\x7f", "\n", "é")
LAST = Message(["count_blocks", "", 0])
START_MS = int(time.time()) * 1000


def orders(count, seed):
    rng = random.Random(seed)
    return [
        Message(
            [rng.choice(ACTIONS), rng.choice(KEYS), rng.randrange(300, 900)],
            headers=[("trace", b"x")] * (rng.random() < 0.1),
            timestamp_ms=START_MS + rng.randrange(20_000),
        )
        for _ in range(count)
    ]


def runs_compiled(worker):
    return "Provenance capture is on, with its compiled hooks" in worker.output()


def journaled(rig):
    """Operations and acknowledgements, apart from where the batches happened to end."""
    operations, acks = [], set()
    for record in rig.kafka.read(rig.named("journal")):
        header, columns = journal.decode(record.value)
        ports = {n: str(port).replace(rig.name, "") for n, port in header.ports.items()}
        for code, step, a, b in columns.ops.T.tolist():
            if code & ops.KIND in (ops.CELL, ops.APPLY):
                operations.append((code, step if code & ops.CELL else 0, a, columns.keys[b]))
            elif code != ops.ORIGIN:
                operations.append((code, step, ports[a], b))
        acks |= {(seq, ports[port], offset) for seq, port, offset in columns.acks.T.tolist()}
    return operations, acks


def written(rig):
    def without_run(record):
        found = stamp.parse_stamp(stamp.find_stamp(record.headers, record.topic) or b"")
        others = [header for header in record.headers if header[0] != stamp.HEADER]
        return record.key, record.value, others, found and found._replace(run=0)

    tables = ("cells", "lists", "strict", "windows", "disk")
    changelogs = [f"app-{table}-changelog" for table in tables]
    records = [
        record for name in ("out", *changelogs) for record in rig.kafka.read(rig.named(name))
    ]
    return [without_run(record) for record in records]


def test_both_forms_journal_and_stamp_the_same(broker, tmp_path):
    filling = [
        Message(["many_keys", "", MAX_KEYS + 9]),
        Message(["many_reads", "a", MAX_INTS // 3]),
    ]
    inputs = [*orders(1500, seed=1), *filling, *orders(500, seed=2), LAST]
    with Rig(broker, tmp_path) as compiled, Rig(broker, tmp_path) as python:
        for rig, setting in ((compiled, "1"), (python, "0")):
            rig.topics("in", "out", "blocks")
            rig.worker(APP, env={"FAUST_PROVENANCE_COMPILED": setting}, wait=False)
        for rig in (compiled, python):
            [worker] = rig.programs
            rig.wait_for_workers("app", worker.wait_ready())
            rig.kafka.produce(rig.named("in"), inputs)
            rig.kafka.read(rig.named("blocks"), 1)
            worker.stop()
            assert runs_compiled(worker) == (rig is compiled)
            assert "capture has failed" not in worker.output()

        operations, acks = journaled(python)
        assert sum(code & ops.KIND == ops.BEGIN for code, *_ in operations) >= len(inputs)
        assert len(acks) == len(python.kafka.read(python.named("out"))) + 1
        assert journaled(compiled) == (operations, acks)
        assert written(compiled) == written(python)
        # RocksDB's cells go by Faust's own spelling of their keys, which the changelog has too.
        assert list(worker.folder.rglob("disk-0.db"))
        stored = {record.key for record in python.kafka.read(python.named("app-disk-changelog"))}
        assert len(stored) > len(KEYS)
        assert stored <= {key for *_, key in operations}


def test_the_compiled_hooks_keep_nothing_for_a_record(rig):
    source, _, blocks = rig.topics("in", "out", "blocks")
    assert runs_compiled(rig.worker(APP))
    wave, counts = orders(4000, seed=3), itertools.count(1)

    def blocks_in_use():
        wait_until(lambda: rig.committed(source) == rig.kafka.ends(source)[0], "a commit")
        rig.kafka.produce(source, [LAST])
        return rig.kafka.read(blocks, next(counts))[-1].json

    rig.kafka.produce(source, wave)
    before = min(blocks_in_use() for _ in range(3))
    rig.kafka.produce(source, wave * 2)
    # Faust's own statistics take a block for every ten records. Each hook runs for more than three.
    allowed = before + 2 * len(wave) / 4
    wait_until(lambda: blocks_in_use() < allowed, "the memory to be freed", 30)
