"""Multi-head attention over time."""

from dataclasses import dataclass

from typing_extensions import Self

from nndsl.errors import Span, ZooError, counted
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
            raise ZooError(
                f"`attention` joins flat layers, not {show(source)} and {show(target)}",
                hint="put a flat layer between them",
            )
        if units(target) % self.heads:
            hint = "make the size a multiple of the number of heads"
            raise ZooError(f"{counted(units(target), 'unit')} cannot be divided into {self.heads} heads", hint=hint)
        return target

    @property
    def needs_whole_sequence(self) -> bool:
        return not self.causal

    def __str__(self) -> str:
        return f"attention({self.heads}{', causal' if self.causal else ''})"
