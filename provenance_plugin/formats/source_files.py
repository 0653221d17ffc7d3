"""How an answer names a file of the app: from its top package on, as it is on any machine."""

from pathlib import PurePath
from types import FrameType


def file_of(frame: FrameType) -> str:
    path = PurePath(frame.f_code.co_filename)
    depth = str(frame.f_globals.get("__name__")).count(".") + 1 + (path.stem == "__init__")
    return "/".join(path.parts[-depth:])
