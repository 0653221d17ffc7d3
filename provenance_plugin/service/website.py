"""Serves the web page, the probes and the metrics."""

from provenance_plugin.service.parts import Agent


async def install(agent: Agent) -> None: ...
