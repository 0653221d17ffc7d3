"""Compiles capture's hot path into the wheel where that works, and leaves it out elsewhere.

With REQUIRE_COMPILED_HOOKS=1, as for a release or an image, the build fails instead.
"""

import ctypes
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

FOLDER = Path("provenance_plugin/capture/compiled")
REQUIRE = "REQUIRE_COMPILED_HOOKS"


class CompileHooks(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            built = self._compile(self._scratch.name)
            ctypes.CDLL(str(built))  # a C compiler lets a function through that this Python lacks
        except (BaseError, CCompilerError, OSError) as error:
            problem = f"Capture's hooks could not be compiled: {str(error).rstrip('.')}."
            if os.environ.get(REQUIRE, "") not in ("", "0"):
                remedy = f"Install GCC or Clang and Python's headers, or unset {REQUIRE}."
                raise SystemExit(f"{problem} {remedy}") from None
            self.app.display_warning(f"{problem} Capture will be slower without them.")
            return
        if version == "editable":
            in_place = Path(self.root, FOLDER, built.name)
            in_place.unlink(missing_ok=True)  # a running worker may have the old one mapped
            shutil.copy(built, in_place)
        else:
            build_data["force_include"][str(built)] = str(FOLDER / built.name)
            build_data.update(infer_tag=True, pure_python=False)

    def _compile(self, scratch: str) -> Path:
        extension = Extension(
            ".".join([*FOLDER.parts, "_hooks"]),
            sorted(map(str, Path(self.root, FOLDER).glob("*.c"))),
            extra_compile_args=["-fvisibility=hidden"],
        )
        command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
        command.build_lib = command.build_temp = scratch
        command.ensure_finalized()
        command.run()
        return Path(command.get_ext_fullpath(extension.name))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
