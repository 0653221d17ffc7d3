"""A rule, and the JSON form in which a run publishes its rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from provenance_plugin.errors import FormatError, quoted
from provenance_plugin.formats.topology import Topology
from provenance_plugin.rules.language.predicate import Field, Predicate, parse_predicate
from provenance_plugin.rules.language.selectors import Between, Selector, Where
from provenance_plugin.rules.language.text import parse_selector
from provenance_plugin.rules.language.tokens import RuleError, string_literal

RULES_VERSION = 1


@dataclass(frozen=True)
class Rule:
    """Outputs of `pe` depend on what `selector` picks from `topic`.

    `when` and `output` narrow it to some outputs. Where several rules of a port cover an output,
    it depends on all that they select.
    """

    pe: str
    topic: str
    selector: Selector
    when: Predicate | None = None
    output: str | None = None

    def __str__(self) -> str:
        output = "" if self.output is None else f" -> {self.output}"
        when = "" if self.when is None else f" when {string_literal(self.when.text)}"
        return f"{self.topic} -> {self.pe}{output}: {self.selector}{when}"

    @property
    def input_fields(self) -> list[Field]:
        return fields_read(self.selector)

    @property
    def output_fields(self) -> list[Field]:
        times = (p.output_field for p in self.selector.primitives() if isinstance(p, Between))
        guarded = () if self.when is None else self.when.fields
        return [*guarded, *(time for time in times if time is not None)]


def fields_read(selector: Selector) -> list[Field]:
    fields: list[Field] = []
    for primitive in selector.primitives():
        if isinstance(primitive, Where):
            fields += primitive.predicate.fields
        elif isinstance(primitive, Between) and primitive.input_field is not None:
            fields.append(primitive.input_field)
    return fields


def readers_of(topology: Topology, name: str, topic: str) -> list[str]:
    """A PE if it reads the topic itself, or else those that read it and share state with the PE.

    A global table does not count, since other workers fill it too.
    """
    pe = topology.pe(name)
    if pe is None or topic in pe.inputs:
        return [name] if pe else []
    shared = pe.state - {table.name for table in topology.tables if table.is_global}
    return [other.name for other in topology.pes if topic in other.inputs and shared & other.state]


def rule_from_text(
    pe: str, topic: str, select: str, when: str | None = None, output: str | None = None
) -> Rule:
    guard = None if when is None else parse_predicate(when)
    return Rule(pe, topic, parse_selector(select), guard, output)


def rules_to_json(rules: Iterable[Rule]) -> dict[str, Any]:
    return {
        "version": RULES_VERSION,
        "rules": [
            {
                "pe": rule.pe,
                "topic": rule.topic,
                "select": str(rule.selector),
                "when": None if rule.when is None else rule.when.text,
                "output": rule.output,
            }
            for rule in rules
        ],
    }


def rules_from_json(data: Any) -> tuple[Rule, ...]:
    """The rules of `Topology.declared["rules"]`. A topology without any gives none."""
    if not data:
        return ()
    try:
        if data["version"] != RULES_VERSION:
            raise FormatError(
                f"Rules have format {quoted(data['version'])}, and this release reads "
                f"{RULES_VERSION}. Upgrade the service."
            )
        return tuple(
            rule_from_text(
                str(entry["pe"]),
                str(entry["topic"]),
                entry["select"],
                entry["when"],
                None if entry["output"] is None else str(entry["output"]),
            )
            for entry in data["rules"]
        )
    except (KeyError, TypeError, RuleError) as error:
        raise FormatError(f"Published rules are damaged: {quoted(error, 200)}.") from error
