"""Trains a model on a dataset, for `train`, `sweep` and a DataFrame: split, prepare, fit, score. Nothing here prints.

The holdout is split off first, so that columns, classes and scaling are fitted on the training rows alone.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nndsl.data.categories import UNSEEN
from nndsl.data.cells import label_key, quoted
from nndsl.data.choices import Choices, check_choices, fitted_columns, plain_columns
from nndsl.data.classes import classes_in, units_for
from nndsl.data.dataset import Dataset, with_folders, without_strangers
from nndsl.data.examples import Examples, examples_of, leading_axes, within_lengths, without_padding
from nndsl.data.inputs import Targets, column_names, with_targets
from nndsl.data.layout import takes_tokens
from nndsl.data.mapped import spans, taken
from nndsl.data.metrics import Accuracy, Deviation, Score, scores
from nndsl.data.notes import Note
from nndsl.data.pieces import whole
from nndsl.data.prediction import predict, predict_piece
from nndsl.data.recipe import Recipe
from nndsl.data.roles import rules_of, visible
from nndsl.data.scaling import fitted_scaling
from nndsl.data.table import Table
from nndsl.data.windows import (
    SERIES_WINDOW,
    TEXT_WINDOW,
    TREND_WINDOW,
    follow_trend,
    steps_ahead,
    takes_whole_series,
    tiles,
    training_windows,
    window_for,
    windows_ending_at,
)
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.responses import levels
from nndsl.runtime.fitting import Reserved
from nndsl.runtime.history import History
from nndsl.runtime.holdout import split
from nndsl.runtime.model import Model
from nndsl.runtime.pixels import Depth
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.targets import are_quantities, class_targets, decided, open_outputs
from nndsl.tensor.program import Array


class DataOptions(Targets, Protocol):
    """The options of `nndsl train` that concern its data."""

    data: Path
    columns: Sequence[str]
    ignore: Sequence[str]
    holdout: float
    window: int | None
    classes: bool
    trend: int | None
    by: str | None


@dataclass(frozen=True)
class Material:
    """A file's content, and how it is to be used. It pickles, and training does not change it.

    If it `is_further`, it is for a model that has been trained, and is read as that model's first data was.
    """

    dataset: Dataset
    choices: Choices
    is_further: bool = False


@dataclass(frozen=True)
class Split:
    """`rows` are the numbers of the dataset's rows, or of a series' steps, that training sees.

    A series' `holdout` begins with `warm_up` steps of the training part, which are run but not scored.
    """

    training: Examples
    holdout: Examples | None
    rows: Array
    warm_up: int = 0


@dataclass(frozen=True)
class Trial:
    """`scores` are those of the holdout, by output or column, and empty if there is none."""

    model: Model
    split: Split
    history: History
    scores: Mapping[str, Score]


def read_material(graph: Graph, options: DataOptions, note: Note, trained: Preparation | None = None) -> Material:
    recipe = Recipe.of(trained) if trained else Recipe(window=options.window, by=options.by)
    pieces = whole(graph, options.data, note, recipe)
    (dataset,) = with_targets(pieces, graph, options, recipe, trained.classes if trained else {}, note)
    dataset = with_folders(dataset, graph, trained.classes if trained else {}, note)
    columns, ignore = column_names(dataset, options.columns), column_names(dataset, options.ignore)
    choices = Choices(columns, ignore, options.holdout, options.window, options.classes, options.trend, options.by)
    return Material(dataset, choices, trained is not None)


def run_trial(model: Model, material: Material, note: Note, **options: Any) -> Trial:
    """Trains the model, with these keywords of `Model.fit`."""
    _decide_outputs(model, material.dataset, material.choices, note)
    parts = (prepare_again if material.is_further else prepare)(model, material.dataset, material.choices, note)
    history = _fit(model, parts, note, **options)
    found = scores(model, parts.holdout, predict(model, parts.holdout), parts.warm_up) if parts.holdout else {}
    return Trial(model, parts, history, found)


def _decide_outputs(model: Model, dataset: Dataset, choices: Choices, note: Note) -> None:
    """Makes an `auto` output linear if its targets are a quantity. Like a column's kind, that is read off all rows."""
    for output in open_outputs(model.spec):
        if choices.classes or output.name not in dataset.targets:
            continue
        targets = dataset.targets[output.name]
        lead = leading_axes(output, dataset.is_series)
        if dataset.lengths is not None and output.per_step:
            targets = without_padding(output, targets, dataset.lengths)
            lead = 1
        quantity = are_quantities(targets, lead)
        name = quoted(*dataset.predicted or [output.name])
        is_whole = targets.dtype.kind in "iuf" and targets.shape[lead:] in ((), (1,)) and not (targets % 1 > 0).any()
        if is_whole and quantity:
            note(f"{name} is taken as a quantity; `--classes` takes its values as classes")
        elif is_whole and len(np.unique(targets[np.isfinite(targets)])) > 2:
            note(
                f"the values of {name} are taken as classes; `-D {model.spec.undecided[0]}=linear` predicts a quantity"
            )
        model.spec = decided(model.spec, quantity)


