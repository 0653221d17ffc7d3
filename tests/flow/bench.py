"""Runs an app's agents on Faust's own streams and tables, under real capture, with no broker."""

import asyncio
import importlib.util
import itertools
import json
import multiprocessing
import sys
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

from faust.types import TP, RecordMetadata

from provenance_plugin.capture import install, tables
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.service import survey_app
from provenance_plugin.faust_private import replay
from provenance_plugin.index.index import Index
from tests.support.memory import MemoryRecords, MemoryStore, addresses, ask, encoded

# The app never starts, so nothing connects to this.
HEADER = 'import faust\napp = faust.App("bench", broker="kafka://127.0.0.1:1", store="memory://")\n'
_numbers = itertools.count()


@contextmanager
def imported(folder, text):
    name = f"flow_app_{next(_numbers)}"
    path = folder / f"{name}.py"
    path.write_text(HEADER + text)
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        yield module
    finally:
        del sys.modules[name]
        path.unlink()


class Bench:
    """`inputs` are pairs of a topic and a value. An agent that raises is started again."""

    def __init__(self, folder, text, inputs):
        install.install()
        self.records, self.sent, self.failures = MemoryRecords(), defaultdict(list), []
        self._streams = {}
        asyncio.run(self._run(folder, text, inputs))

    def ask(self, kind, address, **fields):
        return ask(self._index.reader, self.records, 0, kind, address, graph="none", **fields)

    def why(self, topic, offset=-1):
        answer = self.ask("why", (topic, 0, offset % len(self.sent[topic])))
        return answer, {(name, offset) for name, _, offset in addresses(answer)}

    async def _run(self, folder, text, inputs):
        with imported(folder, text) as module:
            app, sealed = module.app, []
            app.finalize()
            replay.detach(app, SimpleNamespace())
            self.survey = survey_app(app)
            capture = Capture(app, self.survey.pes, dict, sealed.append)
            capture.follow(self.survey.flows)
            for table in app.tables.values():
                tables.tap_table(capture, table)
            held = [[topic, 0] for topic in sorted({topic for topic, _ in inputs})]
            capture.recorder.note("assigned", generation=0, partitions=held, after_ms=0)
            app.maybe_start_producer = self._producer
            capture.switch_on()
            try:
                await self._feed(app, inputs)
            finally:
                capture.switch_off()
            assert not capture.failed
            capture.recorder.seal(closed=True)
            self._index, journal = Index(MemoryStore()), MemoryRecords()
            batches = (encoded(batch, capture.topology()) for batch in sealed)
            assert not self._index.add(journal.append("j", 0, value=data) for data in batches)

    async def _feed(self, app, inputs):
        tasks = [asyncio.create_task(self._supervise(agent)) for agent in app.agents.values()]
        for topic, value in inputs:
            await _settle()
            data = json.dumps(value).encode()
            record = self.records.append(topic, 0, value=data)
            for agent in app.agents.values():
                if topic in agent.channel.topics:
                    message = replay.settled_message(app, record[:3], 1.0, None, data, [])
                    event = await agent.channel.decode(message, propagate=True)
                    self._streams[agent].channel.queue.put_nowait(event)
        await _settle()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _supervise(self, agent):
        make = agent.stream

        def stream(**options):
            self._streams[agent] = made = make(**options)
            made.channel.maybe_declare = self._producer
            return made

        agent.stream = stream
        while True:
            try:
                return await replay.run_agent(agent)
            except Exception as error:
                self.failures.append(error)

    async def _producer(self):
        return self

    async def send(self, topic, key, value, partition, timestamp, headers):
        """As Faust's producer."""
        pairs = headers.items() if isinstance(headers, dict) else headers
        record = self.records.append(topic, 0, pairs or (), key, value)
        self.sent[topic].append(json.loads(value) if value is not None else None)
        done = asyncio.get_running_loop().create_future()
        done.set_result(RecordMetadata(topic, 0, TP(topic, 0), record.offset))
        return done


async def _settle():
    await asyncio.sleep(0)
    while asyncio.get_running_loop()._ready:
        await asyncio.sleep(0)


@contextmanager
def processes():
    """Each task gets a process of its own, since the analysis looks at every class in it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Pool(1, maxtasksperchild=1) as pool:
        yield pool
