"""Serves the web page, the probes and the metrics."""

import logging
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.query import MAX_QUERY_BYTES
from provenance_plugin.service.parts import Service
from provenance_plugin.service.web.guard import add_headers, guard, is_loopback
from provenance_plugin.service.web.monitoring import Monitor
from provenance_plugin.service.web.page import PageRoutes
from provenance_plugin.settings import text_setting, variable


async def install(service: Service) -> None:
    host, token = service.options.web_host.strip("[]"), text_setting("WEB_TOKEN")
    if not token and not is_loopback(host):
        raise ProvenanceError(
            f"The web page shows records' values, so on {quoted(host)} it needs a token. "
            f"Set {variable('WEB_TOKEN')} to a long random text, or keep --web-host on loopback."
        )
    site = web.Application(middlewares=[guard(token)], client_max_size=MAX_QUERY_BYTES + 1)
    site.on_response_prepare.append(add_headers)
    page = PageRoutes(service.answerer, service.options.topics.journal)
    site.add_routes([*Monitor(service).routes(), *page.routes()])
    listener = service.exits.enter_context(_listen(host, service.options.web_port or 0))
    logger = logging.getLogger("faust_provenance.web")
    logger.addFilter(_is_our_fault)
    runner = web.AppRunner(site, access_log=None, logger=logger, shutdown_timeout=1)
    await runner.setup()
    service.exits.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
    shown = f"[{host}]" if ":" in host else host
    print(f"Web page: http://{shown}:{listener.getsockname()[1]}/", flush=True)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ProvenanceError(
            f"The web page cannot listen on {quoted(host)}, port {port}: {reason}. "
            "Choose another --web-port or --web-host."
        ) from error


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its bytes, which may hold the token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError)
