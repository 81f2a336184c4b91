"""How a file was turned into examples in training. It is saved as `Preparation.columns`, and followed by `run`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from nndsl.data.columns import Column
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.preparation import Preparation


@dataclass(frozen=True)
class Recipe:
    """`columns` feed the input and `predicted` are the targets. `window` is the length that a series was cut to."""

    columns: Sequence[Column] = ()
    predicted: Sequence[str] = ()
    window: int | None = None

    @classmethod
    def of(cls, preparation: Preparation) -> Recipe:
        saved = preparation.columns
        if saved is None:
            return cls()
        return cls([Column(**column) for column in saved["columns"]], saved["predicted"], saved["window"])

    @property
    def inputs(self) -> list[str]:
        return [title for column in self.columns for title in column.inputs]

    def titles(self, graph: Graph, layer: Layer) -> Sequence[str]:
        """The columns that a layer's units stand for, if any."""
        if layer.is_input:
            return self.inputs
        if not (target := layer.target):
            return self.predicted if layer.is_output else []
        titles = self.inputs if graph.layers[target.layer].is_input else []
        steps = f", {target.ahead}" * (target.ahead > 1)
        return [f"next({title}{steps})" for title in titles] if target.ahead else titles

    def record(self, preparation: Preparation) -> None:
        preparation.columns = asdict(self)
