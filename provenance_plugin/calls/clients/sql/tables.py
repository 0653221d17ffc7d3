"""The tables of one statement, from its shape. Whatever is not understood may use any table."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from provenance_plugin.calls.clients.sql import built_in
from provenance_plugin.formats.calls import ANY_TARGET

if TYPE_CHECKING:
    from sqlglot import exp

VALUE = "'?'"  # what a shape has for each literal and placeholder


class Tables(NamedTuple):
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


UNKNOWN = Tables((ANY_TARGET,), (ANY_TARGET,))

_PART = r"""(?:"[^"]*"|`[^`]*`|\[[^\]]*\]|[\w$]+)"""
_TABLE = rf"(?:{_PART} ?\. ?)*{_PART}"
_TABLES = rf"(?:only )?{_TABLE}(?: ?, ?(?:only )?{_TABLE})*"
_QUERY = r"(?P<query>\(* ?(?:select|with|values|insert|update|delete|merge|table|execute)\b.*)"
# The first that matches decides. sqlglot reads only queries and changes of rows.
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        _QUERY,
        rf"copy ?\({_QUERY}\) ?to\b",
        rf"copy (?P<writes>{_TABLE}) ?(?:\([^)]*\) ?)?from\b",
        rf"copy (?P<reads>{_TABLE}) ?(?:\([^)]*\) ?)?to\b",
        rf"declare .*? for {_QUERY}",
        rf"create (?:\w+ )*?(?:table|materialized view) (?:if not exists )?(?P<writes>{_TABLE})"
        rf"(?: ?\([^()]*\))?[^()]*? as ?{_QUERY}",
        r"(?:truncate|drop table)\b.*\b(?P<all>cascade)$|drop (?P<whole>schema|database|owned)\b",
        rf"(?:truncate(?: table)?|drop table(?: if exists)?) (?P<writes>{_TABLES})",
        rf"alter table (?:if exists )?(?P<reads>{_TABLE}) rename to (?P<writes>{_TABLE})",
        r"(?P<any>fetch|move)\b",
        r"(?:begin|start|commit|end|rollback|abort|savepoint|release|set|reset|show|discard|close"
        r"|prepare|deallocate|listen|unlisten|notify|lock|attach|detach|pragma|vacuum|analyze"
        r"|reindex|cluster|checkpoint|create|alter|drop|grant|revoke|comment)\b",
    )
]
# Spellings that name the same tables as a plainer one, which sqlglot reads.
_PLAINER = [
    (re.compile(spelling, re.IGNORECASE), plainer)
    for spelling, plainer in (
        (r"\b(?:insert or \w+|(?<!or )replace) into\b", "INSERT INTO"),
        (r"\bupdate or \w+", "UPDATE"),
        (rf"\bin ?{re.escape(VALUE)}", f"IN ({VALUE})"),
        (rf"\b(first|next) {re.escape(VALUE)}", r"\1 1"),
        (r" with (?:no )?data$", ""),
    )
]
_CALLED = re.compile(r'(?:([\w$]+)"? ?\. ?"?)?(?<![\w$])([\w$]+)"? ?\(')
# sqlglot takes `(TABLE t)` for a table that is called TABLE.
_MISREAD = re.compile(r'(?<!["\w$])(?:table|execute) |\bu&"', re.IGNORECASE)


def tables_of(shape: str, *, is_sqlite: bool) -> Tables:
    for spelling, plainer in _PLAINER:
        shape = spelling.sub(plainer, shape)
    match = next(filter(None, (form.match(shape) for form in _FORMS)), None)
    if match is None:
        return UNKNOWN
    found = match.groupdict()
    if found.get("all") or found.get("whole"):
        return Tables(writes=(ANY_TARGET,))
    if found.get("any"):
        return Tables(reads=(ANY_TARGET,))
    inner = _parse(found["query"], is_sqlite) if "query" in found else Tables()
    return Tables(
        (*inner.reads, *_listed(found.get("reads"))), (*inner.writes, *_listed(found.get("writes")))
    )


def _bare(name: str) -> str:
    """A table's target: its name without a schema or quotes, in small letters."""
    return str(re.findall(_PART, name)[-1]).strip('"`[]').lower()


