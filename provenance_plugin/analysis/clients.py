"""What using a client does, where an adapter journals its calls.

A client is a ref of kind CLIENT, and so is each connection or cursor that it gives. Whatever else
it gives is a reply: shapeless data, which carries the client's `Reach` since it may be lazy.
"""

import ast

from provenance_plugin.analysis import (
    attributes,
    calls,
    client_types,
    drivers,
    library,
    library_calls,
    objects,
    peek,
    sinks,
    slots,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.drivers import Reach
from provenance_plugin.analysis.kinds import FAUST, Kind
from provenance_plugin.analysis.refs import ITEMS, Arguments, Ref, Refs, Write
from provenance_plugin.formats.topology import Site

_NO_ENGINE = (Kind.CONSTANT, *FAUST)
_EARLY = "is read outside the stream loop"


def reach_of(at: Cursor, ref: Ref) -> Reach | None:
    """Worked out at first use, since it may import a driver."""
    if ref.client is None and ref.is_live and ("reach", ref) not in at.world.memo:
        at.world.memo["reach", ref] = True
        own, thing = at.world.own, ref.value
        if ref.kind is Kind.CLASS:
            ref.client = client_types.of_class(thing, own.cls(thing))
        elif ref.kind is Kind.CLIENT:
            ref.client = client_types.of_object(thing, own.cls(type(thing)))
    return ref.client


def notice(at: Cursor, ref: Ref, is_value: bool = False) -> None:
    """An expression yields a client, a reply or one of Django's models."""
    if (reach := reach_of(at, ref)) is None:
        return
    if ref.kind is Kind.CLIENT:
        if at.first_time("client", ref):
            at.read(ref, ITEMS)
            # A Django manager's rows have the methods of its class of query.
            if peek.is_a(queries := peek.lookup(type(ref.value), "_queryset_class"), type):
                at.world.add_data_class(queries)
        if reach.keeps_data and not at.context.outsider:
            at.write(ref, ITEMS, [])
    _note(at, reach, ref.name if ref.kind is not Kind.DATA else None, is_value)


def _note(at: Cursor, reach: Reach, name: str | None, is_value: bool) -> None:
    for system in reach.systems:
        at.found.calls.setdefault(system, Site(system, *at.spot))
    if reach.library == client_types.OWN_CLIENT:
        at.trust("provenance_plugin.AsyncClient")
    if reach.blind and name is not None:
        reason = f"may hold data from elsewhere, and {reach.blind}"
        if drivers.switched_off_reason() or not is_value:
            at.gap(reason, name)
        else:
            sinks.unseen(at, reason, name)


def notice_model(at: Cursor, cls: Ref) -> None:
    """A reply may be an instance of this ORM's model, or of any other that has its base."""
    if at.first_time("model", cls):
        waiting = [base for base in peek.mro(cls.value) if client_types.is_orm_model(base)]
        for model in waiting:
            at.world.add_data_class(model)
            below: list[type] = type.__subclasses__(model)
            waiting += [sub for sub in below if sub not in waiting]
    if client_types.is_django_model(cls.value):
        notice(at, cls)


def member(at: Cursor, ref: Ref, name: str) -> None:
    """Names an attribute that the client's library defines."""
    reach = reach_of(at, ref)
    if reach is None or (ref.kind is not Kind.CLIENT and name in library.READS_ONLY):
        return
    is_left_out = reach.only is not None and ref.kind is Kind.CLIENT and name not in reach.only
    if name in reach.untraced or (is_left_out and name not in library.CLOSES):
        sinks.unseen(at, f"the adapter for {reach.library} does not trace {name}", ref.name)


def traced_method(at: Cursor, ref: Ref, name: str) -> Ref | None:
    """A method of the app's own class that an adapter traces. Its code need not be read."""
    cls = ref.cls
    if cls is None or client_types.unwrapped(found := peek.lookup(cls, name)) is found:
        return None
    reach = client_types.traced_by_user(cls)
    if reach is None or name not in (reach.only or ()) or ref.kind is Kind.CLIENT:
        return None
    made = Ref(Kind.CLIENT, ref.key, ref.name, ref.spot, born=ref.born, client=reach)
    stand_in: Ref = at.world.memo.setdefault(("traced", ref), made)
    return at.world.derived(Kind.MEMBER, objects.notice(at, [stand_in])[0], name)


def app_session(at: Cursor) -> Ref:
    """`app.http_client`, which Faust makes at its first use."""
    if "http_client" not in at.world.memo:
        name, reach = "app.http_client", drivers.of_library("aiohttp")
        at.world.memo["http_client"] = Ref(Kind.CLIENT, name, name, client=reach)
    session: Ref = at.world.memo["http_client"]
    return session


def function(at: Cursor, callee: Ref, dotted: str, arguments: Arguments) -> Refs | None:
    """None, unless it is a class or a function of a client's library."""
    last = dotted.rpartition(".")[2]
    if callee.kind is Kind.CLASS:
        reach = reach_of(at, callee)
    else:
        reach = callee.client or client_types.of_function(dotted, callee.detail or callee.value)
    if dotted.startswith("pandas.") and last.startswith("read_sql"):
        given = [ref.client for ref in arguments.every() if ref.client]
        reach = given[0].merged(given) if given else None
    if reach is None:
        return None
    reach = bound(at, reach, last, arguments)
    is_class = callee.kind is Kind.CLASS or last[:1].isupper()
    if last in reach.untraced:
        reach = reach._replace(blind=f"its adapter does not trace {last}")
    if callee.kind is Kind.CLASS and callee.is_live:
        reach = client_types.asking_adapter(reach, callee.value)
    if is_class and not (callee.is_live and client_types.is_django_model(callee.value)):
        _hand_over(at, last, arguments)
        return [at.make(Kind.CLIENT, cls=callee.value if callee.is_live else None, client=reach)]
    found = _call(at, reach, last, arguments, is_call=not is_class)
    if found[0].kind is not Kind.CLIENT:
        _note(at, reach, at.text(), is_value=True)
    return found


def bound(at: Cursor, reach: Reach, name: str, arguments: Arguments) -> Reach:
    """What SQLAlchemy makes reaches what its URL names, or what the engine it is given does."""
    if reach.library != "sqlalchemy" or reach.systems or reach.blind:
        return reach
    if name.endswith("_engine") and isinstance(at.node, ast.Call):
        return reach.merged(_dialects(at.node, arguments))
    given = [ref for ref in map(objects.whole, arguments.every()) if ref.kind not in _NO_ENGINE]
    engines = [
        found for ref in given if (found := reach_of(at, ref)) and ref.kind is not Kind.CLASS
    ]
    is_pending = bool(arguments.positional or "bind" in arguments.keywords) and not given
    return reach.merged(engines if engines or is_pending else [drivers.of_any_dialect()])


def _dialects(call: ast.Call, arguments: Arguments) -> list[Reach]:
    url = call.args[0] if call.args else None
    texts = [ref.value for ref in arguments.at(0)]
    if isinstance(url, ast.JoinedStr) and isinstance(url.values[0], ast.Constant):
        texts = [url.values[0].value]
    if texts and all(type(text) is str and "://" in text for text in texts):
        return list(map(drivers.of_dialect, texts))
    return [drivers.of_any_dialect()]


def method(at: Cursor, ref: Ref, name: str, arguments: Arguments) -> Refs:
    """Calls a method of a client, or of a client's class."""
    reach = reach_of(at, ref)
    assert reach is not None
    setting, _, name = name.rpartition(".")
    if setting:
        objects.consume(at, arguments.every())
        if name not in library.READS_ONLY:
            configure(at, ref, ITEMS, [])
        return [at.make(Kind.DATA)]
    member(at, ref, name)
    if reach.keeps_data and ref.kind is Kind.CLIENT and name not in library.CLOSES:
        at.write(ref, ITEMS, [])
    if name in reach.untraced:
        reach = reach._replace(blind=f"its adapter does not trace {name}")
    found = _call(at, reach._replace(keeps_data=False, has_rows=False), name, arguments)
    if reach.blind and found[0].kind is Kind.CLIENT:
        found[0].name = found[0].name or ref.name  # so that they make one gap
    return found + _overrides(at, ref, name, arguments)


def _overrides(at: Cursor, ref: Ref, called: str, arguments: Arguments) -> Refs:
    """A library's method may call any other, and so any that the app's subclass overrides."""
    found: Refs = []
    given = Arguments(spread=[*arguments.every(), at.make(Kind.DATA)])
    for cls in attributes.classes_of(at, ref) if ref.kind is Kind.CLIENT else ():
        inherited = [peek.namespace(b) for b in peek.mro(cls) if not at.world.own.cls(b)]
        for name in attributes.own_methods(at.world, cls):
            is_override = any(name in names for names in inherited) and not name.startswith("__")
            if is_override and name != called and at.first_time("override", ref, name):
                found += attributes.special_method(at, [ref], name, given)
    return found


def _call(at: Cursor, reach: Reach, name: str, arguments: Arguments, is_call: bool = True) -> Refs:
    returned = _hand_over(at, name, arguments)
    is_query = reach.library == "django.db" and name in library.QUERY_SETS
    if is_query or _gives_client(reach, name):
        is_session = reach.library == "sqlalchemy" and name == "__call__"
        keeps_data = is_query or is_session or name == "pipeline"
        reach = reach._replace(keeps_data=keeps_data, has_rows=is_query or name == "cursor")
        return [at.make(Kind.CLIENT, client=reach)]
    if is_call:
        requested(at, reach, is_used=not sinks.is_discarded(at))
    return [at.make(Kind.DATA, returned + arguments.every() * (not is_call), client=reach)]


def _gives_client(reach: Reach, name: str) -> bool:
    if reach.only is not None:
        return False
    if name in ("__call__", "__getitem__"):  # a session's factory, or a database's collection
        return reach.library != "redis"
    return name in library.GIVES_CLIENT


def _hand_over(at: Cursor, name: str, arguments: Arguments) -> Refs:
    """A client reads what it is given. It may call a function that it is given at any time."""
    later = at if name in library.CALLS_AT_ONCE else at.within(outsider=f"code passed to {name}")
    given = objects.consume(at, arguments.every())
    callbacks = [ref for ref in given if library_calls.is_callback(at, ref, name)]
    return calls.call(later, callbacks, Arguments(spread=[at.make(Kind.DATA)]))


def requested(at: Cursor, reach: Reach, is_used: bool) -> None:
    """A request is journaled only as part of a step, and only of the step that makes it."""
    context = at.context
    if reach.blind or not reach.systems:
        return
    if context.unseen:
        reason = f"is called in {context.unseen}, where capture does not see it"
        (at.gap if is_used else at.sink)(reason)
    elif is_used and context.cache:
        at.read(context.cache, ITEMS)
        at.found.writes.append(((context.cache, ITEMS), Write(context, at.spot)))
    if is_used and not context.steps:
        at.found.early_reads.append(at.note(at.text(), _EARLY))


def items(at: Cursor, ref: Ref) -> Refs:
    reach = reach_of(at, ref)
    if reach is None or not reach.has_rows:
        member(at, ref, "__iter__")
        return [ref]
    requested(at, reach, is_used=True)
    return [at.make(Kind.DATA, client=reach)]


def handed_to_library(at: Cursor, ref: Ref) -> None:
    """A library that is not known may call anything of it."""
    if reach := reach_of(at, ref):
        member(at, ref, "__call__")
        requested(at, reach, is_used=not sinks.is_discarded(at))


def configure(at: Cursor, ref: Ref, name: str, values: Refs) -> None:
    """A header that one event sets is state, and one that is set with the client is not."""
    is_own = ref.cls is not None and at.world.own.cls(ref.cls)
    if name != ITEMS and is_own:
        at.write(ref, name, values)
    elif slots.is_setting_up(at):
        at.world.hold(ref, name, values)
    else:
        at.write(ref, ITEMS, values)
