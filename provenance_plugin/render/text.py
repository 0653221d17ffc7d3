"""Answers as text for people. What came from a topic is escaped, so it cannot drive a terminal."""

import json
from collections import defaultdict
from typing import Any

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.answer import Answer, addresses_in, entry_ranges
from provenance_plugin.formats.calls import ANY_TARGET
from provenance_plugin.formats.times import iso_time
from provenance_plugin.render.doubt import DoubtfulRecords

_VALUE_WIDTH = 90
KEY_WIDTH = 500  # a key is there to be copied into the next question
_SHOWN_RECORDS = 4
_SHOWN_RANGES = 4
_SHOWN_MINIMAL = 20
SHOWN_NOTES = 5
_SHOWN_TARGETS = 5

_Tree = tuple[list[str], list["_Tree"]]  # a node's lines, and its branches


def printable(text: str) -> str:
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def json_text(value: Any, separators: tuple[str, str] = exact_json.COMPACT) -> str:
    """JSON on one line, in which whatever a terminal would act on is escaped."""
    text = exact_json.dumps(value, separators, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def named_at(thing: dict[str, Any]) -> str:
    return f"{thing['name']} ({thing['file']}:{thing['line']})"


def render_answer(answer: Answer) -> str:
    """A `why` or an `impact` as a tree, with its verdict first and its gaps last."""
    if answer["error"]:
        return printable(answer["error"])
    lines = [*_minimal(answer), *selected_note(answer), verdict(answer), ""]
    builder = _TreeBuilder(answer)
    for root in answer.get("roots", ()):
        lines += drawn(builder.tree(root))
    notes = _calls(answer) + _influence(answer) + caveats(answer, SHOWN_NOTES)
    return "\n".join(map(printable, lines + (["", *notes] if notes else [])))


def _minimal(answer: Answer) -> list[str]:
    if not (minimal := answer.get("minimal")):
        return []
    if not minimal["reproduced"]:
        return [f"No minimal records were found. {minimal['message']}", ""]
    known = {record["address"]: record for record in minimal.get("records", ())}
    addresses = list(map(str, addresses_in(minimal["sources"])))
    lines = [f"Minimal: {counted(len(addresses), 'source record')}. {minimal['message']}"]
    for address in addresses[:_SHOWN_MINIMAL]:
        shown = f"  {record_text(known[address])}" if address in known else ""
        lines.append(f"  {address}{shown}")
    if rest := addresses[_SHOWN_MINIMAL:]:
        lines.append(f"  ... {len(rest):,} more. See --json.")
    return [*lines, *ignored_note(minimal), ""]


def selected_note(answer: Answer) -> list[str]:
    if "selected" not in answer:
        return []
    count = sum(z - a + 1 for entry in answer["selected"] for a, z in entry_ranges(entry))
    return [f"Selected: {counted(count, 'record')}."]


def ignored_note(fields: dict[str, Any]) -> list[str]:
    names = ", ".join(fields.get("ignored") or ())
    return [f"Not compared, since they come from the clock or from randomness: {names}."] * bool(
        names
    )


def caveats(answer: Answer, most: int | None) -> list[str]:
    """A line for each thing that qualifies the verdict. Gaps and warnings are never cut."""
    widened = [f"Wider because: {_located(cause)}" for cause in answer.get("widened_by") or ()]
    assumed = [f"Assumed: {_located(each)}" for each in answer.get("assumptions") or ()]
    return [
        *_cut(widened, most, "Wider because", "reason"),
        *_cut(assumed, most, "Assumed", "assumption"),
        *(f"Gap: {gap_text(gap)}" for gap in answer["gaps"]),
        *(f"Warning: {warning}" for warning in answer["warnings"]),
        *(f"Not finished: {_pending(entry)}" for entry in answer.get("pending", ())),
    ]


def _cut(lines: list[str], most: int | None, label: str, noun: str) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], f"{label}: {counted(len(lines) - most, f'more {noun}')}. See --json."]


def _located(note: dict[str, Any]) -> str:
    place = f"{note['file']}:{note.get('line') or 1}" if note.get("file") else ""
    is_said = not place or place in note["message"]
    parts = (note["message"], "" if is_said else f"({place})", note.get("remedy"))
    return " ".join(filter(None, parts))


def _calls(answer: Answer) -> list[str]:
    """What each agent read from each system, or wrote to it, with the busiest targets first."""
    alike = defaultdict(list)
    for call in sorted(answer.get("external") or (), key=lambda call: -call["count"]):
        alike[call["operation"], call["system"], call["agent"], call["app"]].append(call)
    lines = []
    for (operation, system, agent, _), calls in sorted(alike.items()):
        verb = "Read from" if operation == "read" else "Written to"
        lines.append(f"{verb} {system} by {agent}:")
        width = len(f"{calls[0]['count']:,}")
        for call in calls[:_SHOWN_TARGETS]:
            target = "(withheld)" if call.get("withheld") else _target(call["target"])
            doubt = "  (doubtful)" if call.get("doubtful") else ""
            lines.append(f"  {call['count']:>{width},} x {target}{doubt}")
        if rest := calls[_SHOWN_TARGETS:]:
            lines.append(f"  ... {counted(len(rest), 'more target')}. See --format csv.")
    return lines


