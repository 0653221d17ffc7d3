"""Reads and pins processes through Linux's /proc."""

import os
import platform
import re
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
# Workers under test get the last core. The broker gets the first.
WORKER_CORE, OTHER_CORE = CORES[-1], CORES[0]


def threads(pid):
    return list(Path(f"/proc/{pid}/task").iterdir())


def pin(pid, *cores):
    for thread in threads(pid):
        os.sched_setaffinity(int(thread.name), cores)


def cpu_seconds(pid):
    """All of the process's threads, to the nanosecond."""
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads(pid)) / 1e9


def resident_mb(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def describe():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{len(CORES)} cores of {processor}, Python {platform.python_version()}"
