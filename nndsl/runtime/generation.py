"""Continues a sequence by feeding the network's forecasts back to it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from nndsl.errors import ZooError, counted, error_context
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.validation import check_causal
from nndsl.lower import generation
from nndsl.lower.randomness import at_step
from nndsl.memory import check_memory
from nndsl.runtime.context import Context, given_by_input, is_texts, streamed_data
from nndsl.runtime.engine import CompiledProgram, Engine, lowered, whole_number
from nndsl.runtime.inputs.batch import LARGEST_COUNT, Batch, check_steps, open_sizes, padded
from nndsl.runtime.inputs.preparation import END, START, Preparation, Scaling
from nndsl.tensor.program import Array, Extents

HOTTEST = 1e30  # any hotter draws the same, and could overflow float32
WORK_IN_A_CALL = 2**28  # multiply-adds, which bound the wait for Ctrl-C
LEAST_WORK_IN_A_STEP = 2**12  # what a step's fixed overhead counts as
STEPS_BETWEEN_CHECKS = 16  # for `until`: more would run far past the end, and fewer pay for too many calls


@dataclass(frozen=True)
class Decoding:
    """The options of `generate` that say how classes are drawn, and where a row ends."""

    temperature: float
    top_k: int | None
    top_p: float | None
    until: int | str | None
    seed: int | None

    def cuts(self) -> dict[str, float]:
        """Those of `top_k` and `top_p` that are set, as the program's scalars."""
        cuts: dict[str, float] = {}
        if self.top_k is not None:
            cuts[generation.TOP_K] = min(whole_number(self.top_k, "top_k", 1), LARGEST_COUNT)
        if self.top_p is not None:
            if not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
                raise ZooError(f"`top_p` must be a number above 0 and at most 1, not {self.top_p!r}")
            cuts[generation.TOP_P] = self.top_p
        return cuts


def generate(
    engine: Engine,
    preparation: Preparation,
    prime: object,
    steps: int,
    given: object,
    lengths: object,
    decoding: Decoding,
) -> Any:
    """Autoregressive decoding. The feedback is part of the program, so one native call runs many steps."""
    graph = engine.graph
    steps = whole_number(steps, "steps", 0)
    arrays, lengths = given_by_input(graph, preparation, given, lengths)
    known = {name: array for name, array in arrays.items() if name not in graph.context}
    predictors = generation.predictors_of(graph, known)
    layers = [layer for layer, _ in predictors]
    if not (isinstance(temperature := decoding.temperature, Real) and 0 <= temperature < math.inf):
        raise ZooError(f"`temperature` must be a number, at least 0, not {temperature!r}")
    if (cuts := decoding.cuts()) and not any(generation.is_drawn(*pair) for pair in predictors):
        raise ZooError("`top_k` and `top_p` choose among classes, and this network forecasts numbers")
    end = None if decoding.until is None else _end(layers, preparation, decoding.until)
    if isinstance(prime, str):
        name = layers[0].name
        is_pair = name in preparation.texts
        first = preparation.tokens_of(START * is_pair + prime, name)[None]
        decoding = replace(decoding, until=END) if is_pair and end is None else decoding
        made = generate(engine, preparation, first, steps, arrays, lengths, decoding)
        texts = [preparation.text_of(row[row != end[1]] if end else row, name) for row in made]
        texts = [text.partition(END)[0].replace(START, "") for text in texts] if is_pair else texts
        return (
            texts
            if len(texts) != 1 or (isinstance(given, Mapping) and any(map(is_texts, given.values())))
            else texts[0]
        )
    check_causal(graph)
    context = Context.of(engine, preparation, {name: arrays[name] for name in arrays if name not in known}, lengths)
    data = streamed_data(graph, prime, "`generate` takes a prime")
    if context.batch:  # one prime may serve all rows
        rows = context.batch.extents.batch
        data = {name: x.repeat(rows, 0) if x.shape[:1] == (1,) else x for name, x in data.items()}
    primed = engine.prepare(data, {}, None, preparation.scaling, 0)[1]
    layout = engine.sized(open_sizes(graph, data) | context.shapes)
    length, rows = primed.extents
    if length < (ahead := max(output.target.ahead for _, output in predictors if output.target)):
        raise ZooError(f"this network looks {ahead} steps ahead, so its prime needs at least that many, not {length}")
    check_steps(length + steps)
    bytes_per_step = sum(array.nbytes for array in primed.arrays.values()) // length
    copies = 5 if layers[0].cell.encoding == "tokens" else 3  # in, out and delivered; tokens as int64
    check_memory(copies * (length + steps) * bytes_per_step, f"{steps:,} steps")
    whole = Batch(Extents(length + steps, rows), {name: padded(x, length + steps) for name, x in primed.arrays.items()})
    for name, array in _coming(engine, preparation, data, known, Extents(steps, rows), length).items():
        whole.arrays[name][:, length:] = array
    programs = lowered(generation.generation, layout, context.mode, frozenset(known), frozenset(cuts))
    compiled = engine.loaded(programs.step, streaming=True)
    if decoding.seed is None:
        seeds = engine.fresh_seeds(programs.step, programs.context)
    else:
        seeds = engine.seeds("generate", whole_number(decoding.seed, "seed", 0))
    settings = {generation.PRIME_LENGTH: length, generation.TEMPERATURE: min(decoding.temperature, HOTTEST), **cuts}
    constants = settings | context.inputs(engine, programs, seeds, rows)
    at_once = min(_steps_at_once(graph, rows), STEPS_BETWEEN_CHECKS if end else length + steps)
    parts = []
    ended = np.zeros(rows, bool)
    for clock, part in _pieces(compiled, whole, at_once, seeds, constants):
        parts.append({name: array[:, max(0, length - clock) :] for name, array in part.items()})
        if end and (ended := ended | (parts[-1][end[0]] == end[1]).any(1)).all():
            break
    made = {layer.name: np.concatenate([part[layer.name] for part in parts], 1) for layer in layers}
    found = _finished(layers, made, preparation.scaling, steps, end)
    return found if len(found) > 1 else found[layers[0].name]


