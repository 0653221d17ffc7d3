"""What the service's optional parts are given when they are installed."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import faust

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.evidence_keeper import Keeper
from provenance_plugin.service.queries import QueryService, Wire
from provenance_plugin.settings import Topics


@dataclass(frozen=True)
class Options:
    connection: Connection
    topics: Topics
    data_dir: Path
    values: str
    app_name: str | None
    chains: tuple[Path, ...]
    web_host: str
    web_port: int | None
    archive: Bucket | None = None
    keep_evidence: tuple[str, ...] = ()  # topics


@dataclass
class Service:
    options: Options
    answerer: Answerer
    exits: AsyncExitStack  # unwound when the service stops
    app: faust.App | None  # the user's app, which is imported and never started
    wires: list[Wire] = field(default_factory=list)
    queries: QueryService | None = None  # set once the service has joined its group
    keeper: Keeper | None = None
