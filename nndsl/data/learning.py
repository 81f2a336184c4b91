"""Makes a model ready to train on a dataset: holds a part out, and learns from the rest how to read such data."""

from dataclasses import dataclass, replace

import numpy as np

from nndsl.data.categories import UNSEEN
from nndsl.data.cells import label_key
from nndsl.data.choices import Choices, check_choices, fitted_columns, plain_columns
from nndsl.data.classes import classes_in, units_for
from nndsl.data.dataset import Dataset, without_strangers
from nndsl.data.examples import Examples, examples_of, leading_axes, within_lengths, without_padding
from nndsl.data.layout import takes_tokens
from nndsl.data.mapped import spans
from nndsl.data.notes import Note
from nndsl.data.recipe import Recipe
from nndsl.data.roles import rules_of
from nndsl.data.scaling import fitted_scaling
from nndsl.data.table import Table
from nndsl.data.trend import follow_trend
from nndsl.data.windows import (
    SERIES_WINDOW,
    TEXT_WINDOW,
    TREND_WINDOW,
    steps_ahead,
    takes_whole_series,
    tiles,
    training_windows,
    window_for,
)
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.randomness import generator
from nndsl.runtime.holdout import held_count
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Split:
    """A series' holdout begins with `warm_up` steps of the training part, which are run but not scored.

    `count` is the number of rows, or of a series' steps, that training sees.
    """

    training: Examples
    holdout: Examples | None
    count: int
    warm_up: int = 0


def prepare(model: Model, dataset: Dataset, choices: Choices, note: Note) -> Split:
    """Fills in `model.preparation`, and the sizes that the spec leaves to the data."""
    graph, preparation = model.spec.graph, model.preparation
    check_choices(graph, dataset, choices)
    rows, held = _split(graph, dataset, choices.holdout, model.seed, note)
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
    training = examples if len(rows) == len(examples) else examples.take(rows)
    _bind_shapes(model, examples)
    if window is None:
        preparation.scaling = fitted_scaling(model.spec.graph, training, set(preparation.classes))
        _with_looks(recipe, model, dataset, training).record(preparation)
        return _parted(graph, examples, training, held, None, note)
    split = _parted(graph, examples, training, held, window, note)
    if has_trend:
        follow_trend(model, training, columns)
    else:
        known = {name: y[~np.isnan(y).reshape(len(y), -1).any(1)] for name, y in training.y.items()}
        preparation.scaling = fitted_scaling(model.spec.graph, replace(training, y=known), set(preparation.classes))
    return split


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
    rows, held = _split(graph, dataset, choices.holdout, model.seed, note)
    window = window_for(graph, len(rows), recipe.window or SERIES_WINDOW, None) if dataset.is_series else None
    replace(recipe, window=recipe.window or window).record(preparation)
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    if not has_known_classes(model, examples).all():
        raise ZooError(f"{dataset.path} has classes that this model does not", hint="train it afresh, from its spec")
    training = examples if len(rows) == len(examples) else examples.take(rows)
    return _parted(graph, examples, training, held, window, note)


def _parted(graph: Graph, examples: Examples, training: Examples, held: Array, window: int | None, note: Note) -> Split:
    count = len(training)
    if window is None:
        return Split(training, examples.take(held) if len(held) else None, count)
    windows = (_tiles if takes_whole_series(graph) else _complete_windows)(graph, training, window, note)
    return Split(windows, examples.take(slice(count - window, None)) if len(held) else None, count, window)


def shape_given_by(layer: Layer, array: Array, examples: Examples) -> tuple[int, ...]:
    if takes_tokens(layer):
        return (max(2, int(without_padding(layer, array, examples.lengths).max(initial=0)) + 1),)
    return array.shape[leading_axes(layer, examples.is_series) :]


def has_known_classes(model: Model, examples: Examples) -> Array:
    known = np.ones(len(examples), bool)
    for name in examples.y.keys() & model.preparation.classes.keys():
        known &= ~(examples.y[name] == UNSEEN).reshape(len(known), -1).any(1)
    return known


def _split(graph: Graph, dataset: Dataset, holdout: float, seed: int, note: Note) -> tuple[Array, Array]:
    """The numbers of the rows to train on, and of those to hold out."""
    rows = np.arange(len(dataset))
    if not dataset.is_series:
        rows = rows[has_targets(graph, Examples({"": rows}, dataset.targets, dataset.lengths))]
        if not len(rows):
            raise ZooError(f"no row of {dataset.path} has a target")
        if len(rows) < len(dataset):
            note(f"left out {counted(len(dataset) - len(rows), 'sequence' if dataset.by else 'row')} with no target")
        rows = generator(seed, "holdout").permutation(rows)
    count = len(rows) - held_count(holdout, len(rows))
    if count < 1:
        raise ZooError(f"no row of {dataset.path} is left to train on", hint="choose a smaller `--holdout`")
    return np.sort(rows[:count]), np.sort(rows[count:])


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
    return replace(recipe, ranges=ranges, images=images)
