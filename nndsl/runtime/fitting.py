"""`fit`: checks all that it was asked, before the first weight moves, and then trains."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from nndsl.errors import ZooError, counted, listing
from nndsl.files import PathLike
from nndsl.graph.ir import Stage
from nndsl.graph.stages import SUPERVISED
from nndsl.runtime.batches import shapes_to_bind
from nndsl.runtime.checkpoint import Checkpoint, digest
from nndsl.runtime.engine import whole_number
from nndsl.runtime.feeds import Batches, Data, Feed, placed
from nndsl.runtime.history import Epoch, History
from nndsl.runtime.holdout import Holdout, scorable, split_feed, splits_in_time
from nndsl.runtime.intake import Arrays, are_batches, by_layers, feed_of, unpacked
from nndsl.runtime.pixels import white_of
from nndsl.runtime.rules.drill import Drill
from nndsl.runtime.rules.lesson import Lesson
from nndsl.runtime.stages import lessons_of, stages_of
from nndsl.runtime.targets import are_class_numbers, are_quantities, decided, open_outputs, with_units
from nndsl.runtime.training import Training
from nndsl.runtime.weighting import with_class_weights, with_row_weights
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.runtime.model import Model

NEED_ALL_AT_ONCE = ("hebb", "kmeans")
VALIDATION_SHARE = 0.15
"""Of the training rows, for `patience`. Fewer make the stopping epoch noisy; more cost accuracy."""
AGAIN_HINT = "give a list, or a function that makes the iterator anew: `fit(lambda: batches())`"


@dataclass(frozen=True)
class FitOptions:
    """The keywords of `Model.fit`. `rule_options` replace those of the `train` lines."""

    holdout: Any
    patience: int | None
    class_weight: object
    sample_weight: object
    callback: Callable[[Epoch], object] | None
    checkpoint: PathLike | None
    resume: bool
    shuffle: bool
    progress: bool | None
    rule_options: Mapping[str, object]


@dataclass(frozen=True)
class Reserved:
    """A holdout that was split off before the data was prepared. Unlike a caller's own, `patience` never watches it.

    `examples` are `(x, y, lengths)`, and `score` is that of `Holdout`.
    """

    examples: tuple[object, object, object]
    score: Callable[[], float | None] | None = None


def fit(model: Model, x: object, y: object, lengths: object, options: FitOptions) -> History:
    stages = stages_of(model.spec, options.rule_options)
    _check_options(options, stages)
    with model.tentatively():
        intake = _Intake(model, options, any(stage.rule in SUPERVISED for stage in stages))
        data = intake.training_data(x, y, lengths)
        holdout = intake.holdout
        lessons = lessons_of(data.first.storage, stages, model.seed)
        _check_passes(data, holdout, lessons)
        training = Training(
            model.engine, data, lessons, options.shuffle, holdout, intake.validation, options.patience, options.callback
        )
        if options.checkpoint is not None:
            origin = _origin(model, stages, data, holdout, options)
            training.checkpoint = Checkpoint(options.checkpoint, model.engine, model.saved(), origin)
            if options.resume and (found := training.checkpoint.restored()):
                training.history, training.place = found
    intake.record()
    return training.run(options.progress)


def _check_options(options: FitOptions, stages: Sequence[Stage]) -> None:
    rules = dict.fromkeys(stage.rule for stage in stages)
    if isinstance(share := options.holdout, Real) and not 0 <= float(share) < 1:
        raise ZooError(f"`holdout` is a fraction below 1, such as 0.2, or examples as `(x, y)`, not {share!r}")
    if _holds_out(options) and not rules.keys() & SUPERVISED:
        raise ZooError(f"a `holdout` is scored against targets, and {listing(rules)} takes none")
    if options.patience is not None:
        whole_number(options.patience, "patience", 1)
        if not rules.keys() & {"backprop", "perceptron"}:
            raise ZooError(f"`patience` stops `backprop` or `perceptron`, and not {listing(rules)}")
    for name in ("class_weight", "sample_weight"):
        others = [rule for rule in rules if rule != "backprop" and (rule in SUPERVISED or "backprop" not in rules)]
        if getattr(options, name) is not None and others:
            raise ZooError(f"`{name}` is for `backprop`, and {listing(others)} cannot heed it")
    if options.callback is not None and not callable(options.callback):
        raise ZooError(f"`callback` must be a function of one argument, not {options.callback!r}")
    if options.resume and options.checkpoint is None:
        raise ZooError("`resume` goes on from a file, and none is named", hint="give the same `checkpoint=` as before")


def _holds_out(options: FitOptions) -> bool:
    return bool(options.holdout) if isinstance(options.holdout, Real) else options.holdout is not None


@dataclass
class _Intake:
    """Checks the caller's examples, and splits the holdout and the validation rows off them."""

    model: Model
    options: FitOptions
    supervised: bool
    holdout: Holdout | None = None
    validation: Holdout | None = None
    record: Callable[[], None] = lambda: None
    """Notes in the model what it is about to train on. Batches are noted as they come."""

    def training_data(self, x: Any, y: object, lengths: object) -> Data:
        options = self.options
        data: Data
        if (y is None or not isinstance(x, Sequence)) and are_batches(self.model.spec.graph, x, self.supervised):
            _check_batches(y, lengths, options)
            data = Batches(x, self._training_batch)
        else:
            data = self._weighted(self._without_holdout(*by_layers(self.model, x, y, lengths, self.supervised)))
        is_given = not isinstance(options.holdout, Real | Reserved | None)
        with placed("in the holdout"):
            if isinstance(options.holdout, Reserved):
                self.holdout = self._scored(self._held_batch(options.holdout.examples), score=options.holdout.score)
            elif is_given:
                self.holdout = self._scored(self._given(options.holdout))
        if options.patience is not None and not is_given:
            assert isinstance(data, Feed)
            with placed("for `patience`"):
                parts = split_feed(data, VALIDATION_SHARE, self.model.seed, options.shuffle)
            self.validation = self._scored(scorable(parts.held), parts.first_step)
            data = parts.training
        return data

    def _without_holdout(self, x: Arrays, y: Arrays, lengths: Any) -> Feed:
        model = self.model
        _open_auto_sizes(model, x, y, lengths)
        feed = self._feed(x, y, lengths)
        graph = model.spec.graph
        lengths = None if lengths is None else np.asarray(lengths)
        if isinstance(self.options.holdout, Real) and (share := float(self.options.holdout)):
            unseen = model.seen.unseen_steps if splits_in_time(feed, share) else model.seen.unseen
            parts = split_feed(feed, share, model.seed, self.options.shuffle, unseen(graph, x, y, lengths))
            self.holdout = self._scored(scorable(parts.held), parts.first_step)
            feed = parts.training
            if parts.first_step:
                lengths = np.full(len(feed), parts.first_step)
        self.record = partial(self._record, x, y, lengths, feed.chosen)
        return feed

    def _record(self, x: Arrays, y: Arrays, lengths: Array | None, rows: Array | None) -> None:
        """The first data also shows on what scale the model takes images, unless something else prepares them."""
        model = self.model
        preparation = model.preparation
        if model.seen.is_empty and not (preparation.scaling or preparation.columns):
            preparation.whites = {name: white for name, values in x.items() if (white := white_of(values))}
        model.seen.add(model.spec.graph, x, y, lengths, rows)

    def _training_batch(self, item: object) -> Feed:
        x, y, lengths = by_layers(self.model, *unpacked(item), self.supervised)
        feed = self._weighted(self._feed(x, y, lengths))
        self.model.seen.add(self.model.spec.graph, x, y, None if lengths is None else np.asarray(lengths))
        return feed

    def _held_batch(self, item: object) -> Feed:
        return scorable(self._feed(*by_layers(self.model, *unpacked(item), self.supervised)))

    def _feed(self, x: Arrays, y: Arrays, lengths: object) -> Feed:
        """The first targets decide an `auto` output."""
        model = self.model
        outputs = open_outputs(model.spec) if y else []
        for output in outputs:
            lead = 1 + output.per_step
            is_label = are_class_numbers(y[output.name], lead)
            model.spec = decided(model.spec, not is_label and are_quantities(y[output.name], lead))
        layers = model.spec.graph.layers
        single = [name for name in y if layers[name].shape == (1,)] + [output.name for output in outputs]
        return feed_of(model, x, y | {name: with_units(layers[name], y[name]) for name in single}, lengths)

    def _given(self, holdout: Any) -> Data:
        if not isinstance(holdout, tuple) and are_batches(self.model.spec.graph, holdout, self.supervised):
            return Batches(holdout, self._held_batch)
        return self._held_batch(holdout)

    def _scored(self, data: Data, first_step: int = 0, score: Callable[[], float | None] | None = None) -> Holdout:
        return Holdout(self.model.engine, data, self.model.preparation.scaling, first_step, score)

    def _weighted(self, feed: Feed) -> Feed:
        options = self.options
        dtype = self.model.engine.backend.dtype
        if options.class_weight is not None:
            feed = with_class_weights(feed, options.class_weight, self.model.preparation.classes, dtype)
        return feed if options.sample_weight is None else with_row_weights(feed, options.sample_weight, dtype)


