"""One long history: its ingest, size and queries, with no archive and then with one."""

import re
import shutil
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.scale import topics
from benchmarks.scale.traffic import TICK_MS, Traffic
from provenance_plugin import Client
from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.local.process import free_port
from tests.support.memory import addresses
from tests.support.metrics import metric
from tests.support.waiting import wait_until

SMALL = 4  # records in a small answer
_REPEATS = 5


def cpu_seconds(program):
    return sum(psutil.Process(program.child.pid).cpu_times()[:2])


def memory_mb(program, field):
    status = Path(f"/proc/{program.child.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) >> 10


class History:
    def __init__(self, rig, steps):
        self.rig, self._journal = rig, topics.Journal(rig)
        empty = rig.serve()
        self._start_up = cpu_seconds(empty)
        empty.stop()
        ticks = steps // (10 * TICK_MS)
        began_ms = int(time.time() * 1000) - ticks * TICK_MS
        self.traffic = traffic = Traffic(*topics.app_topics(rig), began_ms)
        self._journal.write(traffic.start())
        for _ in range(ticks):
            self._journal.write(traffic.tick())
        self._journal.write(traffic.stop())
        self._journal.flush()
        self._histories = [own for own in traffic.histories.values() if len(own) > SMALL]
        asked = [own[at] for own in self._histories for at in (SMALL - 1, -1)]
        topics.fill(rig.broker, traffic, asked)

    def without_archive(self):
        service = self.rig.serve(wait=False)
        service.child.wait_for("Ready", 3600)
        steps, spent = self.traffic.steps, cpu_seconds(service) - self._start_up
        yield "Ingest, steps for each CPU-second", f"{steps / spent:,.0f}"
        yield "Memory at its peak, in ingest", f"{memory_mb(service, 'VmHWM')} MB"
        # How full the tail is depends on the clock, and not on the history. `live` has its cost.
        service.stop()
        service.start()
        with self._client() as client:
            yield from self._queries(client, "warm", _REPEATS)
        yield from _memory(service, "")
        service.stop()
        size = sum(file.stat().st_size for file in (service.folder / "data" / "index").iterdir())
        yield "Index, bytes for each step", f"{size / steps:.1f}"
        yield "Journal, bytes for each step", f"{self._journal.size / steps:.1f}"
        shutil.rmtree(service.folder / "data")

    def with_archive(self, url):
        port = free_port()
        writer = self.rig.serve("--archive", url, "--web-port", port, wait=False)
        writer.child.wait_for("Ready", 3600)
        wait_until(lambda: time.sleep(1) or not metric(port, "archive_lag_records"), timeout=3600)
        writer.stop()
        shutil.rmtree(writer.folder / "data")
        size = sum(file.size for file in Bucket(url).list("lineage"))
        yield "Archive, bytes for each step", f"{size / self.traffic.steps:.1f}"

        started, replica = time.monotonic(), self.rig.serve("--archive", url)
        with self._client() as client:
            checked_time(client, self.traffic, "why", self._histories[0], SMALL)
            yield "An empty replica's first answer", f"{time.monotonic() - started:.1f} s"
            yield from self._queries(client, "from the archive, warm", _REPEATS)
        yield from _memory(replica, ", with the archive")
        replica.stop()

        # Each key has a new replica. Its two small queries are at either end of the history.
        times = {}
        for own in self._histories[1:6]:
            replica = self.rig.serve("--archive", url)
            with self._client() as client:
                client.topology()
                for name in (("why", SMALL), ("impact", SMALL), ("why", None)):
                    times.setdefault(name, []).append(
                        checked_time(client, self.traffic, name[0], own, name[1])
                    )
            replica.stop()
        for (kind, count), own in times.items():
            yield f"{_title(kind, count)}, from the archive, cold", _p50(own)

    def _client(self):
        return Client(self.rig.broker, prefix=self.rig.name)

    def _queries(self, client, title, repeats):
        for count in (SMALL, None):
            for kind in ("why", "impact"):
                times = []
                for own in self._histories[: 20 if count else 3]:
                    times += [
                        checked_time(client, self.traffic, kind, own, count)
                        for _ in range(1 + repeats)
                    ][1:]
                yield f"{_title(kind, count)}, {title}", _p50(times)


def checked_time(client, traffic, kind, history, count):
    """About a key's first or last few steps, or all of them. It checks the answer."""
    source, out, _ = traffic.topics
    steps = history[:count] if kind == "why" else history[-(count or len(history)) :]
    asked = (out, *steps[-1].out) if kind == "why" else (source, *steps[0].source)
    true = {(source, *s.source) if kind == "why" else (out, *s.out) for s in steps}
    started = time.perf_counter()
    answer = client.ask({"kind": kind, "record": ":".join(map(str, asked))})
    took = time.perf_counter() - started
    assert answer.get("exact"), answer
    assert addresses(answer) == true
    return took


def _title(kind, count):
    return f"Small `{kind}`" if count else f"`{kind}` through a key's whole history"


def _p50(times):
    return f"{statistics.median(times) * 1000:,.0f} ms"


def _memory(service, suffix):
    yield f"Memory after the queries{suffix}", f"{memory_mb(service, 'VmRSS')} MB"
    yield f"Memory at its peak, in the queries{suffix}", f"{memory_mb(service, 'VmHWM')} MB"
