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
from typing import Any, NamedTuple

from provenance_plugin.analysis import Survey
from provenance_plugin.analysis.loading import load_app
from provenance_plugin.calls import builtin
from provenance_plugin.capture.rules import checked_rules
from provenance_plugin.capture.service import survey_app
from provenance_plugin.capture.wide_tables import wide_tables
from provenance_plugin.cli import options
from provenance_plugin.formats.calls import OFF
from provenance_plugin.formats.topology import PE, Site, Variable
from provenance_plugin.replay.worker.extension import check_groups
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.settings import calls_mode

REPORT_VERSION = 1

_COLOURS = {"exact": "32", "superset": "33", "partial": "31"}
_MEANINGS = {
    "exact": "Answers name the records that can reach an output, and no others. A history that "
    "passes through a read of a whole table, or of a store that agents write, may name more.",
    "superset": "Answers miss no cause, but may name every earlier record that touched the "
    "state. To narrow them, keep single values in a table, or declare a rule with prov.rule(...). "
    "After a line that is marked flow, all of a step's reads count.",
    "partial": "Answers carry a gap, since data may come from where capture cannot see. If the "
    "object never changes, say so with prov.constant(obj). Otherwise keep the data in a table, "
    "or declare a rule with prov.rule(...).",
}
_SINK = (
    "Data leaves for where capture cannot see, so impact has a gap and why has none. To close it, "
    "write an adapter for the client."
)
_TRUST = (
    "Answers list these as assumptions. A worker gives a gap to a function that it sees do I/O."
)
_INDENT = " " * 12


class _Verdict(NamedTuple):
    pe: PE
    wide_tables: list[Site]  # those of its tables that hold lists, dicts or models

    @property
    def outcome(self) -> str:
        if self.pe.opaque:
            return "partial"
        return "superset" if self.pe.variables or self.wide_tables or self.pe.unsure else "exact"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_app(parser, "the app, as you give it to `faust -A`", required=True)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if calls_mode() != OFF:
        builtin.install()  # as a worker does, before the app can connect
    left_out: dict[str, str] = {}
    with redirect_stdout(sys.stderr):  # what the app prints on import is not part of the report
        app = load_app(args.app, left_out)
    survey = survey_app(app)
    check_groups(app, survey.pes)
    rules, wide = checked_rules(app, survey.pes), wide_tables(app, survey)
    verdicts = [_judge(_narrowed(pe, survey), rules, wide) for pe in survey.pes]
    if args.json:
        pes = list(map(_to_json, verdicts))
        report = {"version": REPORT_VERSION, "app": app.conf.id, "pes": pes, "left_out": left_out}
        print(json.dumps(report, indent=2))
    else:
        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print("\n".join(_lines(app.conf.id, verdicts, coloured)))
    for module, error in left_out.items():
        problem = f"Autodiscovery could not import {module} ({error})."
        print(_plain(f"{problem} Its agents are left out, here and in a worker."), file=sys.stderr)
    return 1 if left_out else 0


def _narrowed(pe: PE, survey: Survey) -> PE:
    """Without variables that each step overwrites, or that nothing it sends or writes uses."""
    flow = survey.flows.get(pe.name)
    others = {each.id for other in survey.pes if other is not pe for each in other.variables}
    is_own = others.isdisjoint(each.id for each in pe.variables)
    is_narrow = flow and (flow.overwrite is not None or (is_own and flow.ignores_variables))
    return replace(pe, variables=()) if is_narrow else pe


def _judge(pe: PE, rules: list[Rule], wide: set[str]) -> _Verdict:
    """Rules that cover every input and output say what the PE uses, whatever state it keeps."""
    covered = {
        rule.topic for rule in rules if rule.pe == pe.name and not (rule.when or rule.output)
    }
    if pe.inputs and covered >= set(pe.inputs):
        return _Verdict(replace(pe, variables=(), opaque=(), unsure=()), [])
    return _Verdict(pe, [site for site in pe.table_sites if site.name in wide])


def _to_json(verdict: _Verdict) -> dict[str, Any]:
    wide = [site.name for site in verdict.wide_tables]
    return {"outcome": verdict.outcome, **asdict(verdict.pe), "wide_tables": wide}


def _plain(text: str) -> str:
    """The app's names, with nothing in them that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _lines(app_id: str, verdicts: list[_Verdict], coloured: bool) -> Iterator[str]:
    def label(word: str) -> str:
        colour = _COLOURS.get(word) if coloured else None
        return f"  \033[{colour}m{word:10}\033[0m" if colour else f"  {word:10}"

    if not verdicts:
        yield f"App {_plain(app_id)} has no agents, timers, tasks or pages."
        yield "If they are in other modules, import those, or set autodiscover in faust.App(...)."
        return
    pes = [verdict.pe for verdict in verdicts]
    counts = Counter(verdict.outcome for verdict in verdicts)
    meanings = {outcome: text for outcome, text in _MEANINGS.items() if counts[outcome]}
    yield f"App {_plain(app_id)}: " + ", ".join(f"{counts[o]} {o}" for o in meanings)
    for pe, verdict in zip(pes, verdicts, strict=True):
        yield ""
        yield label(verdict.outcome) + _plain(pe.name) + f" ({pe.kind})" * (pe.kind != "agent")
        yield from (_INDENT + _plain(line) for line in _details(verdict, pes))
    if any(pe.sinks for pe in pes):
        meanings["sink"] = _SINK
    if any(pe.pure_calls or pe.constants for pe in pes):
        meanings["trust"] = _TRUST
    yield ""
    yield "What this means"
    for word, meaning in meanings.items():
        yield ""
        yield label(word) + f"\n{_INDENT}".join(textwrap.wrap(meaning, 68))


def _details(verdict: _Verdict, pes: list[PE]) -> Iterator[str]:
    pe = verdict.pe
    ports = (
        ("reads", pe.inputs),
        ("sends to", pe.outputs),
        ("uses table", pe.tables),
        ("calls", [site.name for site in pe.calls]),
    )
    if flow := "; ".join(f"{verb} {', '.join(names)}" for verb, names in ports if names):
        yield flow
    for thing in pe.opaque:
        yield _finding("gap", thing, thing.reason)
    for thing in pe.variables:
        yield _finding("state", thing, thing.reason)
        sharers = [o.name for o in pes if o is not pe and thing.id in {v.id for v in o.variables}]
        if sharers:
            yield f"       shared with {', '.join(sharers)}"
    for site in verdict.wide_tables:
        yield _finding("state", site, "this table holds a list, a dict or a model")
    for site in pe.unsure:
        yield f"{'flow':6} {site.file}:{site.line}: it {site.name}"
    for thing in pe.sinks:
        yield _finding("sink", thing, thing.reason)
    for site in pe.constants:
        yield _finding("trust", site, "declared constant")
    for site in pe.pure_calls:
        yield _finding("trust", site, "taken to keep no state and do no I/O")


def _finding(word: str, thing: Variable | Site, reason: str) -> str:
    return f"{word:6} {thing.name} ({thing.file}:{thing.line}): {reason}"