def prepare(model: Model, dataset: Dataset, choices: Choices, note: Note) -> Split:
    """Fills in `model.preparation`, and the sizes that the spec leaves to the data."""
    graph, preparation = model.spec.graph, model.preparation
    check_choices(graph, dataset, choices)
    rows = _usable_rows(graph, dataset, note)
    raw = [column if len(rows) == len(column) else taken(column, rows) for column in _raw_columns(dataset, choices)]
    rows, held = (rows[part] for part in split(raw, choices.holdout, model.seed, in_order=dataset.is_series))
    columns = fitted_columns(graph, dataset, choices, rows, note) if isinstance(dataset.inputs, Table) else []
    has_trend = any(column.trend for column in columns)
    usual = TREND_WINDOW if has_trend else SERIES_WINDOW
    if isinstance(text := dataset.inputs, str):
        preparation.vocabulary, usual = _vocabulary(graph.inputs[0], text[: len(rows)]), TEXT_WINDOW
        dataset = without_strangers(dataset, preparation.vocabulary, note)
    window = window_for(graph, len(rows), usual, choices.window) if dataset.is_series else None
    recipe = Recipe(columns, dataset.predicted, window, dataset.by)
    recipe.record(preparation)
    preparation.classes = classes_in(graph, dataset, rows, choices.classes, note)
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    training = _taken(examples, rows)
    _bind_shapes(model, examples)
    if window is None:
        preparation.scaling = fitted_scaling(model.spec.graph, training, set(preparation.classes))
        _with_looks(recipe, model, dataset, training).record(preparation)
        return _parted(model, examples, training, rows, held, None, note)
    parts = _parted(model, examples, training, rows, held, window, note)
    if has_trend:
        follow_trend(model, training, columns)
    else:
        known = {name: y[~np.isnan(y).reshape(len(y), -1).any(1)] for name, y in training.y.items()}
        preparation.scaling = fitted_scaling(model.spec.graph, replace(training, y=known), set(preparation.classes))
    return parts


def prepare_again(model: Model, dataset: Dataset, choices: Choices, note: Note) -> Split:
    """For a model that has its weights. They were learned with its columns, classes and scaling, so those stay."""
    graph, preparation, recipe = model.spec.graph, model.preparation, Recipe.of(model.preparation)
    check_choices(graph, dataset, choices)
    if isinstance(dataset.inputs, Table) and not recipe.columns:
        recipe = replace(recipe, columns=plain_columns(graph, dataset, choices), predicted=dataset.predicted)
        note(f"this network knows no column names, so it takes {counted(len(recipe.columns), 'column')} in their order")
    elif choices.columns or choices.ignore:
        raise ZooError("this model has its columns already, so `--columns` and `--ignore` cannot change them")
    dataset = without_strangers(dataset, preparation.vocabulary, note)
    recipe.record(preparation)
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    if not _has_known_classes(model, examples).all():
        raise ZooError(f"{dataset.path} has classes that this model does not", hint="train it afresh, from its spec")
    rows = _usable_rows(graph, dataset, note)
    rows, held = (rows[part] for part in _split_unseen(model, _taken(examples, rows), choices.holdout, note))
    window = window_for(graph, len(rows), recipe.window or SERIES_WINDOW, None) if dataset.is_series else None
    replace(recipe, window=recipe.window or window).record(preparation)
    return _parted(model, examples, _taken(examples, rows), rows, held, window, note)