def _target(target: str) -> str:
    return "* (anything in it)" if target == ANY_TARGET else clipped(target, KEY_WIDTH)


def _influence(answer: Answer) -> list[str]:
    """The cells that an impact reached, the live ones first, and whether more can come of it."""
    cells = sorted(answer.get("cells") or (), key=lambda cell: not cell["live"])
    lines = _cut([f"Cell: {_reached_cell(cell)}" for cell in cells], SHOWN_NOTES, "Cell", "cell")
    if answer.get("settled") is not None:
        lines.append(
            "Settled: nothing more can come of this record."
            if answer["settled"]
            else "Not settled: more may come of this record."
        )
    return lines


def _reached_cell(cell: dict[str, Any]) -> str:
    key = "(withheld)" if cell.get("withheld") else short(cell["key"], KEY_WIDTH)
    times = [iso_time(round(seconds * 1000)) for seconds in cell.get("window") or ()]
    window = f", {' to '.join(times)}," if times else ""
    if not cell["live"]:
        state = "no longer depends"
    else:
        state = "may still depend" if cell.get("doubtful") else "still depends"
    doubt = " (doubtful)" if cell.get("doubtful") else ""
    return f"{cell['table']}[{key}] of {cell['app']}{window} {state} on it{doubt}."


def render_records(answer: Answer) -> str:
    width = max((len(record["address"]) for record in answer["records"]), default=0)
    lines = [f"{record['address']:<{width}}  {record_text(record)}" for record in answer["records"]]
    return "\n".join(map(printable, lines + [gap["message"] for gap in answer["gaps"]]))


def verdict(answer: Answer) -> str:
    forwards = "derived" in answer
    entries = answer["derived" if forwards else "sources"]
    count = sum(last - first + 1 for entry in entries for first, last in entry_ranges(entry))
    topics = len({entry["topic"] for entry in entries})
    found = counted(count, "derived record" if forwards else "source record")
    found += f" on {counted(topics, 'topic')}" if topics > 1 else ""
    if doubtful := DoubtfulRecords(answer).total:
        found += f" ({doubtful:,} doubtful)"
    if calls := answer.get("external"):
        noun = "outside write" if forwards else "outside read"
        found += f" and {counted(sum(call['count'] for call in calls), noun)}"
        if doubtful := sum(call["count"] for call in calls if call.get("doubtful")):
            found += f" ({doubtful:,} doubtful)"
    if answer["status"] == "partial":
        return f"PARTIAL: {found}, and there may be more. See the gaps below."
    quality = (
        "Complete and exact" if answer["exact"] else "Complete, and may hold more than the causes"
    )
    until = "" if answer.get("as_of") is None else f", as of {iso_time(answer['as_of'])}"
    return f"{quality}: {found}{until}."


class _TreeBuilder:
    def __init__(self, answer: Answer) -> None:
        forwards = "derived" in answer
        self._doubtful = DoubtfulRecords(answer)
        self._nodes = {node["id"]: node for node in answer["nodes"]}
        self._next: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._grown: set[str] = set()
        for edge in answer["edges"]:
            start, end = (edge["from"], edge["to"]) if forwards else (edge["to"], edge["from"])
            self._next[start][end].add(edge["basis"])

    def tree(self, name: str, bases: frozenset[str] = frozenset()) -> _Tree:
        node = self._nodes[name]
        head = _heading(node)
        if "ranges" in node and (doubt := self._doubtful.label(node)):
            head += f"  ({doubt})"
        head += "".join(f"  [{basis}]" for basis in sorted(bases - {"observed"}))
        if name in self._grown:
            return [f"{head}  (as above)"], []
        self._grown.add(name)
        lines, branches = [head, *_records(node, self._doubtful)], dict(self._next[name])
        if node["kind"] == "steps":
            # A table that only this agent touches is part of it, and not a further hop.
            own = [other for other in branches if self._is_own_table(other, name)]
            lines += _through([self._nodes[other] for other in sorted(own)])
            branches = {other: basis for other, basis in branches.items() if other not in own}
        return lines, [
            self.tree(other, frozenset(basis)) for other, basis in sorted(branches.items())
        ]

    def _is_own_table(self, name: str, steps: str) -> bool:
        return self._nodes[name]["kind"] in ("table", "variables") and set(self._next[name]) <= {
            steps
        }


