"""What every example needs: a broker, the service, workers, and their removal."""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from provenance_plugin.bundled import bundle_root
from provenance_plugin.client import Client
from provenance_plugin.demo.traffic import Traffic
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.local import maven, programs
from provenance_plugin.local.builtin import BuiltinKafka
from provenance_plugin.local.kafka import VERSION, Kafka
from provenance_plugin.local.process import Child
from provenance_plugin.render.text import render_answer
from provenance_plugin.settings import text_setting, variable

# How long the service may take to catch up with the journal.
_ANSWER_SECONDS = 60


class DemoRunner:
    """Runs an example's programs. Every topic's name must begin with `prefix`."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path, broker: str, prefix: str) -> None:
        self.stack = stack
        self.folder = folder
        self.prefix = prefix
        self.traffic = Traffic(Connection.to(broker), self.check)
        self.settings = {
            variable("BROKER"): str(self.traffic.connection),
            variable("PREFIX"): f"{prefix}provenance",
        }
        self._children: list[Child] = []
        self._starting: list[tuple[Child, str]] = []
        self._service: Child | None = None
        self._client: Client | None = None

    def serve(self, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        """Launches the service."""
        child = programs.launch_serve(self.folder / "serve", self._environment(env), arguments)
        self._service = child
        self._adopt(child, programs.SERVE_READY)

    def worker(self, app: str, env: Mapping[str, str] | None = None) -> None:
        """Launches a worker of a module in `agents/`, with capture on."""
        folder = self.folder / f"worker-{len(self._children)}"
        env = {"FAUST_PROVENANCE": "1", **self._environment(env)}
        self._adopt(programs.launch_worker(app, folder, env), programs.WORKER_READY)

    def wait_ready(self) -> None:
        """Waits for what was launched, which meanwhile starts side by side."""
        while self._starting:
            child, ready = self._starting.pop()
            child.wait_for(ready)

    def check(self) -> None:
        for child in self._children:
            child.check()

    @property
    def client(self) -> Client:
        if self._client is None:
            broker, prefix = self.settings[variable("BROKER")], self.settings[variable("PREFIX")]
            client = Client(broker, prefix=prefix, timeout=_ANSWER_SECONDS)
            self._client = self.stack.enter_context(client)
        return self._client

    def why(self, address: object = None, values: bool = True, **options: Any) -> Answer:
        return _answered(self.client.why(address, values=values, **options))

    def verify(self, address: object) -> Answer:
        return _answered(self.client.verify(address))

    def impact(self, address: object) -> Answer:
        """The record's impact, once all that it caused has been processed and journaled."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while True:
            answer = _answered(self.client.impact(address, values=True))
            if not answer.get("pending") or time.monotonic() > deadline:
                return answer
            self.check()
            time.sleep(0.2)

    def keep(self, commands: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        """Prints commands to try, and keeps everything running until Ctrl-C."""
        exports = shlex.join(
            f"{name}={value}" for name, value in {**self.settings, **(env or {})}.items()
        )
        lines = [f"export {exports}", *(f"{_program()} {command}" for command in commands)]
        with contextlib.suppress(KeyboardInterrupt):
            if self._service and (
                page := re.search(r"^Web page: .*", self._service.output(), re.M)
            ):
                say(f"\n{page[0]}")
            say("\nEverything keeps running until Ctrl-C. In another terminal, try:\n")
            say("\n".join(f"    {line}" for line in lines))
            while True:
                self.check()
                time.sleep(0.5)

    def _environment(self, extra: Mapping[str, str] | None) -> dict[str, str]:
        return {**programs.python_environment(bundle_root()), **self.settings, **(extra or {})}

    def _adopt(self, child: Child, ready: str) -> None:
        # Its data is about to be deleted, so there is nothing to stop gently for.
        self.stack.callback(child.kill)
        self._children.append(child)
        self._starting.append((child, ready))


@contextlib.contextmanager
def staged(broker: str | None) -> Iterator[DemoRunner]:
    """A stage on `broker` or FAUST_PROVENANCE_BROKER, or else on a Kafka of its own."""
    if text_setting("SECURITY_PROTOCOL", "PLAINTEXT").upper() != "PLAINTEXT":
        raise ProvenanceError(
            f"The example apps do not sign in to Kafka. Unset {variable('SECURITY_PROTOCOL')}, "
            "and use a plain broker, or name none to have one started."
        )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faust-provenance-")))
        if broker := broker or text_setting("BROKER"):
            # On a cluster that others use, the demo touches only topics under a name of its own.
            stage = DemoRunner(stack, folder, broker, f"demo-{uuid.uuid4().hex[:8]}-")
            stage.traffic.check_connection()
            stack.callback(stage.traffic.delete_topics, stage.prefix)
            say(f"Using Kafka at {stage.traffic.connection}, with topics named {stage.prefix}*")
        else:
            stage = DemoRunner(stack, folder, _own_broker(stack, folder), "")
        yield stage


def _own_broker(stack: contextlib.ExitStack, folder: Path) -> str:
    kafka = Kafka(folder / "kafka")
    stack.callback(kafka.kill)
    try:
        with step(f"Started Apache Kafka {VERSION}"):
            kafka.start()
    except ProvenanceError as failure:
        if not (missing := _missing_program()):
            raise
        try:
            address = stack.enter_context(BuiltinKafka()).address
        except ProvenanceError as error:
            raise ProvenanceError(f"{failure} {error}") from error
        say(f"Found no {missing}, so using librdkafka's in-process cluster, not Apache Kafka")
        return address
    return kafka.address


def _missing_program() -> str | None:
    try:
        maven.find_java("", "")
    except ProvenanceError:
        return f"Java {maven.OLDEST_JAVA}"
    return None if shutil.which("mvn") else "Maven"


def say(text: str) -> None:
    print(text, flush=True)


@contextlib.contextmanager
def step(done: str) -> Iterator[None]:
    """Prints `done`, with the time that the block took."""
    started = time.monotonic()
    yield
    say(f"{done} ({time.monotonic() - started:.1f} s)")


def show(command: str, answer: Answer) -> None:
    """Prints an answer under the command that would give it."""
    say(f"\n$ faust-provenance {command}\n{render_answer(answer).rstrip()}")


def _answered(answer: Answer) -> Answer:
    if answer["status"] in ("error", "not_found"):
        raise ProvenanceError(f"The service had no answer:\n{render_answer(answer)}")
    return answer


def _program() -> str:
    """How to run this installation from a terminal in which it may not be on the path."""
    beside = Path(sys.executable).with_name("faust-provenance")
    if beside.exists():
        return shlex.quote(str(beside))
    return "faust-provenance" if shutil.which("faust-provenance") else shlex.join(programs.COMMAND)
