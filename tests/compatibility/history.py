"""Drives the app through restarts and crashes, and knows the truth from its records' values."""

import itertools
from collections import defaultdict

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from provenance_plugin.local import programs
from tests.replay.support import PATIENT, wait_until_empty
from tests.support.cluster import Message
from tests.support.rig import Program
from tests.support.waiting import wait_until

APP = "tests.compatibility.app"
PIPELINES = {"orders": "totals", "readings": "smoothed", "sales": "reports", "notes": "copies"}
DISCARDED = "priced"


class History:
    def __init__(self, rig):
        self.rig = rig
        rig.env |= {**PATIENT, "FAUST_PROVENANCE_DISCARD_SECONDS": "0.2"}
        self.topics = rig.topics(*PIPELINES, *PIPELINES.values(), DISCARDED, partitions=2)
        self.service_data = rig.folder / "service-data"
        self.inputs = {}  # by id
        self._ids = itertools.count()
        self._worker = None

    def start_worker(self, env=None):
        """Every release's worker gets the same data folder."""
        rig = self.rig
        folder, env = rig.folder / "worker", {**rig.env, "FAUST_PROVENANCE": "1", **(env or {})}
        self._worker = Program(
            folder, lambda: programs.launch_worker(APP, folder, env), programs.WORKER_READY
        )
        rig.programs.append(self._worker)
        rig.wait_for_workers("app", self._worker.start())

    def stop_worker(self):
        wait_until_empty(self.rig, self.rig.named(DISCARDED))
        assert self._worker.stop() == 0

    def serve(self, folder, env=None, wait=True):
        return self.rig.serve("-A", APP, "--data-dir", folder, env=env, wait=wait)

    def feed(self, *people):
        """Sends each person's record down each pipeline, and waits until all is committed."""
        rig, sent = self.rig, defaultdict(list)
        for name in PIPELINES:
            values = [{"who": who, "ids": f"{next(self._ids)},"} for who in people]
            sent[name] = rig.kafka.produce(rig.named(name), [Message(v, v["who"]) for v in values])
            self.inputs |= {v["ids"]: at for v, at in zip(values, sent[name], strict=True)}
        for topic in map(rig.named, (*PIPELINES, DISCARDED)):
            wait_until(lambda t=topic: rig.check() or self._is_done(t), f"a commit of {topic}")
        return sent

    def crash_after(self, *people):
        """Kills the worker once it has processed these, none of which reaches the journal."""
        self._limit_journal(30)
        wait_until(lambda: "Provenance cannot write to" in self._worker.output(), "a refusal")
        self.feed(*people)
        self._worker.kill()
        self._limit_journal(1 << 20)

    def causes(self):
        """For each kept output, the inputs that its value names. All are given as text."""
        return {
            str(record.address): sorted(
                {str(self.inputs[f"{i},"]) for i in record.json["ids"].split(",")[:-1]}
            )
            for name, output in PIPELINES.items()
            for record in self.rig.kafka.read(self.rig.named(output), self._count(name))
        }

    def _count(self, name):
        return sum(address.topic == self.rig.named(name) for address in self.inputs.values())

    def _is_done(self, topic):
        name = topic.removeprefix(self.rig.named(""))
        return self.rig.committed(topic) >= self._count("sales" if name == DISCARDED else name)

    def _limit_journal(self, size):
        change = AlterConfigOpType.SET
        entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=change)
        resource = ConfigResource("topic", self.rig.named("journal"), incremental_configs=[entry])
        self.rig.kafka.admin.incremental_alter_configs([resource])[resource].result(60)


def live_through(history, release):
    """The release's worker has a clean restart and a crash. Gives what its service then says.

    That is a list of cases: a `query`, its `answer`, and for a trace the `true` addresses.
    """
    history.start_worker(release.env)
    service = history.serve(history.service_data, release.env, wait=False)
    history.feed("ann", "bob", "ann", "ann", "cy")
    history.stop_worker()
    history.start_worker(release.env)
    history.feed("bob", "ann", "dee", "bob")
    history.crash_after("ann", "eve")
    history.start_worker(release.env)
    history.feed("ann", "fay", "cy", "fay")
    history.stop_worker()
    service.wait_ready()
    wait_until(lambda: _states(release) == ["closed", "lost", "closed"], "the whole journal")
    cases = [*trace_cases(history), *({"query": query} for query in _other_queries(history))]
    answers = release.ask([case["query"] for case in cases])
    service.stop()
    return [case | {"answer": answer} for case, answer in zip(cases, answers, strict=True)]


def _states(release):
    [answer] = release.ask([{"kind": "topology"}])
    return [run["state"] for app in answer["apps"] for run in app["runs"]]


def trace_cases(history):
    causes, named = history.causes(), history.rig.named
    for output, true in causes.items():
        yield {"query": {"kind": "why", "record": output}, "true": true}
    for source in map(str, history.inputs.values()):
        true = [output for output in causes if source in causes[output]]
        yield {"query": {"kind": "impact", "record": source}, "true": true}
    for record in {r.key: r for r in history.rig.kafka.read(named("totals"))}.values():
        if len(true := causes[str(record.address)]) < 3:  # or else the cell was deleted
            key = record.key.decode().strip('"')
            # The journal is whole by now, so there is no use in waiting for a key that it lacks.
            query = {"kind": "why", "table": "basket", "key": key, "timeout": 0}
            yield {"query": query, "true": true}


def _other_queries(history):
    rig = history.rig
    reports = [str(record.address) for record in rig.kafka.read(rig.named("reports"))]
    sales = [str(at) for at in history.inputs.values() if at.topic == rig.named("sales")]
    total = str(rig.kafka.read(rig.named("totals"))[1].address)
    yield {"kind": "topology"}
    yield {"kind": "find", "topic": rig.named("totals"), "limit": 100}
    yield {"kind": "find", "topic": rig.named("orders"), "key": "ann", "limit": 2}
    yield {"kind": "why", "record": total, "graph": "full", "values": True}
    yield {"kind": "why", "record": reports[7], "values": True}
    yield {"kind": "why", "record": reports[7], "packed": True, "graph": "none"}
    for record in (total, reports[2], reports[7], reports[-1]):
        yield {"kind": "verify", "record": record}
    yield {"kind": "whatif", "record": sales[-3], "drop": True}
    yield {"kind": "whatif", "record": sales[-3], "value": {"who": "fay", "ids": "other,"}}
