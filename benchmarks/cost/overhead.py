"""Runs workers side by side on one core, and compares their CPU time for each record."""

import math
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.cost import machine
from benchmarks.cost.loads import LOADS, generate
from provenance_plugin import Client
from tests.capture.masks import addresses
from tests.support.rig import Rig

ALL = sys.maxsize
_WARM_UP = 0.1  # the share of the outputs that come before the clock starts


class _Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        server.shutdown()


def start_worker(rig, load, variant, otlp=""):
    rig.topics(f"{variant}-inner", f"{variant}-out")
    env = {"BENCH_LOAD": LOADS[load][1], "BENCH_WORKER": variant}
    env |= {
        "capture": {"FAUST_PROVENANCE": "1"},
        "uncompiled": {"FAUST_PROVENANCE": "1", "FAUST_PROVENANCE_COMPILED": "0"},
        "calls-off": {"FAUST_PROVENANCE": "1", "FAUST_PROVENANCE_CALLS": "off"},
        "snapshots": {"FAUST_PROVENANCE": "1", "FAUST_PROVENANCE_SNAPSHOTS": "on"},
        "opentelemetry": {"BENCH_OTLP": otlp},
        "annotation": {"BENCH_ANNOTATED": "1"},
    }.get(variant, {})
    return rig.worker("benchmarks.cost.apps", capture=False, env=env, wait=False)


def compare(broker, folder, load, variants, scale=1.0, seed=1, checks=ALL):
    """For each variant: µs of CPU for each record, records a second, and memory in MB."""
    values, causes = generate(load, scale, seed)
    with Rig(broker, folder) as rig, collector() as otlp:
        rig.topics("in")
        workers = {variant: start_worker(rig, load, variant, otlp) for variant in variants}
        results = race(rig, workers, values, causes)
        if checks and "capture" in workers:
            workers["capture"].stop()
            results["capture"] |= _check(rig, causes, len(values), checks)
        return results


def race(rig, workers, values, causes):
    """Each worker reads the topic `in`, and writes to `NAME-out`."""
    source = rig.named("in")
    warm_outputs = max(1, int(len(causes) * _WARM_UP))
    warm_records = max(causes[warm_outputs - 1]) + 1
    for name, worker in workers.items():
        machine.pin(worker.wait_ready().child.pid, machine.WORKER_CORE)
        if name != "uncompiled" and "in pure Python" in worker.output():
            raise SystemExit("Capture's hooks are not compiled from this source. Install it again.")
    rig.kafka.produce(source, values[:warm_records])
    _finish(rig, workers, warm_outputs)

    _signal(workers, signal.SIGSTOP)
    rig.kafka.produce(source, values[warm_records:])
    before = {name: machine.cpu_seconds(worker.child.pid) for name, worker in workers.items()}
    started = time.monotonic()
    _signal(workers, signal.SIGCONT)
    records, results = len(values) - warm_records, {}
    for name, (cpu, ended) in _finish(rig, workers, len(causes)).items():
        results[name] = {
            "cpu_us": (cpu - before[name]) / records * 1e6,
            "rate": records / (ended - started),
            "memory_mb": machine.resident_mb(workers[name].child.pid),
        }
    return results


def _signal(workers, number):
    for worker in workers.values():
        worker.child.signal(number)


def _finish(rig, workers, outputs):
    """Each worker's CPU time, and the time, when its last output arrived."""
    done = {}
    while len(done) < len(workers):
        rig.check()
        for name, worker in workers.items():
            if name not in done and rig.kafka.ends(rig.named(f"{name}-out"))[0] >= outputs:
                done[name] = machine.cpu_seconds(worker.child.pid), time.monotonic()
        time.sleep(0.02)
    return done


def _check(rig, causes, records, checks):
    """Holds the answers against the planted causes, and measures the journal."""
    agent, source, out = rig.serve(), rig.named("in"), rig.named("capture-out")
    machine.pin(agent.child.pid, *machine.CORES)
    assert rig.kafka.ends(out)[0] == len(causes)

    def check(offset):
        answer = client.why(f"{out}:0:{offset}", graph="none", packed=True)
        found = {(address.topic, address.offset) for address in addresses(answer)}
        assert answer["exact"], answer
        assert found == {(source, position) for position in causes[offset]}, offset

    with Client(rig.broker, prefix=rig.name) as client, ThreadPoolExecutor(16) as threads:
        offsets = range(len(causes) - 1, -1, -math.ceil(len(causes) / checks))
        checked = list(threads.map(check, offsets))
    journal = sum(len(record.value) for record in rig.kafka.read(rig.named("journal")))
    return {"checked": len(checked), "journal_bytes": journal / records}
