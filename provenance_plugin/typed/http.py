"""Requests to a schema registry: its address, proxy, credentials, and retries.

Schemas are cached, so requests are rare. Each opens its own connection, which lets one client
serve any event loop and leaves nothing to close.
"""

import asyncio
import base64
import json
import random
import re
import ssl
import time
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.settings import number_setting, text_setting, variable
from provenance_plugin.typed.errors import RegistryError

CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
MAX_RESPONSE_BYTES = 4 << 20

_RETRIED = (408, 429, 500, 502, 503, 504)
# Confluent's codes for a missing subject, version and schema. Any other 404 is a wrong address,
# and must not pass for a record with an unknown schema.
_MISSING = (40401, 40402, 40403)
_ATTEMPT_SECONDS = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class RefusedError(ProvenanceError):
    """The registry will not take a schema: it is invalid, or incompatible with its subject."""


class Endpoint:
    def __init__(self, url: str | None = None, timeout: float | None = None) -> None:
        self.url = _checked_url(url or text_setting("REGISTRY"))
        self.timeout = timeout or number_setting("REGISTRY_TIMEOUT", 30, minimum=0.1)
        self._headers = {"Accept": f"{CONTENT_TYPE}, application/json", **_authorization()}
        self._tls = _tls()
        self._proxy = proxy_for(URL(self.url))

    async def request(self, path: str, body: Any = None) -> Any:
        """GETs `path`, or POSTs `body` to it. Gives the JSON answer, or None for "not found"."""
        deadline, pause = time.monotonic() + self.timeout, _FIRST_PAUSE
        while True:
            try:
                async with asyncio.timeout(min(_ATTEMPT_SECONDS, self.timeout)):
                    status, answer = await self._attempt(path, body)
            except aiohttp.ClientSSLError as error:
                raise RegistryError(
                    f"TLS with the schema registry at {self.url} failed: {error.os_error}. "
                    f"For a private authority, set {variable('REGISTRY_CAFILE')}."
                ) from None
            except aiohttp.ClientHttpProxyError as error:
                problem = f"HTTP {error.status}"
                if error.status not in _RETRIED:
                    raise self._turned_away(error.status) from None
            except (aiohttp.ClientError, OSError) as error:
                # Only the type: aiohttp's errors can carry the request's headers.
                problem = type(error).__name__
            else:
                if status not in _RETRIED:
                    return self._outcome(path, status, answer)
                problem = f"HTTP {status}"
            if (left := deadline - time.monotonic()) <= 0:
                raise RegistryError(
                    f"The schema registry at {self.url} gave no answer in {self.timeout:g} s "
                    f"({problem}). Check that it is running, and check {variable('REGISTRY')}."
                    f"{self._about_proxy()}"
                )
            await asyncio.sleep(min(left, random.SystemRandom().uniform(pause / 2, pause)))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _attempt(self, path: str, body: Any) -> tuple[int, Any]:
        async with aiohttp.ClientSession() as session:
            response = await session.request(
                "GET" if body is None else "POST",
                URL(f"{self.url}/{path}", encoded=True),
                data=None if body is None else json.dumps(body).encode(),
                headers={**self._headers, "Content-Type": CONTENT_TYPE},
                allow_redirects=False,
                ssl=self._tls,
                proxy=self._proxy,
            )
            data = bytearray()
            async with response:
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_RESPONSE_BYTES:
                        raise self.confusing("more than 4 MiB")
        try:
            return response.status, json.loads(data)
        except (ValueError, RecursionError):
            return response.status, None

    def _outcome(self, path: str, status: int, answer: Any) -> Any:
        details = answer if isinstance(answer, dict) else {}
        if status == 200 and answer is not None:
            return answer
        if status == 404 and details.get("error_code") in _MISSING:
            return None
        if status == 404 and "error_code" in details and path.startswith("schemas/guids/"):
            return None  # a registry from before GUIDs
        if status == 407:
            raise self._turned_away(status)
        if status in (401, 403):
            raise RegistryError(
                f"The schema registry at {self.url} refused access (HTTP {status}). Check "
                f"{variable('REGISTRY_USERNAME')} and {variable('REGISTRY_PASSWORD')}, "
                f"or {variable('REGISTRY_TOKEN')}."
            )
        if status in (409, 422):
            verdict = "incompatible with an earlier version" if status == 409 else "invalid"
            raise RefusedError(f"{verdict}: {quoted(details.get('message', ''), 400)}")
        raise self.confusing(f"HTTP {status}" if status != 200 else "something other than JSON")

    def confusing(self, what: str) -> RegistryError:
        return RegistryError(
            f"{self.url} answered with {what}, unlike a schema registry. Check "
            f"{variable('REGISTRY')}, with its path: Apicurio's ends in /apis/ccompat/v6 or v7."
            f"{self._about_proxy()}"
        )

    def _turned_away(self, status: int) -> RegistryError:
        return RegistryError(
            f"A proxy refused to reach the schema registry at {self.url} (HTTP {status})."
            f"{self._about_proxy()}"
        )

    def _about_proxy(self) -> str:
        if self._proxy is None:
            return ""
        return (
            f" Requests go through the proxy {self._proxy.origin()}. Check "
            f"{URL(self.url).scheme.upper()}_PROXY, or add the registry's host to NO_PROXY."
        )


def proxy_for(url: URL) -> URL | None:
    """aiohttp's `trust_env` would also send whatever password ~/.netrc has for the host."""
    text = getproxies().get(url.scheme)
    # This is where `faust-provenance registry` listens, which no proxy could reach.
    is_local = url.scheme == "http" and url.host in ("127.0.0.1", "localhost", "::1")
    if not text or is_local or proxy_bypass(f"{url.host_subcomponent}:{url.port}"):
        return None
    with suppress(ValueError):
        proxy = URL(text if "://" in text else f"http://{text}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise RegistryError(
        f"{url.scheme.upper()}_PROXY must be an HTTP proxy, as in http://HOST:PORT. "
        "Correct it, or add the schema registry's host to NO_PROXY."
    )


def _checked_url(text: str) -> str:
    if not text:
        raise RegistryError(
            f"No schema registry is set. Set {variable('REGISTRY')} to its URL. "
            "`faust-provenance registry` starts a local one."
        )
    try:
        url = URL(text)
        valid = url.scheme in ("http", "https") and url.host and not re.search(r"[@?#,\s]", text)
    except ValueError:
        valid = False
    if not valid:
        # The text is not shown, since it may hold a password.
        raise RegistryError(
            f"{variable('REGISTRY')} must be one URL, as in https://HOST:PORT/PATH. Credentials go "
            f"in {variable('REGISTRY_USERNAME')} and {variable('REGISTRY_PASSWORD')}."
        )
    return str(url).rstrip("/")


def _authorization() -> dict[str, str]:
    user, password, token = (
        text_setting(f"REGISTRY_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    if bool(user) != bool(password) or (user and token):
        raise RegistryError(
            f"Set both {variable('REGISTRY_USERNAME')} and {variable('REGISTRY_PASSWORD')}, "
            f"or {variable('REGISTRY_TOKEN')} alone."
        )
    if user:
        pair = f"{user}:{password}".encode(errors="surrogateescape")
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    if not re.fullmatch(r"[!-~]*", token):
        raise RegistryError(f"{variable('REGISTRY_TOKEN')} must be one word of ASCII.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _tls() -> ssl.SSLContext | bool:
    if not (authority := text_setting("REGISTRY_CAFILE")):
        return True
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise RegistryError(
            f"Cannot load {variable('REGISTRY_CAFILE')}: {error}. It must name a PEM file."
        ) from error
