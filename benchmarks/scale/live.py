"""The CPU that replicas take while the fleet runs. All are fed the same traffic, side by side."""

import time
from contextlib import ExitStack

from benchmarks.scale import topics
from benchmarks.scale.history import cpu_seconds, memory_mb
from benchmarks.scale.traffic import TICK_MS, Traffic
from provenance_plugin import Client
from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.manifest import list_chains, read_manifest
from tests.support.rig import Rig

_WARM_SECONDS = 45


def measure(broker, folder, url, seconds):
    with ExitStack() as exits:
        local, alone, shared, idle = (exits.enter_context(Rig(broker, folder)) for _ in range(4))
        journals = [topics.Journal(local), topics.Journal(alone, 2), topics.Journal(shared, 2)]
        topics.Journal(idle, 2)
        rigs = alone, shared, shared, idle
        services = [local.serve(), *(rig.serve("--archive", f"{url}/{rig.name}") for rig in rigs)]
        traffic = Traffic(*topics.app_topics(local), int(time.time() * 1000))

        def run_for(duration):
            before = [cpu_seconds(service) for service in services]
            for _ in range(round(duration * 1000 / TICK_MS)):
                write(traffic.tick())
                time.sleep(max(0, traffic.now_ms / 1000 - time.time()))
            return [
                (cpu_seconds(s) - was) / duration for s, was in zip(services, before, strict=True)
            ]

        def write(batches):
            for journal in journals:
                journal.write(batches)

        write(traffic.start())
        run_for(_WARM_SECONDS)
        unarchived, one, *two, resting = run_for(seconds)
        yield "A replica with no journal to read, share of a core", f"{resting:.3f}"
        for title, share in (("With no archive", unarchived), ("One with an archive", one)):
            yield f"{title}, share of a core", f"{share:.3f}"
            yield (
                f"{title}, steps for each CPU-second beyond that",
                f"{1e4 / (share - resting):,.0f}",
            )
        yield "Each of two, against one", " and ".join(f"{share / one:.2f}" for share in two)
        beyond = ((share - resting) / (one - resting) for share in two)
        yield "The same, beyond the CPU at rest", " and ".join(f"{ratio:.2f}" for ratio in beyond)

        run_for(10)
        with Client(broker, prefix=alone.name, timeout=0) as client:
            started = time.monotonic()
            client.ask({"kind": "why", "table": "counts", "key": "user-1"})
            yield "The first query after a pause", f"{time.monotonic() - started:.1f} s"
        for title, service in zip(("no archive", "an archive"), services, strict=False):
            yield f"Memory at its peak, with {title}", f"{memory_mb(service, 'VmHWM')} MB"
        bucket = Bucket(f"{url}/{shared.name}")
        delays = (
            entry.written_ms - read_manifest(bucket, entry.name)[0].begun_ms
            for entries in list_chains(bucket).values()
            for entry in entries
        )
        yield "The longest that a step took to reach the store", f"{max(delays) / 1000:.0f} s"
