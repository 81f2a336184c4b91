"""Fits an encoding to the training rows (columns, fills, categories, classes), and applies it to any dataset.

Training, its holdout, `nndsl run` and a model's call on a DataFrame all encode their data here. Scaling comes after
this, inside the model, so that arrays and exported files get it too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nndsl.data.dataset import DataOptions, Dataset
from nndsl.data.layout import fits, shaped
from nndsl.data.notes import Note, NoteAggregator, quoted, tally
from nndsl.data.readers.arrays import take_rows
from nndsl.data.roles import any_rule, chooses_class, supervised, takes_index, takes_tokens
from nndsl.data.tables.names import (
    UNSEEN,
    as_numbered,
    codes_of,
    column_key,
    distinct_names,
    missing_among,
    singletons,
    sort_key,
    value_counts,
)
from nndsl.data.tables.numerals import is_number
from nndsl.data.tables.schema import FEW, SURELY_IDENTIFIER, Column, Schema, columns_by_layer, columns_named_after
from nndsl.data.tables.table import Table
from nndsl.data.texts import tokenized
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.activations import is_binary
from nndsl.graph.ir import Graph, Layer
from nndsl.memory import check_memory
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.tensor.program import Array

LABEL_NAMES = frozenset({"label", "labels", "class", "target", "targets"})
FEWEST_PIXELS = 16  # so many numbered columns are taken for the pixels of an image
LEFT_OUT = {"identifier": "holds identifiers", "time": "holds dates or times", "text": "holds free text"}
FILLED = "filled for"  # starts the topic of each tally of filled cells

Rows = Array | slice


@dataclass(frozen=True)
class Examples:
    """Arrays by layer, not yet scaled. In `y`, classes are numbers, and NaN is a missing target.

    For a table over time that feeds one input, `filled` marks the values that stand in for missing ones.
    """

    x: Mapping[str, Array]
    y: Mapping[str, Array]
    lengths: Array | None = None
    is_series: bool = False
    filled: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.x.values())))

    def known(self, layer: str) -> Array:
        """An input's values, with NaN where one was filled in."""
        return self.x[layer] if self.filled is None else np.where(self.filled, np.nan, self.x[layer])

    def kept(self, rows: Array) -> Examples:
        """`take`, for sorted rows. If they are all of them, nothing is copied."""
        return self if len(rows) == len(self) else self.take(rows)

    def take(self, rows: Rows) -> Examples:
        x, y = ({name: take_rows(array, rows) for name, array in arrays.items()} for arrays in (self.x, self.y))
        lengths = None if self.lengths is None else self.lengths[rows]
        return Examples(x, y, lengths, self.is_series, None if self.filled is None else self.filled[rows])


def leading_axes(layer: Layer, is_series: bool) -> int:
    """The number of axes before a layer's units: the rows, and the steps unless the rows are the steps."""
    return 1 + (layer.per_step and not is_series)


def within_lengths(layer: Layer, array: Array, lengths: Array | None) -> Array:
    """A mask of the (rows, steps) that are not padding; for a layer with one value a row, of all rows."""
    if lengths is None or not layer.per_step or array.ndim < 2:
        return np.ones(len(array), bool)
    return np.arange(array.shape[1]) < lengths[:, None]


def without_padding(layer: Layer, array: Array, lengths: Array | None) -> Array:
    return array if lengths is None else array[within_lengths(layer, array, lengths)]


def has_targets(graph: Graph, examples: Examples) -> Array:
    """A mask of the examples in which no target is missing."""
    complete = np.ones(len(examples), bool)
    for name, array in examples.y.items():
        gaps = array == "" if array.dtype.kind == "U" else ~np.isfinite(array)
        gaps[~within_lengths(graph.layers[name], array, examples.lengths)] = False
        complete &= ~gaps.reshape(len(gaps), -1).any(1)
    return complete


# Fitting


