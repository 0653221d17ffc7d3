"""Shared values and directories change where rows are kept, and never what is read."""

import gc
import random
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats.ops import Shard
from provenance_plugin.formats.stamp import Stamp
from provenance_plugin.index import pages
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.index import Index
from provenance_plugin.index.rows import NEVER, distinct
from tests.index.small import supporting_parts
from tests.index.test_series import counter_history
from tests.simulator.history import History
from tests.support.memory import MemoryRecords, MemoryStore, addresses, ask, encoded


def everything(reader, chance):
    """What a reader gives for some lookups of each kind."""
    yield "horizon", reader.horizon_ms
    for number, run in sorted(reader.runs.items()):
        low, high = sorted(chance.randint(run.floor, run.next_seq) for _ in range(2))
        yield "floor", (number, run.floor, reader.time_ms(run, low), reader.after_ms(run, high))
        yield "steps", listed(reader.operations_between(run, low, high).cells)
        yield "copies", sorted(listed(reader.copies_between(number, 0, NEVER)))
        for shard in run.shards:
            rows = reader.accesses(run, shard, None, run.floor, NEVER)
            yield "accesses", listed(rows)
            yield "keys", [reader.key_of(run, *each) for each in rows.tuples("seq", "cell")]
            cells = distinct(rows.cell[chance.randrange(3) :: 5])
            yield "some", listed(reader.accesses(run, shard, cells, low, high))
            yield "last", listed(reader.last_write(run, shard, cells, low, high))
    for log in range(len(reader.catalog.logs.names)):
        yield "ranges", (reader.taken_range(log), reader.sent_range(log))
        yield "takers", listed(reader.takers_between(log, 0, NEVER))
        yield "unexplained", sorted(listed(reader.unexplained_copies(log, 0)))
    for app, runs in sorted(reader.runs_by_app.items()):
        marks, time_ms = reader.watermarks(app), chance.choice(sorted(r.appended_ms for r in runs))
        found = marks.before_time(time_ms), marks.after_time(time_ms)
        yield "watermarks", [each and each.number for each in found]


def listed(rows):
    return list(rows.tuples(*sorted(rows.columns)))


