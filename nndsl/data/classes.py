"""Decides which targets are classes, and finds their names."""

from collections import Counter
from decimal import Decimal

import numpy as np

from nndsl.data.categories import categories_in, label_counts, lone_among
from nndsl.data.cells import quoted
from nndsl.data.dataset import Dataset
from nndsl.data.examples import labels_in, leading_axes, within_lengths
from nndsl.data.notes import Note
from nndsl.data.relevance import FEW
from nndsl.data.roles import rules_of
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.responses import is_yes_or_no
from nndsl.tensor.program import Array


def classes_in(graph: Graph, dataset: Dataset, rows: Array, asked_for: bool, note: Note) -> dict[str, list[str]]:
    """By output, from the training `rows`. If classes are `asked_for`, numbers are taken as names too."""
    classes = {}
    for name, array in dataset.targets.items():
        output = graph.layers[name]
        lead = leading_axes(output, dataset.is_series)
        are_classes = asked_for or _numbers_classes(graph, output, dataset, note)
        if (labels := labels_in(output, array, lead, are_classes)) is not None:
            labels = labels[rows][within_lengths(output, labels, dataset.lengths)[rows]]
            classes[name] = _class_names(output, labels.ravel(), note)
    if asked_for and not classes:
        raise ZooError("`--classes` needs targets that are one whole number or one word each")
    return classes


def units_for(output: Layer, classes: int) -> int:
    return 1 if classes == 2 and is_yes_or_no(output) else classes


def _numbers_classes(graph: Graph, output: Layer, dataset: Dataset, note: Note) -> bool:
    """A `ridge` output is linear whatever it is for. As in Python, integers from 0 with none left out are classes."""
    array, lead = dataset.targets[output.name], leading_axes(output, dataset.is_series)
    if (
        "ridge" not in rules_of(graph)
        or output.shape
        or array.dtype.kind in "US"
        or array.shape[lead:] not in ((), (1,))
    ):
        return False
    values = np.unique(array[within_lengths(output, array, dataset.lengths)])
    values = values[np.isfinite(values)]
    if array.dtype.kind != "f" and array.ndim == lead and len(values) > 1 and (values == np.arange(len(values))).all():
        note(f"the targets for `{output.name}` are taken as {len(values):,} classes; to predict a number, give floats")
        return True
    if 1 < len(values) <= FEW and (values == np.floor(values)).all():
        note(f"the targets for `{output.name}` are taken as numbers; `--classes` takes them as {len(values)} classes")
    return False


def _class_names(output: Layer, labels: Array, note: Note) -> list[str]:
    is_text = labels.dtype.kind == "U"
    counts = label_counts(labels if is_text else labels[np.isfinite(labels)])
    counts = counts if is_text else Counter({str(int(Decimal(text))): count for text, count in counts.items()})
    names = categories_in(counts, note)
    size = max(2, output.shape[0] or 0) if output.shape else 2 if output.cell.final_function == "sigmoid" else None
    if size and set(names) <= {str(number) for number in range(size)}:
        return [str(number) for number in range(size)]
    if len(names) < 2 or size not in (None, len(names)):
        message = (
            f"`{output.name}` tells {size or 'two or more'} classes apart, but the training labels have {len(names)}"
        )
        hint = "`output(softmax)` with no size takes any number of classes, and `output` predicts a number"
        if is_yes_or_no(output) and output.cell.final_function != "sigmoid":
            hint = "keep the rows of two classes, or leave out the output's size to get a unit for each class"
        raise ZooError(f"{message}: {quoted(*names)}", hint=hint if len(names) > 1 else None)
    if not is_text and len(names) > max(FEW, counts.total() / 10):
        remedy = "no `softmax`" if output.cell.final_function == "softmax" else "a squared error"
        note(f"the targets are taken as {len(names):,} classes: to predict a number, give the output {remedy}")
    elif counts.total() > FEW and (rare := lone_among(names, counts)):
        note(f"classes with a single training row, which may be slips: {quoted(*rare)}")
    return names
