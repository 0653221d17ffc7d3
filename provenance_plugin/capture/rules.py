"""Collects an app's rules, from `prov.rule` and from the rule file, and checks them at start-up."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import faust
from faust.types import AgentT, TopicT

from provenance_plugin.capture.rule_fields import check_fields, is_repartition, topics_in_reach
from provenance_plugin.errors import choices, quoted
from provenance_plugin.formats.topology import PE, Table, Topology
from provenance_plugin.rules.language.predicate import parse_predicate
from provenance_plugin.rules.language.rule import Rule, readers_of, rules_to_json
from provenance_plugin.rules.language.rulefile import MAX_RULE_FILE, parse_rule_file
from provenance_plugin.rules.language.selectors import Selector
from provenance_plugin.rules.language.tokens import RuleError
from provenance_plugin.settings import text_setting, variable

if TYPE_CHECKING:
    from provenance_plugin.capture.run import Capture


def declare(
    app: faust.App,
    agent: object,
    topic: TopicT | str,
    selector: Selector,
    when: str | None = None,
    output: TopicT | str | None = None,
) -> None:
    """What `prov.rule` does. Whatever needs the whole app is checked when it starts."""
    if app.started:
        raise RuleError("The app has already started. Declare rules before that.")
    if not isinstance(selector, Selector):
        raise RuleError(f"{quoted(selector)} is not a selector. Use between, last or where.")
    guard = None if when is None else parse_predicate(when)
    outputs = [None] if output is None else _topic_names(output)
    vars(app).setdefault("provenance_rules", []).extend(
        Rule(_pe_name(agent), name, selector, guard, sink)
        for name in _topic_names(topic)
        for sink in outputs
    )


def checked_rules(app: faust.App, pes: list[PE]) -> list[Rule]:
    """All of the app's rules, under the full names of their PEs."""
    tables = tuple(Table(name, "", is_global=table.is_global) for name, table in app.tables.items())
    topology = Topology(app.conf.id, "", tuple(pes), tables)
    rules = [("", rule) for rule in vars(app).get("provenance_rules", ())]
    if path := text_setting("RULES"):
        in_file = enumerate(parse_rule_file(_read(path), path), 1)
        rules += [(f"{path}, rule {number}: ", rule) for number, rule in in_file]
    checked = []
    for place, rule in rules:
        try:
            checked.append(_checked(app, topology, rule))
        except RuleError as error:
            raise RuleError(f"{place}{error}") from None
    return list(dict.fromkeys(checked))


class RuleBook:
    """The extension of capture that publishes rules with the topology."""

    def __init__(self) -> None:
        self._rules: list[Rule] = []

    def check(self, app: faust.App, pes: list[PE]) -> None:
        self._rules = checked_rules(app, pes)

    def start(self, capture: "Capture") -> None: ...

    def declared(self) -> dict[str, Any]:
        return {"rules": rules_to_json(self._rules)} if self._rules else {}

    async def stop(self) -> None: ...


def _read(path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(MAX_RULE_FILE + 1)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RuleError(
            f"{variable('RULES')} names {quoted(path, 300)}, which cannot be read: {reason}. "
            "Give the path of a rule file, or unset it."
        ) from None


def _pe_name(agent: object) -> str:
    if isinstance(agent, AgentT):
        return agent.name
    if isinstance(agent, str):
        return agent
    if callable(agent) and hasattr(agent, "__qualname__"):  # a timer, a task or a page
        return f"{agent.__module__}.{agent.__qualname__}"
    raise RuleError(f"{quoted(agent)} is not an agent. Write prov.rule(agent, topic, selector).")


def _topic_names(topic: object) -> list[str]:
    if isinstance(topic, str):
        return [topic]
    if isinstance(topic, TopicT) and topic.topics:
        return list(topic.topics)
    if isinstance(topic, TopicT):
        raise RuleError("A rule cannot name a pattern. Give the name of each topic that matches.")
    raise RuleError(
        f"{quoted(topic)} is not a topic. A rule selects records from Kafka, so give a topic or "
        "its name."
    )


def _checked(app: faust.App, topology: Topology, rule: Rule) -> Rule:
    pe = _find_pe(topology, rule.pe)
    rule = replace(rule, pe=pe.name)
    readers = readers_of(topology, pe.name, rule.topic)
    if not readers and not _may_read(app, pe, rule.topic):
        raise RuleError(
            f"A rule says that {pe.name} depends on topic {quoted(rule.topic, 249)}, but neither "
            "it nor an agent that fills one of its tables reads that topic. "
            + choices(rule.topic, pe.inputs)
        )
    if len(readers) > 1:
        raise RuleError(
            f"{pe.name} gets topic {rule.topic} through both {readers[0]} and {readers[1]}, so its "
            "records have no one order for a rule to count in. Read it in one agent."
        )
    # An agent may work out where to send, so only a near miss is known to be a mistake.
    if rule.output is not None and rule.output not in pe.outputs:
        hint = choices(rule.output, pe.outputs)
        if hint.startswith("Did you mean") and rule.output not in topics_in_reach(app, pe.name):
            raise RuleError(
                f"A rule of {pe.name} is for its output {quoted(rule.output, 249)}, which it does "
                f"not write. {hint}"
            )
    check_fields(app, pe, readers[0] if readers else pe.name, rule)
    return rule


def _find_pe(topology: Topology, name: str) -> PE:
    if pe := topology.pe(name):
        return pe
    found = [pe for pe in topology.pes if pe.name.endswith(f".{name}")]
    if len(found) == 1:
        return found[0]
    if found:
        raise RuleError(f"{name} may be {found[0].name} or {found[1].name}. Give its full name.")
    names = [pe.name if "." in name else pe.name.rpartition(".")[2] for pe in topology.pes]
    raise RuleError(
        f"A rule names {quoted(name, 200)}, which is not an agent. {choices(name, names)}"
    )


def _may_read(app: faust.App, pe: PE, topic: str) -> bool:
    """Topics that match a pattern, and repartitions, are known only once the agent runs."""
    agent = app.agents.data.get(pe.name)
    pattern = getattr(agent and agent.channel, "pattern", None)
    if pattern is not None:
        return bool(pattern.match(topic))
    return is_repartition(pe, topic)
