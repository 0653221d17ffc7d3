"""Snapshots, replay, verify and what-if."""

from provenance_plugin.service.parts import Agent


async def install(agent: Agent) -> None: ...