def _coming(
    engine: Engine,
    preparation: Preparation,
    prime: Mapping[str, Array],
    known: Mapping[str, Array],
    extents: Extents,
    clock: int,
) -> dict[str, Array]:
    """The `known` values of the steps after a prime of `clock` steps, checked and scaled as in a call."""
    for name, array in known.items():
        if array.shape != (wanted := (extents.batch, extents.steps, *prime[name].shape[2:])):
            hint = f"the prime holds the past of `{name}`, and `given` its next {counted(extents.steps, 'step')}"
            raise ZooError(f"`given` for `{name}` must have the shape {wanted}, not {array.shape}", hint=hint)
    if not (known and extents.steps):
        return {}
    with error_context("in `given`"):
        return engine.prepare(known, {}, None, preparation.scaling, clock)[1].arrays


def _end(layers: Sequence[Layer], preparation: Preparation, until: int | str) -> tuple[str, int]:
    """The input that `until` watches, and the number of its token."""
    watched = [layer for layer in layers if layer.cell.encoding == "tokens"]
    if len(watched) != 1:
        raise ZooError(f"`until` watches one generated `tokens` input, and this network has {len(watched) or 'none'}")
    count = watched[0].sizes[0]
    if isinstance(until, str) and (vocabulary := preparation.vocabulary_of(watched[0].name)):
        if len(until) != 1 or until not in vocabulary:
            raise ZooError(f"`until` must be one character of the training text, not {until!r}")
        until = vocabulary.index(until)
    if not (isinstance(until, int | np.integer) and 0 <= until < count):
        raise ZooError(f"`until` must be a token, which is a whole number from 0 to {count - 1}, not {until!r}")
    return watched[0].name, int(until)


def _pieces(
    compiled: CompiledProgram, whole: Batch, at_once: int, seeds: Mapping[str, float], constants: Mapping[str, Any]
) -> Iterator[tuple[int, dict[str, Array]]]:
    """Streams the batch, `at_once` steps in a call. Gives the first step of each piece, and its results."""
    steps, rows = whole.extents
    state = compiled.executable.new_state()
    if rows:
        compiled.executable.reserve(state, Extents(at_once, rows), steps)
    for clock in range(0, steps, at_once):
        arrays = {name: np.ascontiguousarray(array[:, clock : clock + at_once]) for name, array in whole.arrays.items()}
        piece = Batch(Extents(min(at_once, steps - clock), rows), arrays)
        results = compiled.run(piece, {**at_step(seeds, clock), **constants}, state, clock)
        yield clock, dict(zip(compiled.program.outputs, results, strict=True))


def _finished(
    layers: Sequence[Layer],
    made: dict[str, Array],
    scaling: Mapping[str, Scaling],
    steps: int,
    end: tuple[str, int] | None,
) -> dict[str, Array]:
    """All `steps` as the caller gets them. After its `end`, a row repeats that token, and its other inputs are 0."""
    if end is None:
        return {layer.name: _delivered(layer, made[layer.name], scaling.get(layer.name)) for layer in layers}
    name, token = end
    made = {key: padded(array, steps) for key, array in made.items()}
    is_past = np.zeros(made[name].shape, bool)
    is_past[:, 1:] = np.logical_or.accumulate(made[name] == token, 1)[:, :-1]
    made[name][is_past] = token
    found = _finished(layers, made, scaling, steps, None)
    for other in found.keys() - {name}:
        found[other][is_past] = 0
    return found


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
