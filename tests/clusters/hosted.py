"""A real broker that is set up as hosted ones are: a topic policy, small requests and tokens."""

import asyncio
import struct
import subprocess
from pathlib import Path

from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Int64, Schema, String

from provenance_plugin.kafka.requests import Request
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.maven import QUICK_START

REQUEST_BYTES = 1_000_000
_TEXT = String("utf-8")
_ENTITY = Array(("type", _TEXT), ("name", _TEXT))


class HostedKafka(Kafka):
    """Its PLAINTEXT listener is the administrator's."""

    def __init__(self, folder):
        listener = "listener.name.sasl_plaintext.oauthbearer"
        super().__init__(
            folder,
            listeners=("SASL_PLAINTEXT",),
            java_options=(*QUICK_START, "-Xmx384m"),
            format_arguments=("--feature", "share.version=1"),
            properties={
                "create.topic.policy.class.name": "HostedPolicy",
                "auto.create.topics.enable": "false",
                "socket.request.max.bytes": str(REQUEST_BYTES),
                "offsets.topic.num.partitions": "3",
                "share.coordinator.state.topic.num.partitions": "1",
                "share.coordinator.state.topic.replication.factor": "1",
                "share.coordinator.state.topic.min.isr": "1",
                "quota.window.num": "3",  # so that a burst is two seconds' worth, and not ten
                "sasl.enabled.mechanisms": "OAUTHBEARER",
                # The broker then hangs up on a connection whose token has expired.
                f"{listener}.connections.max.reauth.ms": "3600000",
                f"{listener}.sasl.jaas.config": "org.apache.kafka.common.security.oauthbearer."
                'OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" '
                'unsecuredValidatorRequiredScope="kafka";',
            },
        )

    @property
    def token_address(self):
        return self.brokers[0].address("SASL_PLAINTEXT")

    def _format(self, broker, cluster_id):
        java, *options, jars = broker.java
        source = Path(__file__).with_name("HostedPolicy.java")
        compiler = [java, *QUICK_START, "-m", "jdk.compiler/com.sun.tools.javac.Main"]
        clients = next(Path(jars).parent.glob("kafka-clients-*.jar"))
        subprocess.run([*compiler, "-cp", clients, "-d", self.folder, source], check=True)
        broker.java = [java, *options, f"{jars}:{self.folder}"]
        super()._format(broker, cluster_id)

    def send(self, *structures):
        """Sends requests that no client library has a call for, and gives the responses."""

        async def send():
            client = AIOKafkaClient(bootstrap_servers=self.address)
            try:
                await client.bootstrap()
                return [await client.send(1, Request(structure)) for structure in structures]
            finally:
                await client.close()

        return asyncio.run(send())

    def set_quota(self, user, **rates):
        doubles = {k: struct.unpack(">q", struct.pack(">d", rate))[0] for k, rate in rates.items()}
        changes = [(name, bits, False) for name, bits in doubles.items()]
        (response,) = self.send(_AlterQuotas([([("user", user)], changes)], False))
        assert response.entries[0][0] == 0, response


class _QuotasAltered(Response):
    API_KEY, API_VERSION = 49, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("entries", Array(("error", Int16), ("message", _TEXT), ("entity", _ENTITY))),
    )


class _AlterQuotas(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 49, 0, _QuotasAltered
    _CHANGES = Array(("name", _TEXT), ("rate", Int64), ("remove", Boolean))
    SCHEMA = Schema(
        ("entries", Array(("entity", _ENTITY), ("changes", _CHANGES))), ("validate", Boolean)
    )