def test_an_index_with_supporting_parts_reads_as_one_without():
    seen = Counter()
    for seed in range(18):
        cluster, chance = History(seed).played().cluster, random.Random(seed)
        records = [record for record, _ in cluster.journal]
        store, plain = MemoryStore(), Index(MemoryStore())
        index, ends = Index(store), {}
        for first in range(0, len(records), size := len(records) // 12 + 1):
            starts = ends if chance.random() < 0.6 else {}
            ends = ends | {
                r.partition: r.offset for r in records[max(0, first - 4 * size) :][:size]
            }
            for each in (plain, index):
                with nullcontext() if each is plain else supporting_parts(listed=60):
                    each.add(records[first : first + size])
                    each.expire(starts)
            index = Index(store) if chance.random() < 0.2 else index
            got, expected = (everything(i.reader, random.Random(first)) for i in (index, plain))
            for one, other in zip(got, expected, strict=True):
                assert one == other, seed
            contents = index.reader._contents
            seen["outdated"] += len(contents.outdated)
            for part in contents.supports.values():
                seen["directory" if part.lists else ("values", "pruned")[part.id != part.rank]] += 1
    assert min(seen[name] for name in ("directory", "outdated", "values", "pruned")) > 10, seen


class Deploys:
    """Each run recovers a table from its changelog, which has lost what was replaced."""

    def __init__(self, size, is_stamped):
        self.store, self._records, self._is_stamped = MemoryStore(), MemoryRecords(), is_stamped
        self.index, self.runs, self.ends = Index(self.store), [], []
        self.changelog = {b"user-%d" % n: n for n in range(size)}
        self._offset = size

    def write(self, keys):
        for key in keys:
            del self.changelog[key]
            self.changelog[key], self._offset = self._offset, self._offset + 1

    def deploy(self):
        """Gives the bytes that it added to the index."""
        sealed, before = [], sum(self.index.sizes.values())
        recorder = Recorder(len(self.runs) + 100, "app", sealed.append, list, lambda: 1.0)
        shard = recorder.shard(Shard("users", 0))
        for key, offset in self.changelog.items():
            origin = Stamp(7, 4 * offset, None, False) if self._is_stamped else None
            recorder.apply(shard, key, origin, record=("changelog", 0, offset))
        recorder.seal(closed=True)
        journal = [self._records.append("journal", 0, value=encoded(batch)) for batch in sealed]
        assert not self.index.add(journal)
        self.index.commit()
        self.runs.append((recorder.run, dict(self.changelog)))
        self.ends.append(journal[-1].offset + 1)
        return sum(self.index.sizes.values()) - before

    def check(self):
        reader = self.index.reader
        for number, recovered in self.runs:
            if run := reader.runs.get(number):
                keys = list(recovered)
                rows = reader.accesses(run, 0, None, 0, NEVER).sorted_by("seq")
                assert rows.cell.tolist() == cell_ids(keys)[:, 0].tolist()
                assert [reader.key_of(run, *each) for each in rows[::97].tuples("seq", "cell")] == (
                    keys[::97]
                )
                if self._is_stamped:
                    assert rows.offset.tolist() == [4 * offset for offset in recovered.values()]

    def stored_keys(self):
        gc.collect()
        self.index.free()
        found = (data for name, data in self.store.items(b"q") if name[9:-4] == b"keys")
        return {key for data in found for key in pages.decode("keys", data).keys}


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_later_recovery_adds_little_more_than_what_has_changed(is_stamped):
    app, chance = Deploys(20_000, is_stamped), random.Random(1)
    whole = app.deploy()
    for _ in range(3):
        app.write(chance.sample(sorted(app.changelog), 200))
        assert app.deploy() < whole / 20
    app.check()


def test_a_shared_key_goes_with_the_last_recovery_that_had_it():
    app = Deploys(5000, is_stamped=True)
    for key in (b"user-1", b"user-2", b"user-3"):
        whole = app.deploy()
        del app.changelog[key]
    for end, (_, kept) in zip(app.ends, [*app.runs[1:], (0, {})], strict=True):
        app.index.expire({0: end})
        app.check()
        assert app.stored_keys() == set(kept)
    assert {name[:1] for name in app.store} == {b"v", b"j", b"n", b"a"}
    assert app.deploy() > 20 * whole
    app.check()


def test_the_space_of_shared_values_is_freed_only_by_the_last_part_that_needs_them():
    app = Deploys(5000, is_stamped=True)
    whole, little = app.deploy(), app.deploy()
    first, second = app.index.sizes.values()
    assert (first <= little, first + second) == (True, whole + little)


def test_directories_bound_the_pieces_in_memory_and_expire_with_their_parts(monkeypatch):
    for module in ("sorting", "directories"):
        monkeypatch.setattr(f"provenance_plugin.index.{module}.PAGE_ROWS", 16)
    chance = random.Random(1)
    keys = [b"%d" % chance.randrange(40) for _ in range(600)]
    records, store = counter_history(keys, chance), MemoryStore()
    index, journal = Index(store), records.logs["journal", 0]
    with supporting_parts(listed=200):
        for record in journal:
            index.add([record])
            index.commit()
            assert sum(own.shape[1] for own in index.reader._contents.pieces.values()) < 200
    index = Index(store)
    assert len(index.reader._contents.supports) > 3
    for offset in chance.sample(range(600), 20):
        same = [n for n, key in enumerate(keys) if key == keys[offset]]
        why = ask(index.reader, records, 0, "why", ("out", 0, offset))
        impact = ask(index.reader, records, 0, "impact", ("in", 0, offset))
        assert addresses(why) == {("in", 0, n) for n in same if n <= offset}
        assert addresses(impact) == {("out", 0, n) for n in same if n >= offset}

    firsts = index.reader.batches_of(index.reader.runs[7], np.arange(2400)).unique("first").first
    for start in range(7, len(firsts), 7):
        index.expire({0: start})
        assert index.reader.runs[7].floor == firsts[start]
        assert index.reader.taken_range(0) == range(firsts[start] // 4, 600)
    index.expire({0: len(journal)})
    gc.collect()
    index.free()
    assert {name[:1] for name in store} == {b"v", b"j", b"n", b"c"}
