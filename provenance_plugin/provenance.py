"""The handle through which an app turns capture on and declares things."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import faust
from faust.types import AgentT, ChannelT, TopicT

from provenance_plugin.calls import builtin
from provenance_plugin.capture.attach import attach
from provenance_plugin.capture.rules import declare
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.replay.worker.attach import attach_groups, attach_snapshots
from provenance_plugin.rules.language import Selector
from provenance_plugin.settings import switched_off, variable

_Thing = TypeVar("_Thing")

# A module often connects to its database between this import and `Provenance(app)`.
if not (switched_off("FAUST_PROVENANCE") or switched_off(variable("CALLS"))):
    builtin.install()


class Provenance:
    """Captures an app's provenance, unless FAUST_PROVENANCE is 0."""

    def __init__(self, app: faust.App) -> None:
        if not isinstance(app, faust.App):
            raise ProvenanceError(f"Provenance takes a faust.App, not {type(app).__name__}.")
        if app.started:
            raise ProvenanceError("The app has already started. Call Provenance(app) before that.")
        self.app = app
        self._service = attach(app)
        attach_snapshots(app)

    def rule(
        self,
        agent: object,
        topic: TopicT | str,
        selector: Selector,
        *,
        when: str | None = None,
        output: TopicT | str | None = None,
    ) -> None:
        """Declares that the agent's outputs depend on what `selector` picks from `topic`.

        `agent` may also be a timer's function, or a name. `when` is a predicate on the output's
        value, and `output` a topic: each narrows the rule to some of the agent's outputs.
        """
        declare(self.app, agent, topic, selector, when, output)

    def group(
        self,
        name: str,
        *agents: AgentT[Any] | Callable[..., Any],
        discard: Sequence[ChannelT[Any] | str] = (),
        **options: Any,
    ) -> None:
        """Wraps agents in a group, whose inner streams in `discard` are replayed and not kept.

        Options: `snapshot_every` (steps), and `save` and `restore` for state outside tables.
        """
        from provenance_plugin.replay.worker.declare import add_group

        add_group(self.app, name, agents, discard, **options)
        attach_groups(self.app)

    def constant(self, thing: _Thing) -> _Thing:
        """Declares that no event changes what this object gives, so using it leaves no gap."""
        vars(self.app).setdefault("provenance_constants", []).append(thing)
        return thing
