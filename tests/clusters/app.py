"""Keeps a value in a table that is larger than a request, and signs in with its own tokens."""

import os
import random

import aiohttp
from aiokafka.abc import AbstractTokenProvider
from faust.auth import OAuthCredentials
from faust.serializers import codecs

from provenance_plugin import Provenance
from tests.support.app import make_app, named


class Tokens(AbstractTokenProvider):
    async def token(self):
        form = {"grant_type": "client_credentials", "scope": "kafka"}
        headers = {"Authorization": os.environ["APP_AUTHORIZATION"]}
        url = os.environ["APP_TOKEN_URL"]
        async with aiohttp.request("POST", url, data=form, headers=headers) as response:
            return (await response.json(content_type=None))["access_token"]


WEIGHTS = random.Random(0).randbytes(1_500_000)


class WithoutWeights(codecs.Codec):
    def _dumps(self, model):
        return bytes([model[0]])

    def _loads(self, data):
        return data[0], WEIGHTS


codecs.register("without-weights", WithoutWeights())
app = make_app(broker_credentials=OAuthCredentials(oauth_cb=Tokens()))
notes, sizes, totals = (app.topic(named(name)) for name in ("notes", "sizes", "totals"))
models = app.Table("models", default=lambda: (0, WEIGHTS))
models.value_serializer = "without-weights"


@app.agent(notes)
async def measure(stream):
    async for note in stream:
        await sizes.send(value=len(note) % 7)


@app.agent(sizes)
async def add(stream):
    async for size in stream:
        total = (models["latest"][0] + size) % 256
        models["latest"] = total, WEIGHTS
        await totals.send(value=total)


@app.agent(app.topic(named("letters")))
async def skim(stream):
    async for _ in stream:
        pass


Provenance(app).group("sizing", measure, add, discard=[sizes], snapshot_every=4)
