"""Whether an answer is the one that the release gave, or a corrected one."""

from provenance_plugin.formats.answer import entry_ranges
from tests.compatibility.history import DISCARDED

_SENTENCES = {"message", "warnings", "error"}
# These differ each time that a question is asked. `steps` is what replay's cache did not save.
_PASSING = {"id", "as_of", "steps"}
# What a correction may change, besides the set of records.
_CORRECTABLE = {"status", "exact", "error", "gaps", "nodes", "edges", "sources", "derived"}


def addresses(entries):
    return {
        f"{entry['topic']}:{entry['partition']}:{offset}"
        for entry in entries
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }


def records_of(answer):
    return addresses(answer.get("derived", answer["sources"]))


def untruths(answer, true):
    """The promises that an answer breaks."""
    if answer["status"] == "complete" and (missing := set(true) - records_of(answer)):
        yield f"it is complete, and lacks {sorted(missing)}"
    if answer["exact"] and (extra := _false(answer, true)):
        yield f"it is exact, and holds {sorted(extra)}"


def changes(old, new, path="answer"):
    """Where `new` differs from `old`. Objects may have gained fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name not in new:
                yield f"{path} has lost {name}"
            elif name in _SENTENCES or (path == "answer" and name in _PASSING):
                if type(value) is not type(new[name]):
                    yield f"{path}.{name} was {value!r}, and is {new[name]!r}"
            else:
                yield from changes(value, new[name], f"{path}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{path}[{at}]")
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def regressions(case, new):
    """Only an answer that was not complete or not true may change, and only for the better."""
    old, true = case["answer"], case.get("true")
    if true is None:
        yield from changes(old, new)
        return
    yield from untruths(new, true)
    was_untrue = any(untruths(old, true))
    if old["status"] == "complete" and not was_untrue:
        yield from changes(old, _without_hidden_steps(old, new))
        return
    if new["status"] not in (old["status"], "complete", "partial"):
        yield f"it is {new['status']}: {new['error']}"
    yield from (f"answer has lost {name}" for name in old.keys() - new.keys())
    yield from changes({name: old[name] for name in old.keys() - _CORRECTABLE}, new)
    if lost := records_of(old) - _false(old, true) - records_of(new):
        yield f"it no longer holds {sorted(lost)}"
    if old["status"] == "partial" and not was_untrue and (gained := _kinds(new) - _kinds(old)):
        yield f"it has new gaps: {sorted(gained)}"


def _without_hidden_steps(old, new):
    """The release's `impact` wrongly hid the steps and tables of an agent that has a rule."""
    if old["kind"] != "impact" or not any(edge["basis"] == "declared" for edge in old["edges"]):
        return new
    counts = {node["id"]: node["count"] for node in old["nodes"] if node["kind"] == "steps"}
    shown = {node["id"] for node in old["nodes"]}
    nodes = [
        node | {"count": min(node["count"], counts.get(node["id"], node["count"]))}
        for node in new["nodes"]
        if node["id"] in shown or node["kind"] != "table"
    ]
    edges = [edge for edge in new["edges"] if edge in old["edges"] or edge["basis"] != "observed"]
    return new | {"nodes": nodes, "edges": edges}


def _false(answer, true):
    """Discarded records have no values to judge them by."""
    return {a for a in records_of(answer) - set(true) if f"-{DISCARDED}:" not in a}


def _kinds(answer):
    return {gap["kind"] for gap in answer["gaps"]}


def all_regressions(cases, answers):
    return [
        f"{case['query']}: {regression}"
        for case, answer in zip(cases, answers, strict=True)
        for regression in regressions(case, answer)
    ]
