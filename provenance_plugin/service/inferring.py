"""Answers infer queries."""

from provenance_plugin.service.parts import Agent


async def install(agent: Agent) -> None: ...
