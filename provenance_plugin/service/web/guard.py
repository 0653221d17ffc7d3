"""Who may ask, and what a browser may do with the reply.

Without a token the server is on loopback, where the danger is another site's script in the
operator's own browser. It could point its own name at 127.0.0.1, so the Host must be loopback's,
and it could post, so a post must be JSON from this origin.
"""

import base64
import hmac
import ipaddress
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from provenance_plugin.settings import variable

PROBES = ("/healthz", "/readyz")

_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:]+))(?::[0-9]+)?")
_HEADERS = {
    # With Trusted Types on and no policy allowed, the browser refuses to parse any text as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def guard(token: str) -> Middleware:
    expected = token.encode(errors="surrogateescape")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBES:
            return await handler(request)
        if not token:
            _check_host(request)
        elif not hmac.compare_digest(_offered_token(request), expected):
            raise web.HTTPUnauthorized(
                text=f"Sign in with any user name, and {variable('WEB_TOKEN')} as the password. "
                "Programs can send it as a Bearer token.\n",
                headers={"WWW-Authenticate": 'Basic realm="faust-provenance", charset="UTF-8"'},
            )
        if request.method == "POST":
            _check_post(request)
        return await handler(request)

    return check


def _offered_token(request: web.Request) -> bytes:
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return text.strip().encode(errors="surrogateescape")
    try:
        return base64.b64decode(text).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _check_host(request: web.Request) -> None:
    match = _HOST.fullmatch(request.headers.get("Host", ""))
    if match is None or not is_loopback(match[1] or match[2]):
        raise web.HTTPForbidden(
            text="Open this page as localhost or 127.0.0.1. "
            f"To reach it by another name, set {variable('WEB_TOKEN')}.\n"
        )


def _check_post(request: web.Request) -> None:
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    # The browser's own word comes first, since a proxy may have rewritten the Host.
    own = site == "same-origin" if site else not origin or origin.endswith(f"://{request.host}")
    if not own:
        raise web.HTTPForbidden(text="Queries from other sites' pages are refused.\n")
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Send the query as application/json.\n")
