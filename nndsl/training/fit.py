"""`Model.fit`: checks the options and the data, splits off the holdout, and starts the training loop.

All that can be refused is refused before the first weight moves.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from nndsl.errors import ZooError, counted, error_context, listing
from nndsl.graph.ir import Graph, TrainLine
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import RULES, RuleTraits
from nndsl.runtime.engine import whole_number
from nndsl.runtime.inputs.batch import shapes_to_bind
from nndsl.runtime.inputs.pixels import white_of
from nndsl.runtime.state import ModelState
from nndsl.tensor.program import Array
from nndsl.training.augmentation import Augmenter
from nndsl.training.checkpoint import Checkpoint, digest
from nndsl.training.evaluation import Evaluator
from nndsl.training.history import History
from nndsl.training.holdout import scorable, split_shard, splits_in_time
from nndsl.training.loader import Arrays, DataLoader, IterableLoader, Shard, are_batches, by_layers, shard_of, unpacked
from nndsl.training.loop import FitOptions, TrainingLoop
from nndsl.training.minibatch import MinibatchTrainer
from nndsl.training.rules import train_lines, trainers_for
from nndsl.training.targets import are_class_numbers, are_quantities, decided, open_outputs, with_units
from nndsl.training.trainer import Trainer, numeric_option
from nndsl.training.weighting import (
    check_steps_count,
    sample_weights,
    with_class_weights,
    with_row_weights,
    with_step_weights,
)

VALIDATION_SHARE = 0.15  # for `patience`: fewer rows make the stopping epoch noisy, and more cost accuracy
AGAIN_HINT = "give a list, or a function that makes the iterator anew: `fit(lambda: batches())`"


@dataclass(frozen=True)
class ReservedHoldout:
    """A holdout that was split off before the data was prepared. Unlike a caller's own, `patience` never watches it.

    `examples` are `(x, y, lengths)`, and `score` and `first_step` are those of `Evaluator`.
    """

    examples: tuple[object, object, object]
    score: Callable[[], float | None] | None = None
    first_step: int = 0


def fit(model: ModelState, x: object, y: object, lengths: object, options: FitOptions) -> History:
    lines = train_lines(model.spec, options.rule_options)
    rules = rules_of(model.spec.graph)
    _check_options(options, rules)
    with model.tentatively():
        splitter = _DataSplitter(model, options, any(rule.supervised for rule in rules.values()))
        steps = _steps_to_run(model.spec.graph, lines, y is not None or lengths is not None)
        data = (
            splitter.training_data(x, y, lengths)
            if model.spec.graph.inputs
            else splitter.free_run(x, y, lengths, steps)
        )
        holdout = splitter.holdout
        trainers = trainers_for(data.first.layout, lines, model.seed)
        _check_passes(data, holdout, trainers)
        for _, trainer in trainers:
            if isinstance(trainer, MinibatchTrainer) and trainer.augmentation:
                augmenter = Augmenter.of(trainer.augmentation, data.first)
                augmenter.check_scaling(model.spec.graph, model.preparation.scaling)
        loop = TrainingLoop(model.engine, data, trainers, options, holdout, splitter.validation)
        if options.checkpoint is not None:
            origin = _run_digests(model, lines, data, holdout, options)
            loop.checkpoint = Checkpoint(options.checkpoint, model.engine, model.saved(), origin)
            if options.resume and (found := loop.checkpoint.restored()):
                loop.history, loop.state = found
    splitter.record()
    return loop.run()


def _check_options(options: FitOptions, rules: Mapping[str, RuleTraits]) -> None:
    if isinstance(share := options.holdout, Real) and not 0 <= float(share) < 1:
        raise ZooError(f"`holdout` is a fraction below 1, such as 0.2, or examples as `(x, y)`, not {share!r}")
    if _holds_out(options) and not any(traits.supervised for traits in rules.values()):
        raise ZooError(f"a `holdout` is scored against targets, and {listing(rules)} takes none")
    if options.patience is not None:
        whole_number(options.patience, "patience", 1)
        if not any(traits.stops_early for traits in rules.values()):
            raise ZooError(
                f"`patience` stops `backprop`, `perceptron` or an `online` with targets, and not {listing(rules)}"
            )
    any_weighs = any(traits.descends_loss for traits in rules.values())
    others = [name for name, rule in rules.items() if not rule.descends_loss and (rule.supervised or not any_weighs)]
    for name in ("class_weight", "sample_weight"):
        if getattr(options, name) is not None and others:
            raise ZooError(f"`{name}` is for `backprop`, and {listing(others)} cannot heed it")
    if options.callback is not None and not callable(options.callback):
        raise ZooError(f"`callback` must be a function of one argument, not {options.callback!r}")
    if options.resume and options.checkpoint is None:
        raise ZooError("`resume` goes on from a file, and none is named", hint="give the same `checkpoint=` as before")


def _steps_to_run(graph: Graph, lines: Sequence[TrainLine], has_length: bool) -> int | None:
    """The option `steps`, for a network that takes no data. `has_length` says that its targets or `lengths` tell."""
    running = [line for line in lines if RULES[line.rule].in_order and "steps" in line.options]
    if running and (graph.inputs or has_length):
        raise ZooError("`steps` is for a network that takes no data, and no targets", running[0].span, "leave it out")
    if len(counts := {int(numeric_option(line, "steps", 0)) for line in running}) > 1:
        raise ZooError("the `train` lines differ in their `steps`", running[-1].span, "let their `epochs` differ")
    return next(iter(counts), None)


def _holds_out(options: FitOptions) -> bool:
    return bool(options.holdout) if isinstance(options.holdout, Real) else options.holdout is not None


@dataclass
class _DataSplitter:
    """Checks the caller's examples, and splits the holdout and the validation rows off them."""

    model: ModelState
    options: FitOptions
    supervised: bool
    holdout: Evaluator | None = None
    validation: Evaluator | None = None
    record: Callable[[], None] = lambda: None
    """Fingerprints the training rows in the model, once nothing can be refused. Batches are recorded as they come."""

    def training_data(self, x: Any, y: object, lengths: object) -> DataLoader:
        options = self.options
        data: DataLoader
        if (y is None or not isinstance(x, Sequence)) and are_batches(self.model.spec.graph, x, self.supervised):
            _check_batches(y, lengths, options)
            data = IterableLoader(x, self._training_batch)
        else:
            data = self._training_rows(*by_layers(self.model, x, y, lengths, self.supervised))
        is_given = not isinstance(options.holdout, Real | ReservedHoldout | None)
        with error_context("in the holdout"):
            if isinstance(held := options.holdout, ReservedHoldout):
                self.holdout = self._evaluator(self._held_batch(held.examples), held.first_step, held.score)
            elif is_given:
                self.holdout = self._evaluator(self._given_holdout(options.holdout))
        if options.patience is not None and not is_given:
            assert isinstance(data, Shard)
            with error_context("for `patience`"):
                parts = split_shard(data, VALIDATION_SHARE, self.model.seed, options.shuffle)
            self.validation = self._evaluator(scorable(parts.held), parts.first_step)
            data = parts.training
        return data

    def free_run(self, x: object, y: object, lengths: object, steps: int | None) -> Shard:
        """For a network with no input, which runs for so many `steps`, or for as long as its targets do."""
        data, targets, lengths = by_layers(self.model, x, y, lengths, self.supervised)
        if _holds_out(self.options) or self.options.patience:
            raise ZooError("this network has no input, so it has no examples to hold out")
        if steps:
            return shard_of(self.model, data, targets, lengths, steps=steps)
        return self._training_rows(data, targets, lengths)

    def _training_rows(self, x: Arrays, y: Arrays, lengths: object) -> Shard:
        """Weights of steps say what the task is, so unlike those of rows and classes they hold in the holdout."""
        _open_auto_sizes(self.model, x, y, lengths)
        shard = self._shard(x, y, lengths)
        if self.options.sample_weight is None:
            return self._class_weighted(self._without_holdout(shard, x, y, lengths))
        weights = sample_weights(shard, self.options.sample_weight, self.model.engine.backend.dtype)
        if weights.ndim == 1:
            return with_row_weights(self._class_weighted(self._without_holdout(shard, x, y, lengths)), weights)
        shard = self._without_holdout(with_step_weights(shard, weights), x, y, lengths)
        check_steps_count(shard)
        if self.holdout:
            fault = "every `sample_weight` of the holdout is zero, so there is nothing to score"
            check_steps_count(self.holdout.data.first, self.holdout.first_step, fault)
        return self._class_weighted(shard)

    def _without_holdout(self, shard: Shard, x: Arrays, y: Arrays, lengths: object) -> Shard:
        model = self.model
        graph = model.spec.graph
        if isinstance(self.options.holdout, Real) and (share := float(self.options.holdout)):
            unseen = model.seen.unseen_steps if splits_in_time(shard, share) else model.seen.unseen
            parts = split_shard(shard, share, model.seed, self.options.shuffle, unseen(graph, x, y, lengths))
            self.holdout = self._evaluator(scorable(parts.held), parts.first_step)
            shard = parts.training
            if parts.first_step:
                lengths = np.full(len(shard), parts.first_step)
        self.record = partial(self._record, x, y, lengths, shard.chosen)
        return shard

    def _record(self, x: Arrays, y: Arrays, lengths: object, rows: Array | None) -> None:
        """The first data also shows on what scale the model takes images, unless something else prepares them."""
        model = self.model
        preparation = model.preparation
        if model.seen.is_empty and not (preparation.scaling or preparation.columns):
            preparation.whites = {name: white for name, values in x.items() if (white := white_of(values))}
        if x:  # only rows of data can come again in a holdout
            model.seen.add(model.spec.graph, x, y, lengths, rows)

    def _training_batch(self, item: object) -> Shard:
        x, y, lengths = by_layers(self.model, *unpacked(item), self.supervised)
        shard = self._class_weighted(self._shard(x, y, lengths))
        self.model.seen.add(self.model.spec.graph, x, y, lengths)
        return shard

    def _held_batch(self, item: object) -> Shard:
        return scorable(self._shard(*by_layers(self.model, *unpacked(item), self.supervised)))

    def _shard(self, x: Arrays, y: Arrays, lengths: object) -> Shard:
        """The first targets also decide whether an `auto` output gives classes or a quantity."""
        model = self.model
        outputs = open_outputs(model.spec) if y else []
        for output in outputs:
            lead = 1 + output.per_step
            is_label = are_class_numbers(y[output.name], lead)
            model.spec = decided(model.spec, not is_label and are_quantities(y[output.name], lead))
        layers = model.spec.graph.layers
        single = [name for name in y if layers[name].shape == (1,)] + [output.name for output in outputs]
        return shard_of(model, x, y | {name: with_units(layers[name], y[name]) for name in single}, lengths)

    def _given_holdout(self, holdout: Any) -> DataLoader:
        if not isinstance(holdout, tuple) and are_batches(self.model.spec.graph, holdout, self.supervised):
            return IterableLoader(holdout, self._held_batch)
        return self._held_batch(holdout)

    def _evaluator(
        self, data: DataLoader, first_step: int = 0, score: Callable[[], float | None] | None = None
    ) -> Evaluator:
        return Evaluator(self.model.engine, data, self.model.preparation.scaling, first_step, score)

    def _class_weighted(self, shard: Shard) -> Shard:
        if (weights := self.options.class_weight) is None:
            return shard
        return with_class_weights(shard, weights, self.model.preparation.classes, self.model.engine.backend.dtype)


