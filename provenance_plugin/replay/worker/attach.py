"""Gives capture its extension for groups, which is imported only where capture is on."""

import faust

from provenance_plugin.capture.attach import attach


def attach_groups(app: faust.App) -> None:
    if (service := attach(app)) is not None and "groups" not in service.extensions:
        from provenance_plugin.replay.worker.extension import Groups

        service.extensions["groups"] = Groups(service)
