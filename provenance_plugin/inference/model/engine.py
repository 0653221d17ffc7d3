"""Infers where outputs came from, with the best method that the chain allows."""

from collections.abc import Mapping, Sequence

from provenance_plugin.errors import quoted
from provenance_plugin.inference.model import frontier, search
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.operators import Operator
from provenance_plugin.inference.model.replay import OperatorReplayer
from provenance_plugin.inference.model.result import (
    ImpossibleOutputError,
    Inference,
    TooMuchWorkError,
)
from provenance_plugin.inference.model.views import Output, TopicView
from provenance_plugin.inference.model.world import Scene


class Engine:
    """`views` holds each source. With `operators`, by PE, candidates are pruned by replay."""

    def __init__(
        self,
        chain: TimedChain,
        views: Mapping[str, TopicView],
        operators: Mapping[str, Operator] | None = None,
    ) -> None:
        self._chain, self._views = chain, views
        self._replayer = OperatorReplayer(chain, views, operators) if operators else None

    def infer(self, output: Output, others: Sequence[Output] = ()) -> Inference:
        """`others` is an unbroken run of the outputs around this one."""
        if self._replayer is None:
            inference = self.from_timing(output.tick)
        else:
            try:
                inference = self._replayer.infer(output, others)
            except TooMuchWorkError:
                if inference := self.from_timing(output.tick):
                    inference.warnings.append(
                        "There are too many candidates to replay, so this is from timing alone."
                    )
        if inference is None:
            raise ImpossibleOutputError(
                f"The chain cannot have made this output. {self._why_not(output.tick)}"
            )
        return inference

    def from_timing(self, stamp: int) -> Inference | None:
        if frontier.suits(self._chain):
            return frontier.infer(self._chain, self._views, stamp)
        return search.infer(Scene(self._chain, self._views, stamp), stamp)

    def _why_not(self, stamp: int) -> str:
        last = self._chain.last
        if not last.counted and not last.triggers_of(stamp):
            late = (stamp - (last.phase or 0)) % last.every
            return (
                f"It is stamped at tick {stamp}, which is {late} after a trigger of PE "
                f"{quoted(last.name)}, and that PE's delays are {quoted(list(last.delay.ticks))}. "
                "Check its 'every', 'phase' and 'delay', or calibrate the chain again."
            )
        return (
            f"No source record can reach a firing of PE {quoted(last.name)} that is stamped at "
            f"tick {stamp}. Check the windows, and that the source has the records of that time."
        )