def input_columns(graph: Graph, dataset: Dataset, options: DataOptions, note: Note) -> list[str]:
    """The columns that `--columns` names; or else all numbers and categories, but for the targets and `--ignore`."""
    table = dataset.table
    kinds = dataset.schema.kinds
    names = _offered_columns(dataset, options)
    if options.columns or (len(graph.inputs) > 1 and columns_named_after(graph.inputs, names)):
        for name in (name for name in names if kinds[name] == "text"):
            hint = f"encode it as numbers first, or leave it out; `--kind {name}=category` makes each text a category"
            raise ZooError(f"the column {quoted(name)} holds free text, which a network cannot take", hint=hint)
        return names
    reasons = {name: LEFT_OUT[kinds[name]] for name in names if kinds[name] in LEFT_OUT}
    numbers = {name: table.cells(name).numbers for name in names if kinds[name] in ("number", "identifier")}
    reasons |= {name: "is empty" for name, values in numbers.items() if values is not None and np.isnan(values).all()}
    if len(reasons) == len(names):  # a count of the rows is an input after all, if it is the only one
        counts = [name for name, values in numbers.items() if kinds[name] == "identifier" and values is not None]
        counts = [name for name in counts if not SURELY_IDENTIFIER.fullmatch(column_key(name))]
        reasons = {name: reason for name, reason in reasons.items() if name not in counts}
    if not (supervised(graph) or graph.sequential):
        labels = _label_like(table, [name for name in names if name not in reasons])
        reasons |= dict.fromkeys(labels, "looks like a label: this network learns without one")
    for name, reason in reasons.items():
        note(f"left out the column {quoted(name)}, which {reason}")
    if len(reasons) < len(names):
        return [name for name in names if name not in reasons]
    hint = "a network takes numbers and categories, and `--kind COLUMN=number` or `=category` makes a column one"
    if any(kinds[name] == "text" for name in names):
        hint = "encode free text as numbers first, or give a text file to a network with a `tokens` input"
    elif supervised(graph):
        hint += "; to forecast a series from its own past, write `target=next(x)`"
    raise ZooError(f"{table.path} has no column left to learn from", hint=hint)


def _offered_columns(dataset: Dataset, options: DataOptions) -> list[str]:
    wanted = dataset.column_names(options.columns)
    if both := [name for name in dataset.schema.predicted if name in wanted]:
        raise ZooError(f"{quoted(*both)} cannot be both an input and the target", hint="take it out of `--columns`")
    unwanted = {*dataset.column_names(options.ignore), *dataset.schema.predicted, *dataset.by}
    return [name for name in dict.fromkeys(wanted) or dataset.table.names if name not in unwanted]


def _label_like(table: Table, names: Sequence[str]) -> list[str]:
    """A label shows by its name, or by standing alone beside many numbered columns such as `pixel1`, `pixel2`..."""
    stems = {name: re.sub(r"\d+", "", column_key(name)) for name in names}
    counts = Counter(stems.values())
    is_family = len(counts) == 2 and len(names) > FEWEST_PIXELS
    odd = [name for name in names if is_family and counts[stems[name]] == 1 and len(table.cells(name).coded[0]) <= FEW]
    labels = [name for name in names if column_key(name) in LABEL_NAMES or name in odd]
    return labels if len(labels) < len(names) else []


def adopt_columns(graph: Graph, dataset: Dataset, options: DataOptions, preparation: Preparation, note: Note) -> None:
    """A network that has weights keeps its columns. If it knows none, it takes a table's as they are, in order."""
    if isinstance(dataset.inputs, Table) and preparation.tokenizer:  # the reader has found the column of the texts
        return
    if not isinstance(dataset.inputs, Table) or Schema.of(preparation).columns:
        if options.columns or options.ignore:
            raise ZooError("`--columns` and `--ignore` need a table, and a network that was not trained on one")
        return
    names = [name for name in _offered_columns(dataset, options) if name not in dataset.schema.time or options.columns]
    if not names:
        raise ZooError(f"{dataset.path} has no column left to read")
    note(f"this network knows no column names, so it takes {counted(len(names), 'column')} in their order")
    shares = columns_by_layer(graph.inputs, names).items()
    columns = [Column(name, layer=layer if len(shares) > 1 else None) for layer, share in shares for name in share]
    replace(dataset.schema, columns=columns).save_in(preparation)


