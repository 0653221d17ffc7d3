"""Queries and answers in Avro."""

from provenance_plugin.service.parts import Agent


async def install(agent: Agent) -> None: ...
