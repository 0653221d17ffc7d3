"""The process's own memory. Where Linux or glibc is not there to ask, these do nothing."""

import ctypes
import mmap
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8


def resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def share_between_threads() -> None:
    """Otherwise each thread has a heap of its own, and keeps there what it once needed."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
