"""Continues a sequence by feeding the network's forecasts back to it."""

import math
from numbers import Real
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.lower import generation
from nndsl.lower.randomness import at_step
from nndsl.memory import check_memory
from nndsl.runtime.engine import Engine, whole_number
from nndsl.runtime.inputs.batch import Batch, check_steps, data_for_inputs
from nndsl.runtime.inputs.preparation import Preparation, Scaling
from nndsl.tensor.program import Array, Extents

HOTTEST = 1e30  # any hotter draws the same, and could overflow float32
WORK_IN_A_CALL = 2**28  # multiply-adds, which bound the wait for Ctrl-C
LEAST_WORK_IN_A_STEP = 2**12  # what a step's fixed overhead counts as


def generate(
    engine: Engine, preparation: Preparation, prime: object, steps: int, temperature: float, seed: int | None
) -> Any:
    """Autoregressive decoding. The feedback is part of the program, so one native call runs many steps."""
    graph = engine.graph
    steps = whole_number(steps, "steps", 0)
    predictors = generation.predictors_of(graph)
    if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
        raise ZooError(f"`temperature` must be a number, at least 0, not {temperature!r}")
    if isinstance(prime, str):
        tokens = generate(engine, preparation, preparation.tokens_of(prime)[None], steps, temperature, seed)
        return preparation.text_of(tokens[0])
    data = data_for_inputs(graph, prime, "`generate` takes a prime")
    layout, primed = engine.prepare(data, {}, None, preparation.scaling)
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
    compiled = engine.compiled(generation.generation, layout, streaming=True)
    scalars = engine.fresh_seeds(compiled) if seed is None else engine.seeds("generate", whole_number(seed, "seed", 0))
    settings = {generation.PRIME_LENGTH: length, generation.TEMPERATURE: min(temperature, HOTTEST)}
    state = compiled.executable.new_state()
    parts = []
    at_once = _steps_at_once(graph, rows)
    if rows:
        compiled.executable.reserve(state, Extents(min(at_once, length + steps), rows), length + steps)
    for clock in range(0, length + steps, at_once):
        arrays = {name: np.ascontiguousarray(array[:, clock : clock + at_once]) for name, array in padded.items()}
        piece = Batch(Extents(min(at_once, length + steps - clock), rows), arrays)
        parts.append(compiled.run(piece, at_step(scalars, clock) | settings, state, clock))
    results = parts[0] if len(parts) == 1 else [np.concatenate(pieces, 1) for pieces in zip(*parts, strict=True)]
    found = {}
    for (layer, _), result in zip(predictors, results, strict=True):
        found[layer.name] = _delivered(layer, result[:, length:], preparation.scaling.get(layer.name))
    return found if len(found) > 1 else found[graph.inputs[0].name]


def _steps_at_once(graph: Graph, rows: int) -> int:
    """Ctrl-C is seen only between calls."""
    work = max(1, rows) * (LEAST_WORK_IN_A_STEP + sum(weight.count or 0 for weight in graph.weights.values()))
    return max(1, WORK_IN_A_CALL // work)


def _delivered(layer: Layer, steps: Array, scaling: Scaling | None) -> Array:
    if layer.cell.encoding != "tokens":
        return scaling.undone(steps) if scaling else np.ascontiguousarray(steps)
    if (steps < 0).any():
        hint = "look for NaN in the weights and in the prime"
        raise ZooError(f"the forecast of `{layer.name}` is NaN, so no token can be drawn from it", hint=hint)
    return steps.astype(np.int64)
