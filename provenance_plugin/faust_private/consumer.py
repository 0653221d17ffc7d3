"""Where capture watches an app's own consumer: its session, rebalances, commits and fetches."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer
from faust.types import TP

# Kafka's numbers for these requests. Their classes differ between versions of aiokafka.
_FETCH, _HEARTBEAT, _LEAVE_GROUP, _SYNC_GROUP = 1, 12, 13, 14
# Takes a request, its response, and when it was sent.
_Answered = Callable[[Any, Any, float], None]


def before_joining(app: Any, observe: Callable[[], None]) -> None:
    """Called in the consumer's thread, before it gives up its partitions or first asks for any."""
    original = app.on_rebalance_start

    def on_rebalance_start() -> None:
        observe()
        original()

    app.on_rebalance_start = on_rebalance_start


def before_assignment(app: Any, observe: Callable[[set[TP]], None]) -> None:
    """The public signal comes only after recovery has been told to resume the streams."""
    original = app._update_assignment

    def _update_assignment(assigned: set[TP]) -> Any:
        observe(assigned)
        return original(assigned)

    app._update_assignment = _update_assignment


def after_recovery(app: Any, observe: Callable[[], None]) -> None:
    """The public signal comes before the streams have sought their committed offsets."""
    original = app.on_rebalance_end

    def on_rebalance_end() -> None:
        original()
        observe()

    app.on_rebalance_end = on_rebalance_end


def watch_committed(app: Any, observe: Callable[[Mapping[TP, int]], None]) -> None:
    """Gives the offsets that the broker reports or accepts.

    Faust's own table of them also takes in those of a commit that failed.
    """
    consumer, tables = app.consumer, app.tables
    seek_to_committed, on_commit = consumer.seek_to_committed, tables.on_commit

    async def seek() -> Any:
        generation = app.consumer_generation_id
        offsets = await seek_to_committed()
        if app.consumer_generation_id == generation:
            observe({TP(*tp): at for tp, at in offsets.items() if at is not None and at >= 0})
        return offsets

    def committed(offsets: Mapping[TP, int]) -> None:
        # Faust calls it a success when it leaves out a revoked partition, or has been fenced.
        if not app.crashed:
            held = consumer.assignment()
            observe({tp: offset for tp, offset in offsets.items() if tp in held})
        on_commit(offsets)

    consumer.seek_to_committed, tables.on_commit = seek, committed


def watch_fetches(app: Any, observe: Callable[[str, int, bytes], None]) -> None:
    """Gives each partition's record batches, in the consumer's thread, before aiokafka has them."""

    def answered(request: Any, response: Any, _: float) -> None:
        if request.API_KEY == _FETCH:
            for topic, partitions in response.topics:
                for partition in partitions:
                    if partition[-1]:
                        observe(topic, partition[0], partition[-1])

    _watch_requests(app, answered)


def watch_session(app: Any, observe: Callable[[int], None]) -> None:
    """Gives times, in ms by this machine's clock, before which the group will not replace it."""

    def answered(request: Any, response: Any, sent_at: float) -> None:
        # A consumer that has not polled for too long leaves, and its streams go on.
        if request.API_KEY == _LEAVE_GROUP and not app.should_stop:
            observe(int(sent_at * 1000))
        elif request.API_KEY in (_HEARTBEAT, _SYNC_GROUP) and not response.error_code:
            observe(int((sent_at + app.conf.broker_session_timeout) * 1000))

    _watch_requests(app, answered)


def _watch_requests(app: Any, observe: _Answered) -> None:
    thread = getattr(app.consumer, "_thread", None)
    if thread is None:
        return
    create = thread._create_consumer

    def _create_consumer(*args: Any, **kwargs: Any) -> Any:
        consumer = create(*args, **kwargs)
        if isinstance(consumer, AIOKafkaConsumer):
            _watch_client(consumer._client, observe)
        return consumer

    thread._create_consumer = _create_consumer


def _watch_client(client: Any, observe: _Answered) -> None:
    original = client.send

    async def send(node: int, request: Any, **options: Any) -> Any:
        sent_at = time.time()
        response = await original(node, request, **options)
        observe(request, response, sent_at)
        return response

    client.send = send
