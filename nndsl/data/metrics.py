"""How well a model's outputs match their targets, beside a baseline that needs no model.

A baseline is the best constant answer for the very rows that are scored or, for a forecast, the last step.
For audio it is the dry signal, at the best gain.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.data.prediction import Blocks
from nndsl.data.preprocessing import Examples, classes_of, within_lengths
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import imitated, is_map, takes_tokens, visible
from nndsl.data.tables.schema import Schema
from nndsl.errors import ZooError, counted
from nndsl.graph.activations import threshold_levels
from nndsl.graph.ir import Layer
from nndsl.memory import check_memory
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array
from nndsl.training.targets import chosen_classes

MOST_COLUMNS_SCORED_APART = 8
MOST_COMPARED = 1000  # rows of each kind, as all pairs are compared


@dataclass(frozen=True)
class Accuracy:
    """`pairs` counts the rows by the numbers of their true and their chosen class. Below 0 is none of `classes`."""

    right: int
    count: int
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter, compare=False)
    classes: Sequence[str] = field(default=(), compare=False)

    @property
    def majority(self) -> tuple[int, int]:
        """The commonest true class, and its number of rows."""
        rows = Counter[int]()
        for (true, _), count in self.pairs.items():
            rows[true] += count * (true >= 0)
        return rows.most_common(1)[0] if rows else (-1, 0)

    @property
    def baseline(self) -> float:
        return self.majority[1] / self.count

    def confusion(self) -> tuple[list[str], list[str], Array]:
        """The names of the true classes, those of the chosen ones, and the counts by both."""
        true = [*self.classes, "(other)"] if any(row < 0 for row, _ in self.pairs) else list(self.classes)
        chosen = [*self.classes, "(none)"] if any(column < 0 for _, column in self.pairs) else list(self.classes)
        check_memory(8 * len(true) * len(chosen), "the confusion matrix")
        counts = np.zeros((len(true), len(chosen)), int)
        for (row, column), count in self.pairs.items():
            counts[max(row, -1), max(column, -1)] += count
        return true, chosen, counts

    def __str__(self) -> str:
        share = self.right / self.count
        beside = f"always the majority class: {self.baseline:.2%}"
        return f"{self.right:,} of {self.count:,} right ({share:.2%}, error {1 - share:.2%}); {beside}"


@dataclass(frozen=True)
class RMSE:
    """`baseline` is the error of forecasting that nothing changes, or else of answering each column's mean.

    For the second, `means` and `counts` are by column, which lets two pieces of a file be merged.
    """

    rmse: float
    count: int
    baseline: float
    means: Array | None = field(default=None, compare=False)
    counts: Array | None = field(default=None, compare=False)

    def __str__(self) -> str:
        beside = "same as the last step" if self.means is None else "always the mean"
        return f"RMSE {self.rmse:.5g} over {counted(self.count, 'value')} ({beside}: {self.baseline:.5g})"


@dataclass(frozen=True)
class ErrorToSignal:
    """The error-to-signal ratio (ESR) of audio: the power of the error over that of the wet signal.

    The fields are means over the samples, of the squares and of dry times wet, so that blocks can be merged.
    """

    error: float
    wet: float
    dry: float
    product: float
    count: int

    @classmethod
    def of(cls, values: Array, wet: Array, dry: Array) -> "ErrorToSignal":
        values, wet, dry = (array.astype(float) for array in (values, wet, dry))
        error, wet_power, dry_power = (float(np.mean(array**2)) for array in (values - wet, wet, dry))
        return cls(error, wet_power, dry_power, float(np.mean(dry * wet)), wet.size)

    @property
    def ratio(self) -> float:
        return self.error / self.wet if self.wet else np.nan

    @property
    def baseline(self) -> float:
        """The ratio of the dry signal, times the gain that least squares gives it."""
        return max(0, 1 - self.product**2 / (self.dry * self.wet)) if self.dry * self.wet else 1.0

    def __str__(self) -> str:
        amount = counted(self.count, "sample")
        if not self.wet:
            return f"no error-to-signal ratio, as the target is silent; RMSE {self.error**0.5:.3g} over {amount}"
        level = f" ({10 * np.log10(self.ratio):.1f} dB)" if self.ratio else ""
        beside = f"dry at the best gain: {self.baseline:.3g}"
        return f"error-to-signal ratio {self.ratio:.3g}{level} over {amount}; {beside}"


@dataclass(frozen=True)
class CrossEntropy:
    """`tokens` counts the true ones. The `baseline` is their entropy: what guessing by frequency alone scores."""

    nats: float
    count: int
    unit: str
    impossible: int
    tokens: Counter[int] = field(compare=False)

    @property
    def baseline(self) -> float:
        counts = np.array(list(self.tokens.values()))
        return float(counts @ np.log(counts.sum() / counts) / counts.sum())

    def __str__(self) -> str:
        others = f", and {self.impossible:,} more that were given no chance" if self.impossible else ""
        amount = counted(self.count, self.unit)
        return f"{self.nats:.4f} nats a {self.unit} over {amount}{others} (by frequency alone: {self.baseline:.4f})"


@dataclass(frozen=True)
class Change:
    changed: int
    count: int

    def __str__(self) -> str:
        return f"settling changed {self.changed:,} of {counted(self.count, 'unit')} ({self.changed / self.count:.2%})"


@dataclass(frozen=True)
class Quantization:
    """The quantization error of a map. `apart` is the share of rows whose two nearest units are not neighbours."""

    distance: float
    apart: float | None
    count: int

    def __str__(self) -> str:
        order = "" if self.apart is None else f", topographic error {self.apart:.2%}"
        return f"mean distance to the winner {self.distance:.4g}{order} over {counted(self.count, 'row')}"


@dataclass(frozen=True)
class TwoSampleTest:
    """The 1-nearest-neighbour two-sample test: how often a real or made example's nearest is of the same kind."""

    told: float
    count: int

    def __str__(self) -> str:
        return f"a nearest neighbour tells made from real in {self.told:.1%} of {self.count:,} examples (50% is alike)"


