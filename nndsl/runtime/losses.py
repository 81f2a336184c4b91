"""`model.loss` and `model.gradients`: all the examples in one step, which changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nndsl.lower import programs
from nndsl.lower.rules import backprop
from nndsl.lower.rules.descent import trainable
from nndsl.lower.storage import Storage
from nndsl.runtime.intake import by_layers, feed_of
from nndsl.tensor.program import Array, Program

if TYPE_CHECKING:
    from nndsl.runtime.model import Model


def loss(model: Model, x: object, y: object, lengths: object) -> float:
    return float(_scored(model, programs.evaluation, x, y, lengths, training=False)[1][programs.LOSS])


def gradients(model: Model, x: object, y: object, lengths: object) -> tuple[float, dict[str, Any]]:
    storage, found = _scored(model, backprop.differentiation, x, y, lengths, training=True)

    def read(variable: str) -> Array:
        type_, dtype = storage.variables[variable], model.engine.backend.dtype
        return found[variable] if variable in found else np.zeros((type_.positions, type_.channels), dtype)

    keys = dict.fromkeys(weight.key for weight, _ in trainable(storage.directed))
    return float(found[programs.LOSS]), {key: model.weights.assembled(key, read) for key in keys}


def _scored(
    model: Model, lower: Callable[..., Program], x: object, y: object, lengths: object, training: bool
) -> tuple[Storage, dict[str, Array]]:
    backprop.check_has_loss(model.spec.graph)
    with model.tentatively():
        feed = feed_of(model, *by_layers(model, x, y, lengths, supervised=True), learns=False)
    engine, storage = model.engine, feed.storage
    compiled = engine.compiled(lower, storage, replace(feed.mode, training=training, untaught=False))
    batch = feed.with_settled(engine, [output.name for output in storage.graph.outputs], seed=0).whole()
    return storage, dict(zip(compiled.program.outputs, compiled.run(batch, engine.seeds("gradients")), strict=True))
