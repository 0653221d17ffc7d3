"""At half of full load: how long a record takes, and how soon its output can be asked about."""

import json
import os
import threading
import time
from contextlib import ExitStack

import confluent_kafka
import numpy as np

from benchmarks.cost import machine
from benchmarks.cost.overhead import start_worker
from provenance_plugin import Client
from tests.support.rig import Rig


def measure(broker, folder, rate, seconds, rounds):
    """The workers take turns on one core, in short rounds, so that noise falls on all."""
    delays = {"plain": [], "again": [], "capture": []}
    with ExitStack() as stack:
        rigs = {variant: stack.enter_context(Rig(broker, folder)) for variant in delays}
        for variant, rig in rigs.items():
            rig.topics("in")
            worker = start_worker(rig, "map", variant).wait_ready()
            machine.pin(worker.child.pid, machine.WORKER_CORE)
            _drive(rig, variant, rate, 1)
        machine.pin(os.getpid(), machine.OTHER_CORE)
        for _ in range(rounds):
            for variant, rig in rigs.items():
                delays[variant].append(_drive(rig, variant, rate, seconds))
        machine.pin(os.getpid(), *machine.CORES)
        results = {
            f"{variant}_{name}_ms": float(np.median([np.percentile(part, share) for part in parts]))
            for variant, parts in delays.items()
            for name, share in (("p50", 50), ("p99", 99))
        }
        rigs["capture"].serve()
        return results | _freshness(rigs["capture"], rate, seconds * rounds)


def _drive(rig, variant, rate, seconds, on_output=lambda message: None):
    """Sends at a steady rate, and gives each record's milliseconds until its output is read."""
    config = {"bootstrap.servers": rig.broker, "log_level": 2}
    producer = confluent_kafka.Producer({**config, "linger.ms": 1})
    quick = {"group.id": "unused", "fetch.wait.max.ms": 10, "enable.auto.commit": False}
    consumer, out = confluent_kafka.Consumer(config | quick), rig.named(f"{variant}-out")
    consumer.assign([confluent_kafka.TopicPartition(out, 0, rig.kafka.ends(out)[0])])
    producer.list_topics(rig.named("in"), 10)
    consumer.poll(0.3)
    started, sent, delays, total = time.monotonic(), 0, [], int(rate * seconds)
    while len(delays) < total:
        while sent < min(total, (time.monotonic() - started) * rate):
            producer.produce(rig.named("in"), json.dumps({"n": time.monotonic(), "v": 1}))
            sent += 1
        for message in consumer.consume(500, 0.001):
            delays.append((time.monotonic() - json.loads(message.value())["n"]) * 1000)
            on_output(message)
    consumer.close()
    return delays


def _freshness(rig, rate, seconds):
    latest, waits, done = [], [], threading.Event()

    def probe(client):
        while not done.wait(0.07):
            if latest:
                message = latest[-1]
                answer = client.why(f"{message.topic()}:0:{message.offset()}", graph="none")
                assert answer["exact"], answer
                waits.append(time.time() * 1000 - message.timestamp()[1])

    with Client(rig.broker, prefix=rig.name) as client:
        probes = [threading.Thread(target=probe, args=(client,)) for _ in range(2)]
        for thread in probes:
            thread.start()
        _drive(rig, "capture", rate, seconds, latest.append)
        done.set()
        for thread in probes:
            thread.join()
    return {"answerable_p99_ms": float(np.percentile(waits, 99)), "probes": len(waits)}
