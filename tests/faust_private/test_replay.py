"""What snapshots and replay assume of Faust's private parts."""

import asyncio
import gc

import faust
import pytest
from faust.tables import base as tables_base
from faust.types import TP

from provenance_plugin.faust_private import hooks, replay
from provenance_plugin.formats.objects import UnsupportedError
from provenance_plugin.replay.sandbox.restoring import RestoredPartition
from provenance_plugin.replay.worker import tracking


@pytest.fixture
async def app(tmp_path, monkeypatch):
    monkeypatch.setattr(tables_base, "time", tables_base.time)  # `detach` replaces it
    app = faust.App(
        "never-started", broker="kafka://127.0.0.1:1", store="rocksdb://", datadir=tmp_path
    )
    app.finalize()
    return app


def on_partition(app, partition):
    """Makes an event current for as long as the caller keeps it."""
    message = replay.settled_message(app, ("t", partition, 0), 100.0, None, None, [])
    event = app.create_event(None, None, {}, message)
    app.stream(app.channel())._set_current_event(event)
    return event


async def test_a_frozen_rocksdb_table_stays_as_it_was_and_lets_go_of_its_lock(app, monkeypatch):
    table = app.GlobalTable("t", partitions=1, recovery_buffer_size=1)
    store = table.data
    hooks.watch_databases(store, lambda *_: None)
    tracker, _event = tracking.track(table), on_partition(app, 0)
    store["a"], store["b"] = 1, 2
    store.set_persisted_offset(TP("changelog", 0), 7)
    whole = tracker.freeze(whole=True)[0]
    store["a"] = 3
    del store["b"]
    changes = tracker.freeze(whole=False)[0]
    store["a"] = 4
    assert list(whole) == [(b'"a"', b"1"), (b'"b"', b"2")]

    cut = tracker.freeze(whole=True)[0]
    changes.release()
    monkeypatch.setattr(tracking, "_RESCUED_ENTRIES", 0)
    store._dbs.pop(0)
    gc.collect()
    assert store._db_for_partition(0).get(b'"a"') == b"4"  # it opens again
    assert list(changes) == [(b'"a"', b"3"), (b'"b"', None)]
    with pytest.raises(UnsupportedError, match="closed"):
        list(cut)


async def test_stand_in_stores_keep_partitions_apart_and_write_no_changelog(app, time_machine):
    time_machine.move_to(55.0, tick=False)
    plain, sets = app.Table("plain", default=int), app.SetTable("sets")
    windowed = app.Table("windowed", default=int).tumbling(10, expires=10)
    replay.detach(app, object())
    replay.use_partitions(plain, lambda _: RestoredPartition(None, bytes.fromhex), [0, 1])
    replay.use_memory(sets), replay.use_memory(windowed.table)
    assert windowed.table._relative_now() == 55.0
    _event = on_partition(app, 0)
    plain["k"] += 1
    sets["k"].add(1)
    windowed["k"] += 1
    _event = on_partition(app, 1)
    assert ("k" in plain, dict(plain.items()), len(plain)) == (False, {"k": 1}, 1)
    assert (replay.set_manager(sets)["k"].data, replay.set_manager(plain)) == ({1}, None)
    assert replay.window_clocks(windowed.table) == {0: pytest.approx(109.9)}


async def test_an_agent_runs_with_its_sinks_and_no_worker(app):
    channel, results, collected = app.channel(), asyncio.Queue(), asyncio.Queue()

    @app.agent(channel, sink=[results.put_nowait])
    async def double(stream):
        async for number in stream:
            yield 2 * number

    replay.detach(app, object())
    task = asyncio.create_task(replay.run_agent(double))
    stream = app.stream(channel)
    replay.collect_passively(stream, lambda value: collected.put_nowait(value) or value)
    while channel.subscriber_count < 2:
        await asyncio.sleep(0)
    message = replay.settled_message(app, ("t", 0, 0), 1.0, None, 21, [])
    await channel.put(app.create_event(None, 21, {}, message))
    async with asyncio.timeout(60):
        assert (await results.get(), await collected.get()) == (42, 21)
    task.cancel()
    await asyncio.gather(task, stream.stop(), return_exceptions=True)
