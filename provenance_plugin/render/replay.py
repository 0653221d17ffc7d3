"""Replay's answers as text for people."""

from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.exact_json import SPACED
from provenance_plugin.formats.topology import Topology
from provenance_plugin.render.text import (
    KEY_WIDTH,
    caveats,
    counted,
    ignored_note,
    json_text,
    printable,
    selected_note,
    short,
)
from provenance_plugin.replay.groups import readable_groups

_SHOWN_CHANGES = 20
_VALUE_WIDTH = 200
_PARTS = {
    "missing": "Replay sent nothing in its place.",
    "topic": "Replay sent it to another topic.",
    "checksum": "Replay made a record with another checksum.",
}


def render_verify(answer: Answer) -> str:
    verdict = "verified" if answer["verified"] else "NOT verified"
    lines = [f"{answer['record']} is {verdict}. {answer['message']}"]
    if (difference := answer["difference"]) and not answer.get("reproduced"):
        part, byte, field = difference["part"], difference["byte"], difference["field"]
        where = ("" if byte is None else f" at byte {byte}") + (f", in {field}" if field else "")
        lines.append(_PARTS.get(part, f"The first difference is in its {part}{where}."))
        lines += [
            f"  {name}: {_content(difference[name])}"
            for name in ("recorded", "replayed")
            if difference[name]
        ]
    elif answer["identical"] and not answer["verified"]:
        lines.append("The bytes were the same this time.")
    code = "has changed" if answer["code_changed"] else "is unchanged"
    lines.append(f"The code {code}. {counted(answer['steps'], 'step')} ran again.")
    return "\n".join(map(printable, lines))


def render_whatif(answer: Answer) -> str:
    counts = answer["counts"]
    outputs = [change for change in answer["changes"] if not change["inner"]]
    found = (
        f"{counted(counts['changed'], 'output')} would change, {counts['vanished']:,} vanish and "
        f"{counts['appeared']:,} appear."
    )
    lines = [
        f"PARTIAL: replay did not finish. See the gaps below. So far, {found}"
        if answer["gaps"]
        else found
    ]
    lines[:0] = selected_note(answer) if not answer["gaps"] else []
    # What vanishes or appears is what people act on.
    for change in sorted(outputs, key=lambda change: change["change"] == "changed")[
        :_SHOWN_CHANGES
    ]:
        place = (change[name] for name in ("topic", "partition", "offset"))
        doubt = "  (doubtful)" if change.get("doubtful") else ""
        lines += [
            "",
            f"{':'.join(str(x) for x in place if x is not None)}  {change['change']}{doubt}",
        ]
        sides = _differing(change["before"], change["after"])
        lines += [f"  {name + ':':<7} {_content(side)}" for name, side in sides.items() if side]
    notes = []
    if unlisted := len(answer["changes"]) - len(outputs[:_SHOWN_CHANGES]):
        notes.append(f"--json lists {unlisted:,} more, with those inside the group.")
    notes += ignored_note(answer)
    notes += caveats(answer, None)
    return "\n".join(map(printable, lines + (["", *notes] if notes else [])))


def render_groups(declared: dict[str, Any]) -> list[str]:
    """The groups of an app in a `topology` answer, each with its composed rule."""
    lines = []
    for group in readable_groups(Topology("", "", declared=declared)):
        lines.append(f"Group {group.name}: {', '.join(group.members)}")
        lines += [f"  discards {', '.join(group.discard)}"] if group.discard else []
        lines += [f"  {line}" for line in group.rule.splitlines()]
    return [printable(line) for line in lines]


def _differing(before: Any, after: Any) -> dict[str, Any]:
    """A value that is too long to show whole has only the fields that differ."""
    old, new = ((side or {}).get("value") for side in (before, after))
    is_long = len(json_text(old, SPACED)) > _VALUE_WIDTH
    if is_long and isinstance(old, dict) and isinstance(new, dict):
        names = [name for name in {**old, **new} if old.get(name, ...) != new.get(name, ...)]
        before, after = (
            side | {"value": {name: value[name] for name in names if name in value}}
            for side, value in ((before, old), (after, new))
        )
    return {"before": before, "after": after}


def _content(shown: dict[str, Any]) -> str:
    if shown.get("withheld"):
        return "(withheld)"
    text = short(shown["value"], _VALUE_WIDTH)
    return (
        text if shown["key"] is None else f"{json_text(shown['key'], SPACED)[:KEY_WIDTH]}: {text}"
    )
