"""Replay's answers as text for people."""

from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.exact_json import SPACED
from provenance_plugin.formats.topology import Topology
from provenance_plugin.render.text import KEY_WIDTH, counted, ignored_note, json_text, printable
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
    for change in outputs[:_SHOWN_CHANGES]:
        place = (change[name] for name in ("topic", "partition", "offset"))
        lines += ["", f"{':'.join(str(x) for x in place if x is not None)}  {change['change']}"]
        lines += [
            f"  {name + ':':<7} {_content(change[name])}"
            for name in ("before", "after")
            if change[name]
        ]
    notes = []
    if unlisted := len(answer["changes"]) - len(outputs[:_SHOWN_CHANGES]):
        notes.append(f"--json lists {unlisted:,} more, with those inside the group.")
    notes += ignored_note(answer)
    notes += [f"Gap: {gap['message']}" for gap in answer["gaps"]]
    notes += [f"Warning: {warning}" for warning in answer["warnings"]]
    return "\n".join(map(printable, lines + (["", *notes] if notes else [])))


def render_groups(declared: dict[str, Any]) -> list[str]:
    """The groups of an app in a `topology` answer, each with its composed rule."""
    lines = []
    for group in readable_groups(Topology("", "", declared=declared)):
        lines.append(f"Group {group.name}: {', '.join(group.members)}")
        lines += [f"  discards {', '.join(group.discard)}"] if group.discard else []
        lines += [f"  {line}" for line in group.rule.splitlines()]
    return [printable(line) for line in lines]


def _content(shown: dict[str, Any]) -> str:
    if shown.get("withheld"):
        return "(withheld)"
    text = json_text(shown["value"], SPACED)
    text = text if len(text) <= _VALUE_WIDTH else text[:_VALUE_WIDTH] + "..."
    return (
        text if shown["key"] is None else f"{json_text(shown['key'], SPACED)[:KEY_WIDTH]}: {text}"
    )
