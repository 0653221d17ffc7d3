"""Plain HTTP to a server that a test started, with full control of the headers."""

import http.client
import json
import re
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


def port_of(agent) -> int:
    return int(re.search(r"^Web page: http://127\.0\.0\.1:(\d+)/$", agent.output(), re.M)[1])


def fetch(port, path, body=None, headers=None) -> Reply:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def ask(port, headers=None, **query) -> Reply:
    headers = {"Content-Type": "application/json", **(headers or {})}
    return fetch(port, "/query", json.dumps({"id": "q", **query}), headers)


def scrape(port):
    """A function that gives a sample's value, as Prometheus's own parser reads it."""
    families = text_string_to_metric_families(fetch(port, "/metrics").text)
    samples = {
        (
            sample.name.removeprefix("faust_provenance_"),
            *sorted(sample.labels.items()),
        ): sample.value
        for family in families
        for sample in family.samples
    }
    return lambda name, **labels: samples.get((name, *sorted(labels.items())), 0)
