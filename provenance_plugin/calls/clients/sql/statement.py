"""What a text of SQL reads and writes.

Its literals are taken out first. What is left, its shape, is the same for each record even where
an app formats values into the text, so it is parsed once.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from provenance_plugin.calls.clients.sql.tables import UNKNOWN, VALUE, Tables, tables_of
from provenance_plugin.lru import LruCache

SQLITE, POSTGRESQL = "sqlite", "postgresql"

# In characters. Anything longer may use any table, so that it cannot hold the app up.
_LONGEST_TEXT, _LONGEST_SHAPE = 250_000, 20_000
_CACHED = 2_000_000
_ENTRY = 500  # what an entry of a cache is taken to hold, besides its text

# Groups are atomic and not possessive, which Python matches wrongly before 3.11.5.
_NUMBER = r"(?<![\w$])(?:\d++\.?+\d*+|\.\d++)(?>(?:[eE][+-]?\d++)?)(?!\w)"
_STRING = r"'(?>(?:[^']++|'')*)'"
_NAME = r'"[^"]*+"'
# Each has three groups: a quoted name, a value, and the tag of a dollar-quoted string.
_LEXERS = {
    SQLITE: re.compile(
        rf"({_NAME}|`[^`]*+`|\[[^\[\]]*+\])"
        rf"|((?:\b[xX])?{_STRING}|{_NUMBER}|\?\d*+|(?<!\w)[:@$]\w++)()"
        r"|--[^\n]*+|/\*.*?(?:\*/|\Z)",
        re.DOTALL,
    ),
    POSTGRESQL: re.compile(
        rf"({_NAME})"
        rf"|(\b[eE]'(?>(?:[^'\\]++|''|\\.)*)'|(?:\b[xXbBnN])?{_STRING}|{_NUMBER}"
        r"|(?<![\w$])(\$(?:[^\W\d]\w*+)?\$).*?(?:\3|\Z)|(?<!\w)\$\d++|(?<!%)%(?:\([^()]*+\))?[sbt]\b)"
        # A comment inside a comment is left, and makes the statement unreadable.
        r"|--[^\n]*+|/\*(?>(?:[^*/]++|\*(?!/)|/(?!\*))*)\*/",
        re.DOTALL,
    ),
}
_ITEM = rf"(?:-? ?{re.escape(VALUE)}(?>(?: ?:: ?\w++(?:\[\])?)?)|null|true|false|default)"
_LIST = re.compile(
    rf"((?:,|\b(?:in|values|array)) ?[(\[]) ?{_ITEM}(?>(?: ?, ?{_ITEM})*) ?(?=[)\]])", re.IGNORECASE
)
_ROWS = re.compile(rf"(\({re.escape(VALUE)}\))(?>(?: ?, ?\1)+)")
_STATEMENT = re.compile(rf'(?>(?:{_NAME}|[^;"]++|")+)')
# These say how the connection is to behave. Pools and ORMs send them at moments of their own.
_HOUSEKEEPING = re.compile(
    r"(begin|start|commit|end|rollback|abort|savepoint|release|set|reset|discard|close|deallocate"
    r"|unlisten|lock|attach|detach|create [\w ]*? if not exists)\b"
    r"|pragma (\w+\.)?(\w+ ?=|read_uncommitted$|foreign_keys$)"
    r"|select (set_config|pg_advisory_unlock_all|sqlite_compileoption_used|json|quote) ?\(",
    re.IGNORECASE,
)
_SECRET = re.compile(
    r"(?:^|;) ?(?:create|alter|attach|pragma|set|do)\b|\bprogram '"
    r"|\b(?:dblink\w*|pgp_\w+|crypt|(?:en|de)crypt\w*|hmac|set_config|sqlcipher_\w+) ?\(",
    re.IGNORECASE,
)


class Statement(NamedTuple):
    shape: str = ""
    reads: tuple[str, ...] = UNKNOWN.reads
    writes: tuple[str, ...] = UNKNOWN.writes
    is_housekeeping: bool = False
    may_hold_secret: bool = True
    literals: tuple[object, ...] = ()


UNREADABLE = Statement()
_TEXTS: LruCache[tuple[str, str], Statement] = LruCache(_CACHED)
_SHAPES: LruCache[tuple[str, str], Statement] = LruCache(_CACHED)


def statement_of(text: str, system: str) -> Statement:
    if len(text) > _LONGEST_TEXT:
        return UNREADABLE
    if (statement := _TEXTS.get((text, system))) is None:
        shape, values = _split(text, system)
        if (statement := _SHAPES.get((shape, system))) is None:
            statement = _read(shape, system)
            _SHAPES.put((shape, system), statement, len(shape) + _ENTRY)
        if statement.writes and not statement.may_hold_secret:
            literals = (_literal(value) for value in values if value[0] not in "?:@%")
            statement = statement._replace(literals=tuple(x for x in literals if x is not None))
        _TEXTS.put((text, system), statement, len(text) + 50 * len(values) + _ENTRY)
    return statement


def _split(text: str, system: str) -> tuple[str, list[str]]:
    parts = _LEXERS[system].split(text)
    values = parts[2::4]
    parts[1::4] = [
        name or (VALUE if value else " ") for name, value in zip(parts[1::4], values, strict=True)
    ]
    del parts[3::4], parts[2::3]
    shape = " ".join("".join(parts).replace("%%", "%").split())
    return _ROWS.sub(r"\1", _LIST.sub(rf"\1{VALUE}", shape)), [value for value in values if value]


def _read(shape: str, system: str) -> Statement:
    may_hold_secret = bool(_SECRET.search(shape))
    if "/*" in shape or "'" in shape.replace(VALUE, ""):
        return UNREADABLE
    # A script often says one thing many times.
    parts = list(dict.fromkeys(filter(None, map(str.strip, _STATEMENT.findall(shape)))))
    found: list[Tables] = []
    if sum(map(len, parts)) > _LONGEST_SHAPE:
        found.append(UNKNOWN)
    else:
        found.extend(tables_of(part, is_sqlite=system == SQLITE) for part in parts)
    reads = tuple(sorted({_target(table) for tables in found for table in tables.reads}))
    writes = tuple(sorted({_target(table) for tables in found for table in tables.writes}))
    is_housekeeping = not (reads or writes) and all(map(_HOUSEKEEPING.match, parts))
    return Statement(shape, reads, writes, is_housekeeping, may_hold_secret)


def _target(table: str) -> str:
    """Versions of psycopg2 differ on whether a dot in the name that COPY is given ends a schema."""
    return table.rpartition(".")[2] or table


def _literal(value: str) -> object:
    if value[0] == "$":
        tag = value[: value.find("$", 1) + 1]
        return value[len(tag) : -len(tag)] if tag else None
    if value[-1] == "'":
        text = value[value.index("'") + 1 : -1].replace("''", "'")
        return text.replace("\\\\", "\\") if value[0] in "eE" else text
    with suppress(ValueError):
        return int(value) if value.isdigit() else float(value)
    return value
