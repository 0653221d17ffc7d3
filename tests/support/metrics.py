"""The service's metrics, as it serves them and as the manual lists them."""

import re
import urllib.request

from tests.support.data import CHECKOUT

OPTIONAL = ("archive_", "evidence_")


def page_at(port: int) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
        return page.read().decode()


def metric(port: int, name: str) -> float:
    return float(re.search(rf"^faust_provenance_{name} (\S+)$", page_at(port), re.M)[1])


def served_in(page: str) -> set[str]:
    return set(re.findall(r"^# TYPE faust_provenance_(\w+)", page, re.M))


def in_the_manual() -> set[str]:
    cells = re.findall(r"^\| ([\w`, ]+) \|", (CHECKOUT / "docs/monitoring.md").read_text(), re.M)
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
