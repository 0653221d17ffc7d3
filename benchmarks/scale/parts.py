"""An archive of very many parts: what it costs a replica to open, and to hold.

That cost goes by parts and by their pieces, and not by steps. So each part here has only one batch
of each worker, which is enough to give it a piece of every series.
"""

import shutil
import statistics
import time
import tracemalloc

from benchmarks.scale import topics
from benchmarks.scale.history import SMALL, checked_time, memory_mb
from benchmarks.scale.traffic import TICK_MS, Traffic
from provenance_plugin import Client
from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.checkpoints import CHECKPOINT, FOLDER, Checkpoints
from provenance_plugin.archive.manifest import Chain
from provenance_plugin.archive.writing import ChainWriter
from provenance_plugin.formats.records import Record
from provenance_plugin.index.index import Index
from tests.support.memory import MemoryStore
from tests.support.waiting import wait_until

_DAY_MS = 86_400_000


def measure(rig, url, count):
    bucket, began_ms = Bucket(url), int(time.time() * 1000) - _DAY_MS - count * TICK_MS
    traffic = Traffic(*topics.app_topics(rig), began_ms, keys=1000, rate=3000)
    writer, pieces = ChainWriter(bucket, Chain("deleted", 0)), 0
    for make in (traffic.start, *[traffic.tick] * count, traffic.stop):
        draft = writer.draft()
        batches = enumerate(make(), writer.end)
        draft.add(Record("journal", 0, n, b.time_ms, b.key, b.value, ()) for n, b in batches)
        writer.append(draft, traffic.now_ms)
        pieces += sum(len(own[0]) for own in draft.manifest(0).pieces.values())
    histories = list(traffic.histories.values())[:10]
    topics.fill(rig.broker, traffic, [own[SMALL - 1] for own in histories])
    yield "Pieces in a part", f"{pieces // count:,}"

    for title in ("the manifests", "a checkpoint"):
        started, replica = time.monotonic(), rig.serve("--archive", url, wait=False)
        replica.child.wait_for("Ready", 3600)
        with Client(rig.broker, prefix=rig.name) as client:
            checked_time(client, traffic, "why", histories[0], SMALL)
            yield (
                f"An empty replica's first answer, from {title}",
                f"{time.monotonic() - started:.1f} s",
            )
            for kind in ("why", "impact") if title == "a checkpoint" else ():
                times = [checked_time(client, traffic, kind, own, SMALL) for own in histories * 5]
                yield f"Small `{kind}`, warm", f"{statistics.median(times) * 1000:.0f} ms"
        wait_until(lambda: any(each.name == CHECKPOINT for each in bucket.list(FOLDER)))
        memory = (memory_mb(replica, name) for name in ("VmRSS", "VmHWM"))
        yield "Memory after the queries, and at its peak", "{}, {} MB".format(*memory)
        replica.stop()
        shutil.rmtree(replica.folder / "data")
    yield "The checkpoint", f"{bucket.size(CHECKPOINT) / 1e6:.1f} MB"
    yield "Its index in memory, but for the latest pieces", f"{_held(bucket) / 1e6:.1f} MB"


def _held(bucket):
    store = MemoryStore(Checkpoints(bucket, 0, 0).take())
    tracemalloc.start()
    index = Index(store)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size - sum(own.nbytes for own in index.reader._contents.pieces.values())  # noqa: SLF001
