"""Chain files on disk, and the functions that they name."""

import importlib
import sys
from pathlib import Path

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.text import decode
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.chain_file import parse_chain
from provenance_plugin.inference.model.operators import BUILT_IN, Operator

_MOST_MEGABYTES = 2


def read_file(path: Path, most_megabytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((most_megabytes << 20) + 1)
    except OSError as error:
        raise ProvenanceError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > most_megabytes << 20:
        raise ProvenanceError(f"{path} is over the limit of {most_megabytes} MB. Check the path.")
    return data


def load_chain(path: Path, *, draft: bool = False) -> TimedChain:
    return parse_chain(decode(read_file(path, _MOST_MEGABYTES), str(path)), str(path), draft=draft)


def load_operators(chain: TimedChain, path: Path) -> dict[str, Operator]:
    """By PE. A user's module is imported from the usual places, or from beside the chain file."""
    return {
        stage.name: BUILT_IN.get(stage.operator) or _imported(stage.operator, stage.name, path)
        for stage in chain.stages
        if stage.operator
    }


def _imported(name: str, pe: str, path: Path) -> Operator:
    module, _, function = name.partition(":")
    sys.path += {str(path.resolve().parent), str(Path.cwd())} - set(sys.path)
    try:
        operator: Operator = getattr(importlib.import_module(module), function)
        if not callable(operator):
            raise TypeError("it is not a function")
    except (Exception, SystemExit) as error:
        raise ProvenanceError(
            f"{path}, PE {quoted(pe)}: cannot load the 'operator' {name}: {quoted(error, 200)}. "
            "Put its module beside the chain file, or on PYTHONPATH."
        ) from error
    return operator
