"""Finds what a command left running, by a variable that all its descendants inherit."""

import contextlib
import uuid
from pathlib import Path

import pytest


class Family:
    def __init__(self) -> None:
        if not Path("/proc/self/environ").exists():
            pytest.skip("Finding left-over processes needs Linux's /proc")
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
