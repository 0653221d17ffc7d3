"""What deploys add to the index, when each recovers a large table. No broker is involved."""

import time
from contextlib import closing

import numpy as np

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats.ops import Shard
from provenance_plugin.formats.stamp import Stamp
from provenance_plugin.index.index import Index
from provenance_plugin.service.index_store import IndexStore
from tests.support.memory import MemoryRecords, encoded

_WORKERS, _PARTITIONS, _DEPLOYS, _CHANGED = 4, 16, 4, 0.01


def measure(folder, size):
    for store in ("RocksDB", "memory"):
        with closing(IndexStore(folder / f"{store}-{size}")) as files:
            index, added, spent = Index(files), [], 0.0
            for journal in _deploys(size, is_memory=store == "memory"):
                before, started = sum(index.sizes.values()), time.process_time()
                assert not index.add(journal)
                index.commit()
                spent += time.process_time() - started
                added.append((sum(index.sizes.values()) - before) / size)
        yield f"Bytes for each value, {store}: the first recovery", f"{added[0]:.1f}"
        yield "The same for later ones, at most", f"{max(added[1:]):.1f}"
        yield "Ingest, values for each CPU-second", f"{_DEPLOYS * size / spent:,.0f}"


def _deploys(size, *, is_memory):
    """Their journals. Each worker gets other partitions, and reads them by turns as in Faust."""
    chance, records = np.random.default_rng(1), MemoryRecords()
    partitions, written = chance.integers(_PARTITIONS, size=size), chance.permutation(size)
    for deploy in range(_DEPLOYS):
        sealed = []
        for worker, own in enumerate(chance.permutation(_PARTITIONS).reshape(_WORKERS, -1)):
            recorder = Recorder(
                100 + deploy * _WORKERS + worker, "app", sealed.append, list, time.time
            )
            logs = [
                keys[np.argsort(written[keys])]
                for keys in (np.flatnonzero(partitions == p) for p in own)
            ]
            turns = np.concatenate([np.arange(len(log)) for log in logs])
            keys = np.concatenate(logs)[np.argsort(turns, kind="stable")]
            shards = {
                p: recorder.shard(Shard("users", -1 if is_memory else p)) for p in own.tolist()
            }
            for key, p, at in np.stack([keys, partitions[keys], written[keys]], axis=1).tolist():
                origin = Stamp(2**43 + p % _WORKERS + at // size * _WORKERS, 4 * at, None, False)
                recorder.apply(shards[p], b'"user-%d"' % key, origin, record=("log", p, at))
            recorder.seal(closed=True)
        yield [records.append("journal", 0, value=encoded(batch)) for batch in sealed]
        changed = chance.choice(size, int(size * _CHANGED), replace=False)
        written[changed] = (deploy + 1) * size + np.arange(len(changed))
