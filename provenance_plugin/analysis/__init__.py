"""Reads an app's code at start-up, to find the state that it keeps outside tables.

No hook sees `buffer = []` above a loop. So each PE's source is read, with the app's live objects
standing behind its names (world.py), and nothing of the app's is run or changed.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import faust

from provenance_plugin.analysis import outsiders, peek, roots, verdict
from provenance_plugin.analysis.app_code import AppCode
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.flow import Flow, read_flows
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    CallFrame,
    Context,
    Observations,
    Ref,
    Root,
    Spot,
    TableUse,
    variable,
)
from provenance_plugin.analysis.world import WORK_LIMIT, AppModel, TooLargeError
from provenance_plugin.formats.topology import PE

__all__ = ["Survey", "describe", "survey"]

_RootReader = tuple[Cursor, Callable[[Cursor], None]]


@dataclass(frozen=True)
class Survey:
    """The PEs, and what else was seen of each that the topology has no place for."""

    pes: list[PE]
    table_uses: dict[str, set[TableUse]] = field(default_factory=dict)
    # The files and lines that call a library on trust, and do no other I/O.
    trusted_lines: dict[str, set[tuple[str, int]]] = field(default_factory=dict)
    files: dict[str, str] = field(
        default_factory=dict
    )  # the name of each file that was read, by path
    flows: dict[str, Flow] = field(default_factory=dict)


def describe(app: faust.App, constants: Sequence[object] = ()) -> list[PE]:
    """One PE for each agent, timer, task, page and expiring table. It never raises."""
    return survey(app, constants).pes


def survey(app: faust.App, constants: Sequence[object] = ()) -> Survey:
    found = _survey(app, constants)
    if not constants:
        return found
    # A declared constant is not read. Its code is still the PE's code, and its calls are made.
    pes = [
        replace(pe, code=whole.code, calls=whole.calls) if pe.code and whole.code else pe
        for pe, whole in zip(found.pes, _survey(app, (), with_flow=False).pes, strict=True)
    ]
    return replace(found, pes=pes)


def _survey(app: faust.App, constants: Sequence[object], *, with_flow: bool = True) -> Survey:
    entries: list[roots.EntryPoint] = []
    try:
        for entry in roots.entries(app):
            entries.append(entry)  # those before a failure are still reported
        try:
            world = _world(app, entries, constants, is_coarse=False)
            return _describe(world, entries, with_flow=with_flow)
        except (TooLargeError, RecursionError):
            world = _world(app, entries, constants, is_coarse=True)
            return _describe(world, entries, with_flow=with_flow)
    except TooLargeError:
        reason = f"the app is too large to analyse in {WORK_LIMIT:,} operations"
    except RecursionError:
        reason = "the app's calls or expressions nest too deeply to analyse"
    except Exception as error:
        # Every PE gets the gap, since the code that was not read may change what any of them reads.
        reason = f"the analysis failed with {type(error).__name__}"
    pes = [
        replace(
            entry.pe,
            opaque=(variable(entry.pe.name, entry.pe.name, _spot(entry), reason),),
            **_spot(entry)._asdict(),
        )
        for entry in entries
    ]
    return Survey(pes)


def _spot(entry: roots.EntryPoint) -> Spot:
    function = roots.innermost(entry.function)
    if function is None:
        return Spot("", 0)
    return Spot(function.__code__.co_filename, function.__code__.co_firstlineno)


def _describe(world: AppModel, entries: list[roots.EntryPoint], *, with_flow: bool) -> Survey:
    starts = [_start(world, _root(entry.pe), _spot(entry)) for entry in entries]
    readings: list[_RootReader] = [(at, e.read) for at, e in zip(starts, entries, strict=True)]
    _settle(world, readings)
    rest = functools.partial(outsiders.read, found=outsiders.find(world))
    readings.append((_start(world, Root(""), Spot("", 0)), rest))
    _settle(world, readings)
    found = [at.found for at, _ in readings]
    pes = [
        verdict.conclude(world, at.context.root, replace(entry.pe, **at.spot._asdict()), found)
        for at, entry in zip(starts, entries, strict=True)
    ]
    flows = read_flows(world, list(zip(entries, pes, found, strict=False))) if with_flow else {}
    pes = [replace(pe, unsure=flows[pe.name].unsure) if flows else pe for pe in pes]
    by_name = {pe.name: each for pe, each in zip(pes, found, strict=False)}
    return Survey(
        pes,
        {name: each.table_uses for name, each in by_name.items()},
        {name: each.trusted_lines - each.explained_lines for name, each in by_name.items()},
        world.files(),
        flows,
    )


def _root(pe: PE) -> Root:
    return Root(pe.name, pe.kind == "agent", takes_data=pe.kind in ("page", "window"))


def _world(
    app: faust.App, entries: list[roots.EntryPoint], constants: Sequence[object], *, is_coarse: bool
) -> AppModel:
    functions = filter(None, (roots.innermost(entry.function) for entry in entries))
    homes = [function.__globals__ for function in functions]
    own = AppCode([*(str(names.get("__name__")) for names in homes), app.conf.origin or ""])
    folders = [
        Path(file).parents[min(name.count(".") + file.endswith("__init__.py"), file.count("/") - 1)]
        for names in homes
        if own.module(name := str(names.get("__name__")), file := str(names.get("__file__") or ""))
        and Path(file).is_absolute()
    ]
    world = AppModel(app, own, constants, folders[0] if folders else Path.cwd(), is_coarse)
    for names in homes:
        world.module(names)
    outsiders.connected_modules(world)  # so that an object is named where it is defined
    for model in list(faust.models.registry.values()):
        if peek.is_a(model, type):
            world.add_data_class(model)
    return world


def _start(world: AppModel, root: Root, spot: Spot) -> Cursor:
    context = Context(root)
    names = Ref(Kind.SCOPE, root.name, "", born=context)
    frame = CallFrame(names, set(), world.module(vars(faust)), world.relative(spot.file))
    node = ast.Name(root.name, ast.Load(), lineno=spot.line, col_offset=0)
    return Cursor(world, frame, context, node)


def _settle(world: AppModel, readings: list[_RootReader]) -> None:
    """Reads each root until a reading teaches nothing new. Its last reading's findings stand."""
    is_settled = False
    while not is_settled:
        is_settled = True
        for at, read in readings:
            if at.found.is_stale or at.found.class_count != world.class_count:
                is_settled = False
                world.reading = at.context.root.found = Observations(class_count=world.class_count)
                read(at)
    world.writes.clear()
    for at, _ in readings:
        for cell, write in at.found.writes:
            world.writes[cell].append(write)
