"""Continues a sequence by feeding the network's forecasts back to it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nndsl.errors import ZooError, counted, error_context
from nndsl.graph.ir import Layer
from nndsl.graph.validation import check_causal
from nndsl.lower import generation
from nndsl.memory import check_memory
from nndsl.runtime.context import Context, given_by_input, is_texts, streamed_data
from nndsl.runtime.engine import Engine, whole_number
from nndsl.runtime.fast_path import FEW_VALUES
from nndsl.runtime.feedback import ClosedLoop, OpenLoop
from nndsl.runtime.inputs.batch import LARGEST_COUNT, Batch, check_longest, check_steps, open_sizes, padded
from nndsl.runtime.inputs.preparation import END, START, Preparation, Scaling
from nndsl.tensor.program import Array, Extents

HOTTEST = 1e30  # any hotter draws the same, and could overflow float32
WORK_IN_A_CALL = 2**28  # multiply-adds, which bound the wait for Ctrl-C
LEAST_WORK_IN_A_STEP = 2**12  # what a step's fixed overhead counts as
STEPS_BETWEEN_CHECKS = 16  # for `until`: more would run far past the end, and fewer pay for too many calls
WEIGHTS_WORTH_AN_OPEN_LOOP = 2**23
"""Reading so many weights takes about ten times as long as the calls from Python that an open loop makes at each step.
Fewer do where the prime is longer than what follows it."""

Until = int | str | Sequence[int | str] | None


@dataclass(frozen=True)
class Decoding:
    """The options of `generate` that say how classes are drawn, and where a row ends."""

    temperature: float
    top_k: int | None
    top_p: float | None
    until: Until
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


class End(NamedTuple):
    """The input that `until` watches, and the tokens at which a row ends."""

    name: str
    tokens: list[int]


def generate(
    engine: Engine,
    preparation: Preparation,
    prime: object,
    steps: int,
    given: object,
    lengths: object,
    decoding: Decoding,
) -> Any:
    """All the `steps` at once. After its end, a row repeats that token, and its other inputs are 0."""
    if isinstance(prime, str):
        return _generate_text(engine, preparation, prime, steps, given, lengths, decoding)
    parts = list(pieces(engine, preparation, prime, steps, given, lengths, decoding))
    end = _end([engine.graph.layers[name] for name in parts[0]], preparation, decoding.until)
    found = {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]}
    if end:
        made = found[end.name].shape[1]
        found = {name: padded(array, steps) for name, array in found.items()}
        found[end.name][:, made:] = found[end.name][:, made - 1 : made]
    return found if len(found) > 1 else found.popitem()[1]


def _generate_text(
    engine: Engine, preparation: Preparation, prime: str, steps: int, given: object, lengths: object, decoding: Decoding
) -> str | list[str]:
    """For a model that was trained on characters."""
    arrays, lengths = given_by_input(engine.graph, preparation, given, lengths)
    layers = [layer for layer, _ in generation.predictors_of(engine.graph, arrays)]
    end = _end(layers, preparation, decoding.until)
    name = layers[0].name
    is_pair = name in preparation.texts
    first = preparation.tokens_of(START * is_pair + prime, name)[None]
    decoding = replace(decoding, until=END) if is_pair and end is None else decoding
    made = generate(engine, preparation, first, steps, arrays, lengths, decoding)
    texts = [preparation.text_of(row[~np.isin(row, end.tokens)] if end else row, name) for row in made]
    texts = [text.partition(END)[0].replace(START, "") for text in texts] if is_pair else texts
    is_list = len(texts) != 1 or (isinstance(given, Mapping) and any(map(is_texts, given.values())))
    return texts if is_list else texts[0]


def pieces(
    engine: Engine,
    preparation: Preparation,
    prime: object,
    steps: int,
    given: object,
    lengths: object,
    decoding: Decoding,
) -> Iterator[dict[str, Array]]:
    """Autoregressive decoding. Yields the next steps of each generated input, as (batch, steps, ...), by its name.

    A piece is many steps of a small network, and a single one of a large network. There is at least one piece, which
    may be empty. They stop once all rows have ended.
    """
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
    end = _end(layers, preparation, decoding.until)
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
    for name in data:
        check_longest(graph.layers[name], length + steps)
    bytes_per_step = sum(array.nbytes for array in primed.arrays.values()) // length
    copies = 5 if layers[0].cell.encoding == "tokens" else 3  # in, out and delivered; tokens as int64
    check_memory(copies * (length + steps) * bytes_per_step, f"{steps:,} steps")
    whole = Batch(Extents(length + steps, rows), {name: padded(x, length + steps) for name, x in primed.arrays.items()})
    for name, array in _coming(engine, preparation, data, known, Extents(steps, rows), length).items():
        whole.arrays[name][:, length:] = array
    weights = graph.weight_count
    at_once = max(1, WORK_IN_A_CALL // (max(1, rows) * (LEAST_WORK_IN_A_STEP + weights)))
    loop: ClosedLoop | OpenLoop
    if not rows or weights * max(1, length // max(1, steps)) < WEIGHTS_WORTH_AN_OPEN_LOOP:
        at_once = min(at_once, STEPS_BETWEEN_CHECKS if end else length + steps)
        loop = ClosedLoop(engine, layout, context.mode, frozenset(known), frozenset(cuts), at_once)
    else:
        kinds = frozenset(cuts if temperature else [generation.GREEDY])
        loop = OpenLoop(engine, layout, context.mode, frozenset(known), kinds, at_once)
    if decoding.seed is None:
        seeds = engine.fresh_seeds(*loop.programs, loop.context)
    else:
        seeds = engine.seeds("generate", whole_number(decoding.seed, "seed", 0))
    settings = {generation.PRIME_LENGTH: length, generation.TEMPERATURE: min(decoding.temperature, HOTTEST), **cuts}
    ends = [-1] * rows
    for made in loop.run(whole, length, seeds, settings | context.inputs(engine, loop.context, seeds, rows)):
        yield _finished(layers, made, preparation.scaling, end, ends)
        if end and -1 not in ends:
            return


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


def stops_of(until: Until) -> list[Any]:
    """`until` may be one token or text, several, or None."""
    return [] if until is None else list(until) if isinstance(until, list | tuple) else [until]


def _end(layers: Sequence[Layer], preparation: Preparation, until: Until) -> End | None:
    if until is None:
        return None
    watched = [layer for layer in layers if layer.cell.encoding == "tokens"]
    if len(watched) != 1:
        raise ZooError(f"`until` watches one generated `tokens` input, and this network has {len(watched) or 'none'}")
    return End(watched[0].name, [_token(watched[0], preparation, token) for token in stops_of(until)])


def _token(layer: Layer, preparation: Preparation, until: object) -> int:
    count = layer.sizes[0]
    if isinstance(until, str) and (vocabulary := preparation.vocabulary_of(layer.name)):
        if len(until) != 1 or until not in vocabulary:
            raise ZooError(f"`until` must be one character of the training text, not {until!r}")
        until = vocabulary.index(until)
    if not (isinstance(until, int | np.integer) and 0 <= until < count):
        raise ZooError(f"`until` must be a token, which is a whole number from 0 to {count - 1}, not {until!r}")
    return int(until)


def _finished(
    layers: Sequence[Layer], made: dict[str, Array], scaling: Mapping[str, Scaling], end: End | None, ends: list[int]
) -> dict[str, Array]:
    """A piece as the caller gets it. `ends` has the token at which each row ended, or -1, and is brought up to date."""
    if end is None or (max(ends, default=-1) < 0 and set(end.tokens).isdisjoint(made[end.name].ravel().tolist())):
        return {layer.name: _delivered(layer, made[layer.name], scaling.get(layer.name)) for layer in layers}
    tokens = np.concatenate([np.c_[ends], made[end.name]], 1)
    is_end = (tokens[:, :, None] == end.tokens).any(2)
    ends[:] = np.where(is_end.any(1), tokens[np.arange(len(ends)), is_end.argmax(1)], -1).tolist()
    is_past = np.logical_or.accumulate(is_end, 1)[:, :-1]
    found = _finished(layers, made | {end.name: np.where(is_past, np.c_[ends], made[end.name])}, scaling, None, ends)
    for other in found.keys() - {end.name}:
        found[other][is_past] = 0
    return found


def _delivered(layer: Layer, steps: Array, scaling: Scaling | None) -> Array:
    if layer.cell.encoding != "tokens":
        return scaling.undone(steps) if scaling else np.ascontiguousarray(steps)
    tokens = steps.astype(np.int64)
    if -1 in (tokens.ravel().tolist() if tokens.size < FEW_VALUES else tokens):
        hint = "look for NaN in the weights and in the prime"
        raise ZooError(f"the forecast of `{layer.name}` is NaN, so no token can be drawn from it", hint=hint)
    return tokens
