"""Finds out why a cluster cannot be reached. aiokafka logs the cause, and raises without it."""

import asyncio
import ssl
from contextlib import suppress

from aiokafka import errors
from aiokafka.conn import create_conn

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka import requests
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.tokens import NoTokenError

_PROBE_MS = 4000


class _TokenRefusedError(errors.KafkaError):  # type: ignore[misc]
    pass


async def diagnose(connection: Connection) -> ProvenanceError:
    causes = await asyncio.gather(*(_probe(connection, server) for server in connection.servers))
    return next((ProvenanceError(cause) for cause in causes if cause), connection.unreachable())


async def _probe(connection: Connection, server: str) -> str | None:
    """What went wrong once the server was reached, if it was."""
    try:
        brokers = await _brokers_of(connection, server)
    except NoTokenError as error:
        return str(error.args[0])
    except _TokenRefusedError:
        return (
            f"Kafka at {server} did not accept the token. Check that it trusts the token's "
            "issuer and audience, and whether it needs SASL extensions or an IAM policy."
        )
    except errors.SaslAuthenticationFailed:
        return (
            f"Kafka at {server} did not accept the {connection.user}. Check the user name, the "
            f"password, and that the user has one for {connection.auth['sasl_mechanism']}."
        )
    except errors.UnsupportedSaslMechanismError:
        return (
            f"Kafka at {server} does not offer the SASL mechanism "
            f"{connection.auth['sasl_mechanism']}. Choose one that it has enabled."
        )
    except ssl.SSLCertVerificationError as error:
        return (
            f"The TLS certificate of Kafka at {server} is not trusted: "
            f"{error.verify_message.rstrip('.')}. "
            "Check the authority's file, and use the name that the certificate has."
        )
    except (ssl.SSLError, ConnectionResetError, errors.KafkaError):
        protocol = connection.auth.get("security_protocol", "PLAINTEXT")
        return (
            f"The server at {server} hung up on a connection with the security protocol "
            f"{protocol}. Check that this is its listener's protocol, and whether it needs a "
            "client certificate."
        )
    except OSError:
        return None
    for broker in brokers:
        with suppress(errors.KafkaError, OSError):
            await _brokers_of(connection, broker)
            return None
    return (
        f"Kafka at {server} answers, but gives its brokers' addresses as {', '.join(brokers)}, "
        "which cannot be reached from here. Check its advertised.listeners."
    )


async def _brokers_of(connection: Connection, server: str) -> list[str]:
    host, _, port = server.rpartition(":")
    has_token, link = "sasl_oauth_token_provider" in connection.auth, None
    try:
        link = await create_conn(
            host.strip("[]"), int(port), request_timeout_ms=_PROBE_MS, **connection.auth
        )
        metadata = await requests.send_over(link, requests.brokers())
        if not metadata.brokers:
            raise errors.KafkaConnectionError
    except (errors.KafkaError, ConnectionResetError) as error:
        # aiokafka takes Kafka's complaint about a token for a welcome. The next request fails.
        if has_token and (link or isinstance(error, errors.SaslAuthenticationFailed)):
            raise _TokenRefusedError from error
        raise
    finally:
        if link:
            link.close()
    return [f"{host}:{port}" for _, host, port, *_ in metadata.brokers]
