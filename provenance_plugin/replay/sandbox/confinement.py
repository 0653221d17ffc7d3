"""Cuts a replay process off from the network and from files, for good.

An agent's side effects would otherwise happen again. Python's audit hook refuses them and says what
they were. On Linux a seccomp filter also stops what C extensions try. This guards against an app's
ordinary habits; it is no defence against code that sets out to escape.
"""

import ctypes
import fcntl
import os
import platform
import resource
import signal
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

refused: list[str] = []  # what the app has tried since this was last cleared

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EVENTS = {
    **dict.fromkeys(
        ("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo"),
        "reach the network",
    ),
    **dict.fromkeys(("socket.gethostbyname", "socket.gethostbyaddr"), "reach the network"),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.kill", "os.killpg"),
        "start or signal a process",
    ),
    **dict.fromkeys(
        ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.link", "os.symlink"),
        "change a file",
    ),
}

# By machine: its audit number, the calls to refuse, and the calls that open a file with the
# position of their flags. Refused are socket, connect, bind, execve, kill, ptrace, io_uring_setup,
# openat2, and all that remove, rename, link, make, truncate or chmod a path.
_FILTERS = {
    "x86_64": (
        0xC000003E,
        "41 42 49 59 322 62 101 425 437 87 263 82 264 316 83 258 84 76 85 86 265 88 266 90 268",
        {2: 1, 257: 2},
    ),
    "aarch64": (
        0xC00000B7,
        "198 203 200 221 281 129 117 425 437 35 38 276 34 45 37 36 53",
        {56: 2},
    ),
}
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _DENY = 0x7FFF0000, 0x00050001  # the second fails with EPERM
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2


def confine(keep: set[int]) -> None:
    """`keep` are the descriptors that stay as they are."""
    sys.dont_write_bytecode = True
    _drop_connections(keep)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    if sys.platform == "linux" and platform.machine() in _FILTERS:
        _filter_system_calls(*_FILTERS[platform.machine()])
    sys.addaudithook(_audit)


def limit_memory(extra_bytes: int) -> None:
    with suppress(OSError, ValueError):  # only Linux enforces it
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + extra_bytes, used + extra_bytes))


def _drop_connections(keep: set[int]) -> None:
    """Importing the app may have connected to a database, or opened a log."""

    nothing = os.open(os.devnull, os.O_RDWR)
    for number in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        with suppress(OSError):
            is_file = stat.S_ISREG(os.fstat(number).st_mode)
            only_reads = is_file and not fcntl.fcntl(number, fcntl.F_GETFL) & _WRITING
            if number not in keep and number != nothing and not only_reads:
                os.dup2(nothing, number)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    attempt = _EVENTS.get(event)
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & _WRITING:
        attempt = "change a file"
    elif event == "socket.__new__" and arguments[1] != -1:  # -1 wraps one that it was given
        attempt = "reach the network"
    if attempt:
        del refused[1:]
        refused.append(attempt)
        raise PermissionError(f"A replay may not {attempt}.")


def _filter_system_calls(machine: int, calls: str, openers: dict[int, int]) -> None:
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine), (_RETURN, 0, 0, _DENY)]
    program.append((_LOAD, 0, 0, 0))
    for call in calls.split():
        program += [(_IF_EQUAL, 0, 1, int(call)), (_RETURN, 0, 0, _DENY)]
    for number, flags in openers.items():
        program += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, 16 + 8 * flags)]
        program += [(_IF_ANY, 0, 1, _WRITING), (_RETURN, 0, 0, _DENY), (_RETURN, 0, 0, _ALLOW)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    if prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) == 0:
        prctl(_SET_SECCOMP, word(_FILTER_MODE), header, word(0), word(0))
