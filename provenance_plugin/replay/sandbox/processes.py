"""The service's side of replay: keeps the child warm, and holds its forks to their limits."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.replay.protocol import (
    CallMade,
    Cell,
    Condition,
    Outcome,
    Problem,
    ReplayError,
    Restore,
    Sent,
    StepToRun,
    Unanswered,
)
from provenance_plugin.replay.sandbox import link
from provenance_plugin.replay.sandbox.schemas import Ask, RegistryRelay
from provenance_plugin.replay.snapshot import ReadChunk
from provenance_plugin.settings import number_setting, variable

_POLL_SECONDS = 0.1
_MAX_FORKS = 64


def _failure(message: str) -> ReplayError:
    return ReplayError(Problem("replay_failed", message))


class ForkServer:
    """The warm child, started again whenever it has gone. Safe across threads."""

    def __init__(
        self,
        app_name: str,
        app_id: str,
        ask_registry: Ask | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.app_id = app_id
        self.seconds = number_setting("REPLAY_SECONDS", 10, 0.01)
        self.megabytes = int(number_setting("REPLAY_MEMORY_MB", 1024, 1))
        self.free_forks = threading.BoundedSemaphore(_MAX_FORKS)
        self.ask_registry = ask_registry or RegistryRelay().ask
        self._env = dict(env or {})
        self.app_name = app_name
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket
        self._code: Mapping[str, str] | None = None
        self._closed = False

    def warm(self) -> None:
        """Starts the child without waiting for it."""
        with self._lock:
            self._start()

    def code(self, pace: Callable[[], None]) -> Mapping[str, str]:
        """Waits until the child is ready."""
        while True:
            with self._lock:
                self._start()
                if self._code is not None or self._greet():
                    return self._code or {}
            pace()

    def fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with self._lock, theirs, suppress(OSError):  # the fork then reads as crashed
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process:
                self._end()

    def _start(self) -> None:
        if self._closed:
            raise _failure("The service is stopping.")
        if self._process and self._process.poll() is None:
            return
        self._control, theirs = socket.socketpair()
        words = [self.app_name, str(theirs.fileno()), str(self.megabytes << 20)]
        with theirs:
            self._code = None
            self._process = subprocess.Popen(
                [sys.executable, "-m", "provenance_plugin.replay.sandbox.child", *words],
                # Threads do not survive a fork, and libraries of arithmetic start some.
                env=os.environ
                | self._env
                | {"FAUST_PROVENANCE": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _greet(self) -> bool:
        try:
            if not _is_readable(self._control):
                return False
            kind, content = link.receive(self._control)
        except (EOFError, OSError):
            kind, content = "failed", "Its process ended; the service's log may say why."
        if kind != "ready":
            self._end()
            raise _failure(f"Replay cannot load {self.app_name}. {content}")
        self._code = content
        return True

    def _end(self) -> None:
        assert self._process is not None
        if self._process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # its forks too
        self._process.wait()
        self._control.close()
        self._process = self._code = None


def _is_readable(connection: socket.socket) -> bool:
    connection.settimeout(_POLL_SECONDS)
    try:
        connection.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return False
    finally:
        connection.settimeout(30)
    return True


class ReplayBudget:
    """One query's use of the fork server. Its forks share one time limit."""

    def __init__(
        self, server: ForkServer | None, read: ReadChunk, pace: Callable[[], None]
    ) -> None:
        self.server, self.read, self.pace = server, read, pace
        self.spent = 0.0
        self.schemas: dict[tuple[str, str], str] = {}

    @property
    def app_name(self) -> str:
        return self.server.app_name if self.server else ""

    @property
    def is_spent(self) -> bool:
        return self.server is not None and self.spent >= self.server.seconds

    def code(self, app: str) -> Mapping[str, str]:
        return self._server_of(app).code(self.pace)

    def open(self, app: str) -> "ForkedProcess":
        server = self._server_of(app)
        server.code(self.pace)
        while not server.free_forks.acquire(timeout=_POLL_SECONDS):
            self.pace()
        return ForkedProcess(server, self)

    def _server_of(self, app: str) -> ForkServer:
        if self.server is None or self.server.app_id != app:
            message = f"The service lacks the code of {app}. Start it with `serve -A`."
            raise ReplayError(Problem("not_replayed", message))
        return self.server


class ForkedProcess:
    def __init__(self, server: ForkServer, budget: ReplayBudget) -> None:
        self._server, self._budget = server, budget
        self._link: socket.socket | None = server.fork()

    def restore(self, state: Restore) -> None:
        self._ask("restore", *state)

    def run(
        self, steps: Sequence[StepToRun], *, watch: bool = False, variant: int = 0
    ) -> list[Outcome]:
        outcomes = self._ask("run", list(map(link.plain, steps)), watch, variant)
        return [
            Outcome(
                tuple(map(Sent._make, sends)),
                problem and Problem(*problem),
                use and Problem(*use),
                lack and Unanswered(*lack),
                tuple(map(CallMade._make, calls)),
                guessed,
                tuple(map(Condition._make, conditions)),
            )
            for sends, problem, use, lack, calls, guessed, conditions in outcomes
        ]

    def touched(self) -> list[Cell]:
        return list(self._ask("touched"))

    def read(self, cells: Sequence[Cell]) -> list[bytes | None]:
        return list(self._ask("read", list(cells)))

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None
            self._server.free_forks.release()

    def _ask(self, action: str, *arguments: Any) -> Any:
        server, budget, began = self._server, self._budget, time.monotonic()
        left = server.seconds - budget.spent
        kind, content = "late", ""
        try:
            if left > 0 and self._link is not None:
                link.send(self._link, action, left, *arguments)
                kind, content = self._reply(self._link, began + left)
        except (EOFError, OSError):
            if time.monotonic() < began + left:
                kind, content = "failed", "The replay's process crashed."
        finally:
            budget.spent += time.monotonic() - began
        if kind == "done":
            return content
        self.close()
        if kind == "late":
            content = f"Replay passed its limit of {server.seconds:g} seconds"
            content += f" ({variable('REPLAY_SECONDS')})."
        elif kind == "memory":
            content = f"Replay passed its limit of {server.megabytes:,} MB"
            content += f" ({variable('REPLAY_MEMORY_MB')})."
        raise _failure(content)

    def _reply(self, connection: socket.socket, deadline: float) -> tuple[str, Any]:
        while time.monotonic() < deadline:
            self._budget.pace()
            if _is_readable(connection):
                kind, content, *more = link.receive(connection)
                if kind == "chunk":
                    link.send(connection, self._budget.read(content))
                elif kind == "schema":
                    try:
                        reply = self._server.ask_registry(content, *more)
                    except ProvenanceError as error:
                        return "failed", str(error)
                    self._budget.schemas[content, *more] = reply
                    link.send(connection, reply)
                else:
                    return kind, content
        return "late", ""
