"""What a MongoDB command reads and writes. One that is not known may use any collection."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from provenance_plugin.formats.calls import ANY_TARGET

# The driver's own business. Those that log in, or manage users, hold secrets.
HOUSEKEEPING = frozenset(
    """
    hello ismaster ping buildinfo endsessions killcursors committransaction aborttransaction
    saslstart saslcontinue authenticate getnonce logout createuser updateuser
    """.split()  # noqa: SIM905
)
_ABOUT_SCHEMA = frozenset(
    ("create", "createindexes", "dropindexes", "listindexes", "listcollections", "collmod")
)
_READS = frozenset(("find", "count", "distinct", "collstats"))
_CHANGES = frozenset(("update", "delete", "findandmodify"))
_JOINS = {"$lookup": "from", "$graphLookup": "from", "$unionWith": "coll"}


class Use(NamedTuple):
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    tells: bool = False


def use_of(name: str, target: object, command: Mapping[str, Any]) -> Use:
    """`target` is the value of the command's first field, which is mostly a collection."""
    collection = (_collection(target),)
    if name in _READS:
        return Use(reads=collection)
    if name in _CHANGES:
        return Use(writes=collection, tells=True)
    if name in ("insert", "drop"):
        return Use(writes=collection)
    if name == "aggregate":
        stages = list(_stages(command["pipeline"]))
        reads = (_collection(body, _JOINS[stage]) for stage, body in stages if stage in _JOINS)
        writes = [_collection(body, "coll") for stage, body in stages if stage == "$out"]
        merges = (body for stage, body in stages if stage == "$merge")
        writes += [_collection(m if isinstance(m, str) else m["into"], "coll") for m in merges]
        return Use(tuple(dict.fromkeys(filter(None, (*collection, *reads)))), tuple(writes))
    if name == "bulkwrite":
        spaces = (space["ns"].partition(".")[2] for space in command["nsInfo"])
        return Use(writes=tuple(dict.fromkeys(spaces)), tells=True)
    if name == "renamecollection":
        old, new = (str(space).partition(".")[2] for space in (target, command["to"]))
        return Use((old,), (old, new))
    if name in _ABOUT_SCHEMA:
        return Use()
    return Use((ANY_TARGET,), (ANY_TARGET,))


def _collection(named: object, field: str = "") -> str:
    """Empty for a join that has only a pipeline."""
    if isinstance(named, Mapping):
        return _collection(named[field], "coll") if field in named else ""
    return named if isinstance(named, str) else ANY_TARGET


def _stages(part: object) -> Iterator[tuple[str, Any]]:
    """Pipelines are nested in joins and facets."""
    if isinstance(part, Mapping):
        for name, body in part.items():
            yield name, body
            yield from _stages(body)
    elif isinstance(part, list):
        for item in part:
            yield from _stages(item)
