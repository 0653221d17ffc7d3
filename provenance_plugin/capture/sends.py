"""Journals and stamps each send, and notes where the broker put it."""

import asyncio
from functools import wraps
from typing import Any

import faust
from faust.agents.replies import BarrierState, ReplyConsumer, ReplyPromise
from faust.types import EventT
from faust.types.tuples import FutureMessage, PendingMessage

from provenance_plugin.capture import compiled, other_apps
from provenance_plugin.capture.run import RUNNING, Capture
from provenance_plugin.capture.streams import channel_topic
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.ops import Port
from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.rules.elements import ELEMENT_CURSOR

HEADERS_AT = PendingMessage._fields.index("headers")
_NO_HEADERS: dict[str, bytes] = {}
_new_tuple = tuple.__new__


def install() -> None:
    topic: Any = faust.Topic
    topic.provenance_changelog_of = None
    topic.as_future_message = _stamping(topic.as_future_message)
    hooks.wrap_published(_acknowledging)
    channel: Any = faust.Channel
    channel.put = _handing_off(channel.put)
    replies: Any = ReplyConsumer
    replies.add = _awaiting_reply(replies.add)
    for promise in (ReplyPromise, BarrierState):
        promise.fulfill = _taking_reply(promise.fulfill)  # type: ignore[method-assign]


def _stamping(original: Any) -> Any:
    # Every kind of send passes through here while its step is still current, send_soon included.
    # The arguments are spelt out because passing them on as a dict costs more than the stamp.
    @wraps(original)
    def as_future_message(
        topic: Any,
        key: Any = None,
        value: Any = None,
        partition: Any = None,
        timestamp: Any = None,
        headers: Any = None,
        schema: Any = None,
        key_serializer: Any = None,
        value_serializer: Any = None,
        callback: Any = None,
        eager_partitioning: bool = False,
    ) -> FutureMessage:
        future: FutureMessage = original(
            topic,
            key,
            value,
            partition,
            timestamp,
            headers,
            schema,
            key_serializer,
            value_serializer,
            callback,
            eager_partitioning,
        )
        capture = own = topic.app.provenance_capture
        if len(RUNNING) > (own is not None) and not (own and topic.provenance_changelog_of):
            capture = other_apps.sending_capture(own)
        if capture is None:
            return future
        try:
            message = future.message
            if capture is not own:
                stamped = _journal_other_apps_send(capture, topic, future)
            elif (tap := topic.provenance_changelog_of) is None:
                stamped = journal_send(capture, topic, future)
            else:
                stamped = tap.stamps.popleft() if tap.stamps else None
            if stamped:
                fields = [*message]
                headers = fields[HEADERS_AT]
                fields[HEADERS_AT] = (
                    {HEADER: stamped} if headers == _NO_HEADERS else with_stamp(headers, stamped)
                )
                future.message = _new_tuple(PendingMessage, fields)
        except Exception:
            capture.fail()
        return future

    return compiled.hook("as_future_message", as_future_message, original)


def journal_send(capture: Capture, topic: Any, future: Any) -> bytes | None:
    try:
        name = topic.get_topic_name()
    except (TypeError, ValueError):
        return None  # Faust raises the same when it publishes
    step = capture.current.get()
    if step is None or step.owner.current_event is not step.token:
        step = capture.stray_step()
    detail = 0
    if capture.watchers or ELEMENT_CURSOR.get() >= 0:
        detail = capture.send_detail(step, name, future.message.key, future.message.value)
    recorder = capture.recorder
    seq, stamped = recorder.stamped_send(step, name, detail, capture.effect_bits(step))
    future.provenance_send = recorder, seq
    return stamped


def _journal_other_apps_send(capture: Capture, topic: Any, future: Any) -> bytes | None:
    if (stamped := journal_send(capture, topic, future)) is None:
        return None
    name, (_, seq) = topic.get_topic_name(), future.provenance_send
    if other_apps.shares_cluster(capture, topic.app):
        other_apps.await_ack(capture, seq, name, future)
        return stamped
    # In another cluster the address would name some other record, and the stamp an unknown run.
    capture.journal_ack(seq, name, None)
    own = topic.app.provenance_capture
    return None if own is None else journal_send(own, topic, future)