def fit_columns(graph: Graph, dataset: Dataset, names: Sequence[str], rows: Array, note: Note) -> list[Column]:
    """Fills and categories come from the examples `rows` alone."""
    columns = []
    rows = rows if dataset.steps is None else np.unique(dataset.steps[rows])
    for name, share in columns_by_layer(graph.inputs, names).items():
        layer = graph.layers[name]
        if not (takes_tokens(layer) or takes_index(layer)):
            fitted = [_fit_column(dataset, column, rows, note) for column in share]
        elif len(share) > 1:
            message = f"`{name}` takes one column, and {dataset.path} offers {quoted(*share)}"
            raise ZooError(message, hint="choose one with `--columns`")
        else:
            fitted = [Column(share[0], fill=0.0) if takes_index(layer) else _fit_tokens(dataset, share[0], layer, note)]
        columns += [replace(column, layer=name) for column in fitted] if len(graph.inputs) > 1 else fitted
    if spare := set(names) - {column.name for column in columns}:
        note(f"left out {quoted(*filter(spare.__contains__, names))}: no input has such a name")
    return columns


def _fit_column(dataset: Dataset, name: str, rows: Array, note: Note) -> Column:
    """An identifier or a time that is asked for is taken as a number if it is one, and else as a category."""
    kind = dataset.schema.kinds[name]
    if kind == "number" or (kind != "category" and dataset.table.cells(name).numbers is not None):
        values = dataset.table.numbers(name)[rows]
        if (known := values[~np.isnan(values)]).size:
            return Column(name, fill=float(np.median(known)))
    elif categories := _categories(dataset, name, rows, note):
        note(f"the column {quoted(name)} is text, with one input for each of {quoted(*categories)}")
        return Column(name, categories=categories)
    raise ZooError(f"the column {quoted(name)} has no value in any training row", hint="leave it out with `--ignore`")


def _categories(dataset: Dataset, name: str, rows: Rows, note: Note) -> list[str]:
    cells = dataset.table.cells(name)
    counts = value_counts(cells[rows])
    for marker in missing_among(list(cells.coded[0])) if dataset.schema.missing is None else ("", "#N/A"):
        del counts[marker]
    return distinct_names(counts, dataset.matching, f"{quoted(name)} of {dataset.path}", note)


def _fit_tokens(dataset: Dataset, name: str, layer: Layer, note: Note) -> Column:
    """The tokens come from all rows, as a network cannot even be run on a token that it has no unit for."""
    size = layer.shape[0] if layer.shape else None
    states = as_numbered(_categories(dataset, name, slice(None), note), size)
    if len(states) < 2 or size not in (None, len(states)):
        found = f"{counted(len(states), 'different value')}, not {size or 'at least 2'}"
        hint = "leave out the size of the `tokens`, and the table will give it" if size else None
        raise ZooError(f"the column {quoted(name)} has {found}", hint=hint)
    rows = len(dataset.table)
    if not size and len(states) > max(FEW, rows / 10):
        note(f"each of the {len(states):,} different values in {quoted(name)} is taken as a state of its own")
    elif rows > FEW and (rare := singletons(dataset.table.cells(name), states)):
        note(f"values that come once in {quoted(name)}, and may be slips or titles: {quoted(*rare)}")
    return Column(name, categories=states, tokens=True)


def fit_classes(graph: Graph, dataset: Dataset, options: DataOptions, rows: Rows, note: Note) -> dict[str, list[str]]:
    """The class names of each output, from the examples `rows`. With `--classes`, whole numbers are names too."""
    classes = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        are_classes = options.classes or _ridge_classifies(graph, output, dataset, note)
        if (labels := _labels_in(output, array, leading_axes(output, dataset.is_series), are_classes)) is not None:
            is_real = within_lengths(output, labels, dataset.lengths)[rows]
            labels = dataset.labels.get(name, labels)[rows][is_real].ravel()
            is_open = not output.shape and output.cell.final_function == "softmax"
            if options.numbered_classes and is_open and _are_indices(labels):
                labels = np.concatenate([labels, np.arange(np.nanmax(labels))])
            classes[name] = _class_names(output, labels, array.dtype.kind == "U", dataset, note)
    if options.classes and not classes:
        raise ZooError("`--classes` needs targets that are one whole number or one word each")
    return classes


def _are_indices(labels: Array) -> bool:
    """Whether whole numbers are small enough to be indices of classes, as 1 and 2 are and 2019 and 2020 are not."""
    return bool(np.nanmin(labels) >= 0 and np.nanmax(labels) < max(FEW, 2 * len(np.unique(labels))))


