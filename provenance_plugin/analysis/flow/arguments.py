"""What a call is given."""

import ast
from dataclasses import dataclass, field, replace

from provenance_plugin.analysis.flow.values import NOTHING, Value, joined


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    spread: Value | None = None  # may land in any parameter
    is_awaited: bool = False
    is_consumed: bool = False  # as for `expressions.evaluate`
    first: ast.expr | None = None

    def after(self, first: Value) -> "Arguments":
        return replace(self, positional=[first, *self.positional], first=None)

    def every(self) -> Value:
        return joined([*self.positional, *self.keywords.values(), self.spread or NOTHING])

    def at(self, index: int, keyword: str = "") -> Value:
        if index < len(self.positional):
            return self.positional[index]
        return self.keywords.get(keyword, self.spread or NOTHING)
