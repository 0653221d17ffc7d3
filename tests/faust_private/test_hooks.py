"""Each private attribute that capture relies on, on real Faust objects that are never started."""

import asyncio
import ssl
import sys
from types import SimpleNamespace

import faust
import pytest
from faust.types.tuples import Message

from provenance_plugin.faust_private import hooks


@pytest.fixture
async def app(tmp_path):
    app = faust.App(
        "private", broker="kafka://never-started.invalid:1", datadir=tmp_path, store="rocksdb://"
    )
    app.flow_control.resume()
    app.conf.tabledir.mkdir(parents=True)
    return app


class Recording(faust.Table):
    """Notes the frames between a test and the table, and stores nothing."""

    frames = frozenset()

    def note(self, *_):
        frame = sys._getframe(1)
        while frame.f_code.co_filename != __file__:
            self.frames |= {frame.f_code}
            frame = frame.f_back
        return set()

    __getitem__ = __setitem__ = note


async def test_only_known_frames_lie_between_a_windowed_access_and_the_table(app):
    table = Recording(app, name="t")
    windowed = table.hopping(2, 1).relative_to(5.0)
    event = faust.Event(app, None, None, None, SimpleNamespace(timestamp=5.0))
    cell = windowed["k"]
    table.get("k"), cell.value(), cell.now(), cell.current(event), cell.delta(1, event), cell[0, 1]
    windowed["k"] = cell[0, 1] = 1
    assert table.frames == set(hooks.PASSING_CODE)
    windowed["k"] |= {1}
    assert hooks.WINDOW_UPDATE_CODE in table.frames
    faust.tables.sets.SetWindowSet("k", table, windowed).add(1)
    assert hooks.SET_WINDOW_UPDATE_CODE in table.frames


async def test_event_in_comes_before_the_processors(app):
    channel, order = app.channel(), []
    stream = channel.stream(processors=[lambda value: order.append("processor") or value])
    hooks.wrap_event_in(
        stream, lambda original: lambda *args: order.append("in") or original(*args)
    )
    await channel.send(value=1)
    events = aiter(stream)
    assert (await anext(events), order) == (1, ["in", "processor"])
    await events.aclose()


async def test_published_is_given_the_producers_future_and_the_message(app, monkeypatch):
    monkeypatch.setattr(faust.Topic, "_on_published", faust.Topic._on_published)
    topic, seen, done = app.topic("t"), [], asyncio.Future()

    def wrap(original):
        def published(topic, fut, message, producer, state):
            seen.append((topic, fut, message))
            original(topic, fut, message, producer, state)

        return published

    hooks.wrap_published(wrap)
    message = topic.as_future_message(value=1)
    done.set_result("where")
    topic._on_published(done, message=message, state={}, producer=None)
    assert (seen, message.result()) == ([(topic, done, message)], "where")


async def test_a_streams_place_and_callbacks(app):
    def by_key(value): ...

    def keep(value): ...

    first = app.topic("t").stream()
    grouped = first.group_by(by_key, name="k").filter(keep)
    assert (hooks.forwards(first), hooks.collects(first), hooks.forwards(grouped)) == (
        True,
        False,
        False,
    )
    assert hooks.previous_stream(grouped) is first
    assert (hooks.user_callbacks(first), hooks.user_callbacks(grouped)) == ([by_key], [keep])
    grouped._enable_passive(grouped.channel)
    assert hooks.collects(grouped)
    for future in (*first._futures, *grouped._futures):
        future.cancel()  # before they run, and look for a broker
        future.__wrapped__.close()
    grouped.add_processor(by_key)
    hooks.remove_processor(grouped, by_key)
    assert hooks.user_callbacks(grouped) == [keep]


async def test_channel_root(app):
    channel = app.channel()
    assert hooks.channel_root(channel) is hooks.channel_root(aiter(channel)) is channel


async def test_table_keys_and_store_kind(app):
    table = app.Table("t")
    assert hooks.store_kind(table) == table.data.url.scheme == "rocksdb"
    assert hooks.recovered_key(table, ["k", [1, 2]]) == ("k", (1, 2))
    assert hooks.key_encoder(table.data)(("k", 1)) == b'["k",1]'


async def test_rocksdb_partitions(app, monkeypatch):
    table, seen = app.Table("t"), []
    store = table.data
    hooks.watch_databases(
        store,
        lambda kind, partition, db: seen.append((kind, partition, db.latest_sequence_number())),
    )
    hooks.ensure_open(store, 0)
    message = Message(table.changelog_topic_name, 1, 0, 0, 0, None, b'"k"', b"1", None)
    table.apply_changelog_batch([SimpleNamespace(message=message)])
    assert [partition for partition, _ in hooks.databases(store)] == [0, 1]
    assert (hooks.partition_holding(store, b'"k"'), hooks.partition_holding(store, b"x")) == (
        1,
        None,
    )
    assert (table["k"], hooks.partition_holding(store, b'"k"')) == (1, 1)
    monkeypatch.setattr(app.assignor, "assigned_actives", lambda: {message.tp})
    assert hooks.open_partitions(store) == [1]
    store.revoke_partitions(table, {message.tp})
    hooks.ensure_open(store, 1)
    await store.stop()
    # A directory that nothing touched opens at the sequence number at which it closed.
    assert seen == [
        ("opened", 0, 0),
        ("opened", 1, 0),
        ("closed", 1, 2),
        ("opened", 1, 2),
        ("closed", 0, 0),
        ("closed", 1, 2),
    ]


async def test_before_opening_comes_before_rocksdb_touches_the_folder(app):
    store, seen = app.Table("t").data, []
    hooks.before_opening(store, lambda p: seen.append((p, store.partition_path(p).exists())))
    for partition in (0, 1, 0):
        store.persisted_offset(SimpleNamespace(partition=partition))
    assert seen == [(0, False), (1, False)]
    # Capture counts a worker's folders by this pattern.
    assert set(app.conf.tabledir.glob("*.db")) == {store.partition_path(p) for p in (0, 1)}
    await store.stop()


async def test_producer_connection():
    context = ssl.create_default_context()
    credentials = faust.SASLCredentials(username="u", password="p", ssl_context=context)
    app = faust.App(
        "private",
        broker="kafka://never-started.invalid:1",
        broker_producer="kafka://unused.invalid:1",
        broker_credentials=credentials,
    )
    servers, auth = hooks.producer_connection(app)
    assert servers == ["never-started.invalid:1"]
    assert (auth["security_protocol"], auth["sasl_plain_username"], auth["ssl_context"]) == (
        "SASL_SSL",
        "u",
        context,
    )
