"""How well a model's outputs match their targets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.data.examples import Examples, leading_axes, within_lengths
from nndsl.data.layout import takes_tokens
from nndsl.data.recipe import Recipe
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Layer
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array

MOST_COLUMNS_SCORED_APART = 8


@dataclass(frozen=True)
class Accuracy:
    right: int
    count: int

    def __str__(self) -> str:
        share = self.right / self.count
        return f"{self.right:,} of {self.count:,} right ({share:.2%}, error {1 - share:.2%})"


@dataclass(frozen=True)
class Deviation:
    rmse: float
    count: int

    def __str__(self) -> str:
        return f"RMSE {self.rmse:.5g} over {counted(self.count, 'value')}"


@dataclass(frozen=True)
class Surprise:
    nats: float
    count: int
    unit: str

    def __str__(self) -> str:
        return f"{self.nats:.4f} nats a {self.unit} over {counted(self.count, self.unit)}"


Score = Accuracy | Deviation | Surprise


def scores(model: Model, examples: Examples, results: Mapping[str, Array], warm_up: int = 0) -> dict[str, Score]:
    """For each output that has a target to compare with. The first `warm_up` steps of a series do not count.

    A table's columns have units of their own, so a few of them are scored one by one.
    """
    found: dict[str, Score | None] = {}
    for output in model.spec.graph.outputs:
        source = output.target.layer if output.target else output.name
        targets = (examples.x if output.target else examples.y).get(source)
        if targets is not None and output.name in results:
            values, targets = _aligned(output, results[output.name], targets, examples, warm_up)
            is_tokens = takes_tokens(model.spec.graph.layers[source])
            unit = ("character" if model.preparation.vocabulary else "token") if is_tokens else None
            score = _score(output, values, targets, unit)
            titles = Recipe.of(model.preparation).titles(model.spec.graph, output)
            if isinstance(score, Deviation) and 1 < len(titles) <= MOST_COLUMNS_SCORED_APART:
                columns = (array.reshape(len(array), -1).T for array in (values, targets))
                found |= zip(titles, map(_deviation, *columns), strict=False)
            else:
                found[output.name] = score
    return {name: score for name, score in found.items() if score}


def chosen_classes(values: Array, axis: int) -> Array:
    """One unit says how likely the second of two classes is. An output that is not a number chooses -2."""
    chosen = values.squeeze(axis) > 0.5 if values.shape[axis] == 1 else values.argmax(axis)
    return np.where(np.isnan(values).any(axis), -2, chosen)


def _aligned(output: Layer, values: Array, targets: Array, examples: Examples, warm_up: int) -> tuple[Array, Array]:
    """Each prediction beside its target, with rows and steps merged into one axis."""
    ahead = output.target.ahead if output.target else 0
    if examples.is_series:
        first = max(warm_up, ahead)
        return values[first - ahead : max(0, len(values) - ahead)], targets[first:]
    if leading_axes(output, False) == 1:
        return values, targets
    if targets.shape[1] != values.shape[1]:
        raise ZooError(f"the data has {values.shape[1]} steps, but the targets for `{output.name}` {targets.shape[1]}")
    lengths = np.full(len(values), values.shape[1]) if examples.lengths is None else examples.lengths
    valid = within_lengths(output, values, lengths)[:, ahead:]
    return values[:, : valid.shape[1]][valid], targets[:, ahead:][valid]


def _score(output: Layer, values: Array, targets: Array, unit: str | None) -> Score | None:
    final = output.cell.final_function
    if not targets.size:
        return None
    if unit and final == "softmax":
        chances = values[np.arange(len(values)), targets.astype(int)].astype(float)
        return Surprise(float(-np.log(np.maximum(chances, np.finfo(np.float32).tiny)).mean()), len(chances), unit)
    if targets.ndim < values.ndim and not (output.target and not unit):
        chosen = chosen_classes(values, 1)
    elif final == "softmax" and targets.shape == values.shape:
        chosen, targets = chosen_classes(values, 1), np.where(np.isnan(targets).any(1), np.nan, targets.argmax(1))
    else:
        return _deviation(values, targets)
    count = int((~np.isnan(targets)).sum())
    return Accuracy(int((chosen == targets).sum()), count) if count else None


def _deviation(values: Array, targets: Array) -> Deviation | None:
    errors = (values.reshape(targets.shape).astype(float) - targets)[~np.isnan(targets)]
    return Deviation(float(np.sqrt(np.mean(errors**2))), errors.size) if errors.size else None
