"""What a group keeps, how quickly it answers, and how long a snapshot pauses its worker.

    python benchmarks/replay.py [history] [intervals] [pause]

Each part runs a real broker, worker and service on a chain of five agents, each with a
RocksDB table. Records have about 200 bytes, uncompressed. An answer is `why` with values, on an
output whose inner records are all discarded and not yet in the cache.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from rocksdict import Options, Rdict, WriteBatch

from provenance_plugin.demo.discard_scales import Tollgate, count_kept, weigh
from provenance_plugin.demo.stage import staged
from provenance_plugin.demo.traffic import Keyed
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import signals_as_interrupts
from provenance_plugin.replay.worker.declare import SNAPSHOT_EVERY
from provenance_plugin.settings import Topics, variable

APP = "benchmarks.replay_app"
ANSWERS = 20


class Chain:
    def __init__(self, stage, keys):
        self.stage, self.keys, self.count = stage, keys, 0
        self.connection = stage.traffic.connection
        self.topics = [f"{stage.prefix}stream-{n}" for n in range(6)]
        self.own = Topics(stage.settings[variable("PREFIX")])
        self.changelogs = [f"{stage.prefix}chain-sums-{n}-changelog" for n in range(5)]
        self._draw = random.Random(1)
        self._asked = set()

    def wait(self, condition):
        while not condition():
            self.stage.check()
            time.sleep(0.2)

    def feed(self, count):
        """Sends records a thousand at a time, as a source that the chain keeps up with would."""
        for first in range(self.count, self.count + count, 1000):
            numbers = range(first, min(first + 1000, self.count + count))
            self.stage.traffic.send({self.topics[0]: [self._record(n) for n in numbers]})
            self.wait(lambda n=first: count_kept(self.connection, self.topics[5:]) >= n)
        self.count += count
        self.wait(lambda: count_kept(self.connection, self.topics[5:]) == self.count)
        self.wait(lambda: not count_kept(self.connection, self.topics[1:5]))

    def _record(self, number):
        value = {"n": number // self.keys, "level": self._draw.randrange(1000)}
        key = b"key-%03d" % (number % self.keys)
        return Keyed(key, value | {"payload": self._draw.randbytes(80).hex()})

    def answer_times(self):
        """The median and the slowest, in seconds. The first answer only warms the service."""
        times = []
        for _ in range(ANSWERS + 1):
            offset = self._draw.randrange(self.count)
            while self.keys > ANSWERS and offset % self.keys in self._asked:
                offset = self._draw.randrange(self.count)
            self._asked.add(offset % self.keys)
            began = time.monotonic()
            answer = self.stage.why(f"{self.topics[5]}:0:{offset}")
            times.append(time.monotonic() - began)
            replayed = [node for node in answer["nodes"] if node.get("replayed")]
            assert answer["status"] == "complete" and len(replayed) == 4, answer["gaps"]
        return f"{statistics.median(times[1:]):.3f} s, slowest {max(times[1:]):.3f} s"

    def storage(self):
        self.feed(self.keys)  # a segment is compacted only once a later one has begun
        self.wait(lambda: weigh(self.connection, self.changelogs) < 5000 * (self.keys + 10))
        boundary = weigh(self.connection, [self.topics[0], self.topics[5]])
        parts = {
            "journal": weigh(self.connection, [self.own.journal]),
            "snapshots": weigh(self.connection, [self.own.snapshots]),
            "changelogs": weigh(self.connection, self.changelogs),
        }
        each = ", ".join(f"{name} {size / self.count:.1f}" for name, size in parts.items())
        ratio = 1 + sum(parts.values()) / boundary
        line = (
            f"{ratio:.3f} x; bytes a record: source and output {boundary / self.count:.1f}, {each}"
        )
        return line, boundary


@contextmanager
def chain(broker, every=None, keys=100, env=None, prepare=lambda stage: None):
    with staged(broker) as stage:
        stage.settings |= {"BENCHMARK_PREFIX": stage.prefix, "BENCHMARK_EVERY": str(every or "")}
        stage.settings[variable("DISCARD_SECONDS")] = "2"
        made = Chain(stage, keys)
        stage.traffic.create_topics(made.topics)
        prepare(stage)
        stage.worker(APP, env)
        stage.serve("-A", APP)
        stage.wait_ready()
        yield made


def report(text):
    print(f"{text}  [load {os.getloadavg()[0]:.1f}]", flush=True)


def history(broker, args):
    with chain(broker) as made:
        with Tollgate(made.connection, made.topics[1:5]) as inner:
            for count in (args.records // 10, args.records - args.records // 10):
                made.feed(count)
                report(f"{made.count:,} records, default interval: answer {made.answer_times()}")
        line, boundary = made.storage()
        report(f"Kept: {line}. The inner topics would add {inner.size / boundary:.2f} x")


def intervals(broker, args):
    settings = [(every, 100) for every in (250, SNAPSHOT_EVERY, 16_000)]
    for every, keys in [*settings, (SNAPSHOT_EVERY, 1)]:
        with chain(broker, every, keys) as made:
            made.feed(args.records // 4)
            times = made.answer_times()
            report(f"snapshot_every={every}, {keys} keys: answer {times}; kept {made.storage()[0]}")


def pause(broker, args):
    count = args.megabytes * 1024

    def fill(stage):
        folder = stage.folder / "worker-0" / "data" / "v1" / "tables" / "sums-0-0.db"
        folder.mkdir(parents=True)
        db, draw = Rdict(str(folder), Options(raw_mode=True)), random.Random(2)
        for first in range(0, count, 1024):
            batch = WriteBatch(raw_mode=True)
            for number in range(first, first + 1024):
                batch.put(b'"old-%08d"' % number, draw.randbytes(1024))
            db.write(batch)
        db.close()
        stage.settings["BENCHMARK_PAUSES"] = str(stage.folder / "pauses")

    with chain(broker, prepare=fill) as made:
        time.sleep(3)  # so that start-up is not counted
        began = time.time()
        made.feed(100)  # nothing is discarded until the snapshot is in Kafka
        ended = time.time()
        lines = (made.stage.folder / "pauses").read_text().splitlines()
        seconds = [row for row in map(json.loads, lines) if row[0] > began]
        longest, busiest = (max(row[column] for row in seconds) * 1000 for column in (1, 2))
        size = weigh(made.connection, [made.own.snapshots])
        report(
            f"A snapshot of {size / 2**20:,.0f} MB took {ended - began:.0f} s. The worker's "
            f"longest pause was {longest:.1f} ms, and its longest on the CPU {busiest:.1f} ms"
        )
        made.feed(1000)
        more = weigh(made.connection, [made.own.snapshots]) - size
        report(f"The next snapshots added {more:,} bytes. Answer {made.answer_times()}")


def main():
    parts = {"history": history, "intervals": intervals, "pause": pause}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--megabytes", type=int, default=1024, help="of the table, for pause")
    args = parser.parse_args()
    with signals_as_interrupts(), tempfile.TemporaryDirectory() as folder:
        kafka = Kafka(Path(folder), properties={"log.cleaner.backoff.ms": "500"})
        try:
            kafka.start()
            for name in args.parts:
                parts[name](kafka.address, args)
        finally:
            kafka.kill()


if __name__ == "__main__":
    main()
