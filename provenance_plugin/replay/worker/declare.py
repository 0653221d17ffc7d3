"""What `prov.group` does. Whatever needs the whole app is checked when it starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import faust
from faust.types import AgentT, ChannelT, TopicT

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import TOPIC_NAME

SNAPSHOT_EVERY = 2000

_OPTIONS = ("snapshot_every", "save", "restore")


@dataclass(frozen=True)
class Declaration:
    name: str
    agents: tuple[Any, ...]  # agents, and the functions of timers
    topics: tuple[str, ...]
    channels: tuple[ChannelT[Any], ...]
    snapshot_every: int = SNAPSHOT_EVERY
    save: Callable[[], bytes] | None = None
    restore: Callable[[bytes], object] | None = None

    @property
    def members(self) -> list[str]:
        return [
            agent.name if isinstance(agent, AgentT) else f"{agent.__module__}.{agent.__qualname__}"
            for agent in self.agents
        ]


def declarations(app: faust.App) -> list[Declaration]:
    declared: list[Declaration] = vars(app).setdefault("provenance_groups", [])
    return declared


def add_group(
    app: faust.App, name: str, agents: Iterable[Any], discard: Iterable[Any], **options: Any
) -> None:
    if app.started:
        raise ProvenanceError("The app has already started. Declare groups before that.")
    if not isinstance(name, str) or not name:
        raise ProvenanceError(
            f'A group needs a name first, not {quoted(name)}: prov.group("name", agent, ...).'
        )
    if isinstance(discard, str | ChannelT):
        discard = [discard]
    streams = list(discard)
    group = Declaration(
        name,
        _agents(app, name, tuple(agents)),
        tuple(dict.fromkeys(topic for stream in streams for topic in _topics(name, stream))),
        tuple(s for s in streams if isinstance(s, ChannelT) and not isinstance(s, TopicT)),
        **_options(name, options),
    )
    for other in declarations(app):
        if other.name == name:
            raise ProvenanceError(f"There is a group {name} already. Give this one another name.")
        if shared := [agent for agent in group.agents if any(agent is a for a in other.agents)]:
            member = group.members[group.agents.index(shared[0])]
            raise ProvenanceError(
                f"{member} is in the groups {other.name} and {name}. Make them one group."
            )
    declarations(app).append(group)


def _agents(app: faust.App, name: str, agents: tuple[Any, ...]) -> tuple[Any, ...]:
    if not agents:
        raise ProvenanceError(f"The group {name} has no agents. List them after its name.")
    for agent in agents:
        if isinstance(agent, AgentT):
            if agent.app is not app:
                raise ProvenanceError(f"{agent.name} is of another app. A group lies within one.")
        elif not (callable(agent) and hasattr(agent, "__qualname__")):
            raise ProvenanceError(
                f"{quoted(agent)} in the group {name} is not an agent or a timer. "
                "Streams to discard go in discard=[...]."
            )
    return agents


def _topics(name: str, stream: Any) -> list[str]:
    if isinstance(stream, TopicT):
        if not stream.topics:
            raise ProvenanceError(f"The group {name} cannot discard a pattern. List each topic.")
        return list(stream.topics)
    if isinstance(stream, ChannelT):
        return []
    if isinstance(stream, str) and TOPIC_NAME.fullmatch(stream):
        return [stream]
    raise ProvenanceError(
        f"The group {name} cannot discard {quoted(stream)}. List topics, their names, or channels."
    )


def _options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    for option in options.keys() - _OPTIONS:
        raise ProvenanceError(f"A group has no option {option}. {choices(option, _OPTIONS)}")
    every = options.get("snapshot_every", SNAPSHOT_EVERY)
    if type(every) is not int or every < 1:
        raise ProvenanceError(
            f"snapshot_every of the group {name} is {quoted(every)}. "
            "Give a number of steps, at least 1."
        )
    pair = options.get("save"), options.get("restore")
    if pair != (None, None) and not all(map(callable, pair)):
        raise ProvenanceError(
            f"The group {name} needs both save, which returns bytes, and restore, which takes them."
        )
    return options
