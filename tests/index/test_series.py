import gc
import random

import numpy as np

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import ops
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Topology
from provenance_plugin.index.index import Index
from provenance_plugin.index.rows import Seen
from tests.support.memory import MemoryRecords, MemoryStore, addresses, ask, encoded

TOPOLOGY = Topology("app", "w", (PE("count", "agent", ("in",), ("out",)),), topics=("in",))


def counter_history(keys, rng):
    """A keyed counter's journal, in batches of every size."""
    records, sealed, seen = MemoryRecords(), [], set()
    recorder = Recorder(7, "app", sealed.append, list, lambda: 1.0)
    port, shard = recorder.port(Port("count", "in", 0)), recorder.shard(Shard("counts"))
    for offset, key in enumerate(keys):
        records.append("in", 0)
        records.append("out", 0)
        step = recorder.begin(port, offset)
        recorder.access(step, ops.UPDATE if key in seen else ops.WRITE, shard, key)
        seen.add(key)
        recorder.access(step, ops.READ, shard, key)
        recorder.ack(recorder.stamped_send(step, "out")[0], "out", 0, offset)
        if rng.random() < (0.2 if offset < 600 else 0.001):
            recorder.seal()
    recorder.seal(closed=True)
    for batch in sealed:
        records.append("journal", 0, value=encoded(batch, TOPOLOGY))
    return records


def test_long_histories_survive_paging_merging_and_expiry(monkeypatch):
    monkeypatch.setattr("provenance_plugin.index.index.PART_ROWS", 50_000)
    rng = random.Random(1)
    keys = [rng.choice((b"hot", b"hot", b"%d" % rng.randrange(3000))) for _ in range(40_000)]
    records, store = counter_history(keys, rng), MemoryStore()
    index, journal = Index(store), records.logs["journal", 0]
    index.add(journal[:100])
    index.commit()
    early = index.reader
    for record in journal[100:]:
        index.add([record])
    assert len(index.parts) > 3

    for offset in (0, 39_999, *rng.sample(range(40_000), 10)):
        same = [n for n, key in enumerate(keys) if key == keys[offset]]
        why = ask(index.reader, records, 0, "why", ("out", 0, offset), packed=True)
        impact = ask(index.reader, records, 0, "impact", ("in", 0, offset))
        assert (why["exact"], impact["exact"]) == (True, True)
        assert addresses(why) == {("in", 0, n) for n in same if n <= offset}
        assert addresses(impact) == {("out", 0, n) for n in same if n >= offset}

    # A reader that a slow query still holds keeps its pages, though they have expired.
    index.expire({0: len(journal)})
    index.free()
    index.reader._contents.pages._cache._entries.clear()
    assert ask(early, records, 0, "why", ("out", 0, 200))["exact"]
    del early
    gc.collect()
    index.free()
    assert {key[:1] for key in store} == {b"v", b"j", b"n", b"c"}


def test_a_part_holds_no_more_than_an_hour_so_that_its_keys_expire_in_time():
    journal = counter_history([b"%d" % n for n in range(100)], random.Random(1)).logs["journal", 0]
    hours = [0, 0, 5, 4, 5, *[90] * (len(journal) - 5)]
    index = Index(MemoryStore())
    index.add(r._replace(timestamp_ms=h * 3_600_000) for r, h in zip(journal, hours, strict=True))
    assert [part.ends for part in index.parts] == [{0: 2}, {0: 5}]


def test_seen_agrees_with_a_set():
    rng, seen, truth = np.random.default_rng(1), Seen(), set()
    for _ in range(200):
        values = rng.integers(2000, size=rng.integers(30))
        assert seen.add(values).tolist() == [value not in truth for value in values.tolist()]
        truth.update(values.tolist())
