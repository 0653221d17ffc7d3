"""What a command left running, found by a variable that its descendants inherit."""

import contextlib
import uuid
from pathlib import Path

import pytest


def _need_proc() -> None:
    if not Path("/proc/self/environ").exists():
        pytest.skip("Looking at processes needs Linux's /proc")


def listening_on(pid: int) -> set[str]:
    """The addresses, in the kernel's hexadecimal, on which this process accepts connections."""
    _need_proc()
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(str(descriptor.readlink()))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}


class Family:
    def __init__(self) -> None:
        _need_proc()
        self.env = {"TEST_FAMILY": uuid.uuid4().hex}

    def alive(self) -> list[str]:
        """The command line of each living process that was started with `env`."""
        mark = self.env["TEST_FAMILY"].encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (process / "environ").read_bytes():
                    found.append((process / "cmdline").read_text().replace("\0", " "))
        return found
