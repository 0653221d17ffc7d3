"""The extension of capture that checks an app's groups, watches their steps and publishes them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import faust

from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.capture.service import CaptureService
from provenance_plugin.errors import ProvenanceError, choices
from provenance_plugin.faust_private import hooks, inventory
from provenance_plugin.formats.topology import PE
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.replay.groups import (
    Group,
    Unit,
    composed_routes,
    groups_to_json,
    time_fields,
    units_of,
)
from provenance_plugin.replay.worker.declare import SNAPSHOT_EVERY, Declaration, declarations
from provenance_plugin.replay.worker.discarding import Discarder
from provenance_plugin.replay.worker.publisher import Publisher
from provenance_plugin.replay.worker.snapshots import Odometer, Snapshots
from provenance_plugin.replay.worker.watcher import GroupWatcher, Habits
from provenance_plugin.rules.language.rule import Rule, rules_from_json
from provenance_plugin.rules.language.tokens import RuleError
from provenance_plugin.settings import Topics, snapshots_every_table
from provenance_plugin.tasks import cancel_all

_FLUSH_SECONDS = 5


def check_groups(app: faust.App, pes: Sequence[PE]) -> None:
    units = units_of(pes)
    for group in declarations(app):
        for member in group.members:
            if member not in units:
                raise ProvenanceError(
                    f"{member} in the group {group.name} is not an agent or a timer of this app. "
                    + choices(member, units)
                )
        replayed = {pe.name for member in group.members for pe in units[member].pes}
        for topic in group.topics:
            _check_topic(group, topic, pes, replayed)
        agents: Any = app.agents.data
        for agent in agents.values():
            outside = agent.name not in group.members
            if outside and any(inventory.agent_channel(agent) is c for c in group.channels):
                raise ProvenanceError(
                    f"The group {group.name} lists a channel that {agent.name} reads, and "
                    f"{agent.name} is outside the group. Add it to the group."
                )


def _check_topic(group: Declaration, topic: str, pes: Sequence[PE], replayed: set[str]) -> None:
    refusal = f"The group {group.name} cannot discard {topic}"
    remedy = "Add it to the group, or take the topic out of discard."
    readers = [pe.name for pe in pes if topic in pe.inputs]
    writers = [pe.name for pe in pes if topic in pe.outputs]
    for reader in readers:
        if reader not in group.members:
            raise ProvenanceError(f"{refusal}: {reader} reads it, and is outside it. {remedy}")
    for writer in writers:
        if writer not in replayed:
            raise ProvenanceError(f"{refusal}: {writer} writes it, and is outside it. {remedy}")
    # Who reads the topic of a group_by or a through is known only once the agent runs.
    if readers and not writers:
        raise ProvenanceError(
            f"{refusal}: none of its agents writes it, so it could not be made again. "
            "List only topics within the group."
        )


class Groups:
    def __init__(self, service: CaptureService) -> None:
        self._service = service
        self._capture: Capture | None = None
        self._publisher: Publisher | None = None
        self._rules: Sequence[Rule] = ()
        self._habits: dict[str, Habits] = {}
        self._own: list[Group] = []  # one for each other unit with tables, if all have snapshots
        self._tasks: list[asyncio.Task[None]] = []

    def check(self, app: faust.App, pes: list[PE]) -> None:
        check_groups(app, pes)

    def start(self, capture: Capture) -> None:
        app, self._capture = capture.app, capture
        others = (e.declared() for e in self._service.extensions.values() if e is not self)
        self._rules = rules_from_json(next((d["rules"] for d in others if "rules" in d), None))
        servers, auth = hooks.producer_connection(app)
        connection = Connection(tuple(servers), auth)
        self._publisher = publisher = Publisher(connection, Topics.named())
        discarder = Discarder(capture, connection, self._service.counters, publisher)
        units = units_of(list(capture.pes.values()))
        for group in declarations(app):
            odometer = Odometer(group.snapshot_every)
            own = list(dict.fromkeys(units[member] for member in group.members))
            for unit in own:
                if unit.name not in capture.watchers:
                    snapshots = self._snapshots(capture, group, unit, own, odometer, publisher)
                    self._watch(capture, unit, odometer, snapshots, discarder)
        for unit in dict.fromkeys(units.values()) if snapshots_every_table() else ():
            if unit.tables and unit.name not in capture.watchers:
                self._own.append(
                    Group(unit.name, tuple(pe.name for pe in unit.pes), (), SNAPSHOT_EVERY)
                )
                odometer = Odometer(SNAPSHOT_EVERY)
                snapshots = Snapshots(capture, unit, odometer, publisher, None)
                self._watch(capture, unit, odometer, snapshots, discarder)
        self._tasks = [asyncio.create_task(loop) for loop in (publisher.run(), discarder.run())]

    def declared(self) -> dict[str, Any]:
        groups = map(self._published, declarations(self._service.app))
        return {"groups": groups_to_json([*groups, *self._own])}

    async def stop(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while self._publisher and self._publisher.finished < self._publisher.added:
                    await asyncio.sleep(0.01)
        await cancel_all(self._tasks)

    def _snapshots(
        self,
        capture: Capture,
        group: Declaration,
        unit: Unit,
        own: list[Unit],
        odometer: Odometer,
        publisher: Publisher,
    ) -> Snapshots | None:
        # Where the analysis sees no state outside tables, the user knows better, but not whose.
        is_saved = unit.outside_tables or not any(other.outside_tables for other in own)
        save = group.save if is_saved else None
        if unit.outside_tables and save is None:
            logger.warning(
                "%s keeps %s outside tables, and the group %s has no save and restore. Replay "
                "must then begin where the worker did, which soon takes too long.",
                unit.name,
                ", ".join(unit.outside_tables),
                group.name,
            )
        return (
            Snapshots(capture, unit, odometer, publisher, save) if unit.has_state or save else None
        )

    def _watch(
        self,
        capture: Capture,
        unit: Unit,
        odometer: Odometer,
        snapshots: Snapshots | None,
        discarder: Discarder,
    ) -> None:
        if snapshots is not None:
            discarder.snapshots.append(snapshots)
        for pe in unit.pes:
            habits = self._habits[pe.name] = Habits(capture, time_fields(self._rules))
            watcher = capture.watchers[pe.name] = GroupWatcher(
                capture, discarder.topics, odometer, snapshots, habits, discarder.met_foreign
            )
            if pe.kind == "window":
                _watch_callback(capture, pe.name.removesuffix(".on_window_close"), watcher)

    def _published(self, declared: Declaration) -> Group:
        habits = {pe: self._habits[pe].carries for pe in declared.members if pe in self._habits}
        carries = {pe: int(level) for pe, level in habits.items() if level is not None}
        members = tuple(declared.members)
        group = Group(declared.name, members, declared.topics, declared.snapshot_every, carries)
        pes = list(self._capture.pes.values()) if self._capture else []
        try:
            rule = "\n".join(map(str, composed_routes(group, pes, self._rules)))
        except RuleError as error:
            rule = str(error)
        return replace(group, rule=rule)


def _watch_callback(capture: Capture, name: str, watcher: GroupWatcher) -> None:
    table: Any = capture.app.tables[name]
    on_close = table.on_window_close

    async def on_window_close(key: Any, value: Any) -> None:
        with capture.guard():
            watcher.calling_back()
        await on_close(key, value)

    table.on_window_close = on_window_close
