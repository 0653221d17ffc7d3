"""Turns what was read and written into each PE's variables, gaps and digest."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from provenance_plugin.analysis import destinations, library, peek, slots
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    EVERY,
    ITEMS,
    HeapCell,
    Observations,
    Ref,
    Refs,
    Root,
    Spot,
    Write,
    variable,
)
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.formats.topology import PE, Variable

_KEPT = "keeps a table's value and changes it later, which capture does not see"


def conclude(world: AppModel, root: Root, pe: PE, readings: list[Observations]) -> PE:
    """`readings` are those of every PE, and last that of the rest of the app."""
    found = root.found
    variables, opaque = dict(found.variables), dict(found.opaque)
    sinks = dict(found.sinks)
    kept = []
    for noted, cell in found.carried:
        if cell in found.data_cells or not slots.holds_only_clients(world, cell, readings, True):
            variables.setdefault(noted.id, noted)
            kept.append((noted, world.held(*cell)))
    opaque |= {noted.id: noted for model, noted in found.models.items() if model in world.changed}
    assigned: set[Ref] = set()
    in_tables = {r for t in world.heap if t.kind is Kind.TABLE for r in world.held(t, ITEMS)}
    read = {ref for ref, _ in found.reads} | {ref for ref, _ in world.writes if ref.born}
    cells = sorted(_cells(world, root), key=lambda pair: pair[0][0].born is not None)
    for cell, spot in cells:
        writes = world.writes[cell]
        if all(write.is_made for write in writes):
            by_events = any(w.context.steps or w.context.root.takes_data for w in writes)
            if slots.holds_only_clients(world, cell, readings, by_events):
                continue
        noted = _variable(cell, writes, spot)
        if outsider := next((write for write in writes if write.context.outsider), None):
            reason = f"changed by {outsider.context.outsider}, outside any step"
            unseen = replace(noted, **outsider.spot._asdict(), reason=reason)
            if cell[0].kind is Kind.CONTAINER and cell[0] not in read | in_tables:
                sinks[noted.id] = unseen  # it only adds to it
            else:
                opaque[noted.id] = unseen
        elif cell[0] in in_tables:
            opaque[noted.id] = replace(noted, reason="is stored in a table and changed in place")
        else:
            # What was assigned to a changing name is reached only through it: one cell will do.
            if not (cell[0].born and cell[0] in assigned):
                variables.setdefault(noted.id, noted)
            assigned.update(world.held(*cell) if cell[0].born is None else ())
            kept.append((noted, [cell[0], *world.held(*cell)]))
    for noted, refs in kept:
        if _holds_changed_value(world, refs):
            opaque[noted.id] = replace(noted, reason=_KEPT)
    if found.has_loop:
        opaque |= {noted.id: noted for noted in reversed(found.early_reads)}
    destinations.resolve(world, found)
    is_fully_listed = found.is_listed and not opaque and not sinks
    return replace(
        pe,
        outputs=tuple(sorted(found.outputs)),
        tables=tuple(sorted(found.table_sites)),
        variables=_in_order([noted for noted in variables.values() if noted.id not in opaque]),
        opaque=_in_order(list(opaque.values())),
        code=_digest(world, root),
        table_sites=tuple(sorted(found.table_sites.values())),
        constants=tuple(sorted(found.declared.values())),
        pure_calls=tuple(sorted(found.pure_calls.values())),
        calls=tuple(sorted(found.calls.values())),
        sinks=_in_order([_as_sink(noted) for noted in sinks.values() if noted.id not in opaque]),
        is_fully_listed=is_fully_listed,
        hands_off=found.hands_off or not is_fully_listed,
    )


def _as_sink(noted: Variable) -> Variable:
    reason = noted.reason.replace("may hold data from elsewhere", "may take data elsewhere")
    return replace(noted, reason=reason)


def _in_order(variables: list[Variable]) -> tuple[Variable, ...]:
    return tuple(sorted(variables, key=lambda v: (v.file, v.line, v.name, v.id)))


def _cells(world: AppModel, root: Root) -> Iterator[tuple[HeapCell, Spot]]:
    """The changing cells that a root reads or writes."""
    reads: dict[Ref, dict[str, Spot]] = defaultdict(dict)
    for (ref, name), spot in root.found.reads.items():
        reads[ref][name] = spot
    for (ref, name), writes in world.writes.items():
        seen = [write.spot for write in writes if write.context.root is root]
        seen += [spot for n, spot in reads[ref].items() if n in (name, EVERY) or name == ITEMS]
        if seen:
            yield (ref, name), seen[0]


def _variable(cell: HeapCell, writes: list[Write], used: Spot) -> Variable:
    ref, field = cell
    first = writes[0].spot
    spot = ref.spot or first
    if ref.kind is Kind.MODULE and field != ITEMS:
        name = field
        spot = Spot(spot.file, ref.detail[field]) if field in ref.detail else first
    elif ref.kind is Kind.SCOPE:
        name, spot = field, first
    elif field == ITEMS:
        name = ref.name or f"the value made on line {spot.line}"
    else:
        name, spot = f"{ref.name or 'self'}.{field}", first
    where = f"line {first.line}" if first.file == spot.file else f"{first.file}:{first.line}"
    reason = "changed while the app runs" if first == spot else f"changed at {where}"
    if ref.born:
        # The same id as a carried local of that name, so that it is listed once.
        return variable(f"{ref.born.root.name}:{name}", name, spot, reason)
    return variable(ref.key if field == ITEMS else f"{ref.key}.{field}", name, spot, reason)


def _holds_changed_value(world: AppModel, refs: Refs) -> bool:
    seen: set[Ref] = set()
    waiting = list(refs)
    while waiting:
        ref = waiting.pop()
        if ref not in seen:
            seen.add(ref)
            if ref.kind is Kind.STORED and ref in world.changed:
                return True
            if ref.kind is Kind.MEMBER and ref.parent:
                waiting.append(ref.parent)
            elif ref.kind not in (Kind.MODULE, Kind.SCOPE):
                waiting += world.held(ref, EVERY)
    return False


def _digest(world: AppModel, root: Root) -> str:
    changing = {id(ref.value) for ref, _ in world.writes}
    values = {
        f"{name}={_spell(ref.value, changing)}"
        for (holder, name), ref in root.found.constants.items()
        if (holder, name) not in world.writes
        and ref.kind in (Kind.CONSTANT, Kind.CONTAINER, Kind.FROZEN)
        and holder.kind not in (Kind.HARMLESS, Kind.APP)
    }
    text = "\n".join(sorted(root.found.code | values))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _spell(thing: Any, changing: set[int], depth: int = 5) -> str:
    """A simple constant's value, in the same words in every process."""
    name = peek.class_name(type(thing))
    if type(thing) is int:
        return hex(thing)  # which has no limit on length
    if peek.is_scalar(thing) or library.among(name, _SPELLED):
        return ascii(thing)
    if name == "re.Pattern":
        return f"{thing.pattern!a}/{thing.flags}"
    if id(thing) in changing or depth == 0:
        return ""
    if name == "numpy.ndarray" and not thing.dtype.hasobject:
        return hashlib.sha256(thing.tobytes()).hexdigest()
    parts = [
        f"{_spell(key, changing, depth - 1)}:{_spell(item, changing, depth - 1)}"
        for key, item in peek.entries(thing)[:10_000]
    ]
    return f"[{','.join(sorted(parts))}]"


_SPELLED = frozenset(["decimal.Decimal", "datetime.timedelta", "datetime.date", "numpy.float64"])
