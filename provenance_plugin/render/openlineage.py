"""The topology as OpenLineage run events: a job for each PE, and the datasets that it uses."""

import os
import re
import uuid
from itertools import product
from pathlib import Path
from typing import Any

from provenance_plugin.errors import ProvenanceError, missing_extra, quoted
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.times import iso_time

try:
    from openlineage.client import event_v2 as ol
    from openlineage.client.facet_v2 import job_type_job
    from openlineage.client.serde import Serde
    from openlineage.client.transport.http import HttpConfig, HttpTransport
except ImportError as error:
    raise missing_extra("The OpenLineage export", "openlineage") from error

PRODUCER = "urn:faust-provenance"

_OPERATIONS = {"inputs": "read", "outputs": "write"}
_STATES = {"live": ol.RunState.RUNNING, "closed": ol.RunState.COMPLETE, "lost": ol.RunState.ABORT}


def events_of(topology: Answer, server: str) -> list[ol.RunEvent]:
    """Two events for each PE of each run, oldest first: its start, and its end or present state."""
    events = []
    for app in topology["history"]:
        for run, pe in product(app["runs"], app["pes"]):
            inputs, outputs = (_datasets(app, pe, side, server) for side in ("inputs", "outputs"))
            if not inputs and not outputs:
                continue
            kind = job_type_job.JobTypeJobFacet(
                "STREAMING", "FAUST", pe["kind"].upper(), producer=PRODUCER
            )
            # The same run gives the same id, so an export can be repeated.
            run_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{PRODUCER}:{run['run']}:{pe['name']!a}")
            events += [
                ol.RunEvent(
                    eventType=state,
                    eventTime=iso_time(time_ms),
                    producer=PRODUCER,
                    run=ol.Run(str(run_id)),
                    job=ol.Job(app["app"], pe["name"], {"jobType": kind}),
                    inputs=[ol.InputDataset(*name) for name in inputs],
                    outputs=[ol.OutputDataset(*name) for name in outputs],
                )
                for state, time_ms in (
                    (ol.RunState.START, run["started"]),
                    (_STATES[run["state"]], max(run["started"], run["latest"])),
                )
            ]
    return sorted(events, key=lambda event: event.eventTime)


def deliver(events: list[ol.RunEvent], target: str) -> None:
    """Posts the events to a URL, or writes them to a file, one on each line."""
    if "://" in target:
        _post(events, target)
        return
    try:
        Path(target).write_text("".join(f"{Serde.to_json(event)}\n" for event in events))
    except OSError as error:
        raise ProvenanceError(
            f"Cannot write {quoted(target, 300)}: {error.strerror}. Name another file."
        ) from error


def _datasets(
    app: dict[str, Any], pe: dict[str, Any], side: str, server: str
) -> list[tuple[str, str]]:
    """The topology does not say who reads a table and who writes it, so it is on both sides."""
    own = f"faust://{app['app']}"
    topics = [(own if is_channel(topic) else f"kafka://{server}", topic) for topic in pe[side]]
    stores = [
        (store["system"], store["name"])
        for store in app.get("stores", ())
        if (store["agent"], store["operation"]) == (pe["name"], _OPERATIONS[side])
    ]
    return topics + [(own, table) for table in pe["tables"]] + stores


def _post(events: list[ol.RunEvent], url: str) -> None:
    shown = re.sub(r"//.*@|\?.*", lambda m: "//" if m[0][0] == "/" else "", url)  # no secrets
    if not re.match(r"https?://[^/]", url):
        raise ProvenanceError(f"{quoted(shown, 200)} is not an HTTP address. Give one, or a file.")
    config: dict[str, Any] = {"url": url, "endpoint": "", "retry": {"total": 2}}
    if not url.partition("?")[0].rstrip("/").endswith("/lineage"):
        config |= {"url": f"{url.rstrip('/')}/", "endpoint": "api/v1/lineage"}
    if key := os.environ.get("OPENLINEAGE_API_KEY", "").strip():
        config["auth"] = {"type": "api_key", "apiKey": key}
    sent = 0
    try:
        transport = HttpTransport(HttpConfig.from_dict(config))
        for event in events:
            if transport.emit(event).request.method != "POST":
                raise ProvenanceError(
                    f"{shown} redirects elsewhere, as to a sign-in page, and took no event. "
                    "Give the final address, and set OPENLINEAGE_API_KEY if it needs a key."
                )
            sent += 1
    except (OSError, ValueError) as error:  # their texts can hold the whole URL, or the key
        response = getattr(error, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        raise ProvenanceError(
            f"{shown} took {sent} of {len(events)} events, then failed with {cause}. "
            "Check the address, and OPENLINEAGE_API_KEY if it needs a key."
        ) from None