@dataclass(frozen=True)
class ExactMatch:
    """How many generated texts are their targets, character for character."""

    right: int
    count: int

    def __str__(self) -> str:
        return f"{self.right:,} of {counted(self.count, 'text')} exactly right ({self.right / self.count:.2%})"


Score = Accuracy | ExactMatch | RMSE | ErrorToSignal | CrossEntropy | Change | Quantization | TwoSampleTest


def scores(model: ModelLike, examples: Examples, results: Mapping[str, Array], warm_up: int = 0) -> dict[str, Score]:
    """For each result that has something to be compared with. The first `warm_up` steps of a series do not count.

    A table's columns have units of their own, so a few of them are scored one by one.
    """
    graph = model.spec.graph
    found: dict[str, Score | None] = {}
    for name in (layer.name for layer in graph.results if layer.name in results):
        layer = graph.layers[name]
        values = results[name]
        if is_map(graph, layer):
            found[name] = _quantization(layer, values[warm_up:]) if values.ndim == 1 + len(layer.sizes) else None
        elif real := imitated(graph).get(name):
            found[name] = _likeness(values, examples.x[real], model.preparation.scaling.get(real))
        elif name in visible(graph) and threshold_levels(layer.cell):
            found[name] = _change(values, examples.x[name], model.preparation.scaling.get(name))
        elif dry := _dry_signal(model, examples, name):
            found[name] = ErrorToSignal.of(*(x[warm_up:] for x in (values, examples.y[name], examples.x[dry])))
        else:
            found |= _against_targets(model, layer, examples, values, warm_up)
    return {name: score for name, score in found.items() if score}


def scored_blocks(
    model: ModelLike, series: Examples, blocks: Blocks
) -> Iterator[tuple[slice, Mapping[str, Array], dict[str, Score]]]:
    """Each block of a series, with its scores. Its last forecasts wait for the next block, which has their targets."""
    graph = model.spec.graph
    ahead = max((layer.ahead for layer in graph.results), default=0)
    waiting: dict[str, Array] = {}
    for steps, results in blocks:
        count = min(ahead, steps.start)
        scored = {layer.name: results[layer.name] for layer in graph.results if layer.name in results}
        if count:
            scored = {name: np.concatenate([waiting[name][-count:], values]) for name, values in scored.items()}
        waiting = scored
        yield steps, results, scores(model, series.take(slice(steps.start - count, steps.stop)), scored, count)


