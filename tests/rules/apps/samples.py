"""One rule over samples, on an Avro topic whose producers pack them as they please."""

from collections import defaultdict

from provenance_plugin import Provenance, last
from provenance_plugin.typed import each, typed_topic
from tests.support.app import make_app, named

READER = {
    "type": "record",
    "name": "Packet",
    "fields": [
        {"name": "ts", "type": "double"},
        {"name": "mv", "type": {"type": "array", "items": "int"}},
    ],
}

app = make_app("samples")
signal = typed_topic(app, named("signal"), reads=READER, elements=each("mv", "ts", 360))
peaks = app.topic(named("peaks"), key_type=bytes)


@app.agent(signal)
async def detect(stream):
    past = defaultdict(list)
    async for patient, packet in stream.items():
        for sample in signal.elements(packet):
            past[patient].append(sample["mv"])
            if sample["mv"] % 37 == 36:
                await peaks.send(key=patient, value={"used": past[patient][-60:]})


Provenance(app).rule(detect, signal, last(60, per_key=True))
