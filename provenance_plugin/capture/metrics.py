"""Prometheus's text format, and a worker's counters in it.

They get a port of their own, because an unchanged app's routes must not change.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field

import faust
from aiohttp import web

from provenance_plugin.capture.outbox import Counters
from provenance_plugin.errors import quoted
from provenance_plugin.settings import text_setting, variable

logger = logging.getLogger("faust_provenance")

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_COUNTERS = {
    "steps": ("counter", "Steps that capture has recorded, shed ones included."),
    "shed_steps": ("counter", "Steps that were dropped to keep within the memory budget."),
    "sent_batches": ("counter", "Batches written to the journal."),
    "sent_bytes": ("counter", "Bytes written to the journal."),
    "send_errors": ("counter", "Failed attempts to write to the journal."),
    "buffered_bytes": ("gauge", "Memory held by batches that are not yet in the journal."),
}


@dataclass
class Metric:
    name: str
    kind: str
    meaning: str
    lines: list[str] = field(default_factory=list)

    def add(
        self, value: float, labels: Mapping[str, str] | None = None, suffix: str = ""
    ) -> "Metric":
        pairs = [f'{name}="{text.translate(_ESCAPES)}"' for name, text in (labels or {}).items()]
        braces = f"{{{','.join(pairs)}}}" if pairs else ""
        self.lines.append(f"faust_provenance_{self.name}{suffix}{braces} {value}")
        return self


def metrics_response(metrics: Iterable[Metric]) -> web.Response:
    lines = []
    for metric in metrics:
        name = f"faust_provenance_{metric.name}"
        lines += [f"# HELP {name} {metric.meaning}", f"# TYPE {name} {metric.kind}", *metric.lines]
    return web.Response(
        body="".join(f"{line}\n" for line in lines).encode(errors="replace"),
        headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
    )


async def expose(app: faust.App, counters: Callable[[], Counters]) -> Callable[[], Awaitable[None]]:
    """Serves `/metrics` if the port's variable is set, and gives the function that stops it.

    The app comes first, so a port that cannot be used is only logged.
    """
    port, host = text_setting("METRICS_PORT"), text_setting("METRICS_HOST", "127.0.0.1")
    if not port:
        return _nothing
    if not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        logger.warning(
            "Provenance metrics are off: %s is %s. Set it to a port from 1 to 65535.",
            variable("METRICS_PORT"),
            quoted(port),
        )
        return _nothing

    async def scrape(_: web.Request) -> web.Response:
        return metrics_response(_worker_metrics(app, counters()))

    site = web.Application()
    site.router.add_get("/metrics", scrape)
    runner = web.AppRunner(site, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, int(port)).start()
    except (OSError, ValueError) as error:
        logger.warning(
            "Provenance metrics are off: cannot listen on %s:%s (%s). Give each worker its own %s.",
            host,
            port,
            error,
            variable("METRICS_PORT"),
        )
    return runner.cleanup


def _worker_metrics(app: faust.App, counters: Counters) -> list[Metric]:
    labels = {"app": app.conf.id}
    capture = vars(app).get("provenance_capture")
    up = Metric("capture_up", "gauge", "1 while capture runs, and 0 once a fault has stopped it.")
    return [
        up.add(int(capture is not None and not capture.failed), labels),
        *(
            Metric(f"capture_{name}{'_total' if kind == 'counter' else ''}", kind, meaning).add(
                getattr(counters, name), labels
            )
            for name, (kind, meaning) in _COUNTERS.items()
        ),
    ]


async def _nothing() -> None: ...
