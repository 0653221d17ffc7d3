"""Simulated histories whose journals go through an archive in a folder."""

import random
from concurrent.futures import ThreadPoolExecutor

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.archive.checkpoints import Checkpoints
from provenance_plugin.archive.following import Follower
from provenance_plugin.archive.manifest import Chain
from provenance_plugin.archive.writing import ChainWriter
from provenance_plugin.errors import FormatError
from provenance_plugin.index.index import Index
from provenance_plugin.index.rows import NEVER
from tests.simulator.examiner import Examiner
from tests.simulator.oracle import Oracle
from tests.support.memory import MemoryStore

JOURNAL_ID = "j1"
_THREADS = ThreadPoolExecutor(2)


def bucket_in(folder):
    return Bucket((folder / "archive").as_uri())


def write_part(writer, records, now_ms=0):
    draft = writer.draft()
    draft.add(records, until_full=False)
    writer.append(draft, now_ms)


class Replica:
    """An index that follows the archive, as the service's does."""

    def __init__(self, bucket, folder, days=10**6, cache_bytes=1 << 20, store=None):
        self.bucket, self.reloads = bucket, 0
        self.cache, self._days = DiskCache(folder / "cache", cache_bytes), days
        self.checkpoints = Checkpoints(bucket, 60_000, int(days * 86_400_000))
        self._open(MemoryStore() if store is None else store)

    def look(self, chains=(), everywhere=True):
        try:
            if not self.index.reader.progress.positions and (items := self.checkpoints.take()):
                self.index.restore(items)
                self._open(self.store)
            for news in self.follower.look(list(chains), everywhere=everywhere):
                self.follower.apply(news, len(chains))
                if take_in := self.follower.list_parts(NEVER):
                    take_in()
                    self.checkpoints.put(self.index.checkpoint())
        except FormatError:
            self.reload(chains)
        return self

    def reload(self, chains=()):
        self.reloads += 1
        assert self.reloads < 5, "A new index could not take the archive in"
        self._open(MemoryStore())
        return self.look(chains)

    def _open(self, store):
        self.store, self.index = store, Index(store, JOURNAL_ID, self.bucket.url)
        self.follower = Follower(self.index, self.bucket, self.cache, _THREADS, self._days)


class ArchiveExaminer(Examiner):
    """Each partition is archived at a pace of its own, and a fork reads the rest."""

    def __init__(self, world, folder):
        super().__init__(world)
        self._folder, self._bucket = folder, bucket_in(folder)
        self._chains = [Chain(JOURNAL_ID, p) for p in range(world.conditions.journal_partitions)]
        self._writers = [ChainWriter(self._bucket, chain) for chain in self._chains]
        self._replica, self._random = Replica(self._bucket, folder), random.Random(1)

    def catch_up(self, *, reopens=False):
        cluster, chance = self.world.cluster, self._random
        records = [record for record, _ in cluster.journal]
        if reopens:
            self._replica = Replica(self._bucket, self._folder)
        for writer in chance.sample(self._writers, len(self._writers)):
            own = [r for r in records if r.partition == writer.chain.partition][writer.end :]
            if own and (self.world.is_settled or chance.random() < 0.3):
                write_part(writer, own[: chance.choice([len(own), chance.randint(1, len(own))])])
                self._replica.look(self._chains, everywhere=chance.random() < 0.5)
        base = self._replica.look(self._chains, everywhere=False).index
        self.index, archived = base.fork(), base.reader.progress.positions
        assert not self.index.add(r for r in records if r.offset >= archived.get(r.partition, 0))
        if cluster.journal_starts:  # the oracle takes what the journal lacks to be gone
            self.index.expire(cluster.journal_starts)
        self.oracle = Oracle(self.world)
        return self