def _split_unseen(model: Model, examples: Examples, share: float, note: Note) -> tuple[Array, Array]:
    given = model.spec.graph, examples.x, examples.y, examples.lengths, examples.is_series
    unseen = model.seen.unseen(*given) if share else None
    columns = [*examples.x.values(), *examples.y.values()]
    rows, held = split(columns, share, model.seed, in_order=examples.is_series, unseen=unseen)
    if unseen is not None and len(held) < round(share * len(examples)):
        note(f"only {counted(len(held), 'row')} can be held out: this model has trained on the others before")
    return rows, held


def _taken(examples: Examples, rows: Array) -> Examples:
    return examples if len(rows) == len(examples) else examples.take(rows)


def _parted(
    model: Model, examples: Examples, training: Examples, rows: Array, held: Array, window: int | None, note: Note
) -> Split:
    graph = model.spec.graph
    if window is None:
        return Split(training, examples.take(held) if len(held) else None, rows)
    model.seen.add_series(graph, training.x, training.y)  # `fit` only sees windows, which another split cuts otherwise
    windows = (_tiles if takes_whole_series(graph) else _complete_windows)(graph, training, window, note)
    # An output at each step depends on all that came before, so it is scored from the series' start, as in `run`.
    warm_up = len(rows) if all(output.per_step for output in graph.outputs) else window
    return Split(windows, examples.take(slice(len(rows) - warm_up, None)) if len(held) else None, rows, warm_up)


def shape_given_by(layer: Layer, array: Array, examples: Examples) -> tuple[int, ...]:
    if takes_tokens(layer):
        return (max(2, int(without_padding(layer, array, examples.lengths).max(initial=0)) + 1),)
    return array.shape[leading_axes(layer, examples.is_series) :]


def _has_known_classes(model: Model, examples: Examples) -> Array:
    known = np.ones(len(examples), bool)
    for name in examples.y.keys() & model.preparation.classes.keys():
        known &= ~(examples.y[name] == UNSEEN).reshape(len(known), -1).any(1)
    return known


def _usable_rows(graph: Graph, dataset: Dataset, note: Note) -> Array:
    """The numbers of those that have a target; of a series, all."""
    rows = np.arange(len(dataset))
    if dataset.is_series:
        return rows
    rows = rows[has_targets(graph, Examples({"": rows}, dataset.targets, dataset.lengths))]
    if not len(rows):
        raise ZooError(f"no row of {dataset.path} has a target")
    if len(rows) < len(dataset):
        note(f"left out {counted(len(dataset) - len(rows), 'sequence' if dataset.by else 'row')} with no target")
    return rows


def _raw_columns(dataset: Dataset, choices: Choices) -> list[Array]:
    """What tells one example from another before anything is fitted. A table's cells go by their codes."""
    if dataset.is_series or dataset.by or not choices.holdout:
        return [np.arange(len(dataset))]
    if isinstance(table := dataset.inputs, Table):
        ignored = set(map(table.find, choices.ignore))
        places = list(map(table.find, choices.columns)) or [n for n in range(len(table.names)) if n not in ignored]
        return [*(table.columns[place].coded[1] for place in places), *dataset.targets.values()]
    assert isinstance(dataset.inputs, Mapping)
    return [*dataset.inputs.values(), *dataset.targets.values()]


