"""Multi-head attention over time."""

from dataclasses import dataclass
from typing import Self

from nndsl.errors import Span, ZooError
from nndsl.graph.scope import Scope
from nndsl.graph.styles.base import Arguments, Shape, Style, show, units


@dataclass(frozen=True)
class Attention(Style):
    heads: int
    causal: bool
    window: int | None
    query: str | None = None

    name = "attention"
    parameters = ("heads", "causal", "window", "query")
    required = ("heads", "causal")
    weighted = True
    over_time = True

    @classmethod
    def read(cls, arguments: Arguments, scope: Scope, span: Span) -> Self:
        window = scope.whole(arguments["window"]) if "window" in arguments else None
        return cls(scope.whole(arguments["heads"]), scope.flag(arguments["causal"]), window)

    def target_shape(self, source: Shape, declared: Shape | None) -> Shape | None:
        target = declared or source
        if len(source) > 1 or len(target) > 1:
            raise ZooError(f"`attention` joins flat layers, not {show(source)} and {show(target)}")
        if units(target) % self.heads:
            raise ZooError(f"{units(target)} units do not divide into {self.heads} heads")
        return target

    def __str__(self) -> str:
        return f"attention({self.heads}{', causal' if self.causal else ''})"
