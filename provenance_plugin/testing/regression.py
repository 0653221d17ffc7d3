"""Runs the tests that `why --test` writes, in replay's sandbox."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.partitioning import partitioner
from provenance_plugin.local import programs
from provenance_plugin.replay.plan import regression
from provenance_plugin.replay.sandbox.processes import ForkServer, ReplayBudget


def replay(records: Sequence[dict[str, Any]], setup: dict[str, Any]) -> list[dict[str, Any]]:
    """The key and the value of each record that the app sends to the setup's topic.

    The test fails if an agent raises, or makes a call for which the test lists no reply.
    """
    schemas = {(path, body): reply for path, body, reply in setup.get("schemas", ())}

    def ask_registry(path: str, body: str) -> str:
        if (path, body) not in schemas:
            raise ProvenanceError("The app uses a schema that the test lacks. Write it again.")
        return str(schemas[path, body])

    env = programs.python_environment(*(Path(folder).absolute() for folder in sys.path))
    choose = partitioner(lambda topic: setup.get("partitions", {}).get(topic, 1))
    with closing(ForkServer(setup["app"], "", ask_registry, env)) as server:
        budget = ReplayBudget(server, bytes.fromhex, lambda: None)
        with closing(budget.open("")) as process:
            sends, errors = regression.play(process, records, setup, choose)
    if len(errors) > setup.get("errors", 0):
        raise AssertionError("\n".join(errors))
    return [regression.shown(sent, setup.get("ignore", ())) for sent in sends]