def _open_auto_sizes(model: Model, x: Arrays, y: Arrays, lengths: object) -> None:
    """Lets arrays replace the n of `auto(n)`. Batches do not, as the first may lack a class, nor do named classes."""
    if (spec := model.spec.unsized()) is model.spec or model.preparation.classes:
        return
    layers = model.spec.graph.layers
    y = {name: with_units(layers[name], array) if layers[name].shape == (1,) else array for name, array in y.items()}
    shapes = shapes_to_bind(spec.graph, x, y, lengths)
    if any(layers[name].shape not in (None, shape) for name, shape in shapes.items()):
        model.unsize()


def _check_batches(y: object, lengths: object, options: FitOptions) -> None:
    if y is not None or lengths is not None:
        raise ZooError("batches bring their own targets and lengths", hint="let each be `(x, y)` or `(x, y, lengths)`")
    if isinstance(options.holdout, Real) and options.holdout:
        raise ZooError("no fraction can be held out of batches", hint="give `holdout=(x, y)`, or batches of its own")
    if options.patience is not None and not _holds_out(options):
        raise ZooError("`patience` cannot set rows of batches aside to stop by", hint="give `holdout=(x, y)`")
    if isinstance(options.class_weight, str):
        raise ZooError("classes cannot be balanced before all batches are seen", hint="give a dict of weights by class")
    if options.sample_weight is not None:
        raise ZooError("`sample_weight` goes with arrays, and not with batches")