def _listed(tables: str | None) -> list[str]:
    return [_bare(table) for table in re.findall(_TABLE, tables or "") if table.lower() != "only"]


def _parse(query: str, is_sqlite: bool) -> Tables:
    import sqlglot
    from sqlglot import exp

    if _MISREAD.search(query):
        return UNKNOWN
    dialect = sqlglot.Dialect.get_or_raise("sqlite" if is_sqlite else "postgres")
    try:
        tree = sqlglot.parse_one(query, dialect=dialect)
    except Exception:  # on odd input it raises more than its own errors
        return UNKNOWN
    if tree.find(exp.Command):
        return UNKNOWN

    written = set()
    for change in tree.find_all(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into):
        target = change.this.this if isinstance(change.this, exp.Schema) else change.this
        if isinstance(target, exp.Table):
            written.add(id(target))
        elif not change.find_ancestor(exp.Merge):  # whose actions name no table
            return UNKNOWN

    reads, writes = [], []
    for table in tree.find_all(exp.Table):
        name = table.name.lower()
        if is_sqlite and isinstance(table.this, exp.Anonymous):
            name = table.this.name.lower()  # a virtual table, given arguments
        if name == VALUE.strip("'"):
            return UNKNOWN  # SQLite takes a string for a name
        if id(table) in written:
            writes.append(name)
        elif name and not (_is_cte(table) or _is_schema(table, name)):
            reads.append(name)
    if is_sqlite:
        tests = (test.args.get("field") for test in tree.find_all(exp.In))
        reads += [table.name.lower() for table in tests if isinstance(table, exp.Column)]

    called = {(schema.lower(), name.lower()) for schema, name in _CALLED.findall(query)}
    names = {name for _, name in called}
    if names & built_in.ABOUT_EARLIER_WRITES or ("nextval" in names and not writes):
        reads.append(ANY_TARGET)
    # A function that an app gives SQLite runs in the step, and its own statements are seen.
    if not is_sqlite and _calls_unknown(tree, called, dialect.parser_class.FUNCTIONS):
        reads.append(ANY_TARGET)
        writes.append(ANY_TARGET)
    return Tables(tuple(reads), tuple(writes))


def _is_schema(table: "exp.Table", name: str) -> bool:
    """What describes the schema is no target, as changing the schema is none."""
    from sqlglot import exp

    is_alias = isinstance(table.parent, exp.Lock)  # FOR UPDATE OF
    return is_alias or name in built_in.CATALOGS or table.db.lower() == "information_schema"


def _is_cte(table: "exp.Table") -> bool:
    """Inside `WITH t AS (SELECT * FROM t)` the name is still the table's."""
    from sqlglot import exp

    if table.db:
        return False
    inner: Any = table
    while (outer := inner.parent) is not None:
        if isinstance(outer, exp.With):
            ctes = outer.expressions
            visible = ctes if outer.args.get("recursive") else ctes[: inner.index or 0]
        else:
            clauses = (c for c in outer.args.values() if isinstance(c, exp.With) and c is not inner)
            visible = [cte for clause in clauses for cte in clause.expressions]
        if any(_folded(cte.args["alias"].this) == _folded(table.this) for cte in visible):
            return True
        inner = outer
    return False


def _folded(name: Any) -> str:
    return str(name.name if name.args.get("quoted") else name.name.lower())


def _calls_unknown(tree: Any, called: set[tuple[str, str]], parsed_as_functions: Any) -> bool:
    """sqlglot knows the functions of every database, so its knowing a name proves nothing."""
    from sqlglot import exp

    anonymous = {function.name.lower() for function in tree.find_all(exp.Anonymous)}
    with_columns = {
        node.this.name.lower()
        for node in tree.find_all(exp.Schema, exp.TableAlias)
        if node.this is not None and (node.args.get("columns") or node.expressions)
    }
    spelled = {name for _, name in called}
    return bool(anonymous - spelled) or any(
        schema not in ("", "pg_catalog") or not built_in.is_function(name)
        for schema, name in called
        if name in anonymous or (name.upper() in parsed_as_functions and name not in with_columns)
    )
