"""An `erasure` as a report for whoever must act on it."""

from collections.abc import Iterable
from typing import Any

from provenance_plugin.formats.answer import Answer, entry_ranges
from provenance_plugin.formats.times import iso_time
from provenance_plugin.render.steps import cell_name
from provenance_plugin.render.text import caveats, counted, printable

_Offsets = dict[str, set[int]]  # by "topic:partition"


def render_erasure(answer: Answer) -> str:
    selected, derived, logged, shared = (
        _offsets(answer[name]) for name in ("selected", "derived", "changelogs", "shared")
    )
    count = counted(sum(map(len, selected.values())), "record")
    head = f"Complete: all that came of the subject's {count}, as of {iso_time(answer['as_of'])}."
    if answer["gaps"]:
        head = f"PARTIAL: more may have come of the subject's {count}. See the gaps below."
    lines = [
        head,
        "Nothing has been deleted.",
        *_section("The subject's records", _ranges(selected)),
    ]
    for is_shared, title in (
        (False, "The subject's own data. It depends on no other record of that topic"),
        (True, "Shared with others. To remove the subject from it, work it out again"),
    ):
        records, changes = (
            {
                name: own & shared.get(name, set()) if is_shared else own - shared.get(name, set())
                for name, own in each.items()
            }
            for each in (derived, logged)
        )
        cells = [c for c in answer["cells"] if c["live"] and c["shared"] == is_shared]
        parts = {
            "Records": _ranges(records),
            "Cells that still depend on it": [f"{cell_name(c)} of {c['app']}" for c in cells],
            "Changelog records": _ranges(changes),
            "Writes to other systems": _writes(answer["external"], is_shared=is_shared),
        }
        body = [line for name, own in parts.items() for line in _section(name, own)[1:]]
        lines += _section(title, body)
    lines += _section("Copies that faust-provenance holds", map(_copy, answer["copies"]))
    notes = caveats(answer | {"widened_by": []}, None)
    if not (answer["exact"] or answer["gaps"]):
        notes.insert(0, "Some of these may no longer depend on the subject. `impact` says why.")
    return "\n".join(map(printable, [*lines, *(["", *notes] if notes else [])]))


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", f"{title}:", *body] if body else []


def _offsets(entries: list[dict[str, Any]]) -> _Offsets:
    found: _Offsets = {}
    for entry in entries:
        own = found.setdefault(f"{entry['topic']}:{entry['partition']}", set())
        own.update(n for first, last in entry_ranges(entry) for n in range(first, last + 1))
    return found


def _ranges(offsets: _Offsets) -> list[str]:
    """Whole, since someone must find each."""
    lines = []
    for name, own in offsets.items():
        firsts, lasts = (sorted(n for n in own if n + step not in own) for step in (-1, 1))
        spans = (str(a) if a == z else f"{a}-{z}" for a, z in zip(firsts, lasts, strict=True))
        lines += [f"{name}:{','.join(spans)}  ({counted(len(own), 'record')})"] if own else []
    return lines


def _writes(calls: list[dict[str, Any]], *, is_shared: bool) -> list[str]:
    counts = ((c, c["shared"] if is_shared else c["count"] - c["shared"]) for c in calls)
    return [
        f"{count:,} x {call['system']} {call['target'] or '(withheld)'}, by {call['agent']}"
        for call, count in counts
        if count
    ]


def _copy(copy: dict[str, Any]) -> str:
    until = f"until {iso_time(copy['expires'])}" if copy["expires"] else "with no known end"
    return f"{copy['topic']}, {until}. {copy['message']}"
