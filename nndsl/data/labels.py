"""Targets in a table: the predicted columns, or a file of labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nndsl.data.cells import NUMBER, is_number, label_key, name_key, quoted
from nndsl.data.formats import read_table
from nndsl.data.notes import Note, unsaid
from nndsl.data.numbers import holds_numbers, numbers_of
from nndsl.data.relevance import LABEL_NAMES, useful_columns
from nndsl.data.roles import chooses_class
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Layer
from nndsl.tensor.program import Array

USUAL_NAMES = LABEL_NAMES | {"y"}
STRAY_SHARE = 0.02


def read_label_table(path: Path, rows: int, predicted: Sequence[str], note: Note) -> Table:
    """A list of words shows neither whether it has a header nor whether an empty line is a label: its length tells."""
    table = read_table(path, note, find_header=False)
    if table.has_header:
        return table
    if len(table.columns) > 1:
        return read_table(path, unsaid)
    first, *others = cells = list(table.columns[0])
    is_named = name_key(first) in USUAL_NAMES | set(map(name_key, predicted)) and first not in others
    is_word = not is_number(first) and first not in others
    filled = list(filter(None, cells))
    if len(cells) > rows + is_word and len(filled) in (rows + is_named, rows + is_word):
        note(f"{path}: skipped {counted(len(cells) - len(filled), 'empty line')}")
        table = table.part(~table.columns[0].equal(""))
    is_odd = is_word and (len(table) == rows + 1 or all(map(is_number, others)))
    return table.without_first_row() if others and (is_named or is_odd) else table


def read_token_table(path: Path, known: Sequence[str], note: Note) -> Table:
    """The first word of a lone column is its header, unless it comes again or is one of the `known` tokens."""
    table = read_table(path, note, find_header=False)
    if table.has_header:
        return table
    if len(table.columns) > 1:
        return read_table(path, unsaid)
    first, *others = table.columns[0]
    is_token = is_number(first) or label_key(first) in map(label_key, {*others, *known})
    return table if is_token or not others else table.without_first_row()


def label_columns(table: Table, predicted: Sequence[str], note: Note) -> Sequence[str]:
    if predicted and all(map(table.has, predicted)):
        return predicted
    names = (len(table.names) > 1 and useful_columns(table, table.names, False, note)) or table.names
    if len(names) == 1 or all(map(holds_numbers, map(table.cells, names))):
        return names
    if usual := [name for name in names if name_key(name) in USUAL_NAMES]:
        note(f"{table.path}: the labels are taken from the column {quoted(usual[0])}")
        return usual[:1]
    message = f"cannot tell which of {quoted(*names)} in {table.path} holds the labels"
    raise ZooError(message, hint="call that column `label`, or delete the others")


def targets_in(table: Table, names: Sequence[str], output: Layer, classes: Sequence[str] = ()) -> Array:
    """Texts, if one column holds classes. Otherwise numbers, as (rows, columns).

    A word that is one of a trained model's `classes` is never a slip among numbers.
    """
    words = 0
    if (column := table.cells(names[0])).numbers is None:
        distinct, counts = column.filled
        words = counts[~distinct.matches(NUMBER)].sum()
    if len(names) == 1 and words and (output.shape != (1,) or chooses_class(output)):
        is_stray = words <= max(1, STRAY_SHARE * counts.sum()) if output.cell.final_function == "softmax" else True
        if not (is_stray and holds_numbers(column) and all(map(is_number, classes))):
            return np.array(column, str)
    return np.column_stack([numbers_of(table, name) for name in names])
