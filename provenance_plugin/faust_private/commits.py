"""Puts a text beside each offset that an app's consumer commits. Faust commits an empty one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

# Takes a partition and the offset that Faust would commit, if any. Gives what to commit, if any.
Annotate = Callable[[int, int | None], tuple[int, str] | None]


class AnnotatedCommits:
    """For an app with one topic. Make it before the app starts."""

    def __init__(self, app: Any, topic: str, annotate: Annotate) -> None:
        self._thread, self._topic, self._annotate = app.consumer._thread, topic, annotate
        create = self._thread._create_consumer

        def _create_consumer(*args: Any, **kwargs: Any) -> Any:
            consumer = create(*args, **kwargs)
            self._commit, consumer.commit = consumer.commit, self._commit_for_faust
            return consumer

        self._thread._create_consumer = _create_consumer

    async def commit(self, partitions: Iterable[int]) -> bool:
        """Now, and not when Faust next would. False if the group has moved on."""
        return bool(await self._thread.call_thread(self._commit_again, list(partitions)))

    async def _commit_again(self, partitions: list[int]) -> bool:
        found = {TopicPartition(self._topic, n): self._annotate(n, None) for n in partitions}
        try:
            if offsets := {tp: annotated for tp, annotated in found.items() if annotated}:
                await self._commit(offsets)
        except KafkaError:
            return False
        return True

    async def _commit_for_faust(self, offsets: Mapping[Any, Any]) -> None:
        await self._commit(
            {tp: self._annotate(tp.partition, at.offset) or at for tp, at in offsets.items()}
        )
