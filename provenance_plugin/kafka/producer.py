"""The producer through which a worker writes the journal and snapshots."""

import inspect

from aiokafka import AIOKafkaProducer


class UninstrumentedProducer(AIOKafkaProducer):  # type: ignore[misc]
    """Tracing libraries wrap aiokafka's `send`, and would report these sends as the app's."""

    send = inspect.unwrap(AIOKafkaProducer.send)
