"""A real broker, real workers and a real service, for the length of a test."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import pytest
from aiokafka import AIOKafkaProducer

from provenance_plugin.client import Client
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import records
from provenance_plugin.formats.answer import Answer, entry_ranges
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.local import programs
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import Child
from provenance_plugin.render.text import render_answer
from provenance_plugin.settings import variable

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
_IMPORT_SECONDS = 120
# A developer's own values of these could reach a real service, or take a port that is in use.
_UNSET = ("SECURITY_PROTOCOL", "REGISTRY", "VALUES", "WEB_HOST", "WEB_PORT", "METRICS_PORT")


class Record(NamedTuple):
    """`key` is text, and `value` is decoded JSON. What is neither stays as bytes."""

    address: str
    key: Any
    value: Any


class Pipeline:
    """Every method blocks, and may be called from an async test too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._exits = ExitStack()
        self._children: list[Child] = []
        self._running: tuple[Connection, Client] | None = None
        self._partitions = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def broker(self) -> str:
        """HOST:PORT, for a producer or a consumer of the test's own."""
        return str(self._started()[0])

    @property
    def client(self) -> Client:
        return self._started()[1]

    def start(
        self, app: str, *others: str, partitions: int = 1, env: Mapping[str, str] | None = None
    ) -> Self:
        """Starts a worker for each app, named as for `faust -A`. `env` adds to their variables."""
        if self._running:
            raise ProvenanceError("The apps are already started. Name them all in one start().")
        self._partitions = partitions
        kafka = Kafka(self._folder / "kafka", properties={"num.partitions": str(partitions)})
        self._exits.callback(kafka.kill)
        settings = _environment(kafka.address, partitions, env or {})
        inputs = {topic for name in (app, *others) for topic in self._inputs(name, settings)}
        kafka.start()
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv(variable("SECURITY_PROTOCOL"), raising=False)
            connection = Connection.to(kafka.address)
            client = Client(kafka.address, prefix=settings[variable("PREFIX")], timeout=30)
        # A worker ignores, for minutes, a topic that is missing when it starts.
        _with_cluster(
            connection,
            lambda cluster: asyncio.gather(
                *(cluster.create_topic(t, partitions, {}) for t in inputs)
            ),
        )
        serve = ["-m", "provenance_plugin", "serve", "-A", app]
        serve += ["--data-dir", f"{self._folder}/index"]
        self._children = [self._launch("The service", serve, settings)]
        for number, name in enumerate((app, *others)):
            worker = [*programs.FAUST, "-A", name, "--datadir", f"{self._folder}/worker-{number}"]
            worker += ["worker", "--loglevel", "info", "--without-web"]
            captured = {**settings, "FAUST_PROVENANCE": "1"}
            self._children.append(self._launch(f"The worker of {name}", worker, captured))
        self._children[0].wait_for(programs.SERVE_READY)
        for child in self._children[1:]:
            child.wait_for(programs.WORKER_READY)
        self._running = connection, self._exits.enter_context(client)
        return self

    def send(
        self,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        partition: int | None = None,
        timestamp: float | None = None,
    ) -> Record:
        """Bytes and a text key go as they are, and the rest as JSON. `timestamp` is in seconds."""
        key_bytes, data = key.encode() if isinstance(key, str) else _encoded(key), _encoded(value)
        time_ms = None if timestamp is None else round(timestamp * 1000)

        async def send(cluster: Cluster) -> Record:
            await cluster.create_topic(topic, self._partitions, {})
            async with AIOKafkaProducer(**cluster.connection.options) as producer:
                at = await producer.send_and_wait(topic, data, key_bytes, partition, time_ms)
            return _decoded(records.Record(topic, at.partition, at.offset, 0, key_bytes, data, ()))

        return _with_cluster(self._started()[0], send)

    def read(self, topic: str, count: int, *, timeout: float = 30) -> list[Record]:
        """All of a topic's records, by partition and offset, once it has at least `count`."""

        async def read(cluster: Cluster) -> list[Record]:
            info = (await cluster.topics([topic])).get(topic)
            places = [(topic, number) for number in sorted(info.leaders if info else ())]
            return [
                _decoded(record)
                for place, extent in (await cluster.extents(places)).items()
                async for batch in cluster.scan(*place, extent.start, extent.end)
                for record in batch
            ]

        deadline = time.monotonic() + timeout
        while len(found := _with_cluster(self._started()[0], read)) < count:
            self._wait(
                deadline, f"{topic} has {len(found)} of {count} records after {timeout:g} s."
            )
        return found

    def sources(self, record: Record | str) -> list[Record]:
        """The source records that caused this one. The test fails if the answer has a gap."""
        answer = _complete(self.client.why(_address(record), values=True))
        return self._fetch(answer["sources"])

    def derived(self, record: Record | str, *, timeout: float = 30) -> list[Record]:
        """Every record that this one helped to cause, once the apps have finished with it.

        The test fails if the answer has a gap, or a record that is only doubtful.
        """
        deadline = time.monotonic() + timeout
        while (answer := self.client.impact(_address(record))).get("pending"):
            self._wait(deadline, f"The apps are busy after {timeout:g} s.\n{render_answer(answer)}")
        return self._fetch(_certain(answer)["derived"])

    def logs(self) -> list[tuple[str, str]]:
        """Each program's name, and the end of its output."""
        return [(child.name, child.tail(30)) for child in self._children]

    def _started(self) -> tuple[Connection, Client]:
        if self._running is None:
            raise ProvenanceError('No app is running. Call start("myapp") first.')
        return self._running

    def _inputs(self, app: str, env: Mapping[str, str]) -> list[str]:
        listing = self._folder / "inputs.txt"
        words = ["-m", f"{__package__}.preflight", app, str(listing)]
        check = self._launch(f"The check of {app}", words, env)
        if check.wait(_IMPORT_SECONDS) != 0:
            raise check.failure("failed")
        return listing.read_text().split()

    def _launch(self, name: str, words: list[str], env: Mapping[str, str]) -> Child:
        log = self._folder / f"{len(list(self._folder.glob('*.log')))}.log"
        child = Child(name, [sys.executable, *words], log, env=env)
        self._exits.callback(child.kill)
        return child

    def _wait(self, deadline: float, failure: str) -> None:
        for child in self._children:
            child.check()
        if time.monotonic() > deadline:
            raise AssertionError(failure)
        time.sleep(_POLL_SECONDS)

    def _fetch(self, entries: list[dict[str, Any]]) -> list[Record]:
        async def fetch(cluster: Cluster) -> list[Record]:
            found = []
            for entry in entries:
                offsets = [n for first, last in entry_ranges(entry) for n in range(first, last + 1)]
                fetched = await cluster.fetch(entry["topic"], entry["partition"], offsets)
                place = f"{entry['topic']}:{entry['partition']}"
                found += [
                    _decoded(fetched[n]) if n in fetched else Record(f"{place}:{n}", None, None)
                    for n in offsets
                ]
            return found

        return _with_cluster(self._started()[0], fetch)


