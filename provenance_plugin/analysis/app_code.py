"""Tells the app's own code, which is read, from installed libraries, which are trusted."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any

from provenance_plugin.analysis import peek

_INSTALLED = ("site-packages", "dist-packages")
_FRAMEWORK = ("faust", "mode", "provenance_plugin")
_STANDARD = sysconfig.get_path("stdlib")


class AppCode:
    """Code is the app's unless it is installed; and then too, if it ships one of the app's PEs."""

    def __init__(self, homes: Iterable[str]) -> None:
        self._packages: set[str] = set()
        self._classes: dict[int, bool] = {}
        self._modules: dict[str, bool] = {}  # of classes, of which a process has thousands
        self._installed: dict[str, list[set[str]]] = {}
        for home in homes:
            package = home.partition(".")[0]
            if package not in (*self._packages, *_FRAMEWORK, *sys.stdlib_module_names, "__main__"):
                self._packages |= {package}.union(*self._shipping(home, file_of(home)))

    def module(self, name: str, file: str | None = None) -> bool:
        file = file_of(name) if file is None else file
        package = name.partition(".")[0]
        if package in _FRAMEWORK:
            return name.startswith("provenance_plugin._bundled.")
        if package in self._packages:
            return True
        if any(folder in file for folder in _INSTALLED) or file.startswith(_STANDARD):
            return False
        return (bool(file) and not self._shipping(name, file)) or name == "__main__"

    def _shipping(self, module: str, file: str) -> list[set[str]]:
        """The top-level names of each distribution that installed a module, in any folder."""
        package = module.partition(".")[0]
        above = file.rpartition(f"{os.sep}{package}{os.sep}")[0] or os.path.dirname(file)  # noqa: PTH120
        if above not in self._installed:
            self._installed[above] = _distributions(Path(above)) if above else []
        return [names for names in self._installed[above] if package in names]

    def unloaded(self, name: str) -> bool:
        """Whether a module that is not imported yet could be the app's."""
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return False
        if package in sys.modules:
            return self.module(name, file_of(package))
        spec = PathFinder.find_spec(package)
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        return not any(places) or self.module(name, next(filter(None, places)))

    def function(self, function: Any) -> bool:
        if type(function) is not FunctionType:
            return False
        code = function.__code__
        if code.co_filename.startswith("<") and function.__name__.startswith("__"):
            return False  # written by dataclasses, attrs or a Faust model
        # Not __module__, which functools.wraps copies from the function that it wraps.
        home = function.__globals__
        name = home.get("__name__")
        return name is None or self.module(str(name), str(home.get("__file__") or ""))

    def cls(self, cls: type) -> bool:
        if id(cls) not in self._classes:
            module = peek.class_module(cls)
            if module not in self._modules:
                self._modules[module] = self.module(module)
            self._classes[id(cls)] = self._modules[module] or (
                module not in sys.modules and any(map(self.function, peek.namespace(cls).values()))
            )
        return self._classes[id(cls)]


def file_of(module: str) -> str:
    return str(peek.instance_dict(sys.modules.get(module)).get("__file__") or "")


def _distributions(folder: Path) -> list[set[str]]:
    """The top-level names of each, as pip recorded them."""
    found = []
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            lines = record.read_text(errors="replace").split()
            found.append({line.split("/")[0].split(".")[0] for line in lines})
    return found
