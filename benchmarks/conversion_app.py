"""The app of benchmarks/conversion.py: one output for each patient's thousandth sample."""

from provenance_plugin import Provenance, between, last
from provenance_plugin.typed import each, typed_topic
from tests.support.app import make_app, named

RATE = 100
RULES = {
    "count": last(500, per_key=True),
    "time": between(5, 0, time="ts", per_key=True),
    "punctual": between(5, 0, time="ts", lateness=1, per_key=True),
}

app = make_app(broker_commit_interval=2)
signal = typed_topic(app, named("signal"), elements=each("mv", start="ts", rate=RATE))
sinks = {name: app.topic(named(name), key_type=bytes) for name in RULES}


@app.agent(signal)
async def detect(stream):
    buffers = {}
    async for patient, packet in stream.items():
        buffers[patient] = [*buffers.get(patient, ()), *packet["mv"]][-500:]
        if packet["mv"][-1] % 1000 == 999:
            value = {"ts": packet["mv"][-1] / RATE, "sum": sum(buffers[patient])}
            for sink in sinks.values():
                await sink.send(key=patient, value=value)


prov = Provenance(app)
for name, selector in RULES.items():
    prov.rule(detect, signal, selector, output=sinks[name])
