"""The texts that a model with a tokenizer takes: a column of a table, or the lines of a `.txt` file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nndsl.data.dataset import Dataset, LoadContext, predicted_columns, targets_in
from nndsl.data.notes import Note, quoted, tally
from nndsl.data.readers.sources import format_of
from nndsl.data.readers.tables import read_table
from nndsl.data.tables.names import column_key
from nndsl.data.tables.schema import Column, infer_kind
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted
from nndsl.files import read_text
from nndsl.runtime.inputs.tokenizer import Tokenizer
from nndsl.tensor.program import Array

USUAL_NAMES = ("text", "sentence")


def read_texts(path: Path, context: LoadContext) -> Dataset:
    if path.suffix.lower() == ".txt" and format_of(path) == "text":
        return from_texts(path, read_text(path).removesuffix("\n").split("\n"), context)
    table = read_table(path, context.note, is_list=True)
    if not table.has_header and len(table.columns) == 1:
        (first,) = table.row(0)
        known = [*USUAL_NAMES, *context.options.columns, *(column.name for column in context.schema.columns)]
        if column_key(first) in map(column_key, known) and len(table) > 1:
            table = table.named([first])
        elif len(first.split()) == 1:
            context.note(f"{quoted(first)} is taken as the first text; if it is a header, name it with `--columns`")
    return from_table(table, context)


def from_texts(path: Path, texts: Sequence[str], context: LoadContext) -> Dataset:
    from nndsl.data.tables.cells import Cells

    if not any(texts):
        raise ZooError(f"{path} is empty")
    name = next((column.name for column in context.schema.columns), USUAL_NAMES[0])
    return from_table(Table(path, [name], [Cells.of(texts)], np.arange(1, len(texts) + 1)), context)


def from_table(table: Table, context: LoadContext) -> Dataset:
    """The column of the texts is the one in its schema's `columns`."""
    if context.schema.by:
        raise ZooError("each row is a whole text, so `--by` has nothing to part")
    table = table.blanked(context.schema.missing)
    predicted = predicted_columns(table, context)
    answers = [name for names in predicted.values() for name in names]
    name = _text_column(table, answers, context)
    schema = replace(context.schema, columns=[Column(name)], predicted=answers, kinds={name: "text"})
    targets, labels = targets_in(table, predicted, context)
    return Dataset(table.path, table, False, targets, labels=labels, schema=schema, matching=context.matching)


def _text_column(table: Table, answers: Sequence[str], context: LoadContext) -> str:
    """That of `--columns`, or of training; or else the only one that is left, has a usual name, or holds free text."""
    options = context.options
    left = [name for name in table.names if name not in {*answers, *table.listed(options.ignore)}]
    if options.columns:
        if len(given := table.listed(options.columns)) != 1 or given[0] in answers:
            raise ZooError("this model reads one column of texts: name that alone with `--columns`")
        return given[0]
    for wanted in ([column_key(column.name) for column in context.schema.columns], USUAL_NAMES):
        if len(found := [name for name in left if column_key(name) in wanted]) == 1:
            return found[0]
    found = left if len(left) == 1 else [name for name in left if _holds_phrases(table, name)]
    if len(found) != 1:
        message = f"cannot tell which column of {table.path} holds the texts: it has {quoted(*table.names)}"
        raise ZooError(message, hint="name it with `--columns`")
    if len(left) > 1:
        context.note(f"the texts are taken from the column {quoted(*found)}")
    return found[0]


def _holds_phrases(table: Table, name: str) -> bool:
    """Whether it is free text. A short table's texts would pass for categories, so their spaces count too."""
    kind = infer_kind(name, table.cells(name))
    distinct, counts = table.cells(name).filled
    is_unique = kind == "category" and counts.max(initial=0) == 1
    return kind == "text" or (is_unique and all(" " in text for text in distinct))


def tokenized(dataset: Dataset, tokenizer: Tokenizer, note: Note) -> tuple[Array, Array]:
    """The tokens of each row, and their lengths."""
    tokens, lengths = tokenizer.rows(dataset.table.cells(dataset.schema.columns[0].name))

    def words(counts: Counter[str]) -> str:
        texts = counted(counts.total(), "text")
        return f"{texts} reached the limit of {tokenizer.longest} tokens, past which none is read"

    tally(note, "cut texts", {"": int((lengths == tokenizer.longest).sum())}, words)
    return tokens, lengths
