"""Gives a PE a gap when a library function that it takes on trust opens a file or a socket.

This only adds gaps. Python tells of nothing that passes through a socket that is already open,
nor of what a C extension opens, so silence proves nothing.
"""

import sys
from dataclasses import replace
from functools import cache
from types import FrameType

from provenance_plugin.analysis import Survey, library
from provenance_plugin.analysis.refs import Spot, variable
from provenance_plugin.calls.builtin import CLIENTS, UNHOOKED
from provenance_plugin.capture.placing import outward
from provenance_plugin.capture.run import RUNNING, Capture
from provenance_plugin.formats.calls import OFF
from provenance_plugin.formats.topology import PE, Site

_EVENTS = {
    "open": "opened a file",
    **dict.fromkeys(("os.listdir", "os.scandir"), "listed a folder"),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), "used a socket"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "started a process"),
}
# What these open tells the app nothing.
_INNOCENT = frozenset(
    (
        *("importlib", "frozen_importlib", "frozen_importlib_external", "zipimport", "linecache"),
        *("logging", "structlog", "loguru", "warnings", "traceback"),
        *("zoneinfo", "pytz", "dateutil.tz", "dateutil.zoneinfo", "provenance_plugin.capture"),
    )
)
# Reading a package's data is I/O like any other, though importlib does it.
_RESOURCES = frozenset(["importlib.resources"])
_WATCHES: list["Watch"] = []


class Watch:
    """One run's trust in libraries."""

    def __init__(self, capture: Capture, survey: Survey) -> None:
        self.capture, self._files, self._lines = capture, survey.files, survey.trusted_lines
        self._trusted = {pe.name: sites for pe in survey.pes if (sites := _unproven(pe))}
        self._noted: set[tuple[str, str]] = set()

    def begin(self) -> None:
        """An audit hook cannot be removed, and slows much, so only an app that needs one has it."""
        if self._trusted:
            _WATCHES[:] = [*(w for w in _WATCHES if w.capture in RUNNING), self]
            _install()

    def saw(self, what: str, frame: FrameType | None) -> None:
        capture = self.capture
        if (step := capture.current.get()) is None:
            return
        name = capture.recorder.ports[step.port].pe
        if name not in self._trusted or (site := self._blamed(name, frame)) is None:
            return
        if (name, site.name) not in self._noted:
            self._noted.add((name, site.name))
            spot, reason = Spot(site.file, site.line), f"it {what} during a step"
            gap = variable(f"{name}:{site.name}", site.name, spot, reason)
            pe = capture.pes[name]
            trusted = tuple(other for other in pe.pure_calls if other.name != site.name)
            capture.pes[name] = replace(pe, opaque=(*pe.opaque, gap), pure_calls=trusted)
            capture.revision += 1

    def _blamed(self, pe: str, innermost: FrameType | None) -> Site | None:
        """The trusted function that is running, at the line of the app's that called it."""
        sites, names, spot = self._trusted[pe], [], None
        for frame in outward(innermost):
            if (file := self._files.get(frame.f_code.co_filename)) is not None:
                spot = Spot(file, frame.f_lineno)
                break
            module = str(frame.f_globals.get("__name__"))
            if self._explains(module):
                return None
            names.append(f"{module}.{frame.f_code.co_qualname}")
        if spot is not None and spot not in self._lines[pe]:
            return None
        packages = {_package(name) for name in names}
        suspects = [
            *(site for site in sites if site.name in names),
            *(site for site in sites if _package(site.name) in packages),
            # A function written in C has no frame.
            *(site for site in sites if not names and (site.file, site.line) == spot),
        ]
        return replace(suspects[0], **spot._asdict() if spot else {}) if suspects else None

    def _explains(self, module: str) -> bool:
        package = _package(module)
        if any(client.library == package for client in CLIENTS):
            return self.capture.calls != OFF and package not in UNHOOKED
        return library.among(module, _INNOCENT) and not library.among(module, _RESOURCES)


def _unproven(pe: PE) -> list[Site]:
    """NumPy and its like are known by name, and so are the few of their functions that read."""
    known = library.PURE | {"django.conf"}
    return [site for site in pe.pure_calls if not library.among(site.name, known)]


def _package(dotted: str) -> str:
    return dotted.partition(".")[0]


def _hook(event: str, arguments: object) -> None:
    if event in _EVENTS:
        for watch in _WATCHES:
            with watch.capture.guard():
                watch.saw(_EVENTS[event], sys._getframe().f_back)  # noqa: SLF001


@cache
def _install() -> None:
    sys.addaudithook(_hook)
