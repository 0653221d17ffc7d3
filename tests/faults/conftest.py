import json
from contextlib import ExitStack

import pytest
from confluent_kafka import TopicPartition

from provenance_plugin import Client
from tests.capture.journals import batches_of, events
from tests.capture.masks import Sources, addresses, covered
from tests.support.waiting import wait_until


class Counting:
    """The keyed counter of masks, with a service and a client."""

    def __init__(self, rig, exits, partitions=1, config=None):
        self.rig, self._exits, self._partitions = rig, exits, partitions
        self.source, self.out = rig.topics("in", "out", partitions=partitions, config=config)
        self.sources = Sources(rig)
        self.agent = rig.serve(wait=False)
        self._client = None

    @property
    def client(self):
        if self._client is None:
            self.agent.wait_ready()
            client = Client(self.rig.broker, prefix=self.rig.name)
            self._client = self._exits.enter_context(client)
        return self._client

    def worker(self, store="memory", capture=True, env=None, app="counter", wait=True, **settings):
        settings |= {"store": f"{store}://", "topic_partitions": self._partitions}
        env = {"TEST_SETTINGS": json.dumps(settings), **(env or {})}
        return self.rig.worker(f"tests.capture.apps.{app}", capture=capture, env=env, wait=wait)

    def feed(self, count, keys="ab"):
        """Sends records and returns the outputs that they trigger."""
        first = len(self.sources.sent)
        self.sources.send(self.source, count, keys)
        wanted = self.sources.all_bits >> first << first
        wait_until(lambda: covered(self.outputs()) & wanted == wanted, "the outputs")
        return [output for output in self.outputs() if output.json["mask"] >> first]

    def outputs(self):
        return self.rig.kafka.read(self.out)

    def why(self, output, **options):
        """The answer, once checked for a silent error."""
        answer, truth = self.client.why(output.address, **options), self.sources.causes(output)
        if answer["status"] == "complete":
            assert addresses(answer) == truth if answer["exact"] else addresses(answer) >= truth
        return answer

    def impact(self, source):
        def settled():
            answer = self.client.impact(source)
            return (answer["status"] != "complete" or not answer["pending"]) and answer

        self.why(self.outputs()[-1])
        answer, truth = wait_until(settled), self.sources.effects(source, self.outputs())
        if answer["status"] == "complete":
            assert addresses(answer) == truth if answer["exact"] else addresses(answer) >= truth
        return answer

    def runs(self):
        return [run for app in self.client.topology()["apps"] for run in app["runs"]]

    def lose_a_tail(self, worker, count, keys):
        """Kills a worker whose last steps are committed and not journaled. Gives their outputs."""
        warnings = worker.output().count("cannot write")
        self.rig.refuse_journal(True)
        wait_until(lambda: worker.output().count("cannot write") > warnings)
        changelog = self.rig.named("app-masks-changelog")
        written = len(self.rig.kafka.read(changelog))
        in_tail = self.feed(count, keys)
        self.rig.kafka.read(changelog, written + count)
        wait_until(lambda: self.rig.committed(self.source) == len(self.sources.sent))
        worker.kill()
        self.rig.refuse_journal(False)
        return in_tail

    def wait_for_takeover(self, *states):
        """Until the runs are in these states, and the latest generation has its positions."""
        wait_until(lambda: sorted(run["state"] for run in self.runs()) == sorted(states))

        def located():
            batches = batches_of(self.rig)
            (_, assigned), positions = events(batches, "assigned")[-1], events(batches, "positions")
            return positions and positions[-1][1]["generation"] == assigned["generation"]

        wait_until(located, "the positions")

    def expire(self, topic, below):
        for deletion in self.rig.kafka.admin.delete_records(
            [TopicPartition(topic, 0, below)]
        ).values():
            deletion.result(30)


@pytest.fixture
def counting():
    with ExitStack() as exits:
        yield lambda rig, **options: Counting(rig, exits, **options)