def _ridge_classifies(graph: Graph, output: Layer, dataset: Dataset, note: Note) -> bool:
    """A `ridge` output is linear whatever it is for. As in Python, integers from 0 with none left out are classes."""
    array = dataset.targets[output.name]
    lead = leading_axes(output, dataset.is_series)
    is_one_number = array.dtype.kind != "U" and array.shape[lead:] in ((), (1,))
    if not any_rule(graph, lambda rule: rule.least_squares) or output.shape or not is_one_number:
        return False
    values = np.unique(array[within_lengths(output, array, dataset.lengths)])
    values = values[np.isfinite(values)]
    if array.dtype.kind != "f" and array.ndim == lead and len(values) > 1 and (values == np.arange(len(values))).all():
        note(f"the targets for `{output.name}` are taken as {len(values):,} classes; to predict a number, give floats")
        return True
    if 1 < len(values) <= FEW and (values == np.floor(values)).all():
        note(f"the targets for `{output.name}` are taken as numbers; `--classes` takes them as {len(values)} classes")
    return False


def _class_names(output: Layer, labels: Array, are_words: bool, dataset: Dataset, note: Note) -> list[str]:
    counts = value_counts(labels if labels.dtype.kind == "U" else labels[np.isfinite(labels)].astype(np.int64))
    del counts[""]
    final = output.cell.final_function
    size = max(2, output.shape[0] or 0) if output.shape else 2 if final == "sigmoid" else None
    found = distinct_names(counts, dataset.matching, f"the labels for `{output.name}`", note)
    names = as_numbered(found, size)
    if len(names) < 2 or size not in (None, len(names)):
        message = f"`{output.name}` tells {size or 'two or more'} classes apart, but the training labels have"
        hint = "`output(softmax)` with no size takes any number of classes, and `output` predicts a number"
        if is_binary(output) and final != "sigmoid":
            hint = "keep the rows of two classes, or leave out the output's size to get a unit for each class"
        raise ZooError(f"{message} {len(names)}: {quoted(*names)}", hint=hint if len(names) > 1 else None)
    if not (are_words or size) and len(names) > max(FEW, counts.total() / 10):
        remedy = "no `softmax`" if final == "softmax" else "a squared error"
        note(f"the targets are taken as {len(names):,} classes: to predict a number, give the output {remedy}")
    elif counts.total() > FEW and (rare := singletons(labels, names)):
        note(f"classes with a single training row, which may be slips: {quoted(*rare)}")
    return names


def classes_of(output: Layer, preparation: Preparation) -> list[str]:
    """The names that its classes had in training, or else their numbers."""
    count = output.shape[0] if output.shape else None
    return preparation.classes.get(output.name) or [str(number) for number in range(max(2, count or 0))]


def units_for(output: Layer, classes: int) -> int:
    return 1 if classes == 2 and is_binary(output) else classes


# Applying


