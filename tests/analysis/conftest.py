import importlib
import sys
import textwrap

import faust
import pytest

from provenance_plugin.calls import adapter, builtin

# No app here is started, so nothing connects to its broker.
HEADER = """\
import asyncio, collections, contextlib, contextvars, copy, dataclasses, enum, functools, heapq
import itertools, json, logging, math, os, pathlib, random, re, sqlite3, threading, time, typing
import faust, numpy as np, numpy.random, shelve
app = faust.App("sample", broker="kafka://127.0.0.1:1")
source, out = app.topic("source"), app.topic("out")
table = app.Table("table", default=int)
"""


@pytest.fixture
def write_app(tmp_path, monkeypatch):
    """Writes modules, of which `sample` gets an app, and imports that one."""
    builtin.install()
    # Every registered model counts as the app's, so those of other tests are set aside.
    models = dict(faust.models.registry)
    faust.models.registry.clear()

    def forget():
        for name, module in list(sys.modules.items()):
            if str(tmp_path) in str(vars(module).get("__file__")):
                del sys.modules[name]

    def write(text, folder="", **others):
        forget()
        home = tmp_path / folder
        home.mkdir(parents=True, exist_ok=True)
        (home / "sample.py").write_text(HEADER + textwrap.dedent(text))
        for name, other in others.items():
            (home / f"{name}.py").write_text(textwrap.dedent(other))
        monkeypatch.syspath_prepend(home)
        return importlib.import_module("sample")

    yield write
    forget()
    adapter.ADAPTERS[:] = [a for a in adapter.ADAPTERS if a.library not in ("sample", "vendor")]
    faust.models.registry.clear()
    faust.models.registry.update(models)
