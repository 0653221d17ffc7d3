"""An agent that makes one Redis call for each record, and sends one in BENCH_SENDS_EVERY on."""

import gc
import os

import redis
import redis.asyncio

from tests.support.app import make_app, named

WORKER, EVERY = os.environ["BENCH_WORKER"], int(os.environ["BENCH_SENDS_EVERY"])

app = make_app(
    WORKER, broker_commit_interval=2.8, broker_heartbeat_interval=3, broker_session_timeout=60
)
source, out = app.topic(named("in")), app.topic(named(f"{WORKER}-out"))
IS_BLOCKING = os.environ.get("BENCH_CLIENT") == "blocking"
client = redis.Redis if IS_BLOCKING else redis.asyncio.Redis
cache = client.from_url(os.environ["BENCH_REDIS"], decode_responses=True)

if endpoint := os.environ.get("BENCH_OTLP"):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.redis import RedisInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    RedisInstrumentor().instrument(tracer_provider=provider, skip_dep_check=True)


@app.task
async def collect_garbage():
    """Else one worker's first full collection falls within the run and another's not."""
    gc.collect()


async def enrich(stream):
    async for value in stream:
        profile = await cache.get(f"profile:{value['k']}")
        if value["n"] % EVERY == EVERY - 1:
            await out.send(value={"n": value["n"], "profile": profile})


async def enrich_blocking(stream):
    async for value in stream:
        profile = cache.get(f"profile:{value['k']}")
        if value["n"] % EVERY == EVERY - 1:
            await out.send(value={"n": value["n"], "profile": profile})


app.agent(source)(enrich_blocking if IS_BLOCKING else enrich)
