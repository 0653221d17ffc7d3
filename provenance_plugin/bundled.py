"""Finds `agents/` and `schemas/`, which a wheel carries inside the package."""

from pathlib import Path


def bundle_root() -> Path:
    """The folder that holds `agents/` and `schemas/`."""
    package = Path(__file__).resolve().parent
    return package / "_bundled" if (package / "_bundled").is_dir() else package.parent
