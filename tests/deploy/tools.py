"""Helm and docker-compose, and what it takes to run a container's command as a plain process."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from provenance_plugin.local.process import LOOPBACK, Child
from tests.support.data import CHECKOUT
from tests.support.environments import program

_PACKAGES = {"helm": "kubernetes-helm", "docker-compose": "docker-compose"}
_REMEDY = "To leave them out: make test ARGS=--ignore=tests/deploy"


def tool(name, *words, env=None):
    """Runs it in the checkout. If it is not installed, it is fetched once from conda-forge."""
    return subprocess.run(
        [program(name, _PACKAGES[name], _REMEDY), *map(str, words)],
        env={**os.environ, **(env or {})},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=120,
    )


def dockerfile(instruction):
    """The words of each such instruction, in order."""
    lines = (CHECKOUT / "docker" / "Dockerfile").read_text().splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{instruction} ")]


class Container:
    """The image's files and variables in a folder, with this Python in place of its /venv.

    `addresses` maps the network's names to local ones. Nothing listens beyond loopback.
    """

    def __init__(self, root, addresses):
        self.root = root
        self._addresses = {"0.0.0.0": LOOPBACK, **addresses}
        (root / "data").mkdir(parents=True)
        (root / "venv").symlink_to(Path(sys.executable).parent.parent)
        (root / "app").mkdir()
        for source, *_, target in dockerfile("COPY"):
            if target.startswith("/app/"):
                copy = shutil.copytree if (CHECKOUT / source).is_dir() else shutil.copy
                copy(CHECKOUT / source, self.local(target))
        self._env = dict(word.split("=", 1) for words in dockerfile("ENV") for word in words)

    def local(self, text):
        text = re.sub(r"(?<![^=])/(?=(app|data|venv|secrets|chains)\b)", f"{self.root}/", text)
        for address, local in self._addresses.items():
            text = text.replace(address, local)
        return text.replace("$PATH", os.environ["PATH"])

    def run(self, command, env, log="output.log"):
        env = {name: self.local(value) for name, value in (self._env | env).items()}
        folder = self.local(dockerfile("WORKDIR")[-1][0])
        command = [self.local(word) for word in command]
        return Child(self.root.name, command, self.root / log, env=env, cwd=folder)


def http_status(port, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{path}", headers=headers)
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
