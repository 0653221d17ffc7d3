"""The workers, the service and the commands of one test."""

import json
import os
import subprocess
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from provenance_plugin.local import programs
from provenance_plugin.local.process import Child
from tests.support.cluster import Cluster
from tests.support.data import CHECKOUT
from tests.support.waiting import wait_until

_REBALANCING = "Revoking previously assigned partitions"
_RECOVERED = "Recovery]: Worker ready"


def unique_name() -> str:
    return f"t{uuid.uuid4().hex[:10]}"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        assert self.out.strip(), f"The command printed nothing, and said: {self.err}"
        return json.loads(self.out)


def run_cli(
    *words: object,
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
    cwd: Path | None = None,
) -> Result:
    """Runs `faust-provenance`, which must never print a traceback. It needs no broker."""
    done = subprocess.run(
        [*programs.COMMAND, *map(str, words)],
        env={**os.environ, **programs.python_environment(CHECKOUT), **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


class Program:
    """A worker or the service. It keeps `folder` across `stop`, `kill` and `start`."""

    def __init__(self, folder: Path, launch: Callable[[], Child], ready: str) -> None:
        self.folder = folder
        self._launch = launch
        self._ready = ready
        self.child: Child | None = None
        # Set this to False before making the program end by itself, or reads will fail at once.
        self.should_run = False

    def start(self, wait: bool = True) -> Self:
        assert self.child is None or self.child.status is not None, "It is already running"
        self.kill()
        self.child = self._launch()
        self.should_run = True
        return self.wait_ready() if wait else self

    def wait_ready(self) -> Self:
        self.child.wait_for(self._ready)
        return self

    def stop(self) -> int:
        """Stops it with SIGTERM, and gives its exit status."""
        self.should_run = False
        status = self.child.stop(60)
        assert status != -9, f"{self.child.name} did not stop when asked"
        return status

    def kill(self) -> None:
        self.should_run = False
        if self.child:
            self.child.kill()

    def output(self) -> str:
        """What it has printed and logged since its last start."""
        return self.child.output()


class Rig:
    """`env` is given to everything that the rig starts, and may be added to."""

    open: ClassVar[list["Rig"]] = []

    def __init__(self, broker: str, folder: Path) -> None:
        self.broker = broker
        self.folder = folder
        self.name = unique_name()
        self.kafka = Cluster(broker, self.check)
        self.programs: list[Program] = []
        self.env = {
            **programs.python_environment(CHECKOUT),
            "TEST_BROKER": broker,
            "TEST_NAME": self.name,
            "FAUST_PROVENANCE_BROKER": broker,
            "FAUST_PROVENANCE_PREFIX": self.name,
        }

    def named(self, name: str) -> str:
        return f"{self.name}-{name}"

    def topics(
        self, *names: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> list[str]:
        """Creates these topics under the rig's name, and gives their full names."""
        topics = [self.named(name) for name in names]
        self.kafka.create_topics(*topics, partitions=partitions, config=config)
        return topics

    def worker(
        self,
        app: str,
        *,
        capture: bool = True,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Program:
        """Starts a worker of the module `app`. With `wait=False`, several start side by side."""
        folder = self._next_folder("worker")
        env = {**self.env, **({"FAUST_PROVENANCE": "1"} if capture else {}), **(env or {})}
        worker = Program(
            folder, lambda: programs.launch_worker(app, folder, env), programs.WORKER_READY
        )
        self.programs.append(worker)
        return worker.start(wait)

    def serve(
        self, *arguments: object, env: Mapping[str, str] | None = None, wait: bool = True
    ) -> Program:
        folder = self._next_folder("serve")
        env = {**self.env, **(env or {})}
        words = [str(argument) for argument in arguments]
        agent = Program(
            folder, lambda: programs.launch_serve(folder, env, words), programs.SERVE_READY
        )
        self.programs.append(agent)
        return agent.start(wait)

    def cli(
        self,
        *words: object,
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
        cwd: Path | None = None,
    ) -> Result:
        return run_cli(*words, env={**self.env, **(env or {})}, timeout=timeout, cwd=cwd)

    def wait_for_workers(self, app: str, *workers: Program) -> None:
        """Until these workers, and no others, share the app and have recovered.

        Faust resumes its streams before it seeks, so a record sent sooner can be read twice.
        """

        def settled() -> bool:
            self.check()
            group = self.named(app)
            found = self.kafka.admin.describe_consumer_groups([group])[group].result(60)
            stable = found.state.name == "STABLE" and len(found.members) == len(workers)
            logs = (worker.output().rpartition(_REBALANCING)[2] for worker in workers)
            return stable and all(_RECOVERED in log for log in logs)

        wait_until(settled, f"{len(workers)} workers to share the app")

    def committed(self, topic: str) -> int:
        """The offsets that the app has committed, summed over the topic's partitions."""
        group = self.named("app")
        asked = self.kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        offsets = asked[group].result(60).topic_partitions
        return sum(max(0, offset.offset) for offset in offsets if offset.topic == topic)

    def refuse_journal(self, refuse: bool) -> None:
        """Makes the journal topic turn every batch away, or take them again."""
        limit = "30" if refuse else "1048588"
        entry = ConfigEntry("max.message.bytes", limit, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.named("journal"), incremental_configs=[entry])
        self.kafka.admin.incremental_alter_configs([resource])[resource].result(30)

    def check(self) -> None:
        """Raises if a program has ended that the test did not stop."""
        for program in self.programs:
            if program.should_run:
                program.child.check()

    def log_tails(self) -> list[tuple[str, str]]:
        children = [program.child for program in self.programs if program.child]
        return [(f"{child.name}: {child.log}", child.tail(40)) for child in children]

    def _next_folder(self, kind: str) -> Path:
        return self.folder / f"{self.name}-{kind}-{len(self.programs)}"

    def __enter__(self) -> Self:
        self.open.append(self)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.open.remove(self)
        for program in self.programs:
            program.kill()
        if failure:
            for title, tail in self.log_tails():
                print(title, tail, sep="\n")