def _with_cluster(connection: Connection, work: Callable[[Cluster], Awaitable[_T]]) -> _T:
    async def run() -> _T:
        async with Cluster(connection) as cluster:
            return await work(cluster)

    with ThreadPoolExecutor(1) as thread:  # the test's own thread may be running a loop
        return thread.submit(asyncio.run, run()).result()


def _environment(broker: str, partitions: int, extra: Mapping[str, str]) -> dict[str, str]:
    urls = ("BROKER_URL", "BROKER_CONSUMER_URL", "BROKER_PRODUCER_URL")
    return {
        **programs.python_environment(*(Path(folder).absolute() for folder in sys.path)),
        **dict.fromkeys(map(variable, _UNSET), ""),
        variable("PREFIX"): "provenance",
        variable("DISCARD_SECONDS"): "86400",  # so that a test can read a group's inner topics
        # Faust's own variables, which override what the app passes to faust.App.
        "TOPIC_PARTITIONS": str(partitions),
        "TOPIC_REPLICATION_FACTOR": "1",
        "STREAM_RECOVERY_DELAY": "0.05",
        **extra,
        **dict.fromkeys(urls, f"kafka://{broker}"),
        variable("BROKER"): broker,
    }


def _complete(answer: Answer) -> Answer:
    if answer["status"] != "complete":
        raise AssertionError(f"The answer is not complete.\n{render_answer(answer)}")
    return answer


def _certain(answer: Answer) -> Answer:
    if _complete(answer).get("doubtful"):
        raise AssertionError(
            "Steps were lost, so some records may not come from this one. client.impact() lists "
            f"them in `doubtful`.\n{render_answer(answer)}"
        )
    return answer


def _address(record: Record | str) -> str:
    return record.address if isinstance(record, Record) else record


def _encoded(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if hasattr(value, "to_representation"):  # a Faust model
        data: bytes = value.dumps(serializer="json")
        return data
    return json.dumps(value).encode()


def _decoded(record: records.Record) -> Record:
    def attempt(decode: Callable[[bytes], Any], data: bytes | None) -> Any:
        try:
            return None if data is None else decode(data)
        except ValueError:
            return data

    address = f"{record.topic}:{record.partition}:{record.offset}"
    return Record(address, attempt(bytes.decode, record.key), attempt(json.loads, record.value))
