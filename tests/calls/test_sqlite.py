"""sqlite3 and aiosqlite, on real files, with a listener in this process."""

import os
import sqlite3
import subprocess
import sys

import aiosqlite
import pytest

from provenance_plugin.calls.clients import sqlite as hooked
from provenance_plugin.local.programs import python_environment
from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step
from tests.support.data import CHECKOUT


class Logged(sqlite3.Cursor):
    def execute(self, text, parameters=()):
        return super().execute(text.replace("%s", "?"), parameters)


class OldStyle(sqlite3.Cursor):
    def execute(self, text, parameters=()):
        return sqlite3.Cursor.execute(self, text, parameters)


class Mine(sqlite3.Connection):
    def cursor(self):
        return super().cursor(Logged)


def work(connect, path):
    db = connect(path, factory=Mine)
    db.execute("PRAGMA journal_mode=WAL")
    db.executescript("CREATE TABLE t (k TEXT UNIQUE, v); INSERT INTO t VALUES ('z', x'00ff')")
    seen = [isinstance(db, Mine), db.execute("INSERT INTO t VALUES (?, ?)", ("a", 1.5)).lastrowid]
    with db:
        rows = ((key, None) for key in "bcd")
        seen.append(db.executemany("INSERT INTO t VALUES (?, ?)", rows).rowcount)
    try:
        db.execute("INSERT INTO t VALUES ('a', 2)")
    except sqlite3.IntegrityError as error:
        seen.append(type(error))
    cursor = db.cursor()
    cursor.execute("SELECT k, v FROM t WHERE k > %s ORDER BY k", ("",))
    seen += [cursor.description, cursor.fetchone(), cursor.fetchmany(2), list(cursor)]
    seen += [cursor.fetchone(), cursor.fetchall(), isinstance(cursor, Logged)]
    cursor = db.execute("UPDATE t SET v = 7 WHERE k < 'c' RETURNING k")
    seen += [sorted(cursor.fetchall()), cursor.rowcount]
    cursor = db.cursor()
    cursor.row_factory = sqlite3.Row
    seen.append(dict(cursor.execute('SELECT k AS "a ""b", v FROM t ORDER BY k').fetchone()))
    cursor.row_factory = lambda _, row: row[0]
    seen.append(list(cursor.execute("SELECT v FROM t ORDER BY k")))
    db.commit()
    db.close()
    return seen


def test_results_are_the_same_when_recorded_and_when_replayed_without_the_file(tmp_path):
    expected = work(hooked._native_connect, tmp_path / "plain.db")
    with listening(Recording(keeps_replies=False)), step():
        assert work(sqlite3.connect, tmp_path / "names.db") == expected
    with listening(Recording()) as recording, step():
        assert work(sqlite3.connect, tmp_path / "values.db") == expected
    assert all(call.ends == 1 for call in recording.calls)
    assert [("b", None), ("c", None), ("d", None)] in [c.parameters for c in recording.calls]
    with listening(Replaying(recording)), step():
        assert work(sqlite3.connect, tmp_path / "absent.db") == expected
    assert not (tmp_path / "absent.db").exists()


@pytest.fixture
def db():
    connection = sqlite3.connect(":memory:")
    connection.executescript("CREATE TABLE t (k); INSERT INTO t VALUES (1), (2), (3)")
    yield connection
    connection.close()


def test_a_replay_never_makes_up_rows(db):
    with listening(Recording()) as recording, step():
        db.execute("SELECT k FROM t WHERE k > ?", (0,)).fetchone()
        db.executemany("INSERT INTO t VALUES (?)", iter([(4,)]))
    with listening(Replaying(recording)), step():
        with pytest.raises(NoReplyError):
            db.execute("SELECT k FROM t WHERE k > ?", (1,))
        with pytest.raises(NoReplyError):
            db.executemany("INSERT INTO t VALUES (?)", iter([(5,)]))
        cursor = db.execute("SELECT k FROM t WHERE k > ?", (0,))
        assert cursor.fetchone() == (1,)
        with pytest.raises(NoReplyError):
            cursor.fetchone()


