"""A `topology` answer as text for people."""

from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.calls import NAMES, OFF, VALUES
from provenance_plugin.render.text import counted, drawn, named_at, printable

_CALL_MODES = {
    NAMES: "calls recorded by name",
    VALUES: "calls recorded with their values",
    OFF: "calls not recorded",
}


def render_topology(answer: Answer) -> str:
    if not answer["apps"]:
        return "No app has been captured yet. Start a worker with FAUST_PROVENANCE=1."
    lines = []
    for app in answer["apps"]:
        runs = app["runs"]
        facts = [f"{counted(sum(run['state'] == 'live' for run in runs), 'worker')} running"]
        if lost := sum(run["state"] == "lost" for run in runs):
            facts.append(f"{counted(lost, 'run')} ended without closing the journal")
        if shed := sum(run["shed"] for run in runs):
            facts.append(f"{counted(shed, 'step')} shed")
        if any(pe.get("calls") for pe in app["pes"]) and app.get("calls") in _CALL_MODES:
            facts.append(_CALL_MODES[app["calls"]])
        pes = [pe for pe in app["pes"] if pe["kind"] != "window" or _has_effects(pe)]
        lines += drawn(([f"{app['app']}: {', '.join(facts)}"], [(_pe(pe), []) for pe in pes]))
    if skipped := answer["journal"]["skipped"]:
        lines.append(f"{counted(skipped, 'journal record')} could not be read, and were skipped.")
    return "\n".join(map(printable, lines))


def _has_effects(pe: dict[str, Any]) -> bool:
    return bool(pe["outputs"] or pe.get("calls") or pe.get("sinks"))


def _pe(pe: dict[str, Any]) -> list[str]:
    facts = {
        "reads": pe["inputs"],
        "writes": pe["outputs"],
        "tables": pe["tables"],
        "variables": [variable["name"] for variable in pe["variables"]],
        "calls": [named_at(site) for site in pe.get("calls", ())],
        "untraced": [
            *map(named_at, pe["opaque"]),
            *(f"writes to {named_at(sink)}" for sink in pe.get("sinks", ())),
        ],
    }
    listed = [f"{label:<10}{', '.join(names)}" for label, names in facts.items() if names]
    return [f"{pe['kind']} {pe['name']}", *listed]
