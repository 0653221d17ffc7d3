import threading

from faust.transport.drivers.aiokafka import Transport

from provenance_plugin.faust_private.patient_worker import wait_for_created_topics
from tests.support.app import make_app


async def test_declaring_a_topic_waits_until_kafka_shows_it(rig, monkeypatch):
    async def confirm_early(*_, **__):
        threading.Timer(1, rig.topics, ["late"]).start()

    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Transport, "_create_topic", confirm_early)
    wait_for_created_topics()
    producer = make_app("app").producer
    await producer.start()
    try:
        await producer.create_topic(rig.named("late"), 1, 1)
        assert rig.named("late") in rig.kafka.admin.list_topics(timeout=30).topics
    finally:
        await producer.stop()
