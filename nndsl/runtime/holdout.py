"""The examples that training does not see: which they are, and how well the model does on them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Layer
from nndsl.lower import programs
from nndsl.lower.forward import Mode, weighting_name
from nndsl.lower.losses import total_loss
from nndsl.lower.randomness import generator
from nndsl.lower.rules.perceptron import wrong_answers
from nndsl.lower.shapes import positions
from nndsl.lower.timeline import LENGTHS
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Engine
from nndsl.runtime.feeds import Data, Feed
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.weighting import likeliest, takes_classes
from nndsl.tensor.program import Array

VALUES_AT_A_TIME = 2**20


def held_count(share: float, count: int) -> int:
    return max(1, round(share * count)) if share else 0


def split(feed: Feed, share: float, seed: int, shuffle: bool) -> tuple[Feed, Feed, int]:
    """What to train on, what to hold out, and the first step of that which is scored.

    Sequences that are not being classified may follow one another in time, so they lose their last rows.
    """
    graph, (steps, rows) = feed.storage.graph, feed.batch.extents
    is_series = graph.sequential and not feed.batch.labelled
    if graph.sequential and share * rows < 1 and all(output.per_step for output in graph.outputs):
        shortest = steps if feed.batch.valid is None else int(feed.batch.valid.sum(1).min())
        if shortest == steps or rows == 1:
            return _split_in_time(feed, shortest - held_count(share, shortest))
    if (count := rows - held_count(share, rows)) < 1:
        raise ZooError(f"a holdout of {share:g} leaves none of {counted(rows, 'row')} to train on")
    order = np.arange(rows) if is_series or not shuffle else generator(seed, "holdout").permutation(rows)
    training, held = (replace(feed, chosen=np.sort(part)) for part in (order[:count], order[count:]))
    training.check_long_enough("sequence that is left to train on")
    held.check_long_enough("sequence of the holdout")
    return training, held, 0


def scorable(feed: Feed) -> Feed:
    """One NaN would make every epoch's loss NaN, and no epoch the best."""
    if fault := feed.unfit_row():
        raise ZooError(fault, hint="fill it in, or leave that row out")
    return feed


def _split_in_time(feed: Feed, kept: int) -> tuple[Feed, Feed, int]:
    """The holdout runs from the very start, so that the network comes to its end in the right state."""
    graph, batch = feed.storage.graph, feed.whole()
    if kept <= max(output.ahead for output in graph.outputs):
        raise ZooError(f"the holdout leaves {counted(kept, 'step')} to train on", hint="choose a smaller one")
    arrays = {name: array for name, array in batch.arrays.items() if name != LENGTHS}
    timed = {name for name in arrays if graph.layers[name.partition("#")[0]].per_step}
    arrays |= {name: np.ascontiguousarray(arrays[name][:, :kept]) for name in timed}
    start = replace(batch, extents=batch.extents._replace(steps=kept), arrays=arrays, valid=None)
    return Feed(feed.storage, start), feed, kept


@dataclass(frozen=True)
class Holdout:
    """The score is that of the first output. Only targets from `first_step` on count."""

    engine: Engine
    data: Data
    scaling: Mapping[str, Scaling]
    first_step: int = 0

    @cached_property
    def score_name(self) -> str:
        return "accuracy" if takes_classes(self.data.first.storage.graph.outputs[0], self.data.first) else "RMSE"

    def assessed(self, rule: str, pause: Callable[[], None]) -> tuple[float, float]:
        """The loss outside training, and the score. It calls `pause` now and then."""
        loss_of = wrong_answers if rule == "perceptron" else total_loss
        loss, rows, score, count = 0.0, 0, 0.0, 0
        for feed in self.data.feeds():
            graph, output = feed.storage.graph, feed.storage.graph.outputs[0]
            feed = self._weighted(feed).with_settled(self.engine, [x.name for x in graph.outputs], seed=0)
            mode = Mode(ragged=feed.mode.ragged, labelled=feed.batch.labelled, weightings=feed.weightings)
            compiled = self.engine.compiled(programs.assessment, feed.storage, mode, loss_of)
            units = sum(math.prod(layer.sizes) for layer in graph.layers.values())
            for _, piece in feed.pieces(max(1, VALUES_AT_A_TIME // (units * feed.batch.extents.steps))):
                mean, values, targets = compiled.run(piece, self.engine.seeds("gradients"))
                counts = self._counting(output, piece)
                marks, size = self._marks(output, values, targets)[counts], int(counts.sum())
                loss, rows = loss + float(mean) * size, rows + size
                score, count = score + float(marks.sum(dtype=float)), count + marks.size
                pause()
        return loss / rows, score / count if self.score_name == "accuracy" else math.sqrt(score / count)

    @np.errstate(over="ignore", invalid="ignore")
    def _marks(self, output: Layer, values: Array, targets: Array) -> Array:
        if self.score_name == "accuracy":
            return np.asarray(likeliest(output, values) == likeliest(output, targets))
        scaling = self.scaling.get(output.name)
        return np.asarray(np.square((values - targets) * (scaling.spread if scaling else 1.0)))

    def _counting(self, output: Layer, batch: Batch) -> Array:
        """Which rows, or which steps of them, have a target that counts."""
        steps, rows = batch.extents
        if not output.per_step:
            return np.ones(rows, bool)
        aimed_at = np.arange(steps) + output.ahead
        lengths = np.full((rows, 1), steps) if batch.valid is None else batch.valid.sum(1, keepdims=True)
        return np.asarray((aimed_at >= self.first_step) & (aimed_at < lengths))

    def _weighted(self, feed: Feed) -> Feed:
        for output in feed.storage.graph.outputs if self.first_step else ():
            counts = self._counting(output, feed.batch).astype(self.engine.backend.dtype)
            feed = feed.with_arrays({weighting_name(output.name): counts[..., None].repeat(positions(output.sizes), 2)})
        return feed
