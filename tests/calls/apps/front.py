"""Agents that call Redis, a web service and Kafka. Each output's mask names its true causes."""

import asyncio
import json
import os

import aiohttp
import httpx
import redis
import redis.asyncio
import requests
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer
from kafka import KafkaProducer

import tests.calls.apps.lockers_adapter  # noqa: F401
from tests.calls.apps.lockers import Lockers
from tests.support.app import make_app, named

BROKER, SERVICE, SECRET = (os.environ[f"TEST_{name}"] for name in ("BROKER", "SERVICE", "SECRET"))
HEADERS = {"X-Api-Key": SECRET}

app = make_app()
out = app.topic(named("out"))
cache = redis.asyncio.Redis.from_url(os.environ["TEST_REDIS"])
blocking_cache = redis.Redis.from_url(os.environ["TEST_REDIS"])
web = httpx.Client(headers=HEADERS)
async_web = httpx.AsyncClient(headers=HEADERS)
confluent = Producer({"bootstrap.servers": BROKER})
python_producer = KafkaProducer(bootstrap_servers=BROKER, enable_idempotence=False)
lockers = Lockers(os.environ["TEST_LOCKERS"])


@app.agent(app.topic(named("overwrite")))
async def overwrite(stream):
    async for value in stream:
        await cache.set(f"latest:{value['k']}", value["mask"], ex=600)
        await out.send(value={"by": "overwrite", "mask": value["mask"]})


@app.agent(app.topic(named("lookup")))
async def lookup(stream):
    async for value in stream:
        latest = blocking_cache.get(f"latest:{value['k']}")
        await out.send(value={"by": "lookup", "mask": value["mask"] | int(latest or 0)})


@app.agent(app.topic(named("chain")))
async def chain(stream):
    async for value in stream:
        total = await cache.incrby(f"chain:{value['k']}", value["mask"])
        await out.send(value={"by": "chain", "mask": total})


@app.agent(app.topic(named("tally")))
async def tally(stream):
    async for value in stream:
        await cache.incrby(f"tally:{value['k']}", value["mask"])
        await out.send(value={"by": "tally", "mask": value["mask"]})


@app.agent(app.topic(named("threaded")))
async def threaded(stream):
    async for value in stream:
        total = await asyncio.get_running_loop().run_in_executor(
            None, blocking_cache.incrby, f"threaded:{value['k']}", value["mask"]
        )
        await out.send(value={"by": "threaded", "mask": total})


@app.agent(app.topic(named("gathered")))
async def gathered(stream):
    async for value in stream:
        found = await asyncio.gather(cache.get("latest:a"), cache.get("tally:b"))
        await out.send(
            value={"by": "gathered", "mask": value["mask"] | int(found[0]) | int(found[1])}
        )


@app.agent(app.topic(named("batched")))
async def batched(stream):
    async for values in stream.take(2, within=60):
        mask = 0
        async with cache.pipeline() as pipeline:
            for value in values:
                pipeline.set(f"batch:{value['k']}", value["mask"])
                mask |= value["mask"]
            await pipeline.execute()
        await out.send(value={"by": "batched", "mask": mask})


@app.agent(app.topic(named("with_requests")))
async def with_requests(stream):
    async for value in stream:
        url = f"{SERVICE}/redirect"
        requests.get(url, params={"to": f"/moved?key={SECRET}"}, headers=HEADERS, timeout=60)
        reply = await asyncio.to_thread(requests.post, f"{SERVICE}/r/{value['k']}", json=value)
        echoed = json.loads(reply.json()["body"])
        await out.send(value={"by": "with_requests", "mask": echoed["mask"]})


@app.agent(app.topic(named("with_httpx")))
async def with_httpx(stream):
    async for value in stream:
        reply = await async_web.get(f"{SERVICE}/x/{value['k']}?key={SECRET}")
        web.put(f"{SERVICE}/x", json={"path": reply.json()["path"]})
        await out.send(value={"by": "with_httpx", "mask": value["mask"], "ok": reply.is_success})


@app.agent(app.topic(named("with_aiohttp")))
async def with_aiohttp(stream):
    async with aiohttp.ClientSession(headers=HEADERS) as session:
        async for value in stream:
            async with session.post(f"{SERVICE}/a/{value['k']}?key={SECRET}", json=value) as reply:
                echoed = json.loads((await reply.json())["body"])
            await out.send(value={"by": "with_aiohttp", "mask": echoed["mask"]})


@app.agent(app.topic(named("producing")))
async def producing(stream):
    async with AIOKafkaProducer(bootstrap_servers=BROKER) as producer:
        async for value in stream:
            data = json.dumps(value).encode()
            await producer.send_and_wait(named("by-aiokafka"), data)
            confluent.produce(named("by-confluent"), data)
            confluent.flush()
            python_producer.send(named("by-kafka-python"), data)
            await out.send(value={"by": "producing", "mask": value["mask"]})


@app.agent(app.topic(named("deposit")))
async def deposit(stream):
    async for value in stream:
        lockers.store(value["k"], str(value["mask"]))
        await out.send(value={"by": "deposit", "mask": value["mask"]})


@app.agent(app.topic(named("collect")))
async def collect(stream):
    async for value in stream:
        await out.send(
            value={"by": "collect", "mask": value["mask"] | int(lockers.fetch(value["k"]))}
        )
