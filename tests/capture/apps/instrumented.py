"""A group under OpenTelemetry's aiokafka instrumentation, with a header from a signal too."""

import os
import uuid

from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.support.app import make_app, named

tracing = TracerProvider()
exporter = ConsoleSpanExporter(formatter=lambda span: f"SPAN {span.name}\n")
tracing.add_span_processor(SimpleSpanProcessor(exporter))
AIOKafkaInstrumentor().instrument(tracer_provider=tracing)

from provenance_plugin import Provenance  # noqa: E402  as under opentelemetry-instrument

app = make_app()
source, middle, out, signed = (app.topic(named(n)) for n in ("in", "middle", "out", "signed"))
totals = app.Table("totals", default=int)


@app.on_produce_message.connect
def add_message_id(sender, headers, **_):
    headers.append(("message-id", uuid.uuid4().hex.encode()))


@app.agent(source)
async def add(stream):
    async for number in stream:
        totals["all"] += number
        await middle.send(value=totals["all"], headers={"unit": b"kg"})


@app.agent(middle)
async def pass_on(stream):
    async for event in stream.events():
        await event.forward(out)


@app.agent(source)
async def sign(stream):
    async for event in stream.events():
        headers = dict(event.message.headers) | {"signer": b"%d" % os.getpid()}
        await signed.send(value=event.value, headers=headers)


provenance = Provenance(app)
provenance.group("totals", add, pass_on, snapshot_every=2)
provenance.group("signing", sign)