def _dry_signal(model: ModelLike, examples: Examples, output: str) -> str | None:
    """The input, if the examples are audio and have the wet signal for this output."""
    is_audio = model.preparation.sample_rate and examples.is_series and output in examples.y
    return next((name for name, x in examples.x.items() if is_audio and x.shape == examples.y[output].shape), None)


def merged_scores(earlier: Mapping[str, Score], later: Mapping[str, Score]) -> dict[str, Score]:
    """The scores of two pieces of a file as one."""
    return {**earlier, **{name: _merged(earlier[name], b) if name in earlier else b for name, b in later.items()}}


def _merged(a: Any, b: Any) -> Any:
    """Counts add up, and floats are means over `count` values; those of an `RMSE`, root mean squares."""
    count = a.count + b.count
    power = 2 if isinstance(a, RMSE) else 1

    def merged(first: Any, second: Any) -> Any:
        if isinstance(first, float) and count:
            parts = ((value, share) for value, share in ((first, a.count), (second, b.count)) if share)
            return float(sum(np.float64(value) ** power * share / count for value, share in parts) ** (1 / power))
        return first + second if isinstance(first, int | Counter) else first

    both = type(a)(*map(merged, vars(a).values(), vars(b).values()))
    if not isinstance(a, RMSE) or a.means is None:
        return both
    later_share = b.counts / np.maximum(a.counts + b.counts, 1)  # Chan's pairwise update of a variance
    between = float(np.sum((b.means - a.means) ** 2 * a.counts * later_share)) / count
    means = a.means + (b.means - a.means) * later_share
    return RMSE(both.rmse, count, (both.baseline**2 + between) ** 0.5, means, a.counts + b.counts)


def class_names(model: ModelLike, output: Layer, titles: Sequence[str]) -> Sequence[str] | None:
    """A name for each class that the output chooses among, or None if it gives numbers."""
    preparation = model.preparation
    if output.target and preparation.vocabulary and output.shape == (len(preparation.vocabulary),):
        return list(preparation.vocabulary)
    if output.target and (states := Schema.of(preparation).states(output.target.layer)):
        return states
    if output.name in preparation.classes:
        return preparation.classes[output.name]
    if output.cell.final_function == "softmax" and output.shape:
        return titles if output.shape == (len(titles),) else classes_of(output, preparation)
    return None


def _against_targets(
    model: ModelLike, output: Layer, examples: Examples, values: Array, warm_up: int
) -> Mapping[str, Score | None]:
    graph = model.spec.graph
    source = output.target.layer if output.target else output.name
    if (given := {**examples.x, **examples.y}.get(source)) is None:
        return {}
    targets = examples.known(source) if output.ahead and source in examples.x else given
    is_tokens = takes_tokens(graph.layers[source])
    if is_tokens and examples.filled is not None:  # a state that was filled in may well have no way to the next
        targets = np.where(np.roll(examples.filled, output.ahead), np.nan, targets)
    last = _aligned(output, given, targets, examples, warm_up)[0] if output.ahead and not is_tokens else None
    values, targets = _aligned(output, values, targets, examples, warm_up)
    unit = ("character" if model.preparation.vocabulary else "token") if is_tokens else None
    score = _score(output, values, targets, unit)
    titles = Schema.of(model.preparation).titles(graph, output)
    if isinstance(score, Accuracy):
        score = replace(score, classes=class_names(model, output, titles) or classes_of(output, model.preparation))
    if not isinstance(score, RMSE):
        return {output.name: score}
    is_apart = 1 < len(titles) <= MOST_COLUMNS_SCORED_APART
    parts: dict[str, int | slice] = {t: i for i, t in enumerate(titles)} if is_apart else {output.name: slice(None)}
    arrays = [array.reshape(len(values), -1) for array in (values, targets, last) if array is not None]
    return {title: _deviation(*(array[:, at] for array in arrays)) for title, at in parts.items()}


