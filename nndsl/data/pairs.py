"""A table of text pairs, for a network that reads one text and writes another: its columns, tokens and translations."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nndsl.data.dataset import Dataset, LoadContext
from nndsl.data.metrics import ExactMatch
from nndsl.data.notes import Note, quoted
from nndsl.data.protocol import ModelLike
from nndsl.data.readers.sources import format_of, read_characters
from nndsl.data.readers.tables import read_table
from nndsl.data.roles import rows_at_once
from nndsl.data.tables.names import column_key
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted
from nndsl.graph.clocks import text_pair
from nndsl.graph.ir import Graph
from nndsl.runtime.inputs.preparation import END, START, TextInput
from nndsl.tensor.program import Array
from nndsl.training.progress import Report, quiet

ROOM_TO_GROW = 2  # a translation may be so many times as long as the longest target of training
MOST_NAMED = 8  # of the characters that are left out
UNSUITED = ("labels", "kinds", "case", "by", "gaps", "window", "classes", "trend")


def sides(graph: Graph) -> tuple[str, str]:
    """The names of the source's input and of the target's."""
    pair = text_pair(graph)
    assert pair
    return pair


def read_pairs(path: Path, context: LoadContext) -> Dataset:
    """To a model that is only run, a `.txt` file has a source on each line."""
    if not context.is_training and path.suffix.lower() == ".txt" and format_of(path) == "text":
        return from_texts(path, read_characters(path).splitlines(), context)
    return from_table(read_table(path, context.note, is_list=True), context)


def from_texts(path: Path, sources: Sequence[str], context: LoadContext) -> Dataset:
    from nndsl.data.tables.cells import Cells

    if not sources:
        raise ZooError(f"{path} is empty")
    name = sides(context.graph)[0]
    column = context.trained.texts[name].column if context.trained and context.trained.texts else name
    cells = Cells.of([source.strip() for source in sources])
    return from_table(Table(path, [column], [cells], np.arange(1, len(cells) + 1)), context)


def from_table(table: Table, context: LoadContext) -> Dataset:
    """Finds the two columns. Their names are the schema's `kinds`: the source's, and the target's if there is one."""
    options = context.options
    if given := [name for name in UNSUITED if getattr(options, name)]:
        raise ZooError(f"`--{given[0].replace('kinds', 'kind')}` does not go with a table of text pairs")
    if context.trained and not context.trained.texts:
        raise ZooError(f"this model was not trained on texts, so it cannot read {table.path}", hint="give an .npz file")
    names = sides(context.graph)
    usual = [context.trained.texts[name].column if context.trained else name for name in names]
    is_bare_list = len(table.columns) == 1 and not table.has_header
    if is_bare_list and column_key(table.row(0)[0]) in map(column_key, usual):
        table = table.named(table.row(0))
    columns = _columns(table, usual, context)
    schema = replace(context.schema, kinds=dict.fromkeys(columns, "text"), predicted=columns[1:])
    return Dataset(table.path, table.blanked(options.missing), False, schema=schema)


def _columns(table: Table, usual: Sequence[str], context: LoadContext) -> list[str]:
    """Each is the one that an option names, or else the one with its `usual` name, or else the next that is left."""
    options = context.options
    source, target = given = [table.listed(names) for names in (options.columns, options.predict)]
    if len(source) > 1 or len(target) > 1 or (source and source == target):
        raise ZooError("a pair of texts has one column for `--columns`, and another one for `--predict`")
    left = [name for name in table.names if name not in {*source, *target, *table.listed(options.ignore)}]
    for side, name in zip(given, usual, strict=True):
        if not side and table.has(name) and table.spelled(name) in left:
            side.append(table.spelled(name))
            left.remove(side[0])
    wanted = [side for side in (given if context.is_training or not table.has_header else given[:1]) if not side]
    if not (source or len(left) != 1) and not context.is_training:
        wanted = [source]
    if wanted and len(left) != len(wanted):
        hint = "name them: `--columns SOURCE --predict TARGET`" if len(table.names) > 1 else "add the other column"
        raise ZooError(f"cannot tell the source and the target among {quoted(*table.names)} in {table.path}", hint=hint)
    for side, name in zip(wanted, left, strict=False):
        side.append(name)
    if wanted and len(table.names) > 1:
        kinds = zip(given, ("source", "target"), strict=True)
        context.note(", and ".join(f"{quoted(*side)} is taken as the {kind}" for side, kind in kinds if side in wanted))
    return source + target


def texts_of(dataset: Dataset) -> list[Array]:
    """The sources, and the targets if there are any, with each accented letter as one character."""
    found = []
    for name in dataset.schema.kinds:
        cells = [unicodedata.normalize("NFC", cell) for cell in dataset.table.cells(name)]
        if marked := next((cell for cell in dataset.table.cells(name) if START in cell or END in cell), None):
            cause = "has a control character that stands for the start or the end of a text"
            raise dataset.table.fault(name, marked, cause, "delete U+0002 and U+0003")
        found.append(np.array(cells, object))
    return found


def known_characters(text_input: TextInput, texts: Array, note: Note) -> Array:
    """The texts, without the characters that training has not seen."""
    if not (strangers := sorted(set("".join(texts)) - set(text_input.vocabulary))):
        return texts
    dropped = dict.fromkeys(map(ord, strangers))
    known = np.array([text.translate(dropped) for text in texts], object)
    amount = counted(int((known != texts).sum()), "row")
    note(f"left characters that training has not seen out of {amount}: {', '.join(map(repr, strangers[:MOST_NAMED]))}")
    return known


def encoded(model: ModelLike, texts: Sequence[Array], note: Note) -> tuple[dict[str, Array], None, dict[str, Array]]:
    """Sources and targets as `fit` takes them. A source with no known character gets the first token."""
    source, target = names = sides(model.spec.graph)
    known = [
        known_characters(model.preparation.texts[name], side, note) for name, side in zip(names, texts, strict=True)
    ]
    first = model.preparation.texts[source].vocabulary[0]
    x = {}
    lengths = {}
    x[source], lengths[source] = model.preparation.rows_of(source, [text or first for text in known[0]])
    x[target], lengths[target] = model.preparation.rows_of(target, [START + text + END for text in known[1]])
    return x, None, lengths


def translated(model: ModelLike, sources: Array, note: Note, report: Report = quiet, **decoding: object) -> Array:
    """The text that the model writes for each source, by default greedily. An empty source gets an empty one."""
    graph = model.spec.graph
    source, target = sides(graph)
    sources = known_characters(model.preparation.texts[source], sources, note)
    options = {"steps": ROOM_TO_GROW * model.preparation.texts[target].longest, "temperature": 0.0} | decoding
    found = np.full(len(sources), "", object)
    lengths = np.fromiter(map(len, sources), int)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]  # so that a batch has little padding
    while len(order):
        rows, order = np.split(order, [rows_at_once(graph, lengths[order[0]])])
        found[rows] = model.generate("", given={source: list(sources[rows])}, **options)
        report(len(rows), "translating")
    return found


def exact_match(found: Array, targets: Array) -> ExactMatch | None:
    """Over the rows that have a target."""
    known = targets != ""
    return ExactMatch(int((found == targets)[known].sum()), int(known.sum())) if known.any() else None
