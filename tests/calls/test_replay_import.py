"""An app that reads from a database as it is imported."""

import sqlite3
from contextlib import closing

from provenance_plugin.local import programs
from provenance_plugin.local.process import LOOPBACK, free_port
from provenance_plugin.replay.protocol import InputRecord, Restore, StepToRun
from provenance_plugin.replay.sandbox.processes import ForkServer, ReplayBudget
from tests.support.data import CHECKOUT

AGENT = "tests.calls.apps.priced.bill"


def test_it_gets_its_constants_and_its_steps_change_nothing(tmp_path, monkeypatch):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "CREATE TABLE sold (item); CREATE TABLE prices AS SELECT 'tea' AS item, 3 AS price"
        )
    before = path.read_bytes()
    env = {"TEST_BROKER": f"{LOOPBACK}:{free_port()}", "TEST_NAME": "t", "PRICED_DB": str(path)}
    env |= {"FAUST_PROVENANCE_REPLAY_SECONDS": "100", **programs.python_environment(CHECKOUT)}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with (
        closing(ForkServer("tests.calls.apps.priced", "t-app")) as server,
        closing(ReplayBudget(server, bytes.fromhex, lambda: None).open("t-app")) as process,
    ):
        process.restore(Restore((AGENT,), (), ()))
        sale = InputRecord("t-sales", 0, 0, 0, None, b'"tea"')
        (outcome,) = process.run([StepToRun(AGENT, "", (sale,))])
    assert [sent.value for sent in outcome.sends] == [b"3"]
    assert "call to sqlite" in outcome.unanswered.message
    assert path.read_bytes() == before
