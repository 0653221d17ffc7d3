"""Runs the `faust` command, with workers that wait for the topics that they create.

Kafka confirms a new topic before its metadata shows it. A worker that subscribes in between finds
its changelog to have no partitions, and its agents crash for the next five minutes. The demo and
test fixtures make new topics at every start, so they run this file, by its path, as a script.
"""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaError
from faust.cli.faust import cli
from faust.transport.drivers.aiokafka import Transport

_TRIES = 200


def wait_for_created_topics() -> None:
    create = Transport._create_topic

    async def create_and_wait(
        self: Any, owner: Any, client: Any, topic: str, *args: Any, **kwargs: Any
    ) -> None:
        await create(self, owner, client, topic, *args, **kwargs)
        for _ in range(_TRIES):
            if owner.should_stop or topic in client.cluster.topics():
                return
            with suppress(KafkaError):
                if topic in (await client.fetch_all_metadata()).topics():
                    return
            await asyncio.sleep(0.05)

    Transport._create_topic = create_and_wait  # type: ignore[method-assign]


if __name__ == "__main__":
    wait_for_created_topics()
    cli(prog_name="faust")
