"""Replay's answers as text for people."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from provenance_plugin.errors import ProvenanceError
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
from provenance_plugin.rules.language.rule import rules_from_json

_SHOWN_CHANGES = 20  # of each topic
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
    counts, by_topic = answer["counts"], defaultdict[str, list[Any]](list)
    for change in answer["changes"]:
        if not change["inner"]:
            by_topic[change["topic"]].append(change)
    found = (
        f"{counted(counts['changed'], 'output')} would change, {counts['vanished']:,} vanish and "
        f"{counts['appeared']:,} appear."
    )
    lines = [*selected_note(answer), found]
    if answer["gaps"]:
        lines = [f"PARTIAL: replay could not tell all. See the gaps below. So far, {found}"]
    shown = 0
    for topic, changes in by_topic.items():
        kinds = Counter(change["change"] for change in changes)
        if len(by_topic) > 1 and not answer["truncated"]:
            lines += ["", f"On {topic}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}."]
        # What vanishes or appears is what people act on.
        for change in sorted(changes, key=lambda each: each["change"] == "changed")[
            :_SHOWN_CHANGES
        ]:
            lines += _change(change)
            shown += 1
    notes = []
    if unlisted := len(answer["changes"]) - shown:
        notes.append(f"--json lists {unlisted:,} more, with those inside the group.")
    notes += ignored_note(answer)
    notes += caveats(answer, None)
    return "\n".join(map(printable, lines + (["", *notes] if notes else [])))


def _change(change: dict[str, Any]) -> list[str]:
    place = (change[name] for name in ("topic", "partition", "offset"))
    doubt = "  (doubtful)" if change.get("doubtful") else ""
    sides = _differing(change["before"], change["after"])
    return [
        "",
        f"{':'.join(str(part) for part in place if part is not None)}  {change['change']}{doubt}",
        *(f"  {name + ':':<7} {_content(side)}" for name, side in sides.items() if side),
    ]


def render_groups(declared: dict[str, Any]) -> list[str]:
    """The groups of an app in a `topology` answer, each with its composed rule."""
    lines, ruled = [], set()
    with suppress(ProvenanceError):
        ruled = {rule.pe for rule in rules_from_json(declared.get("rules"))}
    for group in readable_groups(Topology("", "", declared=declared)):
        lines.append(f"Group {group.name}: {', '.join(group.members)}")
        lines += [f"  discards {', '.join(group.discard)}"] if group.discard else []
        if not ruled.isdisjoint(group.members):  # or it would only say "anything"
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