def _aligned(output: Layer, values: Array, targets: Array, examples: Examples, warm_up: int) -> tuple[Array, Array]:
    """Each prediction beside its target, with rows and steps merged into one axis."""
    ahead = output.ahead
    if examples.is_series:
        first = max(warm_up, ahead)
        return values[first - ahead : max(0, len(values) - ahead)], targets[first:]
    if not output.per_step:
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
        steps = np.flatnonzero(~np.isnan(targets))
        chances = values[steps, targets[steps].astype(int)].astype(float)
        possible = chances[~(chances < np.finfo(np.float32).tiny)]
        nats = float(np.log(1 / possible).mean()) if possible.size else np.inf
        tokens = Counter(targets[steps].astype(int).tolist())
        return CrossEntropy(nats, len(possible), unit, len(chances) - len(possible), tokens) if chances.size else None
    if targets.ndim < values.ndim and not (output.target and not unit):
        chosen = chosen_classes(output, values, 1)
    elif final == "softmax" and targets.shape == values.shape:
        chosen = chosen_classes(output, values, 1)
        targets = np.where(np.isnan(targets).any(1), np.nan, targets.argmax(1))
    else:
        return _deviation(values, targets)
    known = ~np.isnan(targets)
    true = targets[known].astype(int)
    chosen = chosen[known]
    codes, counts = np.unique(true * 2**32 + chosen + 2**31, return_counts=True)  # each pair packed into one integer
    found = zip((codes >> 32).tolist(), (codes % 2**32 - 2**31).tolist(), strict=True)
    pairs = Counter(dict(zip(found, counts.tolist(), strict=True)))
    return Accuracy(int((chosen == true).sum()), len(true), pairs) if len(true) else None


def _deviation(values: Array, targets: Array, last: Array | None = None) -> RMSE | None:
    known = ~np.isnan(targets)

    def rmse(guesses: Array) -> float:
        return float(np.sqrt(np.mean((guesses.reshape(targets.shape)[known].astype(float) - targets[known]) ** 2)))

    if not known.any():
        return None
    if last is not None:
        return RMSE(rmse(values), int(known.sum()), rmse(last))
    means = np.nansum(targets, 0, float) / np.maximum(known.sum(0), 1)
    return RMSE(rmse(values), int(known.sum()), rmse(np.broadcast_to(means, targets.shape)), means, known.sum(0))


def _change(after: Array, before: Array, scaling: Scaling | None) -> Change:
    """A unit has changed if it has crossed the middle of its two levels."""
    if scaling:
        after, before = (scaling.applied(states, np.dtype(float)) for states in (after, before))
    middle = 0 if min(after.min(), before.min()) < -0.5 else 0.5
    return Change(int((np.sign(after - middle) != np.sign(before - middle)).sum()), after.size)


def _quantization(layer: Layer, distances: Array) -> Quantization:
    flat = distances.reshape(len(distances), -1)
    apart = None
    if len(layer.sizes) > 1 and flat.shape[1] > 1:
        places = np.array(np.unravel_index(np.argpartition(flat, 1)[:, :2], layer.sizes))
        apart = float((np.abs(np.diff(places)).max((0, 2)) > 1).mean())
    return Quantization(float(np.sqrt(np.maximum(flat.min(1), 0)).mean()), apart, len(flat))


def _likeness(made: Array, real: Array, scaling: Scaling | None) -> TwoSampleTest | None:
    if made.size != real.size or len(real) < 2:
        return None
    every = -(-len(real) // MOST_COMPARED)
    both = np.concatenate([made.reshape(real.shape)[::every], real[::every]], dtype=float)
    both = (scaling.applied(both, both.dtype) if scaling else both).reshape(len(both), -1)
    distances = (both**2).sum(1) - 2 * both @ both.T  # squared, but for a term that is constant along each row
    np.fill_diagonal(distances, np.inf)
    is_made = np.arange(len(both)) < len(both) / 2
    return TwoSampleTest(float((is_made[distances.argmin(1)] == is_made).mean()), len(both))