def has_targets(graph: Graph, examples: Examples) -> Array:
    complete = np.ones(len(examples), bool)
    for name, array in examples.y.items():
        if array.dtype.kind in "US":
            gaps = np.isin(array, [label for label in np.unique(array) if label_key(str(label)) is None])
        else:
            gaps = ~np.isfinite(array)
        gaps[~within_lengths(graph.layers[name], array, examples.lengths)] = False
        complete &= ~gaps.reshape(len(gaps), -1).any(1)
    return complete


def _complete_windows(graph: Graph, series: Examples, window: int, note: Note) -> Examples:
    windows = training_windows(series, graph, window)
    complete = has_targets(graph, windows)
    if not complete.any():
        raise ZooError("every window has a step with no target", hint="fill them in, or choose a smaller `--window`")
    if complete.all():
        return windows
    note(f"left out {counted(int((~complete).sum()), 'window')} with a missing target")
    return windows.take(complete)


def _tiles(graph: Graph, series: Examples, window: int, note: Note) -> Examples:
    usable = has_targets(graph, series)
    if "count" in rules_of(graph) and series.filled is not None:
        filled, ahead = series.filled, steps_ahead(graph)
        usable &= ~(filled | np.pad(filled[ahead:], (0, ahead)))
    if not usable.all():
        note(f"learned nothing from {counted(int((~usable).sum()), 'step')} at a missing value")
    return tiles(series, graph, usable, window)


def _vocabulary(layer: Layer, text: str) -> str:
    vocabulary = "".join(sorted(set(text)))
    if len(vocabulary) < 2 or layer.shape not in (None, (len(vocabulary),)):
        needed = layer.shape[0] if layer.shape else "at least 2"
        message = f"the training text has {counted(len(vocabulary), 'different character')}, not {needed}"
        raise ZooError(message, layer.span, "leave out the size, and the text will give it" if layer.shape else None)
    return vocabulary


def _check_finite(graph: Graph, examples: Examples, dataset: Dataset) -> None:
    for name, array in examples.x.items():
        for span in spans(array) if array.dtype.kind == "f" else ():
            wrong, lengths = ~np.isfinite(array[span]), None if examples.lengths is None else examples.lengths[span]
            wrong[~within_lengths(graph.layers[name], wrong, lengths)] = False
            if wrong.any():
                row, *inner = map(int, np.argwhere(wrong)[0])
                place = (span.start + row, *inner)
                raise ZooError(f"{dataset.path} holds {array[place]} at index {place} of the data for `{name}`")


def _bind_shapes(model: Model, examples: Examples) -> None:
    preparation, shapes = model.preparation, dict[str, tuple[int, ...]]()
    for name, array in {**examples.x, **examples.y}.items():
        layer = model.spec.graph.layers[name]
        if layer.shape is not None:
            continue
        if name in preparation.classes:
            shapes[name] = (units_for(layer, len(preparation.classes[name])),)
        elif takes_tokens(layer) and (tokens := preparation.vocabulary or Recipe.of(preparation).states(name)):
            shapes[name] = (len(tokens),)
        else:
            shapes[name] = shape_given_by(layer, array, examples)
    model.bind_shapes(shapes)


def _with_looks(recipe: Recipe, model: Model, dataset: Dataset, training: Examples) -> Recipe:
    """With what it takes to give examples back as they came: their range, and the shape of flattened images."""
    layers, classes = model.spec.graph.layers, model.preparation.classes
    arrays = {name: array for name, array in {**training.x, **training.y}.items() if name not in classes}
    arrays = {name: x for name, x in arrays.items() if not (layers[name].per_step or takes_tokens(layers[name]))}
    in_file = {**dataset.row_shapes, **{name: y.shape[1:] for name, y in dataset.targets.items()}}
    ranges = {name: [float(array.min()), float(array.max())] for name, array in arrays.items()}
    images = {name: in_file[name] for name, x in arrays.items() if len(in_file.get(name, ())) > x.ndim - 1 == 1}
    inputs = {name: x.dtype for name, x in training.x.items() if name in arrays and not recipe.columns}
    depths = {name: dataset.depth or Depth.of_values(dtype, *ranges[name]) for name, dtype in inputs.items()}
    return replace(recipe, ranges=ranges, images=images, depths=depths)


