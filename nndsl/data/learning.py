"""Makes a model ready to train on a dataset: holds a part out, and learns from the rest how to read such data."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nndsl.data.categories import categories_in
from nndsl.data.cells import label_key, quoted
from nndsl.data.columns import fitted_column
from nndsl.data.dataset import Dataset, supervised, without_strangers
from nndsl.data.examples import Examples, examples_of, labels_in, leading_axes, within_lengths, without_padding
from nndsl.data.layout import takes_tokens
from nndsl.data.notes import Note
from nndsl.data.recipe import Recipe
from nndsl.data.relevance import FEW, useful_columns
from nndsl.data.scaling import fitted_scaling
from nndsl.data.table import Table
from nndsl.data.windows import training_windows, window_for
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.randomness import generator
from nndsl.runtime.model import Model
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Choices:
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    holdout: float = 0.0
    window: int | None = None


@dataclass(frozen=True)
class Split:
    """A series' holdout begins with `warm_up` steps of the training part, which are run but not scored."""

    training: Examples
    holdout: Examples | None
    warm_up: int = 0


def prepare(model: Model, dataset: Dataset, choices: Choices, note: Note) -> Split:
    """Fills in `model.preparation`, and the sizes that the spec leaves to the data."""
    graph, preparation = model.spec.graph, model.preparation
    _check_choices(graph, dataset, choices)
    rows, held = _split(graph, dataset, choices.holdout, model.seed, note)
    recipe = Recipe(predicted=dataset.predicted)
    if dataset.is_series:
        recipe = replace(recipe, window=window_for(graph, len(rows), isinstance(dataset.inputs, str), choices.window))
    if isinstance(table := dataset.inputs, Table):
        names = chosen_columns(dataset, choices)
        names = names if choices.columns else useful_columns(table, names, dataset.is_series, note)
        if not names:
            hint = "name some with `--columns`; to forecast a series from its own past, write `target=next(x)`"
            raise ZooError(f"{table.path} has no column left to learn from", hint=hint)
        recipe = replace(recipe, columns=[fitted_column(table, name, rows, note) for name in names])
    if isinstance(text := dataset.inputs, str):
        preparation.vocabulary = _vocabulary(graph.inputs[0], text[: len(rows)])
        dataset = without_strangers(dataset, preparation.vocabulary, note)
    recipe.record(preparation)
    preparation.classes = _classes(graph, dataset, rows, note)
    examples = examples_of(dataset, graph, preparation, note)
    _check_finite(graph, examples, dataset)
    training = examples if len(rows) == len(examples) else examples.take(rows)
    _bind_shapes(model, examples)
    if recipe.window is None:
        preparation.scaling = fitted_scaling(model.spec.graph, training, set(preparation.classes))
        return Split(training, examples.take(held) if len(held) else None)
    windows = _complete_windows(graph, training, recipe.window, note)
    known = {name: y[~np.isnan(y).reshape(len(y), -1).any(1)] for name, y in training.y.items()}
    preparation.scaling = fitted_scaling(model.spec.graph, replace(training, y=known), set(preparation.classes))
    return Split(windows, examples.take(slice(len(rows) - recipe.window, None)) if len(held) else None, recipe.window)


def fit_arguments(model: Model, examples: Examples) -> tuple[dict[str, Array], dict[str, Array] | None, Array | None]:
    """`x`, `y` and `lengths`, as `Model.fit` takes them."""
    classes = model.preparation.classes
    y = {name: np.nan_to_num(y).astype(np.int32) if name in classes else y for name, y in examples.y.items()}
    return dict(examples.x), y or None, examples.lengths


def chosen_columns(dataset: Dataset, choices: Choices) -> list[str]:
    table = dataset.inputs
    assert isinstance(table, Table)
    wanted = [table.names[table.find(name)] for name in choices.columns]
    if both := [name for name in wanted if name in dataset.predicted]:
        raise ZooError(f"{quoted(*both)} cannot be both an input and the target", hint="take it out of `--columns`")
    unwanted = {table.names[table.find(name)] for name in (*choices.ignore, *dataset.predicted)}
    return [name for name in dict.fromkeys(wanted) or table.names if name not in unwanted]


def _check_choices(graph: Graph, dataset: Dataset, choices: Choices) -> None:
    is_table = isinstance(dataset.inputs, Table)
    if missing := [output.name for output in supervised(graph) if output.name not in dataset.targets]:
        hint = "give `--predict COLUMN` or `--labels FILE`" if is_table else "give `--labels FILE`"
        raise ZooError(f"there are no targets for {listing(missing)}", hint=hint)
    if (choices.columns or choices.ignore) and not is_table:
        raise ZooError(f"`--columns` and `--ignore` choose from a table, and {dataset.path} is not one")
    if choices.window and not dataset.is_series:
        cause = f"{dataset.path} holds sequences already" if graph.sequential else f"`{graph.name}` has no time"
        raise ZooError(f"`--window` cuts a series into sequences, but {cause}")


