"""Before an app reads anything, checks its reader schemas and registers its writer schemas."""

import asyncio
import logging
import sys
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from faust.types import AppT
from mode import Service, Worker

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.typed.contract import Contract, contracts_of

if TYPE_CHECKING:
    from provenance_plugin.typed.registry import Registry

logger = logging.getLogger("provenance_plugin.typed")

_ATTRIBUTE = "provenance_typed_topics"


class Startup(Service):
    """One per app with typed topics. Faust starts it before its own services."""

    def __init__(self, app: AppT) -> None:
        super().__init__()
        self.app = app
        self.contracts: list[Contract] = []
        self.halted = False

    @classmethod
    def of(cls, app: AppT) -> "Startup":
        if (startup := startup_of(app)) is None:
            startup = cls(app)
            setattr(app, _ATTRIBUTE, startup)
            app.add_dependency(startup)
        return startup

    @cached_property
    def registry(self) -> "Registry":
        from provenance_plugin.typed.registry import Registry

        return Registry()

    async def on_start(self) -> None:
        self.halted = False
        try:
            await self.prepare()
        except ProvenanceError as error:
            if not self._in_worker():
                raise
            await self.halt(error)

    async def prepare(self, *, register: bool = True) -> None:
        """Afterwards the app needs the registry only for schemas that are new to its subjects."""
        for contract in self.contracts:
            if contract.writer and register:
                await self.register(contract)
            elif contract.writer:
                contract.writer_id = await self.registry.find(contract.subject, contract.writer)
        for contract in self.contracts:
            await self._check(contract)

    async def register(self, contract: Contract) -> None:
        if contract.writer and contract.writer_id is None:
            contract.writer_id = await self.registry.register(contract.subject, contract.writer)

    async def halt(self, error: ProvenanceError) -> NoReturn:
        """Stops the app, and holds the caller until Faust cancels it."""
        if not self.halted:
            self.halted = True
            logger.error("%s", error)
            if self._in_worker():
                # The worker then shuts down in order, where a crash would print tracebacks.
                asyncio.get_running_loop().call_soon(sys.exit, 1)
            else:
                await self.app.crash(error)
        while True:
            await asyncio.Event().wait()

    def _in_worker(self) -> bool:
        root = self.app.beacon.root
        return root is not None and isinstance(root.data, Worker)

    async def _check(self, contract: Contract) -> None:
        agents = [
            agent.name
            for agent in self.app.agents.values()
            if contract in contracts_of(agent.channel)
        ]
        if contract.reader is None or (contract.reader is contract.writer and not agents):
            return
        who = f"Agent {agents[0]}" if agents else "The app"
        versions = await self.registry.versions(contract.subject)
        for writer in versions:
            if isinstance(writer, str):
                problem = f"{who} cannot read topic {contract.topic}. {writer}"
            elif reason := contract.reader.cannot_read(writer):
                problem = f"{who} reads topic {contract.topic} and needs {reason}"
            else:
                continue
            if writer is versions[-1]:
                raise ProvenanceError(problem)
            # Its records may all have been read, or have expired.
            logger.warning("%s That is an older version: on_error applies to its records.", problem)


def startup_of(app: AppT) -> Startup | None:
    return getattr(app, _ATTRIBUTE, None)
