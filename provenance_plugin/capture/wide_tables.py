"""Foretells which tables will widen answers, as taps.py decides when it meets their values."""

import ast
import typing
from collections import defaultdict
from typing import Any

import faust

from provenance_plugin.analysis import Survey
from provenance_plugin.analysis.refs import TableUse
from provenance_plugin.capture import shapes
from provenance_plugin.capture.usage import Usage, is_literal
from provenance_plugin.formats.topology import PE


def wide_tables(app: faust.App, survey: Survey) -> set[str]:
    """Those that hold lists, dicts or models, other than flat models that are replaced whole."""
    uses: dict[str, list[tuple[PE, TableUse]]] = defaultdict(list)
    for pe in survey.pes:
        for use in survey.table_uses.get(pe.name, ()):
            uses[use.table].append((pe, use))
    wide = set()
    for name, table in app.tables.items():
        classes = {cls for _, use in uses[name] for cls in use.stored} | _declared(table)
        is_shaped = bool(classes) or any(_looks_inside(use) for _, use in uses[name])
        is_whole = bool(classes) and all(map(_is_flat_model, classes))
        if is_shaped and not (is_whole and all(_is_plain(survey, *pair) for pair in uses[name])):
            wide.add(name)
    return wide


def _declared(table: Any) -> set[type]:
    classes = [table.value_type, table.default, set if isinstance(table, faust.SetTable) else None]
    return {cls for cls in classes if isinstance(cls, type) and not shapes.is_scalar_class(cls)}


def _looks_inside(use: TableUse) -> bool:
    if use.function is None or not isinstance(use.node, ast.Subscript):
        return False
    user = Usage(use.function).parents.get(use.node)
    return isinstance(user, ast.Subscript) and user.value is use.node


def _is_flat_model(cls: type) -> bool:
    return issubclass(cls, faust.Record) and all(
        isinstance(kind, type) and shapes.is_scalar_class(kind)
        for field in cls._options.fields.values()
        for kind in (typing.get_args(field) if type(None) in typing.get_args(field) else [field])
    )


def _is_plain(survey: Survey, pe: PE, use: TableUse) -> bool:
    """Whether it only looks at the value, or stores one that the trigger alone has made."""
    node = use.node
    if use.function is None or not isinstance(node, ast.Subscript | ast.Call):
        return True
    usage = Usage(use.function)
    if node not in usage.parents:
        return False
    if not _is_store(use):
        return usage.only_read(node)
    user = usage.parents[node]
    has_reads = pe.variables or pe.calls or not all(map(_is_store, survey.table_uses[pe.name]))
    return isinstance(node.ctx, ast.Del) or (  # type: ignore[union-attr]
        isinstance(user, ast.Assign)
        and not has_reads
        and (is_literal(user.value) or usage.left_alone(user.value))
    )


def _is_store(use: TableUse) -> bool:
    return isinstance(use.node, ast.Subscript) and not isinstance(use.node.ctx, ast.Load)
