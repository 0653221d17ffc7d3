"""Where the cluster is and how to sign in to it. There is no default broker."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from provenance_plugin.core.errors import ProvenanceError, choices, quoted
from provenance_plugin.settings import text_setting, variable

_SERVER = re.compile(r"(?:(?:aio)?kafka://)?([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})/?")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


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
        return cls(tuple(_server(part) for part in re.split("[,;]", broker)), _auth())

    @property
    def options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        return {"bootstrap_servers": list(self.servers), **self.auth}

    def __str__(self) -> str:
        return ",".join(self.servers)

    def unreachable(self) -> ProvenanceError:
        return ProvenanceError(
            f"Cannot connect to Kafka at {self}. Check that it is running, and check the address "
            "and the security settings. `faust-provenance broker` starts a local one."
        )


def _server(text: str) -> str:
    match = _SERVER.fullmatch(text.strip())
    if match is None or not 0 < int(match[2]) < 65536:
        shown = text.rpartition("@")[2]  # a URL may hold a password
        raise ProvenanceError(
            f"{quoted(shown)} is not a broker's address. Write HOST:PORT, with commas between "
            "several. Credentials go in variables, not in the address."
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
        auth["sasl_mechanism"] = _one_of("SASL_MECHANISM", _MECHANISMS)
        for name in ("USERNAME", "PASSWORD"):
            if not (value := text_setting(f"SASL_{name}")):
                raise ProvenanceError(f"{protocol} needs {variable(f'SASL_{name}')}. Set it.")
            auth[f"sasl_plain_{name.lower()}"] = value
    return auth


def _ssl_context() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=text_setting("SSL_CAFILE") or None)
        if certificate := text_setting("SSL_CERTFILE"):
            context.load_cert_chain(certificate, text_setting("SSL_KEYFILE") or None)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot load the TLS files: {error}. {variable('SSL_CAFILE')}, and the CERTFILE and "
            "KEYFILE variables if set, must name PEM files."
        ) from error
    return context