def _fit(model: Model, parts: Split, note: Note, **options: Any) -> History:
    graph = model.spec.graph
    examples = parts.training
    preparation = model.preparation
    scaling = preparation.scaling
    holdout = None
    if held := _scored_each_epoch(model, parts):
        is_forecast = parts.holdout and parts.holdout.is_series and not preparation.vocabulary
        score = partial(_series_score, model, parts) if is_forecast else None
        holdout = Reserved((held.x, _targets(model, held), held.lengths), score)
    if patterns := _patterns(model, examples.x, note) if "hebb" in rules_of(graph) else {}:
        model.seen.add(graph, examples.x, examples.y, examples.lengths)  # `fit` only sees the rounded ones
    # Patterns must meet their two levels exactly, which a way through the scaling and back would not.
    preparation.scaling = {name: found for name, found in scaling.items() if name not in patterns}
    try:
        x = {**examples.x, **patterns}
        return model.fit(x, _targets(model, examples), examples.lengths, holdout=holdout, **options)
    finally:
        preparation.scaling = scaling


def _scored_each_epoch(model: Model, parts: Split) -> Examples | None:
    """The holdout, if a rule has both epochs and targets. A series comes in windows, as for the training loss."""
    graph = model.spec.graph
    held = parts.holdout
    if held is None or not rules_of(graph) & {"backprop", "perceptron"}:
        return None
    if held.is_series:
        window = min(Recipe.of(model.preparation).window or 0, parts.warm_up)
        ends = np.arange(parts.warm_up, len(held))
        if all(output.per_step for output in graph.outputs):
            held = held.take(slice(parts.warm_up - steps_ahead(graph), None))
            ends = np.union1d(np.arange(window - 1, len(held), window - steps_ahead(graph)), len(held) - 1)
        held = windows_ending_at(held, graph, ends, min(window, len(held)))
    complete = has_targets(graph, held) & _has_known_classes(model, held)
    return held if complete.all() else held.take(complete) if complete.any() else None


def _series_score(model: Model, parts: Split) -> float | None:
    """The first output's accuracy or RMSE, from the very figures that are reported at the end."""
    assert parts.holdout
    first = model.spec.graph.outputs[0].name
    results = predict_piece(model, parts.holdout, [first], {}, lambda amount, words: None, 0)
    match found := list(scores(model, parts.holdout, results, parts.warm_up).values()):
        case [Accuracy(right=right, count=count)]:
            return right / count
    errors = [score for score in found if isinstance(score, Deviation)]
    return math.sqrt(np.average([x.rmse**2 for x in errors], weights=[x.count for x in errors])) if errors else None


def _targets(model: Model, examples: Examples) -> dict[str, Array] | None:
    """Classes are numbers with no axis of units, whether or not the model has names for them."""
    targets = dict(examples.y)
    for name, y in examples.y.items():
        output = model.spec.graph.layers[name]
        if name in model.preparation.classes or y.ndim < 1 + output.per_step + len(output.shape or ()):
            targets[name] = class_targets(output, output.shape, y)
    return targets or None


def _patterns(model: Model, x: Mapping[str, Array], note: Note) -> dict[str, Array]:
    """The data of the visible layers that are scaled, each value at the nearer of its unit's two levels."""
    graph, patterns = model.spec.graph, {}
    for name in visible(graph):
        if (scaling := model.preparation.scaling.get(name)) and (ends := levels(graph.layers[name].cell)):
            scaled = scaling.applied(x[name], np.dtype(np.float32))
            patterns[name] = np.array(ends, np.float32)[(scaled > sum(ends) / 2).view(np.uint8)]
            if count := int((~np.isclose(scaled, patterns[name], atol=1e-4)).sum()):
                note(f"`hebb` stores patterns of two levels, so {counted(count, 'value')} went to the nearer end")
    return patterns
