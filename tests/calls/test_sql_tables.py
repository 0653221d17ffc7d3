"""The tables of SQL texts. Each expectation was worked out by reading the statement."""

import pytest
import sqlglot

from provenance_plugin.calls.clients.sql.statement import POSTGRESQL, SQLITE, statement_of

# The tables read | the tables written | the statement
BOTH = """
a | | SELECT * FROM a WHERE x = 'FROM b; DELETE FROM c' -- FROM d
a b | | select * from Main.A join "B" using (id) /* join c */ limit 5
a | | WITH t AS (SELECT * FROM a) SELECT * FROM t
t | | WITH t AS (SELECT * FROM t) SELECT * FROM t
a u | | WITH t AS (SELECT * FROM a) SELECT * FROM t, main.u
a t | | SELECT * FROM t, (WITH t AS (SELECT * FROM a) SELECT * FROM t) x
a | | WITH RECURSIVE t(n) AS (SELECT n FROM a UNION SELECT n + 1 FROM t) SELECT * FROM t
a b | | SELECT (SELECT max(x) FROM a), count(*) FROM b GROUP BY 1 HAVING count(*) > 2
| a | INSERT INTO a (x, y) VALUES (1, 'it''s'), (-2.5e3, NULL)
b | a | INSERT INTO a SELECT * FROM b
a | a | INSERT INTO a SELECT * FROM a
| search | INSERT INTO search (x) VALUES (lower('A')) RETURNING id
| a | INSERT INTO a VALUES (1) ON CONFLICT (x) DO UPDATE SET n = a.n + excluded.n
b | a | UPDATE a SET x = b.x FROM b WHERE a.id = b.id
b | a | DELETE FROM a WHERE id IN (SELECT id FROM b)
b | t | WITH t AS (SELECT * FROM b) INSERT INTO t SELECT * FROM t
c | a b | BEGIN; INSERT INTO a VALUES (1); DELETE FROM b; SELECT * FROM c; COMMIT;
b | a | CREATE TEMP TABLE IF NOT EXISTS a AS SELECT * FROM b
| | CREATE TABLE a (x int, y int GENERATED ALWAYS AS (x + 1) STORED)
| a | DROP TABLE IF EXISTS main."A"
a | b | ALTER TABLE a RENAME TO b
| | SELECT 1 + 1
* | * | SELECT FROM WHERE (
* | * | SELECT 'unclosed FROM a
* | * | FROBNICATE a
"""
ONLY_SQLITE = """
| a | INSERT OR REPLACE INTO a VALUES (?, ?2, :x, @y, $z)
| a | REPLACE INTO [a] VALUES (x'00')
| a | UPDATE OR IGNORE `a` SET x = my_function(x)
a b | | SELECT * FROM a WHERE x IN b
notes | | SELECT * FROM notes('word')
* | | SELECT last_insert_rowid()
* | * | SELECT * FROM 'a'
| | SELECT name FROM sqlite_master
| | PRAGMA table_info(a)
"""
ONLY_POSTGRESQL = r"""
a | | SELECT x::varchar(10), y %% 2 FROM a WHERE x = %s AND y IN %(y)s AND z = ANY($1::int[])
a | | SELECT $$ FROM b $$, $q$ $$ $q$, E'\' FROM c' FROM a FETCH FIRST 3 ROWS ONLY
a | | SELECT * FROM a x WHERE t > now() - interval '1 day' FOR UPDATE OF x SKIP LOCKED
a | | SELECT CAST(x AS numeric(10, 2)), extract(epoch FROM t), j->>'k', j ? 'k' FROM a OFFSET $1
a | | SELECT * FROM a, unnest(ARRAY[1, 2]) AS u(n), generate_series(1, 3)
| a b | WITH gone AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM gone
b | a | DELETE FROM ONLY a USING b WHERE a.id = b.id
b | a | MERGE INTO a USING b ON a.i = b.i WHEN MATCHED THEN UPDATE SET x = b.x
b | a | MERGE INTO a USING b ON a.i = b.i WHEN NOT MATCHED THEN INSERT (i) VALUES (b.i)
b | a | SELECT * INTO a FROM b
t a | | WITH "T" AS (SELECT * FROM a) SELECT * FROM t
| a | COPY public.a (x, y) FROM STDIN WITH (FORMAT csv)
a | | COPY a TO STDOUT
a b | | COPY (SELECT * FROM a JOIN b USING (id)) TO STDOUT (FORMAT csv)
| a b | TRUNCATE TABLE ONLY a, s.b RESTART IDENTITY
| * | TRUNCATE a CASCADE
a | | DECLARE c CURSOR WITH HOLD FOR SELECT * FROM a
* | | SELECT nextval('a_id_seq')
| a | INSERT INTO a VALUES (nextval('a_id_seq'))
| a | COPY "s.a" FROM STDIN
* | | FETCH 10 FROM c
* | * | CALL settle(1)
* | * | DO $$ BEGIN DELETE FROM a; END $$
* | * | EXECUTE prepared(1)
* a | * | SELECT risk(x) FROM a
* a | * | SELECT levenshtein(x, y) FROM a
* a | * | SELECT mine.lower(x) FROM a
* | * | SELECT * FROM risky(1)
* | * | SELECT * FROM (TABLE a) x
* | * | SELECT 1 /* /* */ FROM a */ FROM b
| | CREATE FUNCTION f() RETURNS void AS $$ DELETE FROM a; $$ LANGUAGE sql
"""


def cases(system, *blocks):
    lines = (line.split("|", 2) for block in blocks for line in block.strip().splitlines())
    return [(system, text.strip(), reads.split(), writes.split()) for reads, writes, text in lines]


@pytest.mark.parametrize(
    ("system", "text", "reads", "writes"),
    [*cases(SQLITE, BOTH, ONLY_SQLITE), *cases(POSTGRESQL, BOTH, ONLY_POSTGRESQL)],
)
def test_tables(system, text, reads, writes):
    statement = statement_of(text, system)
    assert (set(statement.reads), set(statement.writes)) == (set(reads), set(writes))


@pytest.fixture
def parsed(monkeypatch):
    texts, parse = [], sqlglot.parse_one
    monkeypatch.setattr(
        sqlglot, "parse_one", lambda text, **options: texts.append(text) or parse(text, **options)
    )
    return texts


def test_values_formatted_into_the_text_cost_one_parse(parsed):
    for n in range(1, 200):
        rows = ", ".join(f"('A-{i}', {-i}.5, NULL, '2020-01-01'::date)" for i in range(n))
        statement = statement_of(f"INSERT INTO formatted VALUES {rows}", POSTGRESQL)
        assert statement.writes == ("formatted",)
        assert f"A-{n - 1}" in statement.literals
    assert len(parsed) == 1


@pytest.mark.parametrize("system", [SQLITE, POSTGRESQL])
def test_brackets_that_never_close_are_unreadable(system):
    for opening in ("[ ", "%( "):
        assert statement_of("SELECT " + opening * 50_000, system).writes == ("*",)


def test_a_huge_statement_is_not_parsed(parsed):
    for count in (5_000, 200_000):
        text = "SELECT " + ", ".join(f"c{n}" for n in range(count)) + " FROM a"
        assert statement_of(text, SQLITE).reads == ("*",)
    assert not parsed
