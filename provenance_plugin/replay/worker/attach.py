"""Gives capture its extension for groups, which is imported only where capture is on."""

import faust

from provenance_plugin.capture.attach import attach
from provenance_plugin.settings import text_setting


def attach_snapshots(app: faust.App) -> None:
    """The extension checks the setting's value, so that a mistake in it cannot stop the app."""
    if text_setting("SNAPSHOTS"):
        attach_groups(app)


def attach_groups(app: faust.App) -> None:
    if (service := attach(app)) is not None and "groups" not in service.extensions:
        from provenance_plugin.replay.worker.extension import Groups

        service.extensions["groups"] = Groups(service)
