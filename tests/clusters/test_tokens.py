"""Getting tokens for OAUTHBEARER, and each way in which that goes wrong."""

import asyncio
import os
import sys
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka import tokens
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.local.process import free_port


def provider():
    return Connection.to().auth["sasl_oauth_token_provider"]


def connect():
    async def run():
        async with Cluster(Connection.to()) as cluster:
            await cluster.topics(["any"])

    asyncio.run(run())


def test_a_token_is_shared_renewed_early_and_kept_through_an_outage(sign_in, issuer, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(tokens, "time", clock)
    sign_in("client")
    shared = provider()

    def token_at(seconds):
        clock.now = seconds
        return asyncio.run(shared.token())

    assert token_at(0) == token_at(400) != token_at(500)
    first, second = issuer.tokens("client")
    issuer.is_down = True
    assert token_at(1090) == second
    with pytest.raises(tokens.NoTokenError, match="HTTP 503"):
        token_at(1100)
    issuer.is_down = False
    assert token_at(1102) not in (first, second)


def test_extensions_go_to_the_broker(sign_in):
    sign_in("client", SASL_EXTENSIONS="logicalCluster=lkc-1, identityPoolId=pool-2")
    assert provider().extensions() == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    connect()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SASL_PASSWORD", "wrong-s3cret", "refused the client 'client' with invalid_client"),
        ("SASL_PASSWORD", "", "needs FAUST_PROVENANCE_SASL_PASSWORD"),
        ("SASL_SCOPE", "mail", "did not accept the token"),
        ("SASL_TOKEN_URL", "", "needs FAUST_PROVENANCE_SASL_TOKEN_URL"),
        ("SASL_TOKEN_URL", "{url}/home", "gave no access token"),
        ("SASL_TOKEN_URL", "http://127.0.0.1:{closed}/token", "cannot be reached"),
        ("SASL_TOKEN_URL", "http://client:s3cret@127.0.0.1:{closed}/", "to https://HOST/PATH"),
        ("SASL_TOKEN_URL", "127.0.0.1:{closed}", "to https://HOST/PATH"),
        ("SASL_EXTENSIONS", "pool", "NAME=VALUE"),
        ("SASL_MECHANISM", "PLAIN", "does not offer the SASL mechanism PLAIN"),
    ],
)
def test_each_mistake_is_named_without_the_secret(sign_in, issuer, caplog, name, value, message):
    sign_in("client", **{name: value.format(url=issuer.url, closed=free_port())})
    with pytest.raises(ProvenanceError, match=message) as caught:
        connect()
    assert "s3cret" not in str(caught.value) + caplog.text


@pytest.fixture
def msk(sign_in, monkeypatch, tmp_path):
    """Made-up credentials, and no other place where the signer could look for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
        "BOTO_CONFIG": tmp_path / "none",
        "AWS_ACCESS_KEY_ID": "MADEUPKEY",
        "AWS_SECRET_ACCESS_KEY": "made-up-s3cret",
        "AWS_REGION": "eu-north-1",
    }.items():
        monkeypatch.setenv(name, str(value))
    sign_in("", SASL_MECHANISM="AWS_MSK_IAM", SASL_PASSWORD="", SASL_TOKEN_URL="")


def test_a_token_for_msk_is_a_signed_request_to_connect(msk):
    signed = urlsafe_b64decode(asyncio.run(provider().token()) + "==").decode()
    query = parse_qs(urlsplit(signed).query)
    key, _, region, service, _ = query["X-Amz-Credential"][0].split("/")
    assert (key, region, service) == ("MADEUPKEY", "eu-north-1", "kafka-cluster")
    assert query["Action"] == ["kafka-cluster:Connect"] and "s3cret" not in signed
    # The local broker gets it over OAUTHBEARER, as MSK would, and cannot check it.
    with pytest.raises(ProvenanceError, match="did not accept the token"):
        connect()


def test_msk_names_what_it_lacks(msk, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")  # the key's id alone ends the search at once
    with pytest.raises(ProvenanceError, match="has AWS credentials"):
        connect()
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(ProvenanceError, match="needs the 'msk' extra"):
        connect()
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(ProvenanceError, match="needs AWS_REGION"):
        connect()
