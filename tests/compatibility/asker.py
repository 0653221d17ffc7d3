"""Puts the queries on standard input to the `Client` of whichever release is on the path."""

import json
import sys

import provenance_plugin

if __name__ == "__main__":
    with provenance_plugin.Client(timeout=60) as client:
        answers = [getattr(client, query.pop("kind"))(**query) for query in json.load(sys.stdin)]
    json.dump({"package": provenance_plugin.__file__, "answers": answers}, sys.stdout)
