import json
import socket
import sys

import pytest

from provenance_plugin.cli.main import main

APP = 'import faust\napp = faust.App("shop", broker="kafka://127.0.0.1:1"{})\n'
AGENTS = """
from shop import app
print("imported")
SEEN = set()
@app.agent(app.topic("orders"))
async def plain(stream):
    async for v in stream:
        await app.send("totals", value=v)
@app.agent(name="odd\\x1b[2J")
async def noting(stream):
    async for v in stream:
        SEEN.add(v)
@app.timer(1)
async def saving():
    SEEN.update(open("seen"))
"""
BILLING = """import smtplib, sqlite3, numpy
mail, db = smtplib.SMTP(), sqlite3.connect(":memory:")
@app.agent(app.topic("orders"))
async def main(stream):
    async for v in stream:
        mail.send_message(v)
        yield numpy.mean(db.execute("select 1").fetchall())
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys, write_app):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text(APP.format(", autodiscover=True, origin='shop'"))
    (tmp_path / "shop/agents.py").write_text(AGENTS)
    (tmp_path / "empty.py").write_text(APP.format("").replace("app =", "mine ="))
    (tmp_path / "broken.py").write_text("\nimport missing_dependency\n")
    (tmp_path / "exits.py").write_text("raise SystemExit(2)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for action in ("connect", "bind"):
        monkeypatch.setattr(socket.socket, action, lambda *_: pytest.fail("a socket was opened"))
    return lambda *words: (main(["check", "-A", *words]), *capsys.readouterr())


def test_the_report_names_each_outcome_and_its_remedy(check):
    status, out, _ = check("shop")
    assert status == 0
    assert out.startswith("App shop: 1 exact, 1 superset, 1 partial\n")
    for text in (
        "exact     shop.agents.plain\n            reads orders; sends to totals\n",
        "superset  odd\\x1b[2J\n",
        "SEEN (shop/agents.py:4): changed at line 12\n",
        "shared with shop.agents.saving\n",
        "partial   shop.agents.saving (timer)\n            gap    open (shop/agents.py:15)",
        "prov.constant(obj)",
    ):
        assert text in out


FLOWS = """import asyncio
last, out, handled = app.Table("last", default=int), app.topic("out"), 0
@app.agent(app.topic("a"))
async def overwrites(stream):
    previous = 0
    async for v in stream:
        await out.send(value=v - previous)
        previous = v
@app.agent(app.topic("b"))
async def logs(stream):
    global handled
    async for v in stream:
        handled += 1
        print(handled)
        await out.send(value=v)
async def announce(v):
    await out.send(value=v)
@app.agent(app.topic("c"))
async def spawns(stream):
    async for v in stream:
        old = last[0]
        await asyncio.gather(announce(v), announce(v))
        last[0] = v
"""


def test_flow_narrows_variables_and_says_where_it_is_unsure(check, tmp_path):
    (tmp_path / "flows.py").write_text(APP.format("") + FLOWS)
    out = check("flows")[1]
    assert out.startswith("App shop: 2 exact, 1 superset\n")
    assert "flow   flows.py:24: it calls announce and does not await it at once\n" in out


@pytest.mark.parametrize("name", ["shop", "shop:app", "shop.app"])
def test_json_is_all_that_is_printed(check, name):
    report = json.loads(check(name, "--json")[1])
    assert (report["version"], report["app"]) == (1, "shop")
    assert [pe["outcome"] for pe in report["pes"]] == ["exact", "superset", "partial"]


def test_a_declared_constant_lifts_its_gap(check, tmp_path):
    agent = "@app.agent()\nasync def main(stream):\n    yield db.get('')\n"
    imports = "import shelve\nfrom provenance_plugin import Provenance\n"
    for name, declare in (("plain", ""), ("declared", "Provenance(app).constant")):
        made = f"db = {declare}(shelve.Shelf({{}}))\n"
        (tmp_path / f"{name}.py").write_text(APP.format("") + imports + made + agent)
    assert check("plain")[1].startswith("App shop: 1 partial")
    assert check("declared")[1].startswith("App shop: 1 exact")


def test_calls_sinks_and_what_is_trusted_are_listed(check, tmp_path):
    (tmp_path / "billing.py").write_text(APP.format("") + BILLING)
    out = check("billing")[1]
    for text in (
        "exact     billing.main\n            reads orders; calls sqlite\n",
        "sink   mail (billing.py:8): smtplib.SMTP may take data elsewhere\n",
        "trust  numpy.mean (billing.py:9): taken to keep no state and do no I/O\n",
        "impact has a gap",
    ):
        assert text in out


def test_a_module_that_autodiscovery_cannot_import_is_named(check, tmp_path):
    (tmp_path / "shop/refunds.py").write_text("import missing_dependency\n")
    status, out, err = check("shop")
    assert (status, out.partition("\n")[0]) == (1, "App shop: 1 exact, 1 superset, 1 partial")
    assert "could not import shop.refunds (ModuleNotFoundError: No module named 'missing_" in err


def test_an_app_with_no_agents_gets_a_hint(check):
    assert "autodiscover" in check("empty:mine")[1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere", "No module named 'nowhere'"),
        ("shop.nowhere", "No module named 'shop.nowhere'"),
        ("shop.py", "looks like a file"),
        ("", "is not the name of an app"),
        ("shop:", "is not the name of an app"),
        ("empty", "Choose from mine."),
        ("empty:__name__", "gives a str, not a faust.App"),
        ("broken", "broken.py:2 with ModuleNotFoundError: No module named 'missing_dependency'"),
        ("exits", "tried to exit"),
    ],
)
def test_a_wrong_name_is_explained(check, name, message):
    status, out, err = check(name)
    assert (status, out) == (1, "")
    assert message in err
