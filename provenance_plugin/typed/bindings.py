"""What an app's agents read from typed topics, for the topology. None of this needs fastavro."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from faust.types import AppT

from provenance_plugin.rules.elements import Binding, Functions, bindings_to_json
from provenance_plugin.typed.startup import startup_of
from provenance_plugin.typed.topic import TypedTopic


def declared_bindings(app: AppT) -> dict[str, Any]:
    """The value of `Topology.declared["bindings"]`: empty if no agent reads a typed topic."""
    bindings = {(binding.pe, binding.topic): binding for binding in _bindings(app)}
    return bindings_to_json(bindings.values()) if bindings else {}


def declared_subjects(app: AppT) -> dict[str, str]:
    """The value of `Topology.declared["subjects"]`: by topic, each subject that the app names."""
    startup = startup_of(app)
    subjects: dict[str, str] = {}
    for contract in startup.contracts if startup else ():
        if contract.subject != f"{contract.topic}-value":
            set_aside = () if isinstance(contract.on_error, str) else contract.on_error.topics
            topics = (contract.topic, *(topic for _, topic in contract.derived), *set_aside)
            subjects |= dict.fromkeys(topics, contract.subject)
    return dict(sorted(subjects.items()))


def declared_functions(app: AppT) -> Functions:
    """The app's mapping functions, by the names that its bindings give them."""
    startup = startup_of(app)
    contracts = startup.contracts if startup else ()
    return {name: call for contract in contracts for name, call in contract.functions.items()}


def _bindings(app: AppT) -> Iterator[Binding]:
    if startup_of(app) is None:
        return
    for agent in app.agents.values():
        if isinstance(agent.channel, TypedTopic):
            for source in agent.channel.topics:
                contract = agent.channel.contract_for(source)
                derived = sorted(topic for pe, topic in contract.derived if pe == agent.name)
                for topic in (source, *derived):
                    yield replace(contract.binding, pe=agent.name, topic=topic)