def _check_passes(data: Data, holdout: Holdout | None, lessons: Sequence[tuple[Stage, Lesson]]) -> None:
    scored = sum(lesson.epochs for stage, lesson in lessons if stage.rule in SUPERVISED)
    if holdout and isinstance(holdout.data, Batches) and holdout.data.is_one_shot and scored > 1:
        raise ZooError("the holdout is an iterator, which gives its batches only once", hint=AGAIN_HINT)
    if not isinstance(data, Batches):
        return
    if rules := dict.fromkeys(stage.rule for stage, _ in lessons if stage.rule in NEED_ALL_AT_ONCE):
        raise ZooError(
            f"{listing(rules)} needs all the data at once, and cannot learn from batches", hint="give an array"
        )
    epochs = sum(lesson.epochs for _, lesson in lessons)
    if data.is_one_shot and epochs > 1:
        message = f"an iterator gives its batches only once, and there are {counted(epochs, 'epoch')}"
        raise ZooError(message, hint=f"{AGAIN_HINT}; or `epochs=1`")
    if data.is_one_shot and any(isinstance(x, Drill) and x.epochs and x.counts_steps for _, x in lessons):
        message = "an iterator gives its batches only once, and a rate that changes needs a pass to count them"
        raise ZooError(message, hint=f'{AGAIN_HINT}; or `schedule="constant"`')


def _origin(
    model: Model, stages: Sequence[Stage], data: Data, holdout: Holdout | None, options: FitOptions
) -> dict[str, int]:
    """Each key ends the sentence "that run had". Of batches, only the first is compared."""
    spec, feeds = model.spec, [data.first, *([holdout.data.first] if holdout else [])]
    texts = [spec.bundle.prelude, *(source.text for source in spec.bundle.sources)]
    lines = [(stage.rule, sorted(stage.options.items()), sorted(stage.on or ())) for stage in stages]
    preparation = json.dumps(model.preparation.to_json(), sort_keys=True)
    return {
        "another spec, or other parameters": digest(*texts, spec.network, sorted(spec.params.items())),
        "another seed, target or dtype": digest(model.seed, model.target, model.engine.backend.dtype.name),
        "other training options": digest(lines, bool(options.shuffle), int(options.patience or 0)),
        "other data, or another holdout or weighting of it": digest(*feeds, preparation, sorted(spec.trends.items())),
    }
