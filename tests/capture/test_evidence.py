"""The evidence that a worker journals, against what Kafka and RocksDB themselves hold."""

import json
import shutil
from itertools import pairwise

import rocksdict

from provenance_plugin.capture import watermarks
from provenance_plugin.formats.journal import Watermark
from tests.capture.journals import batches_of, events, rows
from tests.capture.masks import Sources
from tests.support.waiting import wait_until


def test_two_runs_on_rocksdb(rig):
    source, out = rig.topics("in", "out", partitions=2)
    changelog = rig.named("app-masks-changelog")
    settings = json.dumps({"store": "rocksdb://", "topic_partitions": 2})
    worker = rig.worker("tests.capture.apps.counter", env={"TEST_SETTINGS": settings})
    wait_until(lambda: events(batches_of(rig), "positions"))
    Sources(rig).send(source, 10)
    rig.kafka.read(out, 10)
    rig.kafka.read(changelog, 10)
    wait_until(lambda: rig.committed(source) == 10)
    ends = {(t, p): end for t in (source, out, changelog) for p, end in rig.kafka.ends(t).items()}

    def marked(batch):
        marks = batch.header.evidence.watermarks
        return {(m.topic, m.partition): m.first for m in marks if m.first == m.second}

    wait_until(lambda: ends in map(marked, batches_of(rig)), "a periodic watermark")
    worker.stop()
    first = batches_of(rig)
    sequences = {}
    for folder in (worker.folder / "data").glob("**/masks-*.db"):
        db = rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True))
        sequences[int(folder.stem[-1])] = db.latest_sequence_number()
        db.close()
    shutil.rmtree(worker.folder / "data")
    worker.start()
    second = wait_until(
        lambda: events(later := batches_of(rig)[len(first) :], "positions") and later
    )

    def by_partition(topic, less=0):
        return {p: end - less for (name, p), end in ends.items() if name == topic}

    assert {row.partition: row.sequence for row in rows(first, "stores")} == sequences
    assert {e["partition"]: e["sequence"] for _, e in events(first, "closed")} == sequences
    closing = first[-1].header
    assert closing.closed
    assert {c.partition: c.offset for c in closing.evidence.committed} == by_partition(source)
    assert min(row.offset for row in rows(first, "committed")) > 0  # the group began with none
    assert {row[:3]: row.offset for row in rows(first, "fetched")} == {
        (source, p, 0): last for p, last in by_partition(source, 1).items()
    }
    assert {row[:3]: row.offset for row in rows(second, "applied")} == {
        (changelog, p, closing.run): last for p, last in by_partition(changelog, 1).items()
    }
    assert rows(second, "fetched") == []

    for run, stood in ((first, dict.fromkeys(ends, 0)), (second, ends)):
        [(batch, positions)] = events(run, "positions")
        assert positions["partitions"] == [[source, p, *[stood[source, p]] * 2] for p in (0, 1)]
        assert marked(batch) == stood
        for number, batch in enumerate(run):
            evidence = batch.header.evidence
            assert evidence.after_ms in {0, *(earlier.appended_ms for earlier in run[:number])}
            assert evidence.opened_ms <= batch.header.time_ms
            assert number == 0 or evidence.opened_ms >= run[number - 1].header.time_ms
            assert evidence.leader_epochs == {}  # no partition has had a second leader
        batch, assigned = events(run, "assigned")[0]
        assert 0 < assigned["after_ms"] <= batch.header.evidence.after_ms
    taken = [b.header.evidence.watermarks for b in first if b.header.evidence.watermarks]
    assert all(one != other for one, other in pairwise(taken))


def test_runs_share_the_watermarks_as_they_share_the_inputs():
    def period(inputs, others, held):
        topics = ["in"] * inputs + ["out"] * others
        return watermarks.period([Watermark(t, "", 0, 0, 0, 0) for t in topics], {"in"}, held)

    assert (period(4, 4, 4), period(4, 4, 1), period(4, 4, 0)) == (2, 8, None)
    assert period(128, 272, 4) == 20 * 32
