"""Continues a sequence by feeding the network's forecasts back to it, all in one call to the back end."""

import math
from numbers import Real
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Layer
from nndsl.lower import programs
from nndsl.lower.randomness import at_step
from nndsl.memory import check_memory
from nndsl.runtime.batches import Batch, check_steps, data_for_inputs
from nndsl.runtime.engine import Engine, whole_number
from nndsl.runtime.preparation import Preparation, Scaling
from nndsl.tensor.program import Array, Extents

HOTTEST = 1e30  # any hotter draws the same, and could overflow float32


def generate(
    engine: Engine, preparation: Preparation, prime: object, steps: int, temperature: float, seed: int | None
) -> Any:
    graph, steps = engine.graph, whole_number(steps, "steps", 0)
    predictors = programs.predictors_of(graph)
    if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
        raise ZooError(f"`temperature` must be a number, at least 0, not {temperature!r}")
    if isinstance(prime, str):
        tokens = generate(engine, preparation, preparation.tokens_of(prime)[None], steps, temperature, seed)
        return preparation.text_of(tokens[0])
    data = data_for_inputs(graph, prime, "`generate` takes a prime")
    storage, primed = engine.prepare(data, {}, None, preparation.scaling)
    length, rows = primed.extents
    if length < (ahead := max(output.target.ahead for _, output in predictors if output.target)):
        raise ZooError(f"this network looks {ahead} steps ahead, so its prime needs at least that many, not {length}")
    check_steps(length + steps)
    bytes_per_step = sum(array.nbytes for array in primed.arrays.values()) // length
    copies = 5 if graph.inputs[0].cell.encoding == "tokens" else 3  # in, out and delivered; tokens as int64
    check_memory(copies * (length + steps) * bytes_per_step, f"{steps:,} steps")
    padded = {
        name: np.pad(array, [(0, 0), (0, steps)] + [(0, 0)] * (array.ndim - 2)) for name, array in primed.arrays.items()
    }
    compiled = engine.compiled(programs.generation, storage, streaming=True)
    scalars = engine.fresh_seeds(compiled) if seed is None else engine.seeds("generate", whole_number(seed, "seed", 0))
    scalars = at_step(scalars, 0) | {programs.PRIME_LENGTH: length, programs.TEMPERATURE: min(temperature, HOTTEST)}
    results = compiled.run(Batch(Extents(length + steps, rows), padded), scalars, compiled.executable.new_state())
    found = {}
    for (layer, _), result in zip(predictors, results, strict=True):
        found[layer.name] = _delivered(layer, result[:, length:], preparation.scaling.get(layer.name))
    return found if len(found) > 1 else found[graph.inputs[0].name]


def _delivered(layer: Layer, steps: Array, scaling: Scaling | None) -> Array:
    if layer.cell.encoding != "tokens":
        return scaling.undone(steps) if scaling else np.ascontiguousarray(steps)
    if (steps < 0).any():
        hint = "look for NaN in the weights and in the prime"
        raise ZooError(f"the forecast of `{layer.name}` is NaN, so no token can be drawn from it", hint=hint)
    return steps.astype(np.int64)
