"""The product's own topics and records, within what a hosted cluster allows."""

import numpy as np

from provenance_plugin.capture import recorder
from provenance_plugin.formats import journal, keys, ops
from tests.clusters.hosted import REQUEST_BYTES
from tests.support.waiting import wait_until

TOO_LONG = {"FAUST_PROVENANCE_RETENTION_HOURS": "1000"}
REASON = "This plan keeps records for 30 days at most"


def test_the_service_shows_the_refusal_that_it_cannot_do_without(rig, tmp_path):
    result = rig.cli("serve", "--data-dir", tmp_path, env=TOO_LONG)
    assert result.status == 1 and f"{rig.named('journal')}: {REASON}" in result.err


def test_a_worker_shows_why_it_has_no_journal(rig, tmp_path):
    rig.topics("source", "results", "free", "held", "shared", "fed", "unlisted")
    worker = rig.worker("tests.replay.apps.guarded", env={**TOO_LONG, "GATE": str(tmp_path)})
    rig.kafka.produce(rig.named("source"), [1])
    for topic in map(rig.named, ("journal", "snapshots")):
        wait_until(lambda t=topic: f"{t}: {REASON}" in worker.output(), "the broker's reason")
    worker.stop()


def test_the_fullest_batch_of_the_journal_fits_in_a_request():
    rng, rows = np.random.default_rng(0), recorder.MAX_INTS // 4
    first = 2**40
    sends = [np.full(rows, ops.SEND), first - rng.integers(2**24, size=rows)]
    sends += [rng.integers(2**16, size=rows), rng.integers(2**62, size=rows)]
    acks = [first - rng.integers(2**24, size=rows), *rng.integers(2**16, size=(1, rows))]
    acks += [rng.integers(2**40, size=rows)]
    longest = [keys.bounded(rng.bytes(5000)) for _ in range(recorder.MAX_KEYS)]
    packed = journal.pack(journal.Columns(np.stack(sends), np.stack(acks), longest), first)
    assert len(packed) < REQUEST_BYTES - 150_000  # which leaves room for the header
