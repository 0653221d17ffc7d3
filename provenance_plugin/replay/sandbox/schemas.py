"""Typed topics in a replay process, which has no network: the service asks for it."""

import asyncio
import json
import re
from collections.abc import Callable
from typing import Any

import faust

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.typed.startup import startup_of

# From a path and a body as JSON, to the registry's answer as JSON.
Ask = Callable[[str, str], str]

_LOOK_UP = re.compile(r"subjects/[^/]+")  # the one POST that registers nothing


def has_schemas(app: faust.App) -> bool:
    startup = startup_of(app)
    return startup is not None and any(c.reader or c.writer for c in startup.contracts)


def relay_registry(app: faust.App, ask: Ask) -> None:
    from provenance_plugin.typed.http import Endpoint
    from provenance_plugin.typed.registry import Registry

    class RelayedEndpoint(Endpoint):
        async def request(self, path: str, body: Any = None) -> Any:
            return json.loads(ask(path, json.dumps(body)))

    class RelayedRegistry(Registry):
        def __init__(self) -> None:
            super().__init__()
            self._endpoint = RelayedEndpoint()

    if startup := startup_of(app):
        startup.registry = RelayedRegistry()


async def find_writers(app: faust.App) -> None:
    if startup := startup_of(app):
        for contract in startup.contracts:
            if contract.writer and contract.writer_id is None:
                contract.writer_id = await startup.registry.find(contract.subject, contract.writer)


class RegistryRelay:
    """The service's end. It blocks, and never registers a schema."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], str] = {}

    def ask(self, path: str, body: str) -> str:
        from provenance_plugin.typed.http import Endpoint

        if (path, body) not in self._answers:
            if body != "null" and not _LOOK_UP.fullmatch(path):
                raise ProvenanceError("The app writes a schema that the registry lacks.")
            answer = asyncio.run(Endpoint(timeout=5).request(path, json.loads(body)))
            if answer is None:
                return "null"
            self._answers[path, body] = json.dumps(answer)
        return self._answers[path, body]