def _open_auto_sizes(model: ModelState, x: Arrays, y: Arrays, lengths: object) -> None:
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


def _check_passes(data: DataLoader, holdout: Evaluator | None, trainers: Sequence[tuple[TrainLine, Trainer]]) -> None:
    """An iterator can be read only once, and some rules cannot take batches at all."""
    traits = rules_of(data.first.layout.graph)
    scored = sum(trainer.epochs for line, trainer in trainers if traits[line.rule].supervised)
    if holdout and isinstance(holdout.data, IterableLoader) and holdout.data.is_one_shot and scored > 1:
        raise ZooError("the holdout is an iterator, which gives its batches only once", hint=AGAIN_HINT)
    if not isinstance(data, IterableLoader):
        return
    if rules := dict.fromkeys(line.rule for line, _ in trainers if RULES[line.rule].needs_all_data):
        message = f"{listing(rules)} needs all the data at once, and cannot learn from batches"
        raise ZooError(message, hint="give an array")
    epochs = sum(trainer.epochs for _, trainer in trainers)
    if data.is_one_shot and epochs > 1:
        message = f"an iterator gives its batches only once, and there are {counted(epochs, 'epoch')}"
        raise ZooError(message, hint=f"{AGAIN_HINT}; or `epochs=1`")
    if data.is_one_shot and any(isinstance(x, MinibatchTrainer) and x.epochs and x.counts_steps for _, x in trainers):
        message = "an iterator gives its batches only once, and a rate that changes needs a pass to count them"
        raise ZooError(message, hint=f'{AGAIN_HINT}; or `schedule="constant"`')


def _run_digests(
    model: ModelState, lines: Sequence[TrainLine], data: DataLoader, holdout: Evaluator | None, options: FitOptions
) -> dict[str, int]:
    """What a resumed run must have in common with its checkpoint. Of batches, only the first is compared.

    Each key ends the sentence "that run had". The keys are stored in the file.
    """
    spec = model.spec
    shards = [data.first, *([holdout.data.first] if holdout else [])]
    texts = [spec.bundle.prelude, *(source.text for source in spec.bundle.sources)]
    settings = [(line.rule, sorted(line.options.items()), sorted(line.on or ())) for line in lines]
    preparation = json.dumps(model.preparation.to_json(), sort_keys=True)
    return {
        "another spec, or other parameters": digest(*texts, spec.network, sorted(spec.params.items())),
        "another seed, target or dtype": digest(model.seed, model.target, model.engine.backend.dtype.name),
        "other training options": digest(settings, bool(options.shuffle), int(options.patience or 0)),
        "other data, or another holdout or weighting of it": digest(*shards, preparation, sorted(spec.trends.items())),
    }
