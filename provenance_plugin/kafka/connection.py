"""Where the cluster is and how to sign in to it. There is no default broker."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.kafka.tokens import ClientCredentials, TokenProvider, msk_signer
from provenance_plugin.settings import text_setting, variable

_SERVER = re.compile(r"(?:(?:aio)?kafka://)?([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})/?")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_EXTENSION = re.compile(r"\s*([A-Za-z]+)=([!-~]+)\s*")  # RFC 7628, section 3.1


@dataclass(frozen=True)
class Connection:
    servers: tuple[str, ...]
    # aiokafka's keyword arguments. They can hold a password, so they stay out of the repr.
    auth: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def to(cls, broker: str | None = None) -> "Connection":
        """Connects to `broker` or FAUST_PROVENANCE_BROKER, with the environment's credentials."""
        broker = broker or text_setting("BROKER")
        if not broker:
            raise ProvenanceError(
                f"No broker is set. Pass --broker HOST:PORT or set {variable('BROKER')}. "
                "`faust-provenance broker` starts a local one."
            )
        if "@" in broker:  # what comes before it may be a password, so none of it is shown
            raise ProvenanceError(
                "The broker's address has a user or a password in it. Write HOST:PORT, and put "
                f"them in {variable('SASL_USERNAME')} and {variable('SASL_PASSWORD')}."
            )
        return cls(tuple(_server(part) for part in re.split("[,;]", broker)), _auth())

    @property
    def options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        return {"bootstrap_servers": list(self.servers), **self.auth}

    def __str__(self) -> str:
        return ",".join(self.servers)

    @property
    def user(self) -> str:
        """How messages name whoever is signed in."""
        name = self.auth.get("sasl_plain_username")
        return f"Kafka user {quoted(name)}" if name else "Kafka user"

    def denied(self, operation: str, topic: str) -> ProvenanceError:
        return ProvenanceError(
            f"The {self.user} may not {operation} the topic {topic}. Add an ACL for it."
        )

    def unreachable(self) -> ProvenanceError:
        return ProvenanceError(
            f"Cannot connect to Kafka at {self}. Check that it is running, and check the address "
            "and the security settings. `faust-provenance broker` starts a local one."
        )


def _server(text: str) -> str:
    match = _SERVER.fullmatch(text.strip())
    if match is None or not 0 < int(match[2]) < 65536:
        raise ProvenanceError(
            f"{quoted(text)} is not a broker's address. Write HOST:PORT, with commas between "
            "several."
        )
    return f"{match[1]}:{match[2]}"


def _one_of(name: str, known: tuple[str, ...]) -> str:
    value = text_setting(name, known[0]).upper()
    if value not in known:
        raise ProvenanceError(f"{variable(name)} is {quoted(value)}. {choices(value, known)}")
    return value


def _auth() -> dict[str, Any]:
    protocol = _one_of("SECURITY_PROTOCOL", _PROTOCOLS)
    auth: dict[str, Any] = {"security_protocol": protocol}
    if protocol.endswith("SSL"):
        auth["ssl_context"] = _ssl_context()
    if protocol.startswith("SASL"):
        auth |= _sasl(protocol, _one_of("SASL_MECHANISM", _MECHANISMS))
    return auth


def _sasl(protocol: str, mechanism: str) -> dict[str, Any]:
    if mechanism == "AWS_MSK_IAM":
        provider = TokenProvider(msk_signer(_aws_region()), {})
    else:
        user, password = _needed("SASL_USERNAME", protocol), _needed("SASL_PASSWORD", protocol)
        if mechanism != "OAUTHBEARER":
            plain = {"sasl_plain_username": user, "sasl_plain_password": password}
            return {"sasl_mechanism": mechanism, **plain}
        tls = _ssl_context()
        tls.load_default_certs()  # the broker's authority may not be the endpoint's
        grant = ClientCredentials(_token_url(), user, password, text_setting("SASL_SCOPE"), tls)
        provider = TokenProvider(grant, _extensions())
    return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": provider}


def _needed(name: str, by: str) -> str:
    if not (value := text_setting(name)):
        raise ProvenanceError(f"{by} needs {variable(name)}. Set it.")
    return value


def _aws_region() -> str:
    if not (region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")):
        raise ProvenanceError("AWS_MSK_IAM needs AWS_REGION. Set it to the cluster's region.")
    return region


def _token_url() -> str:
    url = _needed("SASL_TOKEN_URL", "OAUTHBEARER")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or "@" in parts.netloc:  # it may hold a secret, so none of it is shown
        raise ProvenanceError(
            f"Set {variable('SASL_TOKEN_URL')} to https://HOST/PATH. The client's id and secret "
            f"go in {variable('SASL_USERNAME')} and {variable('SASL_PASSWORD')}."
        )
    return url


def _extensions() -> dict[str, str]:
    pairs = [_EXTENSION.fullmatch(p) for p in text_setting("SASL_EXTENSIONS").split(",") if p]
    if not all(pairs):
        raise ProvenanceError(
            f"Set {variable('SASL_EXTENSIONS')} to NAME=VALUE, with commas between several."
        )
    return {pair[1]: pair[2] for pair in pairs if pair}


def _ssl_context() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=text_setting("SSL_CAFILE") or None)
        if certificate := text_setting("SSL_CERTFILE"):
            context.load_cert_chain(certificate, text_setting("SSL_KEYFILE") or None, _no_password)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot load the TLS files: {error}. {variable('SSL_CAFILE')}, and the CERTFILE and "
            "KEYFILE variables if set, must name PEM files."
        ) from error
    return context


def _no_password() -> str:
    """Without this, OpenSSL would wait for a pass phrase on the terminal."""
    raise ProvenanceError(
        f"The key in {variable('SSL_KEYFILE')} is encrypted. Decrypt it with `openssl pkey`."
    )
