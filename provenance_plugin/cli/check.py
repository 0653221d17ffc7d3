"""`faust-provenance check`: how exact an app's answers will be, without starting it."""

import argparse
import json
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from typing import Any

from provenance_plugin.analysis.loading import load_app
from provenance_plugin.capture.rules import checked_rules
from provenance_plugin.capture.service import describe_app
from provenance_plugin.cli import options
from provenance_plugin.formats.topology import PE, Variable
from provenance_plugin.replay.worker.extension import check_groups
from provenance_plugin.rules.language.rule import Rule

REPORT_VERSION = 1

_COLOURS = {"exact": "32", "superset": "33", "partial": "31"}
_MEANINGS = {
    "exact": "Answers name the records that were used, and no others. A history that passes "
    "through a list in a table, or a read of a whole table, may name more.",
    "superset": "Answers miss no cause, but may name every earlier record that touched the "
    "variable. To narrow them, keep that state in a table, or declare a rule with prov.rule(...).",
    "partial": "Answers carry a gap, since data may come from where capture cannot see. If the "
    "object never changes, say so with prov.constant(obj). Otherwise keep the data in a table, "
    "or declare a rule with prov.rule(...).",
}
_INDENT = " " * 12


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_app(parser, "the app, as you give it to `faust -A`", required=True)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # what the app prints on import is not part of the report
        app = load_app(args.app)
    pes = describe_app(app)
    check_groups(app, pes)
    rules = checked_rules(app, pes)
    pes = [_under_rules(pe, rules) for pe in pes]
    if args.json:
        report = {"version": REPORT_VERSION, "app": app.conf.id, "pes": list(map(_to_json, pes))}
        print(json.dumps(report, indent=2))
    else:
        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print("\n".join(_lines(app.conf.id, pes, coloured)))
    return 0


def _under_rules(pe: PE, rules: list[Rule]) -> PE:
    """Rules that cover every input and output say what the PE uses, whatever state it keeps."""
    covered = {
        rule.topic for rule in rules if rule.pe == pe.name and not (rule.when or rule.output)
    }
    return replace(pe, variables=(), opaque=()) if pe.inputs and covered >= set(pe.inputs) else pe


def _outcome(pe: PE) -> str:
    return "partial" if pe.opaque else "superset" if pe.variables else "exact"


def _to_json(pe: PE) -> dict[str, Any]:
    return {"outcome": _outcome(pe), **asdict(pe)}


def _plain(text: str) -> str:
    """The app's names, with nothing in them that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _lines(app_id: str, pes: list[PE], coloured: bool) -> Iterator[str]:
    def label(outcome: str) -> str:
        return f"  \033[{_COLOURS[outcome]}m{outcome:10}\033[0m" if coloured else f"  {outcome:10}"

    if not pes:
        yield f"App {_plain(app_id)} has no agents, timers, tasks or pages."
        yield "If they are in other modules, import those, or set autodiscover in faust.App(...)."
        return
    counts = Counter(map(_outcome, pes))
    outcomes = [outcome for outcome in _MEANINGS if counts[outcome]]
    yield f"App {_plain(app_id)}: " + ", ".join(f"{counts[o]} {o}" for o in outcomes)
    for pe in pes:
        yield ""
        yield (
            label(_outcome(pe)) + _plain(pe.name) + ("" if pe.kind == "agent" else f" ({pe.kind})")
        )
        yield from (_INDENT + _plain(line) for line in _details(pe, pes))
    yield ""
    yield "What this means"
    for outcome in outcomes:
        yield ""
        yield label(outcome) + f"\n{_INDENT}".join(textwrap.wrap(_MEANINGS[outcome], 68))


def _details(pe: PE, pes: list[PE]) -> Iterator[str]:
    ports = (("reads", pe.inputs), ("sends to", pe.outputs), ("uses table", pe.tables))
    if flow := "; ".join(f"{verb} {', '.join(names)}" for verb, names in ports if names):
        yield flow
    for thing in pe.opaque:
        yield _finding("gap", thing)
    for thing in pe.variables:
        yield _finding("state", thing)
        sharers = [o.name for o in pes if o is not pe and thing.id in {v.id for v in o.variables}]
        if sharers:
            yield f"       shared with {', '.join(sharers)}"


def _finding(word: str, thing: Variable) -> str:
    return f"{word:6} {thing.name} ({thing.file}:{thing.line}): {thing.reason}"
