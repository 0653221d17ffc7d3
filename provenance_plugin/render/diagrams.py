"""An answer's graph for Graphviz and for Mermaid. Names and values only ever appear in labels."""

import re
import textwrap
from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.render.doubt import DoubtfulRecords
from provenance_plugin.render.text import (
    clipped,
    counted,
    json_text,
    named_at,
    printable,
    targets_of,
)
from provenance_plugin.render.wording import findings, spans_text

_WIDTH = 60
_SHOWN_RANGES = 3
_DOT_SHAPES = {
    "steps": "ellipse",
    "table": "cylinder",
    "variables": "cylinder",
    "external": "hexagon",
}
_MERMAID_SHAPES = {
    "steps": "([{}])",
    "table": "[({})]",
    "variables": "[({})]",
    "external": "{{{{{}}}}}",
}
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,_/-]")


def to_dot(answer: Answer) -> str:
    names, doubtful = _names(answer), DoubtfulRecords(answer)
    lines = ["digraph lineage {", "  rankdir=LR;", f"  label={_dot_label(_caption(answer))};"]
    for node in answer["nodes"]:
        shape = _DOT_SHAPES.get(node["kind"], "box")
        bold = ", penwidth=3" if node["id"] in answer["roots"] else ""
        label = _dot_label(_label(node, doubtful))
        lines.append(f"  {names[node['id']]} [label={label}, shape={shape}{bold}];")
    for edge in answer["edges"]:
        style = "solid" if edge["basis"] == "observed" else "dashed"
        ends = f"{names[edge['from']]} -> {names[edge['to']]}"
        lines.append(f"  {ends} [label={_dot_label([edge['basis']])}, style={style}];")
    return "\n".join([*lines, "}"])


def to_mermaid(answer: Answer) -> str:
    names, doubtful = _names(answer), DoubtfulRecords(answer)
    lines = ["flowchart LR"]
    for node in answer["nodes"]:
        shape = _MERMAID_SHAPES.get(node["kind"], "[{}]")
        lines.append(f"  {names[node['id']]}{shape.format(_mermaid_label(_label(node, doubtful)))}")
    for edge in answer["edges"]:
        arrow = "-->" if edge["basis"] == "observed" else "-.->"
        basis = _mermaid_label([edge["basis"]])
        lines.append(f"  {names[edge['from']]} {arrow}|{basis}| {names[edge['to']]}")
    lines += [f"  style {names[root]} stroke-width:3px" for root in answer["roots"]]
    return "\n".join([*lines, f"  verdict>{_mermaid_label(_caption(answer))}]"])


def _names(answer: Answer) -> dict[str, str]:
    return {node["id"]: f"n{number}" for number, node in enumerate(answer["nodes"])}


def _caption(answer: Answer) -> list[str]:
    return [part for line in findings(answer) for part in textwrap.wrap(line, 100)]


def _label(node: dict[str, Any], doubtful: DoubtfulRecords) -> list[str]:
    if node["kind"] == "steps":
        return [node["pe"]] if node.get("lost") else [node["pe"], counted(node["count"], "step")]
    if node["kind"] == "external":
        return [node["system"], clipped(targets_of(node), _WIDTH)]
    if node.get("variables"):
        return ["variables", *map(named_at, node["variables"])]
    if node["kind"] in ("table", "variables"):
        keys = node["keys"] if node["count"] == 1 else []
        return [
            node["table"],
            *(clipped(key, _WIDTH) for key in keys or [counted(node["count"], "key")]),
        ]
    more = ",..." if len(node["ranges"]) > _SHOWN_RANGES else ""
    head = f"{node['topic']}:{node['partition']}:{spans_text(node['ranges'][:_SHOWN_RANGES])}{more}"
    head += f" ({doubt})" if (doubt := doubtful.label(node)) else ""
    if node["count"] > 1:
        return [head, counted(node["count"], "record")]
    values = [record["value"] for record in node.get("records", ()) if "value" in record]
    return [head, *(clipped(json_text(value), _WIDTH) for value in values)]


def _dot_label(lines: list[str]) -> str:
    # Graphviz reads both backslash escapes and HTML entities in a plain label.
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "&": "&amp;"})
    return '"' + r"\n".join(printable(line).translate(escapes) for line in lines) + '"'


def _mermaid_label(lines: list[str]) -> str:
    escaped = (_NOT_PLAIN.sub(lambda c: f"#{ord(c[0])};", printable(line)) for line in lines)
    return '"' + "<br>".join(escaped) + '"'