def examples_of(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> Examples:
    return replace(inputs_of(dataset, graph, preparation, note), y=encoded_targets(dataset, graph, preparation, note))


def without_unknown_characters(dataset: Dataset, vocabulary: str | None, note: Note) -> Dataset:
    """A text without the characters that are not in the vocabulary, so that the rest can be scored."""
    text = dataset.inputs
    if not (isinstance(text, str) and vocabulary and (unknown := sorted(set(text) - set(vocabulary)))):
        return dataset
    if not (known := text.translate(dict.fromkeys(map(ord, unknown)))):
        raise ZooError(f"no character of {dataset.path} was in the training text")
    note(f"left out {counted(len(text) - len(known), 'character')} not seen in training: {listing(unknown, 8)}")
    return replace(dataset, inputs=known)


def inputs_of(
    dataset: Dataset, graph: Graph, preparation: Preparation, note: Note, layers: Sequence[Layer] = ()
) -> Examples:
    """Of a table, only these `layers` are encoded, if any are named."""
    if isinstance(dataset.inputs, str):
        return Examples({graph.inputs[0].name: preparation.tokens_of(dataset.inputs)}, {}, None, True)
    if not isinstance(dataset.inputs, Table):
        return Examples(dataset.inputs, {}, dataset.lengths, dataset.is_series)
    if preparation.tokenizer:
        tokens, lengths = tokenized(dataset, preparation.tokenizer, note)
        return Examples({graph.inputs[0].name: tokens}, {}, lengths)
    schema = Schema.of(preparation)
    forward_fill = dataset.is_series or (schema.forward_fill and dataset.steps is not None)
    x = {}
    for layer in layers or graph.inputs:
        values, filled = encode(dataset, schema.feeding(layer.name), forward_fill, note)
        values = shaped(layer, values, 1, str(dataset.path))
        is_whole = takes_tokens(layer) and (values == np.floor(values)).all()
        x[layer.name] = dataset.by_example(layer, values.astype(np.int64) if is_whole else values)
    is_marked = forward_fill and len(x) == 1
    marks = dataset.by_example(layer, filled.reshape(values.shape)) if is_marked else None
    return Examples(x, {}, dataset.lengths, dataset.is_series, marks)


def encode(dataset: Dataset, columns: Sequence[Column], forward_fill: bool, note: Note) -> tuple[Array, Array]:
    """The (rows, inputs) of a table, and a mask of those that were missing. Those are imputed."""
    table = dataset.table
    width = sum(len(column.inputs) for column in columns)
    check_memory(18 * len(table) * width, f"the inputs from {table.path}")  # two copies of a float64 and a mask
    parts = []
    masks = []
    counts = Counter[str]()
    for column in columns:
        values = table.numbers(column.name) if column.categories is None else _codes(dataset, column, note)
        is_gap = np.isnan(values)
        counts[column.name] = int(is_gap.sum())
        if column.categories is not None and not column.tokens:
            values = values[:, None] == np.arange(len(column.categories))
        elif counts[column.name]:
            values, is_gap = _imputed(dataset, column, values, forward_fill)
        parts.append(values)
        masks += [is_gap] * len(column.inputs)
    tally(note, f"{FILLED} {columns[0].layer}", counts, partial(_filled_note, columns, forward_fill))
    return np.column_stack(parts).astype(float, copy=False), np.array(masks).T


def _codes(dataset: Dataset, column: Column, note: Note) -> Array:
    assert column.categories is not None
    name = column.name
    cells = dataset.table.cells(name)
    codes = codes_of(cells, column.categories, dataset.matching, f"{quoted(name)} of {dataset.path}")
    unseen = cells[codes == UNSEEN]
    if column.tokens and len(unseen):
        raise dataset.table.fault(name, unseen[0], "is not known", f"choose from {quoted(*column.categories)}")
    tally(note, f"categories of {name}", value_counts(unseen), partial(_unseen_categories_note, name))
    return codes


def _unseen_categories_note(column: str, unseen: Counter[str]) -> str:
    cells = f"{counted(unseen.total(), 'cell')} not seen in training ({quoted(*sorted(unseen, key=sort_key))})"
    return f"the column {quoted(column)} has {cells}: no category"


def _imputed(dataset: Dataset, column: Column, values: Array, forward_fill: bool) -> tuple[Array, Array]:
    """The values with the missing ones filled, and a mask of those that are no fair target for a forecast."""
    is_gap = np.isnan(values)
    if column.fill is None and not (column.tokens and dataset.is_series):
        hint = "fill it, or delete the row" if column.tokens else "only a model trained on a table can fill it"
        cell = dataset.table.cells(column.name)[int(is_gap.argmax())]
        raise dataset.table.fault(column.name, cell, "is missing", hint)
    starts = np.zeros(1, int) if dataset.steps is None else dataset.steps[:, 0]
    sources = np.where(is_gap & forward_fill, 0, np.arange(len(values)))
    sources[starts] = starts  # nothing is carried into a sequence
    filled = values[np.maximum.accumulate(sources)]
    if column.trend and len(known := np.flatnonzero(~is_gap)):
        # A series with a trend may begin anywhere, so its first value fills those before it, and is then no forecast.
        firsts = known[np.searchsorted(known, np.flatnonzero(np.isnan(filled))).clip(max=len(known) - 1)]
        filled[np.isnan(filled)] = values[firsts]
        is_gap[firsts] = True
    return np.nan_to_num(filled, nan=column.fill or 0), is_gap


def _filled_note(columns: Sequence[Column], forward_fill: bool, filled: Counter[str]) -> str:
    rules = {column.name: "the value before" if forward_fill else f"{column.fill or 0:g}" for column in columns}
    rules |= {column.name: "no category" for column in columns if column.categories and not column.tokens}
    details = "; ".join(f"{count:,} in {quoted(name)} with {rules[name]}" for name, count in (+filled).most_common(8))
    return f"filled {counted(filled.total(), 'missing cell')}: {details}{'; ...' if len(+filled) > 8 else ''}"


def filled_counts(ledger: NoteAggregator) -> dict[str, int]:
    """By column, the cells that `encode` has filled."""
    tallies = (counts for topic, (counts, _) in ledger.tallies.items() if topic.startswith(FILLED))
    return dict(sum(tallies, Counter[str]()))


def encoded_targets(dataset: Dataset, graph: Graph, preparation: Preparation, note: Note) -> dict[str, Array]:
    """The one encoding of targets: classes as their numbers (see `codes_of`), and quantities in the output's shape."""
    targets = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        lead = leading_axes(output, dataset.is_series)
        has_names = name in preparation.classes
        labels = None if name in preparation.scaling else _labels_in(output, array, lead, has_names)
        if labels is None:
            values = shaped(output, array, lead, "the target data")
            targets[name] = values if values.dtype == np.uint8 else values.astype(float)
            given = without_padding(output, values, dataset.lengths)
            if output.cell.final_function == "softmax" and ((given < 0) | (given > 1)).any():
                hint = "give one column of classes, or a column of 0s and 1s for each class"
                raise ZooError(f"`{name}` chooses a class, but its targets are {values.shape[lead]} numbers", hint=hint)
            continue
        if has_names:
            labels = dataset.labels.get(name, labels)
        elif output.shape == (1,) and labels.dtype.kind in "if":
            labels = np.where(labels == -1, 0, labels)  # as `fit` takes -1 and +1
        matching = dataset.matching if has_names else "loose"
        codes = codes_of(labels, classes_of(output, preparation), matching, f"the labels for `{name}`")
        if preparation.tokenizer and has_names and UNSEEN in codes:  # data sets of the hub number their classes
            names = preparation.classes[name]
            numbered = codes_of(labels, list(map(str, range(len(names)))), "loose", f"the labels for `{name}`")
            if UNSEEN not in numbered and not any(map(is_number, names)):
                note(f"the labels are taken as the numbers of the classes, from 0: {quoted(*names)}")
                codes = numbered
        codes[~within_lengths(output, codes, dataset.lengths)] = np.nan
        unseen = value_counts(labels[codes == UNSEEN])
        if unseen and labels.dtype.kind == "U" and not has_names:
            message = f"the classes of `{name}` have numbers and no names, so none of them is {quoted(*unseen)}"
            raise ZooError(message, hint=f'number the labels from 0, or set `model.preparation.classes["{name}"]`')
        tally(note, f"classes of {name}", unseen, _unseen_classes_note)
        targets[name] = codes
    return targets


def _unseen_classes_note(unseen: Counter[str]) -> str:
    labels = f"{counted(unseen.total(), 'label')} ({quoted(*sorted(unseen, key=sort_key))})"
    return f"no class of the model matches {labels}, which count as wrong"


def _labels_in(output: Layer, array: Array, lead: int, are_classes: bool) -> Array | None:
    """The targets without the axis of units, if they name classes and are not the values to aim for."""
    final = output.cell.final_function
    is_map = output.shape is not None and len(output.shape) > 1 and fits(array.shape[lead:], output.shape[1:])
    if array.ndim < lead or not (array.shape[lead:] in ((), (1,)) or (is_map and final == "softmax")):
        return None
    labels = array if is_map else array.reshape(array.shape[:lead])
    if labels.dtype.kind == "U":
        return labels
    labels = labels.astype(float) if array.dtype.kind == "b" else labels
    fractions = labels[np.isfinite(labels) & (labels != np.floor(labels))]
    if fractions.size and (are_classes or (chooses_class(output) and final != "sigmoid")):
        hint = "to predict a number, give the output no `softmax`; " if final == "softmax" else ""
        hint += "`--kind COLUMN=category` takes a column's cells as names"
        raise ZooError(f"`{output.name}` chooses a class, but the target {fractions[0]:g} is no class", hint=hint)
    chooses = are_classes or chooses_class(output) or (output.shape or (1,))[0] != 1
    return labels if chooses and not fractions.size else None
