"""An evidence file as text for people: its `why`, and then the rest in short."""

from collections import defaultdict
from typing import Any

from provenance_plugin.formats.address import parse_address
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.times import iso_time
from provenance_plugin.render.steps import call_lines, cell_line
from provenance_plugin.render.text import counted, gap_text, printable, render_answer

_SHOWN = 10


def render_evidence(answer: Answer) -> str:
    head = f"Evidence for {answer['record']}, made at {iso_time(answer['made'])}."
    why = render_answer(answer | {"cells": [], "nodes": _with_records(answer)})
    code = {
        f"{each['agent']} of {each['app']} ({each['file']}:{each['line']}): {each['digest']}": None
        for each in answer["code"]
    }
    rules = [
        f"{rule['pe']}, on {rule['topic']}: {rule['select']}"
        for entry in answer["rules"]
        for rule in (entry["declared"].get("rules") or {}).get("rules", ())
    ]
    sections = {
        "Cells": [[cell_line(cell)] for cell in answer["cells"]],
        "Calls": [call_lines(call) for call in answer["calls"]],
        "Rules": [[rule] for rule in rules],
        "Code": [[line] for line in code],
    }
    lines = []
    for title, items in sections.items():
        lines += ["", f"{title}:"] if items else []
        lines += [f"  {line}" for item in items[:_SHOWN] for line in item]
        lines += [f"  ... {len(items) - _SHOWN:,} more. See --json."] * (len(items) > _SHOWN)
    return "\n".join([printable(head), why, *map(printable, lines), "", summary(answer)])


def summary(answer: Answer) -> str:
    """What the file holds, and what it lacks."""
    records, cells, calls = (counted(len(answer[f"{n}s"]), n) for n in ("record", "cell", "call"))
    lines = [f"The file holds {records}, {cells} and {calls}."]
    lines += [f"It lacks: {gap_text(lack)}" for lack in answer["lacks"]] or ["It lacks nothing."]
    if answer["gaps"] and not answer["lacks"]:
        lines[-1] = "It lacks nothing of what the answer found, but the answer has gaps."
    if answer["provisional"]:
        lines.append("It is provisional: one that is made later may hold more.")
    return "\n".join(map(printable, lines))


def _with_records(answer: Answer) -> list[dict[str, Any]]:
    by_node = defaultdict(list)
    for record in answer["records"]:
        topic, partition, offset, _ = parse_address(record["address"])
        large = {"value": "(too large)"} if "sha256" in record else {}
        by_node[f"{topic}:{partition}"].append(record | large | {"offset": offset})
    return [
        node | {"records": sorted(by_node[node["id"]], key=lambda record: record["offset"])}
        for node in answer["nodes"]
    ]
