"""Bearer tokens for SASL's OAUTHBEARER: from an OAuth 2 endpoint, or signed for Amazon MSK."""

import asyncio
import json
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from provenance_plugin.errors import missing_extra

_TIMEOUT_SECONDS = 5
_MAX_REPLY_BYTES = 1 << 20
_RENEW_AT = 0.8  # of a token's life
_ASK_AGAIN_SECONDS = 1.0
# RFC 6749, section 5.2. Nothing else of a reply is shown, since it may repeat the secret.
_REFUSALS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


class NoTokenError(KafkaError):  # type: ignore[misc]
    """One of aiokafka's errors, since any other ends the task that was connecting."""

    retriable = True


class Token(NamedTuple):
    text: str
    seconds: float  # for which it is valid


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Keeps a token for most of its life. Any thread's event loop may ask."""

    def __init__(self, fetch: Callable[[], Token], extensions: Mapping[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._lock = threading.Lock()
        self._text = self._failure = ""
        self._renew_at = self._expires_at = -float("inf")

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def _current(self) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._text, seconds = self._fetch()
                except NoTokenError as error:
                    self._failure = error.args[0]
                    self._renew_at = time.monotonic() + _ASK_AGAIN_SECONDS
                else:
                    self._renew_at, self._expires_at = now + _RENEW_AT * seconds, now + seconds
                    return self._text
            if time.monotonic() >= self._expires_at and self._failure:
                raise NoTokenError(self._failure)
            return self._text


@dataclass(frozen=True)
class ClientCredentials:
    """OAuth 2's client credentials grant: RFC 6749, section 4.4."""

    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str
    tls: ssl.SSLContext

    def __call__(self) -> Token:
        form = {"grant_type": "client_credentials", **({"scope": self.scope} if self.scope else {})}
        request = Request(self.url, urlencode(form).encode(), {"Accept": "application/json"})
        pair = f"{quote_plus(self.client_id)}:{quote_plus(self.secret)}".encode()
        request.add_unredirected_header("Authorization", f"Basic {b64encode(pair).decode()}")
        endpoint = f"The token endpoint at {urlsplit(self.url).netloc}"
        try:
            with urlopen(request, timeout=_TIMEOUT_SECONDS, context=self.tls) as response:
                reply = json.loads(response.read(_MAX_REPLY_BYTES))
            # A token whose life is not given serves one connection.
            token = Token(reply["access_token"], float(reply.get("expires_in") or 0))
            if not token.text.isprintable() or not token.text:
                raise ValueError
        except HTTPError as error:
            with error:
                raise NoTokenError(f"{endpoint} {self._refusal(error)}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", type(error).__name__)
            raise NoTokenError(
                f"{endpoint} cannot be reached: {cause}. Check its address."
            ) from None
        except (ValueError, TypeError, LookupError, AttributeError):
            raise NoTokenError(
                f"{endpoint} gave no access token. Check that the address is the one for tokens."
            ) from None
        return token

    def _refusal(self, error: HTTPError) -> str:
        if error.code not in (400, 401, 403):
            return f"answers with HTTP {error.code}. Check its address and its health."
        body = error.read(_MAX_REPLY_BYTES)
        code = next((code for code in _REFUSALS if code.encode() in body), f"HTTP {error.code}")
        return (
            f"refused the client {self.client_id!r} with {code}. "
            "Check the client's id, its secret and the scope."
        )


def msk_signer(region: str) -> Callable[[], Token]:
    """Signs with whichever credentials AWS's own libraries find."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError as error:
        raise missing_extra("Signing in to MSK with IAM", "msk") from error

    def sign() -> Token:
        try:
            text, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:
            raise NoTokenError(
                f"AWS's signer gave no token for MSK ({type(error).__name__}). Check that this "
                "process has AWS credentials, as `aws sts get-caller-identity` would find them."
            ) from None
        # The token dies with temporary credentials that it was signed with, which may be sooner.
        return Token(text, min(expires_ms / 1000 - time.time(), 60))

    return sign
