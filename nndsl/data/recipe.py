"""How a file was turned into examples in training. It is saved as `Preparation.columns`, and followed by `run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from nndsl.data.columns import Column
from nndsl.data.roles import original, supervised
from nndsl.data.sharing import shared
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.batches import LARGEST_COUNT
from nndsl.runtime.pixels import Depth
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.structure import require, structured

OPTIONAL = ("tokens", "trend", "layer")
"""The fields of a column that a file holds only where they are set."""


@dataclass(frozen=True)
class Recipe:
    """`columns` feed the inputs and `predicted` are the targets. `window` is the length that a series was cut to.

    `by` is the column that tells which sequence a row belongs to. By layer, `ranges` holds the least and the greatest
    value in training, and `images` the shape that the rows had in their file, where the layer's is another.
    `depths` holds the scale of each input's pixels. It is None before training, when the image files decide it.
    """

    columns: Sequence[Column] = ()
    predicted: Sequence[str] = ()
    window: int | None = None
    by: str | None = None
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)
    depths: Mapping[str, Depth] | None = None

    @classmethod
    def of(cls, preparation: Preparation) -> Recipe:
        try:
            recipe = structured(cls, {"depths": {}} | (preparation.columns or {}))
            require(recipe.window is None or 1 <= recipe.window <= LARGEST_COUNT, "its window has no length")
            require(all(len(ends) == 2 for ends in recipe.ranges.values()), "a range does not have two ends")
            require(all(column.categories or not column.tokens for column in recipe.columns), "tokens have no names")
        except ValueError as error:
            raise ZooError(f"the model is damaged: its columns cannot be read: {error}") from None
        return recipe

    def feeding(self, layer: str) -> list[Column]:
        return [column for column in self.columns if column.layer in (None, layer)]

    def states(self, layer: str) -> Sequence[str] | None:
        """The name of each token, for an input that took them from a column."""
        return next((column.categories for column in self.feeding(layer) if column.tokens), None)

    def titles(self, graph: Graph, layer: Layer) -> Sequence[str]:
        """The columns that a layer's units stand for, if any."""
        if layer in supervised(graph):
            return self.predicted and shared(supervised(graph), self.predicted)[layer.name]
        if not graph.layers[source := original(graph, layer)].is_input:
            return []
        titles = [title for column in self.feeding(source) for title in column.inputs]
        steps = f", {layer.ahead}" * (layer.ahead > 1)
        return [f"next({title}{steps})" for title in titles] if layer.ahead else titles

    def record(self, preparation: Preparation) -> None:
        columns = [
            {key: value for key, value in asdict(column).items() if value or key not in OPTIONAL}
            for column in self.columns
        ]
        preparation.columns = asdict(replace(self, columns=())) | {"columns": columns}
