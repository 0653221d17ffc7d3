"""Adds capture to an app. Nothing is journaled until the app starts."""

import logging
import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import faust

from provenance_plugin.faust_private import versions
from provenance_plugin.formats.topology import PE
from provenance_plugin.settings import switched_off

if TYPE_CHECKING:
    from provenance_plugin.capture.run import Capture
    from provenance_plugin.capture.service import CaptureService


def attach(app: Any) -> "CaptureService | None":
    """The app's capture, made on the first call. None where capture is off."""
    if "provenance_service" not in vars(app):
        app.provenance_service = _new_service(app)
    service: CaptureService | None = app.provenance_service
    return service


def _new_service(app: Any) -> "CaptureService | None":
    exempt = getattr(app, "provenance_exempt", False)
    if exempt or switched_off("FAUST_PROVENANCE") or not _install():
        return None
    from provenance_plugin.capture.call_values import CallValues
    from provenance_plugin.capture.rules import RuleBook
    from provenance_plugin.capture.service import CaptureService

    service = CaptureService(app)
    service.extensions["bindings"] = _Bindings(app)
    service.extensions["rules"] = RuleBook()
    service.extensions["calls"] = CallValues()
    app.provenance_capture = None
    dependencies = app.on_init_dependencies

    def on_init_dependencies() -> Iterable[Any]:
        # A client or a producer alone runs no agents, so what it sends is a source.
        capturing = [] if app.client_only or app.producer_only else [service]
        return [*capturing, *dependencies()]

    app.on_init_dependencies = on_init_dependencies
    return service


@cache
def _install() -> bool:
    if problem := versions.mismatch():
        logging.getLogger("faust_provenance").warning("Provenance capture is off. %s", problem)
        return False
    from provenance_plugin.capture.install import install

    install()
    return True


class _Bindings:
    """Publishes what typed topics read, for an app that has any."""

    def __init__(self, app: faust.App) -> None:
        self._app = app

    def check(self, app: faust.App, pes: list[PE]) -> None:
        """Typed topics check themselves, since they work without capture too."""

    def start(self, capture: "Capture") -> None: ...

    def declared(self) -> dict[str, Any]:
        if "provenance_plugin.typed" not in sys.modules:
            return {}
        from provenance_plugin.typed.bindings import declared_bindings, declared_subjects

        sections = {"bindings": declared_bindings, "subjects": declared_subjects}
        return {name: found for name, section in sections.items() if (found := section(self._app))}

    async def stop(self) -> None: ...
