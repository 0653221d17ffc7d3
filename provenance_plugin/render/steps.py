"""The answers of `whynot`, `failures` and `step`, as text for people."""

from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.times import iso_time
from provenance_plugin.render.text import (
    KEY_WIDTH,
    caveats,
    counted,
    drawn,
    printable,
    record_text,
    short,
)

Entry = dict[str, Any]

_VALUE_WIDTH = 200
_OUTCOMES = {
    "sent_nothing": "took {record} and sent nothing on",
    "raised": "took {record} and raised {error} at {file}:{line}",
    "undecodable": "never got {record}, which could not be decoded",
    "waiting": "has yet to finish with {record}",
}


def render_whynot(answer: Answer) -> str:
    lines = [f"It led to {', '.join(answer['reached'])}."] if answer["reached"] else []
    for stop in answer["stopped"]:
        lines.append(f"{_outcome(stop)}.")
        if "condition" in stop:
            lines += [f"  {_condition(each)}" for each in (stop, *stop["others"])]
        if cells := stop.get("cells"):
            lines.append(f"  It read {', '.join(map(cell_name, cells))}.")
        if stop.get("step"):
            lines.append(f"  For all of the step: faust-provenance step {stop['step']}")
    return _finished(answer, lines)


def render_failures(answer: Answer) -> str:
    lines = [f"{iso_time(each['time'])}  {_outcome(each)}" for each in answer["failures"]]
    head = f"{counted(len(lines), 'failure')}, as of {iso_time(answer['as_of'])}."
    return _finished(answer, [head, *lines])


def render_step(answer: Answer) -> str:
    if (step := answer["step"]) is None:
        return _finished(answer, [])
    sections = {
        "took": [_record(each) for each in step["took"]],
        "read": [*map(cell_line, step["read"]), *(f"all of {table}" for table in step["scanned"])],
        "called": [line for call in step["calls"] for line in call_lines(call)],
        "wrote": [cell_line(each) for each in step["wrote"]],
        "sent": [_record(each) for each in step["sent"]],
        "raised": ["{error} at {file}:{line}".format(**step["raised"])] if step["raised"] else [],
    }
    head = f"{step['agent']}, step {step['step']}, at about {iso_time(step['time'])}"
    branches: list[Any] = [([name, *lines], []) for name, lines in sections.items() if lines]
    return _finished(answer, drawn(([head], branches)))


def cell_name(cell: Entry) -> str:
    if "variable" in cell:
        return f"the variable {cell['variable']}"
    key = "any key" if cell["key"] is None else short(cell["key"], KEY_WIDTH)
    times = [iso_time(round(seconds * 1000)) for seconds in cell.get("window") or ()]
    window = f" ({' to '.join(times)})" if times else ""
    return f"{cell['table']}[{'withheld' if cell.get('withheld') else key}]{window}"


def _finished(answer: Answer, lines: list[str]) -> str:
    partial = (
        ["PARTIAL: something could not be seen. See the gaps below."] if answer["gaps"] else []
    )
    notes = caveats(answer, None)
    return "\n".join(map(printable, [*partial, *lines, *(["", *notes] if notes else [])]))


def _outcome(entry: Entry) -> str:
    record = entry["record"] or "no record"
    return f"{entry['agent']} {_OUTCOMES[entry['outcome']].format(**entry | {'record': record})}"


def _condition(entry: Entry) -> str:
    values = [f"{name} = {short(value, 80)}" for name, value in (entry["values"] or {}).items()]
    held = f"`{entry['condition']}` was {'true' if entry['held'] else 'false'}"
    given = f", with {' and '.join(values)}" if values else ""
    return f"{entry['file']}:{entry['line']}: {held}{given}."


def _record(entry: Entry) -> str:
    content = f"(gone. {entry['gone']})" if "gone" in entry else record_text(entry)
    return f"{entry['address'] or '?'}  {content}"


def cell_line(entry: Entry) -> str:
    if "value" in entry:
        return f"{cell_name(entry)} = {short(entry['value'], _VALUE_WIDTH)}"
    note = f"  (gone. {entry['gone']})" if "gone" in entry else "  (deleted)" * ("deleted" in entry)
    return cell_name(entry) + note


def call_lines(entry: Entry) -> list[str]:
    target = "(withheld)" if entry.get("withheld") else entry["target"]
    held = [
        f"  {n}: {short(entry[n], _VALUE_WIDTH)}" for n in ("parameters", "reply") if entry.get(n)
    ]
    gone = [f"  ({entry['gone']})"] if "gone" in entry else []
    return [f"{entry['system']}, {entry['operation']}: {target}", *held, *gone]