def _heading(node: dict[str, Any]) -> str:
    if node.get("lost"):
        return str(node["pe"])  # which says so; nobody knows how many steps there were
    if node["kind"] == "steps":
        repeated = f", {node['repeated']:,} of them repeats" if node["repeated"] else ""
        relay = " (repartitioning)" if node["relay"] else ""
        return f"{node['pe']}{relay}, {counted(node['count'], 'step')}{repeated}"
    if node["kind"] in ("table", "variables"):
        return f"{_title([node])}: {_cells(node)}"
    if node["kind"] == "external":
        return f"{node['system']}: {targets_of(node)}"
    if node["kind"] == "channel":
        reader = node["topic"].partition(".")[2]
        return f"in-memory channel to {reader}, {counted(node['count'], 'value')}"
    head = f"{node['topic']}:{node['partition']}:{_ranges(node['ranges'])}"
    head += f"  {counted(node['count'], 'record')}" if node["count"] > 1 else ""
    if elements := node.get("elements"):
        head += f", {counted(sum(last - first + 1 for _, first, last in elements), 'element')}"
    return head + (f", fields {', '.join(node['fields'])}" if node.get("fields") else "")


def _through(tables: list[dict[str, Any]]) -> list[str]:
    """Tables that were used at the same keys share a line."""
    alike = defaultdict(list)
    for table in tables:
        alike[table["kind"], _cells(table)].append(table)
    return [f"through {_title(group)}: {cells}" for (_, cells), group in alike.items()]


def _title(tables: list[dict[str, Any]]) -> str:
    if tables[0]["kind"] == "variables":
        return "variables"
    return f"table{'s' if len(tables) > 1 else ''} {', '.join(t['table'] for t in tables)}"


def targets_of(node: dict[str, Any]) -> str:
    targets = [_target(target) for target in node["targets"][: 3 if node["count"] <= 3 else 1]]
    if not targets:
        return f"{counted(node['count'], 'target')} (withheld)"
    rest = node["count"] - len(targets)
    return ", ".join(targets) + (f" and {rest:,} more" if rest else "")


def _cells(node: dict[str, Any]) -> str:
    if node.get("variables"):
        return ", ".join(map(named_at, node["variables"]))
    keys = node["keys"][: 3 if node["count"] <= 3 else 1]
    rest = node["count"] - len(keys)
    parts = [", ".join(keys)] if keys else []
    parts += [f"{rest:,} more" if keys else counted(rest, "key")] if rest else []
    return " and ".join([*parts, "a read of all of it"] if node["scanned"] else parts)


def _records(node: dict[str, Any], doubtful: DoubtfulRecords) -> list[str]:
    records = node.get("records") or []
    if node.get("count") == 1:
        return [record_text(record) for record in records]
    half = _SHOWN_RECORDS // 2
    cut = len(records) > _SHOWN_RECORDS
    shown = records[:half] + records[-half:] if cut else records
    width = max((len(str(record["offset"])) for record in shown), default=0)
    lines = [
        f"{record['offset']:>{width}}  {record_text(record)}"
        + ("  (doubtful)" if doubtful.holds(node, record["offset"]) else "")
        for record in shown
    ]
    if shown and node["count"] > len(shown):
        lines.insert(half, f"... {node['count'] - len(shown):,} more")
    return lines


def record_text(record: dict[str, Any]) -> str:
    head = iso_time(record["timestamp"]) + ("  (aborted)" if record.get("aborted") else "")
    if record.get("withheld"):
        return f"{head}  (withheld)"
    key = "" if record.get("key") is None else f"{short(record['key'], KEY_WIDTH)}  "
    return f"{head}  {key}{short(record.get('value'), _VALUE_WIDTH)}"


def short(value: Any, width: int) -> str:
    if isinstance(value, dict):
        value = {name: field for name, field in value.items() if name != "__faust"}
    return clipped(json_text(value, exact_json.SPACED), width)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _ranges(ranges: list[list[int]]) -> str:
    shown = [
        str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_SHOWN_RANGES]
    ]
    return ",".join(shown) + (",..." if len(ranges) > _SHOWN_RANGES else "")


def gap_text(gap: dict[str, Any]) -> str:
    return str(gap["message"]) + (
        f" Offsets: {_ranges(gap['ranges'])}." if gap.get("ranges") else ""
    )


def _pending(entry: dict[str, Any]) -> str:
    if entry["state"] == "sending":
        return f"{entry['app']} is still sending to {entry['topic']}."
    if entry["state"] == "processing":
        return f"{entry['pe']} is still working on one of these records."
    return f"{entry['pe']} has yet to read some of these records on {entry['topic']}."


def drawn(tree: _Tree, first: str = "", rest: str = "") -> list[str]:
    (head, *details), branches = tree
    lines = [first + head, *(f"{rest}{'│' if branches else ' '}  {detail}" for detail in details)]
    for number, branch in enumerate(branches, 1):
        last = number == len(branches)
        lines += drawn(branch, rest + ("└─ " if last else "├─ "), rest + ("   " if last else "│  "))
    return lines
