"""Finds where in its PE's code an operation happens, and so which reads can reach it.

A place is the chain of the app's frames, from the PE's own function inward. Each stack is worked
out once, and then followed through nested dicts, one for each frame.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from provenance_plugin.analysis.flow import Flow, Placement, Span
from provenance_plugin.capture import compiled
from provenance_plugin.faust_private import hooks

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_INSTRUCTION_SHIFT = 48  # past any address
_MOST_FRAMES = 20_000

_Known = dict[int, Any]  # by code and instruction: a Placement, or those of the next frame out


def install() -> None:
    Placer.place = compiled.hook("place", Placer.place, None)  # type: ignore[method-assign]


class Placer:
    __slots__ = ("_codes", "_is_trusted", "flow", "known")  # compiled/flow.c reads `known`

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.known: _Known = {}
        self._codes: list[CodeType] = []  # kept alive, so that their ids stay their own
        self._is_trusted = True

    def place(self) -> Placement:
        found: Any = self.known
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        while frame is not None and type(found) is dict:
            found, frame = found.get(_key(frame)), frame.f_back
        return found if type(found) is Placement else self._learn(sys._getframe(1))  # noqa: SLF001

    def distrust(self) -> None:
        """Something that the analysis took for granted does not hold."""
        self._is_trusted, self.known = False, {}

    def _learn(self, innermost: FrameType) -> Placement:
        frames, placement = self._work_out(list(outward(innermost)))
        if len(self._codes) < _MOST_FRAMES:
            self._codes += [frame.f_code for frame in frames]
            known = self.known
            for frame in frames[:-1]:
                if type(known := known.setdefault(_key(frame), {})) is not dict:
                    return placement
            known[_key(frames[-1])] = placement
        return placement

    def _work_out(self, frames: list[FrameType]) -> tuple[list[FrameType], Placement]:
        """Also gives the frames that decide it."""
        flow = self.flow
        path: list[Span] = []
        is_cut = is_enclosed = is_in_library = False
        for count, frame in enumerate(frames if self._is_trusted else (), 1):
            code = frame.f_code
            if code is hooks.YIELDED_CODE:
                return frames[:count], flow.yielded(is_in_sink=bool(path))
            if not self._is_own(frame):
                is_in_library = bool(path) and not is_enclosed
                continue
            if is_in_library:  # what it called back may have been called in any way
                path, is_cut, is_in_library = [], True, False
            # The analysis takes a comprehension as part of the function that it is in.
            if not is_enclosed:
                span = next(islice(code.co_positions(), frame.f_lasti // 2, None))
                path.insert(0, (code.co_filename, *span))
            is_enclosed = code.co_name in _COMPREHENSIONS
            if code is flow.code:
                if any(map(self._is_own, frames[count : count + 1])):
                    break
                return frames[: count + 1], flow.placement(path, is_cut=is_cut)
        return frames, flow.unknown

    def _is_own(self, frame: FrameType) -> bool:
        names = frame.f_globals
        return self.flow.own.module(str(names.get("__name__")), str(names.get("__file__") or ""))


def _key(frame: FrameType) -> int:
    return id(frame.f_code) ^ frame.f_lasti << _INSTRUCTION_SHIFT


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
