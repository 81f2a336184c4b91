"""`hebb`: each pattern adds the products of its units, as -1 and +1, divided by the number of units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Connection, Layer, Stage
from nndsl.graph.responses import levels
from nndsl.graph.styles.dense import Full, Random
from nndsl.lower.rules.descent import inner_backfed_hint, misfit, no_weight
from nndsl.lower.storage import Storage
from nndsl.memory import check_memory
from nndsl.runtime.batches import first_place
from nndsl.runtime.rules.lesson import Course
from nndsl.tensor.program import Array

BYTES_FOR_A_UNIT = 32


@dataclass(frozen=True)
class Hebb:
    arrow: Connection
    epochs: int = 1

    def run(self, course: Course) -> Iterator[float]:
        """Gives the share of the patterns' units that this arrow would turn over."""
        c, weights = self.arrow, course.engine.weights
        source, target = course.storage.graph.layers[c.source], course.storage.graph.layers[c.target]
        before, after, key = _spins(source, course), _spins(target, course), c.weight or ""
        scale, total = math.sqrt(before.shape[1] * after.shape[1]) * _half(source) * _half(target), weights[key]
        # The sums are whole numbers, so no order of adding them changes a bit.
        if pairs := weights.storage.pairs.get(key):
            added, total = total.astype(np.float64), total.copy()
            added.data = sum(y[pairs.rows] * x[pairs.columns] for x, y in zip(before, after, strict=True)) / scale
            total.data = total.data + added.data
        else:
            added = after.T @ before / scale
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


def lessons(storage: Storage, stage: Stage, seed: int) -> list[Hebb]:
    graph = storage.graph
    if not (arrows := [c for c in graph.connections if c.symmetric and stage.reaches(c)]):
        raise misfit(stage, "it stores patterns in a symmetric arrow, and finds none", "write `s <-> s`")
    for c in arrows:
        for layer in (graph.layers[c.source], graph.layers[c.target]):
            if not layer.is_input:
                reason = f"it needs a pattern at both ends of `{c.key}`, and `{layer.name}` takes no data"
                raise misfit(stage, reason, inner_backfed_hint([layer]) or "hidden units learn by `cd`")
            if not levels(layer.cell):
                raise misfit(stage, f"the units of `{layer.name}` have no two levels", "write `backfed(sign)`")
        if not isinstance(c.style, Full | Random) or c.transposed:
            raise misfit(stage, f"`{c.key}` is not a plain `full` or `random` arrow")
    if not (arrows := [c for c in arrows if c.weight and not graph.weights[c.weight].fixed]):
        raise no_weight(stage)
    for name, other in (ends for c in arrows for ends in ((c.source, c.target), (c.target, c.source))):
        if graph.layers[name].bias is False and _middle(graph.layers[other]):
            reason = f"the two levels of `{other}` do not lie evenly about 0, so `{name}` needs a bias to recall them"
            raise misfit(stage, reason, "leave `bias=false` out, or write `backfed(sign)`")
    return [Hebb(c) for c in arrows]


def _spins(layer: Layer, course: Course) -> Array:
    feed = course.data.first
    check_memory(BYTES_FOR_A_UNIT * len(feed) * math.prod(layer.sizes), f"storing the patterns of `{layer.name}`")
    data = feed.whole().arrays[layer.name].reshape(len(feed), -1)
    spins = (data.astype(np.float64) - _middle(layer)) / _half(layer)
    if place := first_place(np.abs(spins) != 1):
        ends = " and ".join(f"{level:g}" for level in levels(layer.cell) or ())
        message = f"`hebb` stores patterns of {ends} here, but unit {place[1]} in row {place[0]}"
        raise ZooError(f"{message} of `{layer.name}` is neither", hint="round all the data to those two levels")
    return spins


def _middle(layer: Layer) -> float:
    return sum(levels(layer.cell) or ()) / 2


def _half(layer: Layer) -> float:
    return max(levels(layer.cell) or ()) - _middle(layer)