def test_a_write_is_used_by_the_steps_that_look_at_it(db):
    with listening(Recording()) as recording:
        with step("writer"):
            cursor = db.execute("DELETE FROM t")
        [call] = recording.calls
        assert not call.users
        with step("reader"):
            assert cursor.rowcount == 3
    assert call.users == {"reader"}


def test_rows_that_were_written_during_a_fetch_are_read_again(db):
    with listening(Recording()) as recording, step():
        cursor = db.execute("SELECT k FROM t")
        db.execute("INSERT INTO t VALUES (4)")
        assert (4,) in cursor.fetchall()
    assert recording.targets() == [({"t"}, set()), (set(), {"t"}), ({"t"}, set())]


def test_a_cursor_class_that_calls_its_base_by_name_is_traced(db):
    with listening(Recording()) as recording, step():
        db.cursor(OldStyle).execute("SELECT k FROM t")
    assert recording.targets() == [({"t"}, set())]


def test_a_fault_in_the_adapter_does_not_reach_the_app(db, monkeypatch):
    monkeypatch.setattr("provenance_plugin.calls.clients.sql.execution.statement_of", None)
    with listening(Recording()) as recording, step():
        assert db.execute("SELECT count(*) FROM t").fetchall() == [(3,)]
    assert recording.targets() == [({"*"}, {"*"})]


def test_keys_are_not_recorded(db):
    with listening(Recording()) as recording, step():
        db.execute("ATTACH ':memory:' AS other KEY 'hunter2'")
        db.execute("PRAGMA key = 'hunter2'")
        db.execute("PRAGMA rekey('hunter2')")
        with pytest.raises(sqlite3.OperationalError, match="hunter2"):
            db.execute("CREATE TABLE x 'hunter2' 'hunter2'")
    assert "hunter2" not in repr([vars(call) for call in recording.calls])


async def test_aiosqlite_keeps_each_statement_in_its_step(tmp_path):
    async def both(path):
        async with aiosqlite.connect(path) as db:
            await db.execute("CREATE TABLE t (k)")
            with step("writer"):
                await db.execute("INSERT INTO t VALUES (?)", (1,))
            with step("reader"):
                async with db.execute("SELECT k FROM t") as cursor:
                    return [row async for row in cursor]

    with listening(Recording()) as recording:
        assert await both(tmp_path / "a.db") == [(1,)]
    assert [(c.step, c.reads, c.writes) for c in recording.calls] == [
        ("writer", set(), {"t"}),
        ("reader", {"t"}, set()),
    ]
    with listening(Replaying(recording)):
        assert await both(tmp_path / "no" / "such.db") == [(1,)]


EARLY = """
import sys
assert "wrapt" not in sys.modules
import aiosqlite
from sqlite3 import connect
{}
db = connect(":memory:")
from provenance_plugin.calls import builtin
from provenance_plugin.calls.clients.sqlite import adapter
builtin.install()
assert not builtin.UNHOOKED & {{"sqlite3", "aiosqlite"}}
print(adapter.blind_to(db))
"""
HANDLE = "from provenance_plugin import Provenance; from sqlite3 import connect"


@pytest.mark.parametrize(
    ("env", "line", "is_seen"),
    [
        ({"FAUST_PROVENANCE": "1"}, "", True),
        ({"FAUST_PROVENANCE": ""}, HANDLE, True),
        ({"FAUST_PROVENANCE": "0"}, "", False),
        ({"FAUST_PROVENANCE": "1", "FAUST_PROVENANCE_CALLS": "off"}, "", False),
    ],
)
def test_a_connection_made_before_the_app_is_seen_or_reported(env, line, is_seen):
    done = subprocess.run(
        [sys.executable, "-c", EARLY.format(line)],
        env={**os.environ, **python_environment(CHECKOUT), **env},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "None\n" if is_seen else "Set FAUST_PROVENANCE=1" in done.stdout
