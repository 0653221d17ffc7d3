"""Follows docs/capture.md and docs/queries.md as a new user would, and checks all links."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from provenance_plugin.local import programs
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import Child
from tests.support.cluster import Cluster
from tests.support.data import CHECKOUT
from tests.support.waiting import wait_until

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.S | re.M
    )


def test_a_new_app_gets_provenance_by_the_manual_alone(tmp_path):
    (tmp_path / "shop.py").write_text(blocks("capture.md", "python")[0])
    check, start, ask = (block.splitlines() for block in blocks("capture.md", "sh"))
    # The manual's names have no prefix, so this test has a broker to itself.
    with Kafka(tmp_path / "kafka") as kafka, ExitStack() as exits:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"KAFKA": kafka.address, "PATH": path, "PYTHONUNBUFFERED": "1"}

        def run(line, **more):
            done = subprocess.run(
                line,
                shell=True,
                cwd=tmp_path,
                env=os.environ | env | more,
                text=True,
                capture_output=True,
                timeout=120,
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        assert run(check[0]).startswith("App shop: 1 exact")
        children = [
            Child(line, ["sh", "-c", line], tmp_path / f"{n}.log", env=env, cwd=tmp_path)
            for n, line in enumerate(start)
        ]
        for child in children:
            exits.callback(child.kill)
        children[1].wait_for(programs.SERVE_READY)
        cluster = Cluster(kafka.address)
        wait_until(lambda: cluster.ends("orders"), "the worker to create its topic")
        for line in ask[:3]:
            run(line)
        cluster.read("alerts", 1)
        why, impact, find, topology = map(run, ask[3:])
        assert why.startswith("Complete and exact: 2 source records.")
        assert "orders:0:0,2" in why
        assert impact.startswith("Complete and exact: 1 derived record")
        assert re.fullmatch(r'alerts:0:0 .* "ann"  130\n', find)
        assert "agent shop.watch" in topology

        example = shlex.quote(blocks("queries.md", "python")[0])
        run(f"python -c {example}", FAUST_PROVENANCE_BROKER=kafka.address)
        cluster.produce("provenance-queries", [json.loads(blocks("queries.md", "json")[0])])
        (answer,) = wait_until(
            lambda: [r for r in cluster.read("provenance-answers") if r.key == b"q1"]
        )
        assert answer.json["sources"][0]["ranges"] == [[0, 0], [2, 2]]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                slugs = {
                    re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                    for heading in headings
                }
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
    readme = (CHECKOUT / "README.md").read_text()
    assert [
        page.name for page in CHECKOUT.glob("docs/*.md") if f"docs/{page.name}" not in readme
    ] == []
