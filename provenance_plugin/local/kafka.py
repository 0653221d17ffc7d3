"""Real Apache Kafka on loopback: one broker, or a small cluster."""

import base64
import contextlib
import fcntl
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka import requests
from provenance_plugin.local import maven
from provenance_plugin.local.process import LOOPBACK, Child, free_port, port_is_free

# Kafka 4 hangs up on the versions of some requests that aiokafka sends before 0.13.
VERSION = "4.1.2" if requests.NEGOTIATES else "3.9.1"
ALTERNATIVE = "Or use an existing cluster: the other commands take --broker HOST:PORT."

_NAME = f"Apache Kafka {VERSION}"
_ARTIFACTS = (f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
_READY = "Kafka Server started"
_LOGGING = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    # Relative, so that the folder's own name needs no escaping.
    "log.dirs": "data",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # Retention goes by timestamps, so historic records would vanish within seconds.
    "log.retention.ms": "-1",
    "log.retention.check.interval.ms": "1000",
    "log.initial.task.delay.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),
    # A killed broker is let back in only when its session has run out.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
}


class Broker:
    """One server. It keeps its ports and its data across `stop`, `kill` and `start`."""

    def __init__(self, number: int, folder: Path, ports: Mapping[str, int]) -> None:
        self.number = number
        self.folder = folder
        self.ports = ports
        self.java: Sequence[str] = ()
        self.child: Child | None = None

    def address(self, listener: str = "PLAINTEXT") -> str:
        return f"{LOOPBACK}:{self.ports[listener]}"

    def launch(self) -> Child:
        """Starts the server unless it runs, and does not wait for it."""
        if self.child is None or self.child.status is not None:
            self.kill()
            for port in self.ports.values():
                if not port_is_free(port):
                    raise ProvenanceError(
                        f"Cannot listen on {LOOPBACK}:{port}: it is in use or not allowed. "
                        "Choose another port, or name none to get a free one."
                    )
            self.child = self.run("kafka.Kafka", "server.properties")
        return self.child

    def run(self, *arguments: str) -> Child:
        return Child(_NAME, [*self.java, *arguments], self.folder / "kafka.log", cwd=self.folder)

    def start(self) -> None:
        self.launch().wait_for(_READY)

    def stop(self) -> None:
        if self.child:
            self.child.stop()

    def kill(self) -> None:
        if self.child:
            self.child.kill()


class Kafka:
    """A cluster whose data is in `folder`. As a context manager it starts, and then stops.

    `listeners` names further security protocols to listen with, such as SASL_SSL. `properties`
    add to the servers' own, and `format_arguments` go to `kafka-storage format`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        brokers: int = 1,
        listeners: Sequence[str] = (),
        properties: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        java_options: Sequence[str] = maven.QUICK_START,
    ) -> None:
        self.folder = folder.absolute()
        self.brokers: list[Broker] = []
        for number in range(1, brokers + 1):
            ports = {name: free_port() for name in ("PLAINTEXT", "CONTROLLER", *listeners)}
            if port and number == 1:
                ports["PLAINTEXT"] = port
            self.brokers.append(Broker(number, self.folder / f"broker-{number}", ports))
        self._properties = properties or {}
        self._format_arguments = format_arguments
        self._java_options = java_options
        self._held = contextlib.ExitStack()
        self._prepared = False

    @property
    def address(self) -> str:
        """HOST:PORT of each broker, with commas between."""
        return ",".join(broker.address() for broker in self.brokers)

    def start(self) -> None:
        """Starts each broker that is not running, and waits until all are ready."""
        try:
            if not self._prepared:
                self._prepare()
            for child in [broker.launch() for broker in self.brokers]:
                child.wait_for(_READY)
        except BaseException:
            self.kill()
            raise

    def check(self) -> None:
        """Raises if a broker has stopped."""
        for broker in self.brokers:
            if broker.child:
                broker.child.check()

    def stop(self) -> None:
        try:
            # Without a majority a broker cannot finish an orderly stop, so the rest are killed.
            for broker in self.brokers[: (len(self.brokers) + 1) // 2]:
                broker.stop()
        finally:
            self.kill()

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()
        self._held.close()
        self._prepared = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _prepare(self) -> None:
        java = maven.find_java(_NAME, ALTERNATIVE)
        jars = maven.fetch(_NAME, _ARTIFACTS, ALTERNATIVE).absolute()
        try:
            self._claim_folder()
            cluster_id = self._cluster_id()
            for broker in self.brokers:
                broker.java = [java, "-Xmx768m", *self._java_options, *_LOGGING, "-cp", f"{jars}/*"]
                broker.folder.mkdir(exist_ok=True)
                lines = [f"{name}={value}\n" for name, value in self._settings(broker).items()]
                (broker.folder / "server.properties").write_text("".join(lines))
                if not (broker.folder / "data" / "meta.properties").exists():
                    self._format(broker, cluster_id)
        except OSError as error:
            raise ProvenanceError(
                f"Cannot keep Kafka's data in {self.folder}: {error.strerror}. "
                "Choose a writable folder."
            ) from error
        self._prepared = True

    def _claim_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = self._held.enter_context((self.folder / "kafka.lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ProvenanceError(
                f"Another broker is using {self.folder}. Stop it, or choose another folder."
            ) from None

    def _cluster_id(self) -> str:
        stored = self.folder / "cluster-id"
        if not stored.exists():
            # The zero byte keeps the id from beginning with '-', which would read as a flag.
            stored.write_bytes(base64.urlsafe_b64encode(b"\0" + os.urandom(15)).rstrip(b"="))
        return stored.read_text()

    def _format(self, broker: Broker, cluster_id: str) -> None:
        arguments = ("format", "-t", cluster_id, "-c", "server.properties", *self._format_arguments)
        with broker.run("kafka.tools.StorageTool", *arguments) as tool:
            if tool.wait(120) != 0:
                raise tool.failure("could not format its storage")

    def _settings(self, broker: Broker) -> dict[str, str]:
        copies = str(min(3, len(self.brokers)))
        return {
            **_PROPERTIES,
            "node.id": str(broker.number),
            "controller.quorum.voters": ",".join(
                f"{voter.number}@{voter.address('CONTROLLER')}" for voter in self.brokers
            ),
            "listeners": ",".join(f"{name}://{broker.address(name)}" for name in broker.ports),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in broker.ports
            ),
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            **self._properties,
        }
