"""Membership of a consumer group, only to be given a share of a topic's partitions."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.errors import KafkaError

from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.tasks import cancel_all

logger = logging.getLogger("faust_provenance")

_SESSION_MS = 10_000
_LEAVING_SECONDS = 3


class Share(ConsumerRebalanceListener):  # type: ignore[misc]
    """It reads nothing and commits nothing. It joins when it is first asked."""

    def __init__(self, connection: Connection, topic: str, group: str) -> None:
        self._connection, self._topic, self._group = connection, topic, group
        self._member: asyncio.Task[None] | None = None
        self._consumer: Any = None
        self._partitions: set[int] | None = set()

    async def partitions(self, cluster: Cluster) -> set[int] | None:
        """None while it cannot be a member, when the caller should take them all."""
        if self._member is None or self._member.done():
            if await cluster.may_join(self._group):
                self._member = asyncio.create_task(self._stay())
            else:
                self._do_without(f"The {self._connection.user} may not read it. Add an ACL")
        return self._partitions

    async def aclose(self) -> None:
        await cancel_all(filter(None, [self._member]))

    def on_partitions_revoked(self, revoked: Any) -> None:
        """It keeps them until it is given others, since two with one partition do no harm."""

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        self._partitions = {each.partition for each in assigned}
        logger.info("This replica's partitions of %s: %s.", self._topic, sorted(self._partitions))

    async def _stay(self) -> None:
        consumer = self._consumer = AIOKafkaConsumer(
            client_id="faust-provenance",
            group_id=self._group,
            enable_auto_commit=False,
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=_SESSION_MS // 10,
            metadata_max_age_ms=_SESSION_MS,  # so that it sees partitions added
            **self._connection.options,
        )
        try:
            consumer.subscribe([self._topic], listener=self)
            await consumer.start()
            while True:  # a member that does not poll leaves its group
                await consumer.getmany(timeout_ms=_SESSION_MS)
        except (KafkaError, OSError) as error:
            self._do_without(repr(error))
        finally:
            with suppress(KafkaError, OSError, TimeoutError):
                await asyncio.wait_for(consumer.stop(), _LEAVING_SECONDS)

    def _do_without(self, reason: str) -> None:
        if self._partitions is not None:
            logger.warning(
                "Cannot join the group %s, so this replica takes all of %s. %s.",
                *(self._group, self._topic, reason),
            )
        self._partitions = None
