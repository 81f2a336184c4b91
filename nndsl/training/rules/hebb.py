"""`hebb`: Hopfield's outer-product rule, on patterns as spins (-1 and +1), divided by the number of units."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.activations import saturation_levels
from nndsl.graph.ir import Connection, Layer, TrainLine
from nndsl.graph.styles import Full, Random
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import first_index
from nndsl.tensor.program import Array
from nndsl.training.rules.common import inner_backfed_hint, misfit, no_weight
from nndsl.training.trainer import Trainer, TrainingContext

BYTES_FOR_A_UNIT = 32  # four float64 copies of the patterns


@dataclass(frozen=True)
class HebbTrainer(Trainer):
    arrow: Connection

    def run(self, context: TrainingContext) -> Iterator[float]:
        """The loss is the share of the patterns' units that this arrow would flip."""
        c = self.arrow
        weights = context.engine.weights
        source = context.layout.graph.layers[c.source]
        target = context.layout.graph.layers[c.target]
        before = _spins(source, context)
        after = before if source is target else _spins(target, context)
        key = c.weight or ""
        scale = math.sqrt(before.shape[1] * after.shape[1]) * _half(source) * _half(target)
        total = weights[key]
        # The sums are whole numbers, so no order of adding them changes a bit.
        within = context.layout.graph.weights[key].within
        if pairs := weights.layout.patterns.get(key):
            added = total.astype(np.float64)
            total = total.copy()
            products = (y[pairs.rows] * x[pairs.columns] for x, y in zip(before, after, strict=True))
            added.data = _bounded_change(total.data, products, scale, within) if within else sum(products) / scale
            total.data = total.data + added.data
        else:
            products = (np.outer(y, x) for x, y in zip(before, after, strict=True))
            added = _bounded_change(total, products, scale, within) if within else after.T @ before / scale
            if source is target:
                np.fill_diagonal(added, 0)
            total = total + added
        changes = {key: total}
        # Units of 0 and 1 behave as those of -1 and +1 do, given a bias that stands for their middle.
        for layer, other, matrix in ((target, source, added), (source, target, added.T)):
            if (bias := layer.weight_key("bias")) in weights:
                changes[bias] = weights[bias] - matrix.sum(1) * _middle(other)
        weights.update(changes)
        yield float(np.mean((total @ before.T).T * after < 0))


def trainers(layout: WeightLayout, line: TrainLine, seed: int) -> list[HebbTrainer]:
    graph = layout.graph
    if not (arrows := [c for c in graph.connections if c.symmetric and line.reaches(c)]):
        raise misfit(line, "it stores patterns in a symmetric arrow, and finds none", "write `s <-> s`")
    for c in arrows:
        for layer in (graph.layers[c.source], graph.layers[c.target]):
            if not layer.is_input:
                reason = f"it needs a pattern at both ends of `{c.key}`, and `{layer.name}` takes no data"
                raise misfit(line, reason, inner_backfed_hint([layer]) or "hidden units learn by `cd`")
            if not saturation_levels(layer.cell):
                raise misfit(line, f"the units of `{layer.name}` have no two levels", "write `backfed(sign)`")
        if not isinstance(c.style, Full | Random) or c.transposed:
            raise misfit(line, f"`{c.key}` is not a plain `full` or `random` arrow")
    if not (arrows := [c for c in arrows if c.weight and not graph.weights[c.weight].fixed]):
        raise no_weight(line)
    for name, other in (ends for c in arrows for ends in ((c.source, c.target), (c.target, c.source))):
        if graph.layers[name].bias is False and _middle(graph.layers[other]):
            reason = f"the two levels of `{other}` do not lie evenly about 0, so `{name}` needs a bias to recall them"
            raise misfit(line, reason, "leave `bias=false` out, or write `backfed(sign)`")
    return [HebbTrainer(c) for c in arrows]


def _bounded_change(start: Array, products: Iterable[Array], scale: float, within: tuple[float, float]) -> Array:
    """Clips after each pattern, so that new memories push out old ones, and two calls of `fit` store what one does."""
    total = start.astype(np.float64)
    for product in products:
        total = (total + product / scale).clip(*within)
    return np.asarray(total - start)


def _spins(layer: Layer, context: TrainingContext) -> Array:
    shard = context.data.first
    check_memory(BYTES_FOR_A_UNIT * len(shard) * math.prod(layer.sizes), f"storing the patterns of `{layer.name}`")
    data = shard.whole().arrays[layer.name].reshape(len(shard), -1)
    spins = (data.astype(np.float64) - _middle(layer)) / _half(layer)
    if place := first_index(np.abs(spins) != 1):
        ends = " and ".join(f"{level:g}" for level in saturation_levels(layer.cell) or ())
        message = f"`hebb` stores patterns of {ends} here, but unit {place[1]} in row {place[0]}"
        raise ZooError(f"{message} of `{layer.name}` is neither", hint="round all the data to those two levels")
    return spins


def _middle(layer: Layer) -> float:
    return sum(saturation_levels(layer.cell) or ()) / 2


def _half(layer: Layer) -> float:
    """Half the distance between the two levels of a layer's units."""
    return max(saturation_levels(layer.cell) or ()) - _middle(layer)
