"""Child processes that cannot outlive their parent.

Each child shares a new process group with a guard: a shell that reads a pipe which only the parent
holds. However the parent ends, `kill -9` included, the pipe closes and the guard kills the group.
"""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Self

from provenance_plugin.errors import ProvenanceError

LOOPBACK = "127.0.0.1"

_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0")
_POLL_SECONDS = 0.02
# Below the ports that systems hand to outgoing connections, which could take one of ours between
# our check and the server's bind, or during a restart.
_PORTS = range(15000, 32000)
_ports_given: set[int] = set()


class Child:
    """A running program, whose output is appended to `log`. `env` adds to our environment."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._guard = subprocess.Popen(
                _GUARD, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **(env or {})},
                    cwd=cwd,
                    process_group=self._guard.pid,
                )
            except OSError as error:
                self._guard.communicate()
                raise ProvenanceError(f"Cannot start {name}: {error}.") from error

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.poll()

    def output(self) -> str:
        """What this process has printed, without what earlier ones left in the same log."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def tail(self, lines: int = 15) -> str:
        # A Java stack is long enough to push out the line that names the cause.
        kept = [line for line in self.output().splitlines() if not line.startswith("\tat ")]
        return "\n".join(f"    {line[:400]}" for line in kept[-lines:])

    def failure(self, what_happened: str) -> ProvenanceError:
        return ProvenanceError(f"{self.name} {what_happened}. Its last output:\n{self.tail()}")

    def check(self) -> None:
        """Raises if the process has ended."""
        if self.status is not None:
            raise self.failure(f"stopped with status {self.status}")

    def wait_for(self, text: str, timeout: float = 120) -> None:
        """Waits until the process has printed `text`."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.status is not None
            if text in self.output():
                return
            if ended:
                self.check()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:g} s")
            time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if it still runs after `timeout` seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self.status

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self, timeout: float = 30) -> int:
        """Asks it to stop, kills it if it has not after `timeout` seconds, and gives its status."""
        try:
            self._process.terminate()
            self.wait(timeout)
        finally:
            self.kill()
        return self._process.returncode

    def kill(self) -> None:
        """Ends the process and all that it started, as `kill -9` does."""
        if self._guard.returncode is None:
            # Until the guard is reaped, its id cannot pass to another group.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A free loopback port that this process has not been given before."""
    # The system's generator, so that processes with the same seed do not pick the same port.
    for port in random.SystemRandom().sample(_PORTS, 500):
        if port not in _ports_given and port_is_free(port):
            _ports_given.add(port)
            return port
    raise ProvenanceError(f"No port on {LOOPBACK} is free. Check that loopback is up.")


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP act as Ctrl-C does, so that clean-up code runs."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` leaves it
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
