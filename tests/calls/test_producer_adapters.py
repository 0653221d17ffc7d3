"""Kafka producers that an app uses directly, with no worker."""

import asyncio
import json
import socket
import subprocess
import sys

import aiokafka
import confluent_kafka
import kafka
import pytest

from tests.calls.heard import NoReplyError, Recording, Replaying, listening, step


def with_aiokafka(broker, topic, value):
    async def send():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker) as producer:
            return (await producer.send_and_wait(topic, value, key=b"k")).offset

    return asyncio.run(send())


def with_kafka_python(broker, topic, value):
    producer = kafka.KafkaProducer(bootstrap_servers=broker, enable_idempotence=False)
    try:
        return producer.send(topic, value, key=b"k").get(60).offset
    finally:
        producer.close()


def with_confluent(broker, topic, value):
    producer = confluent_kafka.Producer({"bootstrap.servers": broker})
    producer.produce(topic, value, key=b"k")
    return producer.flush(60)


def with_serializing(broker, topic, value):
    producer = confluent_kafka.SerializingProducer({"bootstrap.servers": broker})
    assert isinstance(producer, confluent_kafka.Producer)
    producer.produce(topic, b"k", value)
    return producer.flush(60)


@pytest.mark.parametrize(
    "send", [with_aiokafka, with_kafka_python, with_confluent, with_serializing]
)
def test_a_record_is_a_write_and_a_replay_connects_to_nothing(rig, send):
    [topic] = rig.topics("foreign")
    rig.kafka.produce(topic, ["first"])
    value = json.dumps({"id": "A-17"}).encode()
    with listening(Recording()) as heard, step():
        result = send(rig.broker, topic, value)
    assert [record.value for record in rig.kafka.read(topic, 2)][1:] == [value]
    [request] = [call.request for call in heard.calls]
    assert (request.reads, request.writes, request.tells) == ((), (topic,), False)
    assert request.parameters == ("k", {"id": "A-17"})

    with listening(Replaying(heard)), step(), socket.create_server(("127.0.0.1", 0)) as trap:
        address = f"127.0.0.1:{trap.getsockname()[1]}"
        assert send(address, topic, value) == result
        with pytest.raises(NoReplyError):
            send(address, topic, b"another")
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_fausts_producer_and_ours_pass_no_wrapper(broker):
    program = f"""
import asyncio, aiokafka, faust
send = vars(aiokafka.AIOKafkaProducer)["send"]
from provenance_plugin.calls import builtin
builtin.install()

async def main():
    app = faust.App("unused", broker="kafka://{broker}", web_enabled=False)
    await app.producer._new_producer().stop()
    assert vars(aiokafka.AIOKafkaProducer)["send"] is send
    await aiokafka.AIOKafkaProducer(bootstrap_servers="{broker}").stop()
    assert vars(aiokafka.AIOKafkaProducer)["send"] is not send

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
