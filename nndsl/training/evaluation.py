"""Measures a model without changing it: `model.loss`, `model.gradients`, and the scores of held-out examples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.graph.ir import Layer
from nndsl.lower import programs
from nndsl.lower.forward import Forward
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.engine import Engine
from nndsl.runtime.inputs.batch import Batch
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.state import ModelState
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.training.loader import DataLoader, Shard, by_layers, shard_of
from nndsl.training.rules import backprop
from nndsl.training.rules.common import trainable
from nndsl.training.targets import chosen_classes
from nndsl.training.trainer import trimmed
from nndsl.training.weighting import reweighted, takes_classes, weights_of

VALUES_AT_A_TIME = 2**20  # of all layers together: bounds the memory of a call
WEIGHTLESS = 1e-30  # for a chunk whose targets all have the weight 0, so that the total is never 0


def loss(model: ModelState, x: object, y: object, lengths: object) -> float:
    return float(_run_on_all(model, programs.evaluation, x, y, lengths, training=False)[1][programs.LOSS])


def gradients(model: ModelState, x: object, y: object, lengths: object) -> tuple[float, dict[str, Any]]:
    layout, found = _run_on_all(model, backprop.differentiation, x, y, lengths, training=True)

    def read(variable: str) -> Array:
        type_ = layout.variables[variable]
        dtype = model.engine.backend.dtype
        return found[variable] if variable in found else np.zeros((type_.positions, type_.channels), dtype)

    keys = dict.fromkeys(weight.key for weight, _ in trainable(layout.directed))
    return float(found[programs.LOSS]), {key: model.weights.assembled(key, read) for key in keys}


def _run_on_all(
    model: ModelState, lower: Callable[..., Program], x: object, y: object, lengths: object, training: bool
) -> tuple[WeightLayout, dict[str, Array]]:
    backprop.check_has_loss(model.spec.graph)
    with model.tentatively():
        shard = shard_of(model, *by_layers(model, x, y, lengths, supervised=True), is_training=False)
    engine = model.engine
    layout = shard.layout
    compiled = engine.compiled(lower, layout, replace(shard.mode, training=training, no_targets=False))
    batch = shard.with_settled(engine, [output.name for output in layout.graph.outputs], seed=0).whole()
    return layout, dict(zip(compiled.program.outputs, compiled.run(batch, engine.seeds("gradients")), strict=True))


@dataclass(frozen=True)
class Evaluator:
    """Scores held-out `data`, by the first output and by the targets from `first_step` on that have weight.

    If the data is only windows of a series, `score` gives the score on the whole series instead.
    """

    engine: Engine
    data: DataLoader
    scaling: Mapping[str, Scaling]
    first_step: int = 0
    score: Callable[[], float | None] | None = None

    @cached_property
    def score_name(self) -> str:
        return "accuracy" if takes_classes(self.data.first.layout.graph.outputs[0], self.data.first) else "RMSE"

    def evaluate(
        self, loss_of: Callable[[Forward], Tensor], safe_point: Callable[[], None]
    ) -> tuple[float, float | None]:
        """The loss in inference mode, and the score."""
        loss = 0.0
        total = 0.0
        score = 0.0
        count = 0
        for shard in self.data.shards():
            graph = shard.layout.graph
            output = graph.outputs[0]
            shard = self._masked(shard).with_settled(self.engine, [x.name for x in graph.outputs], seed=0)
            mode = replace(shard.mode, training=False, no_targets=False, weightings=shard.weightings)
            compiled = self.engine.compiled(programs.assessment, shard.layout, mode, loss_of, full_precision=True)
            units = sum(math.prod(layer.sizes) for layer in graph.layers.values())
            for _, chunk in shard.chunks(max(1, VALUES_AT_A_TIME // (units * shard.batch.extents.steps))):
                chunk = trimmed(chunk, compiled.program) if shard.is_worth_trimming else chunk
                mean, values, targets = compiled.run(chunk, self.engine.seeds("gradients"))
                mask = self._scored_mask(output, chunk)
                weights = weights_of(output, chunk) * mask
                errors = self._errors(output, values, targets)[weights > 0]
                size = float(weights.sum()) or WEIGHTLESS
                loss += float(mean) * size
                total += size
                score += float(errors.sum(dtype=float))
                count += errors.size
                safe_point()
        if self.score or not count:
            return loss / total, self.score() if self.score else None
        return loss / total, score / count if self.score_name == "accuracy" else math.sqrt(score / count)

    @np.errstate(over="ignore", invalid="ignore")
    def _errors(self, output: Layer, values: Array, targets: Array) -> Array:
        """For each target: whether its class was found, or else the squared error in the data's units."""
        if self.score_name == "accuracy":
            return np.asarray(chosen_classes(output, values) == chosen_classes(output, targets))
        scaling = self.scaling.get(output.name)
        return np.asarray(np.square((values - targets) * (scaling.spread if scaling else 1.0)))

    def _scored_mask(self, output: Layer, batch: Batch) -> Array:
        """Which rows, or which steps of them, have a target that counts."""
        steps, rows = batch.extents
        if not output.per_step:
            return np.ones(rows, bool)
        aimed_at = np.arange(steps) + output.ahead
        lengths = np.full((rows, 1), steps) if (valid := batch.valid(output)) is None else valid.sum(1, keepdims=True)
        return np.asarray((aimed_at >= self.first_step) & (aimed_at < lengths))

    def _masked(self, shard: Shard) -> Shard:
        """Gives the targets before `first_step` the weight 0 in the loss."""
        for output in shard.layout.graph.outputs if self.first_step else ():
            mask = self._scored_mask(output, shard.batch).astype(self.engine.backend.dtype)
            shard = reweighted(shard, output, mask)
        return shard