def with_stamp(headers: Any, stamped: bytes) -> Any:
    """A copy, since the headers may be the caller's own, or another record's with its stamp.

    The stamp goes last, which shows `verify` where the agent's own headers end.
    """
    if isinstance(headers, list | tuple):
        return [*(header for header in headers if header[0] != HEADER), (HEADER, stamped)]
    copy = dict(headers or {})
    copy.pop(HEADER, None)
    copy[HEADER] = stamped
    return copy


def _acknowledging(original: hooks.Published) -> Any:
    def published(
        topic: Any, fut: asyncio.Future[Any], message: Any, producer: Any, state: Any
    ) -> None:
        capture = topic.app.provenance_capture
        if capture is not None:
            try:
                result = fut.result()
            except (Exception, asyncio.CancelledError):
                result = None
            try:
                if (tap := topic.provenance_changelog_of) is None:
                    _journal_ack(capture, topic, message, result)
                elif result is None:
                    tap.changelog_failed()
            except Exception:
                capture.fail()
        original(topic, fut, message, producer, state)

    return compiled.hook("published", published, original)


def _journal_ack(capture: Capture, topic: Any, future: Any, result: Any) -> None:
    recorder, seq = getattr(future, "provenance_send", None) or _send_of(capture, future)
    if recorder is capture.recorder:
        capture.journal_ack(seq, topic.get_topic_name(), result)


def _send_of(capture: Capture, future: FutureMessage) -> tuple[Any, int]:
    """The threaded producer makes a future of its own, so only the stamp names the send."""
    parsed = stamp.parse_stamp(dict(future.message.headers or ()).get(HEADER) or b"")
    if parsed is None or parsed.run != capture.recorder.run:
        return None, 0
    return capture.recorder, parsed.seq


def _handing_off(original: Any) -> Any:
    @wraps(original)
    async def put(channel: Any, value: Any) -> None:
        capture = channel.app.provenance_capture
        if len(RUNNING) > (capture is not None):
            sender = other_apps.sending_capture(capture)
            if sender is not None and sender is not capture:
                with sender.guard():
                    # Another app's journal cannot name this hand-off, so it has no address.
                    topic = channel_topic(sender, channel)
                    step = sender.live_step() or sender.stray_step()
                    sender.journal_ack(sender.recorder.stamped_send(step, topic)[0], topic, None)
        if capture is not None:
            with capture.guard():
                if isinstance(value, EventT):
                    topic = channel_topic(capture, channel)
                    step = capture.live_step() or capture.stray_step()
                    detail = capture.send_detail(step, topic, value.key, value.value)
                    offset = capture.recorder.hand_off(
                        step, topic, detail, capture.effect_bits(step)
                    )
                    handoffs = vars(value).setdefault("provenance_handoffs", {})
                    handoffs.setdefault(topic, []).append(offset)
                else:
                    capture.stray_step(ops.UNSEEN)
        await original(channel, value)

    return put


def _awaiting_reply(original: Any) -> Any:
    @wraps(original)
    async def add(consumer: Any, correlation_id: str, promise: Any) -> None:
        if (capture := consumer.app.provenance_capture) is not None:
            promise.provenance_asker = capture, capture.live_step()
        await original(consumer, correlation_id, promise)

    return add


def _taking_reply(original: Any) -> Any:
    """Makes a reply an input of the step that asked. It runs in the reply stream's own step."""

    @wraps(original)
    def fulfill(promise: Any, *args: Any, **kwargs: Any) -> None:
        capture, asker = getattr(promise, "provenance_asker", (None, None))
        if capture is not None and asker is not None:
            with capture.guard():
                recorder, reply = capture.recorder, capture.live_step()
                pe = recorder.ports[asker.port].pe
                if reply is None:
                    recorder.add_input(asker, recorder.port(Port(pe, role=ops.UNSEEN)), -1)
                else:
                    port = recorder.port(recorder.ports[reply.port]._replace(pe=pe))
                    recorder.add_input(asker, port, reply.offset, ops.STAMPED)
        original(promise, *args, **kwargs)

    return fulfill
