"""Feeds the app, and kills its workers, the agent's replicas and the brokers at random."""

import json
import random
import shutil
import time
from collections import Counter

import confluent_kafka

from provenance_plugin.local.programs import WORKER_READY
from tests.chaos.truth import OUTPUTS, TABLES

STORES = ("memory", "rocksdb")
DERIVED = [f"{store}-{kind}" for store in STORES for kind in OUTPUTS]
CHANGELOGS = [f"{store}-{table}-changelog" for store in STORES for table in TABLES]
_USERS = 24
_READINGS_A_SECOND = 12


class Storm:
    def __init__(self, kafka, rig, seed):
        self.faults = Counter()
        self._kafka = kafka
        self._rig = rig
        self._faults_random = random.Random(seed)
        self._readings_random = random.Random(seed)
        self._down = {}  # what was killed, and when it is to start again
        self._sent = 0
        (self.readings,) = rig.topics("readings", partitions=3)
        self.derived = rig.topics(*DERIVED, partitions=3)
        # On three brokers, a worker that makes these can ask one that has not yet heard of them.
        rig.topics(*CHANGELOGS, partitions=3, config={"cleanup.policy": "compact"})
        self.agents = [rig.serve(wait=False) for _ in range(2)]
        self.workers = {
            rig.worker("tests.chaos.app", env={"CHAOS_STORE": store}, wait=False): store
            for store in STORES * 2
        }
        for program in rig.programs:
            program.child.wait_for("Ready", 600)
            program.should_run = False  # `mend` sees to those that end by themselves

    def rage(self, seconds, calm_seconds):
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": self._kafka.address, "enable.idempotence": True, "log_level": 0}
        )
        started = time.monotonic()
        next_fault = calm_seconds
        while (elapsed := time.monotonic() - started) < seconds:
            while self._sent < elapsed * _READINGS_A_SECOND:
                self._send(producer)
            if elapsed > next_fault:
                self._strike()
                next_fault = elapsed + self._faults_random.uniform(0.5, 1.5) * calm_seconds
            self.mend()
            producer.poll(0.05)
        self._down = dict.fromkeys(self._down, 0)
        self.mend()
        assert producer.flush(120) == 0, "Kafka did not take every reading"

    def mend(self):
        """Starts what is due to come back, and what ended by itself."""
        for broker in self._kafka.brokers:
            if self._is_due(broker, "broker"):
                broker.launch()
        for program in self._rig.programs:
            if self._is_due(program, self._name(program)):
                program.start(wait=False).should_run = False

    def _is_due(self, victim, name):
        if victim.child.status is None or self._down.get(victim, 0) > time.monotonic():
            return False
        if self._down.pop(victim, None) is None:
            self._count(f"{name} ended by itself")
        return True

    def _send(self, producer):
        chance = self._readings_random
        user = chance.randrange(_USERS)
        reading = {
            "id": self._sent,
            "user": f"user-{user}",
            "team": f"team-{user % 7}",
            "recent": chance.random() < 0.25,
        }
        producer.produce(self.readings, json.dumps(reading), partition=chance.randrange(3))
        self._sent += 1

    def _strike(self):
        chance, brokers = self._faults_random, self._kafka.brokers
        victims = chance.choices([[*self.workers], self.agents, brokers], [6, 2, 2])[0]
        victim, how, away = chance.choice(victims), chance.random(), chance.uniform(0, 8)
        # One broker at a time: with two away, Kafka itself stops.
        if victim in self._down or (victim in brokers and not all(map(_is_up, brokers))):
            return
        self._down[victim] = time.monotonic() + away
        if victim in brokers:
            victim.kill()
            self._count("broker killed")
        elif how < 0.2:
            victim.child.signal(15)
            self._count(f"{self._name(victim)} stopped")
        else:
            victim.kill()
            if how < 0.6:
                shutil.rmtree(victim.folder / "data", ignore_errors=True)
            self._count(f"{self._name(victim)} killed, folder {'emptied' if how < 0.6 else 'kept'}")

    def _name(self, program):
        return "agent" if program in self.agents else f"{self.workers[program]} worker"

    def _count(self, fault):
        self.faults[fault] += 1
        print(time.strftime("%H:%M:%S"), fault, flush=True)


def _is_up(broker):
    return broker.child.status is None and "Kafka Server started" in broker.child.output()


def is_ready(worker):
    return WORKER_READY in worker.output()