def _split(graph: Graph, dataset: Dataset, holdout: float, seed: int, note: Note) -> tuple[Array, Array]:
    """The numbers of the rows to train on, and of those to hold out."""
    rows = np.arange(len(dataset))
    if not dataset.is_series:
        rows = rows[_has_targets(graph, Examples({"": rows}, dataset.targets, dataset.lengths))]
        if not len(rows):
            raise ZooError(f"no row of {dataset.path} has a target")
        if len(rows) < len(dataset):
            note(f"left out {counted(len(dataset) - len(rows), 'row')} with no target")
        rows = generator(seed, "holdout").permutation(rows)
    count = len(rows) - (max(1, round(holdout * len(rows))) if holdout else 0)
    if count < 1:
        raise ZooError(f"no row of {dataset.path} is left to train on", hint="choose a smaller `--holdout`")
    return np.sort(rows[:count]), np.sort(rows[count:])


def _has_targets(graph: Graph, examples: Examples) -> Array:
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
    complete = _has_targets(graph, windows)
    if not complete.any():
        raise ZooError("every window has a step with no target", hint="fill them in, or choose a smaller `--window`")
    if complete.all():
        return windows
    note(f"left out {counted(int((~complete).sum()), 'window')} with a missing target")
    return windows.take(complete)


def _vocabulary(layer: Layer, text: str) -> str:
    vocabulary = "".join(sorted(set(text)))
    if len(vocabulary) < 2 or layer.shape not in (None, (len(vocabulary),)):
        needed = layer.shape[0] if layer.shape else "at least 2"
        message = f"the training text has {counted(len(vocabulary), 'different character')}, not {needed}"
        raise ZooError(message, layer.span, "leave out the size, and the text will give it" if layer.shape else None)
    return vocabulary


def _classes(graph: Graph, dataset: Dataset, rows: Array, note: Note) -> dict[str, list[str]]:
    classes = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        if (labels := labels_in(output, array, leading_axes(output, dataset.is_series))) is not None:
            labels = labels[rows][within_lengths(output, labels, dataset.lengths)[rows]]
            classes[name] = _class_names(output, labels.ravel(), note)
    return classes


def _class_names(output: Layer, labels: Array, note: Note) -> list[str]:
    is_text = labels.dtype.kind == "U"
    texts = labels.tolist() if is_text else [str(int(label)) for label in labels.tolist() if math.isfinite(label)]
    names = categories_in(texts, note)
    size = max(2, output.shape[0] or 0) if output.shape else 2 if output.cell.final_function == "sigmoid" else None
    if size and set(names) <= {str(number) for number in range(size)}:
        return [str(number) for number in range(size)]
    if len(names) < 2 or size not in (None, len(names)):
        message = (
            f"`{output.name}` tells {size or 'two or more'} classes apart, but the training labels have {len(names)}"
        )
        hint = "`output(softmax)` with no size takes any number of classes, and `output` predicts a number"
        raise ZooError(f"{message}: {quoted(*names)}", hint=hint if len(names) > 1 else None)
    counts = Counter(map(label_key, texts))
    if not is_text and len(names) > max(FEW, len(texts) / 10):
        note(f"the targets are taken as {len(names):,} classes: to predict a number, give the output no `softmax`")
    elif len(texts) > FEW and (rare := [name for name in names if counts[label_key(name)] == 1]):
        note(f"classes with a single training row, which may be slips: {quoted(*rare)}")
    return names


def _check_finite(graph: Graph, examples: Examples, dataset: Dataset) -> None:
    for name, array in examples.x.items():
        if array.dtype.kind == "f":
            wrong = ~np.isfinite(array)
            wrong[~within_lengths(graph.layers[name], array, examples.lengths)] = False
            if wrong.any():
                place = tuple(map(int, np.argwhere(wrong)[0]))
                raise ZooError(f"{dataset.path} holds {array[place]} at index {place} of the data for `{name}`")


def _bind_shapes(model: Model, examples: Examples) -> None:
    preparation, shapes = model.preparation, dict[str, tuple[int, ...]]()
    for name, array in {**examples.x, **examples.y}.items():
        layer = model.spec.graph.layers[name]
        if layer.shape is not None:
            continue
        if name in preparation.classes:
            shapes[name] = (1 if layer.cell.final_function == "sigmoid" else len(preparation.classes[name]),)
        elif preparation.vocabulary:
            shapes[name] = (len(preparation.vocabulary),)
        else:
            shapes[name] = shape_given_by(layer, array, examples)
    model.bind_shapes(shapes)


def shape_given_by(layer: Layer, array: Array, examples: Examples) -> tuple[int, ...]:
    if takes_tokens(layer):
        return (max(2, int(without_padding(layer, array, examples.lengths).max(initial=0)) + 1),)
    return array.shape[leading_axes(layer, examples.is_series) :]
