"""A broker with TLS, SASL and ACLs, whose rights and topics come from docs/deployment.md."""

import re
import subprocess
from typing import NamedTuple

from confluent_kafka import admin

from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.maven import QUICK_START
from tests.support.data import CHECKOUT
from tests.support.waiting import wait_until

PASSWORDS = {user: f"{user}-s3cret-$%7" for user in ("worker", "agent", "client", "intern")}
_MANUAL = (CHECKOUT / "docs" / "deployment.md").read_text()


class Right(NamedTuple):
    role: str
    operation: str
    kind: str
    name: str  # without the prefix; "" stands for the apps' own topics
    when: str

    @property
    def always(self):
        return self.when == "Always"

    def __str__(self):
        return f"{self.role}-{self.operation}-{self.kind}-{self.name or 'apps'}"


def _rows(heading):
    """The first table under a heading."""
    section = _MANUAL.partition(f"\n## {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    assert lines, f"docs/deployment.md has no table under {heading}"
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def _own_name(cell):
    return "".join(re.findall(r"`(?:provenance-)?([\w*]+)`", cell))


_USERS = {"Worker": "worker", "Service": "agent", "Client": "client"}
RIGHTS = [
    Right(_USERS[who], operation, kind, _own_name(name), when)
    for who, operation, kind, name, when in _rows("ACLs")
]
TOPICS = {_own_name(name): int(partitions) for name, partitions, *_ in _rows("Topics")}


def _openssl(folder, words):
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


def _certify(folder):
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for name in ("ca", "other-ca"):
        usage = "-addext keyUsage=keyCertSign"
        _openssl(folder, f"{new} -subj /CN={name} {usage} -keyout {name}.key -out {name}.crt")
    for name in ("broker", "client"):
        _openssl(
            folder,
            f"{new} -subj /CN={name} -CA ca.crt -CAkey ca.key -keyout {name}.key -out {name}.crt "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        )
    _openssl(folder, "pkey -in client.key -aes256 -passout pass:phrase -out encrypted.key")
    pair = [(folder / f"broker.{part}").read_text() for part in ("key", "crt")]
    (folder / "broker.pem").write_text("".join(pair))


def secured_kafka(folder):
    """Its PLAINTEXT listener is the administrator's."""
    _certify(folder)
    users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
    security, listener = "org.apache.kafka.common.security", "listener.name.sasl_ssl"
    scram = f"{security}.scram.ScramLoginModule required;"
    return Kafka(
        folder / "kafka",
        listeners=("SASL_SSL", "SSL"),
        java_options=(*QUICK_START, "-Xmx384m"),
        properties={
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "false",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(folder / "broker.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(folder / "ca.crt"),
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            f"{listener}.plain.sasl.jaas.config": f"{security}.plain.PlainLoginModule "
            f"required {users};",
            f"{listener}.scram-sha-256.sasl.jaas.config": scram,
            f"{listener}.scram-sha-512.sasl.jaas.config": scram,
        },
        format_arguments=[
            word
            for bits in (256, 512)
            for user, password in PASSWORDS.items()
            for word in ("--add-scram", f"SCRAM-SHA-{bits}=[name={user},password={password}]")
        ],
    )


def signed_in(kafka, user, mechanism="SCRAM-SHA-512"):
    """The variables of a command that signs in as `user`."""
    settings = {
        "BROKER": kafka.brokers[0].address("SASL_SSL"),
        "SECURITY_PROTOCOL": "SASL_SSL",
        "SASL_MECHANISM": mechanism,
        "SASL_USERNAME": user,
        "SASL_PASSWORD": PASSWORDS[user],
        "SSL_CAFILE": str(kafka.folder.parent / "ca.crt"),
    }
    return {f"FAUST_PROVENANCE_{name}": value for name, value in settings.items()}


def acl(user, operation, kind, name):
    return admin.AclBinding(
        kind.upper(), name, "LITERAL", f"User:{user}", "*", operation.upper(), "ALLOW"
    )


def acls_of(rig, user, rights, app_topics):
    special = {"": app_topics, "*": ["*"]}
    return [
        acl(user, right.operation, right.kind, name)
        for right in rights
        for name in special.get(right.name, [rig.named(right.name)])
    ]


def grant(rig, acls):
    for outcome in rig.kafka.admin.create_acls(list(set(acls))).values():
        outcome.result(60)
    wait_until(lambda: set(acls) <= _in_force(rig), "the ACLs to apply")


def revoke(rig, acls):
    filters = [
        admin.AclBindingFilter(a.restype, a.name, "ANY", a.principal, "*", a.operation, "ANY")
        for a in set(acls)
    ]
    for outcome in rig.kafka.admin.delete_acls(filters).values():
        outcome.result(60)
    wait_until(lambda: not set(acls) & _in_force(rig), "the ACLs to go")


def _in_force(rig):
    everything = admin.AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
    return set(rig.kafka.admin.describe_acls(everything).result(60))
