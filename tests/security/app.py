"""Totals each patient's doses. It signs in as an app does, with Faust's own credentials."""

import os
import ssl

import faust

from tests.support.app import make_app, named


def credentials():
    if "APP_PASSWORD" not in os.environ:
        return None
    return faust.SASLCredentials(
        username="worker",
        password=os.environ["APP_PASSWORD"],
        mechanism=os.environ["APP_MECHANISM"],
        ssl_context=ssl.create_default_context(cafile=os.environ["APP_CAFILE"]),
    )


app = make_app(
    broker_credentials=credentials(),
    topic_replication_factor=int(os.environ.get("APP_REPLICAS", "1")),
)
doses, totals = app.topic(named("doses")), app.topic(named("totals"))
given = app.Table("given", default=int)


@app.agent(doses)
async def add(stream):
    async for dose in stream:
        given[dose["patient"]] += dose["mg"]
        await totals.send(value={"mg": given[dose["patient"]]})
