"""What the first release stored and answered in one history, for checkouts without its code.

`python -m tests.compatibility.sample` records sample.json.xz again, on a broker of its own.
"""

import asyncio
import json
import lzma
import tempfile
import time
from contextlib import closing
from pathlib import Path

from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.service.store import RocksStore
from tests.compatibility.history import History, live_through
from tests.compatibility.release import Release
from tests.support.rig import Rig

_FILE = Path(__file__).with_name("sample.json.xz")


class Sample:
    """It is also the `Records` of the cluster as it then was: one leader, and no transactions."""

    def __init__(self):
        data = json.loads(lzma.decompress(_FILE.read_bytes()), object_hook=_revived)
        self.name, self.now_ms, self.cases = data["name"], data["now_ms"], data["cases"]
        self.stores = {name: dict(items) for name, items in data["stores"].items()}
        self._extents = {(t, p): Extent(*extent) for t, p, *extent in data["extents"]}
        records = (Record(*fields, tuple(map(tuple, hs))) for *fields, hs in data["records"])
        self._records = {record[:3]: record for record in records}

    def topic(self, name):
        """Its id, and its records."""
        topic = f"{self.name}-{name}"
        records = [record for record in self._records.values() if record.topic == topic]
        return self._extents[topic, 0].topic_id, records

    def extents(self, partitions):
        return {tp: self._extents[tp] for tp in partitions if tp in self._extents}

    def partitions(self, topics):
        return [tp for tp in self._extents if tp[0] in topics]

    def fetch(self, topic, partition, offsets):
        found = (self._records.get((topic, partition, offset)) for offset in offsets)
        return {record.offset: record for record in found if record}

    def epoch_end(self, topic, partition, leader_epoch):
        return self._extents[topic, partition].end

    def aborted(self, topic, partition, offsets):
        return set()


def _revived(fields):
    return bytes.fromhex(fields["$hex"]) if "$hex" in fields else fields


async def _extents(broker, partitions):
    async with Cluster(Connection.to(broker)) as cluster:
        return await cluster.extents(partitions)


def _contents(folder):
    with closing(RocksStore(folder)) as store:
        return store.items(b"")


def record(rig):
    history = History(rig)
    cases = live_through(history, Release(rig.folder / "release", rig))
    topics = [
        topic
        for topic in sorted(rig.kafka.admin.list_topics(timeout=60).topics)
        if topic.startswith(rig.name) and not topic.endswith(("queries", "answers"))
    ]
    extents = asyncio.run(_extents(rig.broker, [(t, p) for t in topics for p in rig.kafka.ends(t)]))
    data = {
        "name": rig.name,
        "now_ms": int(time.time() * 1000),
        "cases": cases,
        "stores": {name: _contents(history.service_data / name) for name in ("index", "snapshots")},
        "extents": [[*tp, *extent] for tp, extent in extents.items()],
        "records": [record for topic in topics for record in rig.kafka.read(topic)],
    }
    text = json.dumps(data, default=lambda value: {"$hex": value.hex()})
    _FILE.write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Kafka(Path(folder) / "kafka") as kafka,
        Rig(kafka.address, Path(folder)) as rig,
    ):
        record(rig)
