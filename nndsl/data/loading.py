"""Opens the files of `train` and `run` as datasets: whole, or in chunks so that their size does not matter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from nndsl.data.audio import audio_chunks
from nndsl.data.dataset import Dataset, LoadContext, Targets, blanked, check_rows, from_table, targets_in
from nndsl.data.layout import check_channels, is_one_series, shaped
from nndsl.data.notes import discard, quoted
from nndsl.data.pairs import read_pairs
from nndsl.data.preprocessing import LABEL_NAMES, classes_of, leading_axes
from nndsl.data.readers.arrays import read_arrays, read_outline, read_rows
from nndsl.data.readers.sources import format_of, read_characters, rereadable
from nndsl.data.readers.tables import read_table, read_tables
from nndsl.data.roles import check_supervised, chooses_class, only_layer, rows_at_once, supervised, takes_tokens
from nndsl.data.tables.names import column_key, name_key
from nndsl.data.tables.numerals import is_number
from nndsl.data.tables.schema import infer_kind, trained_depth
from nndsl.data.tables.table import Table
from nndsl.data.texts import read_texts
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.clocks import text_pair
from nndsl.graph.ir import Layer
from nndsl.graph.styles import Windowed
from nndsl.tensor.program import Array

INPUT_KEYS = ("x", "inputs", "input", "data", "images", "features", "arr_0")
TARGET_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
LENGTHS_KEY = "lengths"
SPLIT_NAMES = frozenset({"", "train", "training", "test", "testing", "val", "valid", "validation"})

Chunks = tuple[Iterator[Dataset], int | None]  # with their total number of rows, if that is known beforehand


def load(path: Path, context: LoadContext) -> Dataset:
    (dataset,), _ = load_chunks(path, context, whole=True)
    return dataset


def load_chunks(path: Path, context: LoadContext, whole: bool = False) -> Chunks:
    """With `whole`, or if its rows depend on each other, the file is one chunk. Audio may come in blocks."""
    if not context.graph.inputs:
        hint = "run it with `--steps N`" if context.graph.sequential and not context.is_training else None
        raise ZooError(f"this network has no input, so it cannot take {path}", hint=hint)
    path = rereadable(path)
    whole = whole or any(takes_tokens(layer) and layer.shape is None for layer in context.graph.inputs)
    kind = format_of(path)
    read = {"images": _image_chunks, "arrays": _array_chunks, "audio": audio_chunks}.get(kind, _table_chunks)
    chunks, rows = read(path, context, whole)
    if kind == "audio":  # whose chunks come with their targets
        context = replace(context, options=replace(context.options, labels=None))
    return _with_labels(chunks, rows, context), rows


def _single(dataset: Dataset) -> Chunks:
    return iter([dataset]), len(dataset)


def _table_chunks(path: Path, context: LoadContext, whole: bool) -> Chunks:
    """To count the rows of a large table for `--labels`, it is read twice."""
    graph = context.graph
    schema = context.schema
    if text_pair(graph):
        return _single(read_pairs(path, context))
    if context.trained and context.trained.tokenizer:
        return _single(read_texts(path, context))
    layer, *others = graph.inputs
    if takes_tokens(layer) and not others:
        is_table = path.suffix.lower() in (".csv", ".tsv") or schema.columns or schema.by or not layer.per_step
        if is_table or format_of(path) != "text":
            return _single(from_table(_token_table(path, schema.states(layer.name) or (), context), context))
        if text := read_characters(path):
            return _single(Dataset(path, text, True))
        raise ZooError(f"{path} is empty")
    if whole or graph.sequential:
        return _single(from_table(read_table(path, context.note), context))
    tables = read_tables(path, context.note, rows_at_once(graph, 1))
    first = list(islice(tables, 2))
    rows = len(first[0]) if len(first) == 1 else None
    if rows is None and context.options.labels:
        rows = sum(map(len, read_tables(path, discard, 1)))
    return (from_table(table, context) for table in chain(iter(first), tables)), rows


def _token_table(path: Path, known: Sequence[str], context: LoadContext) -> Table:
    """The first word of a lone column is its header, unless it comes again or is one of the `known` tokens."""
    table = read_table(path, context.note, is_list=not context.schema.by)
    if table.has_header or len(table.columns) > 1:
        return table
    first, *others = table.columns[0]
    is_token = is_number(first) or name_key(first) in map(name_key, {*others, *known})
    return table if is_token or not others else table.named([first])


def _array_chunks(path: Path, context: LoadContext, whole: bool) -> Chunks:
    """A large array is checked by its header alone, and then streamed."""
    if not whole and (outline := read_outline(path)) is not None:
        dataset = _from_arrays(path, outline, context)
        if not dataset.is_series and len(dataset) == len(outline):
            steps = outline.shape[1] if context.graph.inputs[0].per_step else 1
            arrays = read_rows(path, rows_at_once(context.graph, steps))
            return (_from_arrays(path, rows, replace(context, note=discard)) for rows in arrays), len(outline)
    whole_arrays = read_arrays(path)
    assert whole_arrays is not None
    return _single(_from_arrays(path, whole_arrays, context))


def _from_arrays(path: Path, arrays: Array | dict[str, Array], context: LoadContext) -> Dataset:
    """An array that may be (time, values) or (sequences, time) is a series only if there is a `--window`."""
    graph = context.graph
    unused = dict(arrays) if isinstance(arrays, dict) else {only_layer(graph.inputs, "input", path).name: arrays}
    lengths = None if LENGTHS_KEY in graph.layers else unused.pop(LENGTHS_KEY, None)
    if lengths is not None and len({layer.clock for layer in graph.inputs if layer.per_step}) > 1:
        message = f"the inputs run on different clocks, so `{LENGTHS_KEY}` in {path} cannot serve them all"
        raise ZooError(message, hint="in Python, `lengths` takes a dict by input; texts may come as a table of pairs")
    inputs = _arrays_by_layer(graph.inputs, unused, INPUT_KEYS, path)
    targets = _arrays_by_layer(supervised(graph), unused, TARGET_KEYS, None)
    if unused:
        context.note(f"{path}: nothing uses {listing(unused)}")
    verdicts = [is_one_series(layer, inputs[layer.name]) for layer in graph.inputs if layer.per_step]
    is_series = lengths is None and len(verdicts) == len(inputs) and False not in verdicts
    if is_series and None in verdicts and context.schema.window is None:
        if all(output.per_step for output in graph.outputs):
            hint = "give `--window` for one series, or save sequences with three axes: (sequences, time, values)"
            raise ZooError(f"{path} may hold one series, (time, values), or several, (sequences, time)", hint=hint)
        context.note(f"each row of {path} is taken as a sequence; if the rows are the steps of one, give `--window`")
        is_series = False
    row_shapes = {name: array.shape[1:] for name, array in inputs.items()}
    for name, array in inputs.items():
        layer = graph.layers[name]
        lead = leading_axes(layer, is_series)
        inputs[name] = shaped(layer, array, lead, str(path))
        if layer.shape is None and any(isinstance(c.style, Windowed) for c in graph.connections):
            check_channels(layer, inputs[name].shape[lead:], str(path))
    targets = {name: blanked(y, str(path), name, context) for name, y in targets.items()}
    dataset = Dataset(path, inputs, is_series, targets, lengths, matching=context.matching, row_shapes=row_shapes)
    check_rows(path, len(dataset), inputs | targets | ({} if lengths is None else {LENGTHS_KEY: lengths}), path)
    if lengths is not None and (lengths.ndim != 1 or lengths.dtype.kind in "US"):
        raise ZooError(f"`{LENGTHS_KEY}` in {path} must hold one number for each row")
    return dataset


def _arrays_by_layer(
    layers: Sequence[Layer], unused: dict[str, Array], usual: Sequence[str], needed_in: Path | None
) -> dict[str, Array]:
    """Takes out the array under each layer's name. A lone layer also takes one with a `usual` name.

    If they are `needed_in` a file, a lone array will do under any name, and a layer with none is an error.
    """
    offered = list(unused)
    found = {layer.name: unused.pop(layer.name) for layer in layers if layer.name in unused}
    keys = [key for name in usual for key in unused if name == key.lower()]
    keys = keys or (offered if needed_in and len(offered) == 1 else [])
    if len(layers) == 1 and keys and not found:
        found = {layers[0].name: unused.pop(keys[0])}
    if needed_in and (missing := [layer.name for layer in layers if layer.name not in found]):
        hint = f"it has {listing(offered)}: name each array after its layer"
        raise ZooError(f"{needed_in} has no array for {listing(missing)}", hint=hint)
    return found


def _image_chunks(path: Path, context: LoadContext, whole: bool) -> Chunks:
    from nndsl.data.readers.images import depth_of, image_files, read_images, size_for

    layer = only_layer(context.graph.inputs, "input", path)
    if layer.per_step or takes_tokens(layer):
        raise ZooError(f"{path} is read as images, and `{layer.name}` takes {'steps' if layer.per_step else 'tokens'}")
    if context.options.labels:
        hint = "put the images of each class in a sub-folder of its name, and leave out `--labels`"
        raise ZooError(f"the images of {path} have no order that labels could follow", hint=hint)
    names, files = zip(*image_files(path, context.note).items(), strict=True)
    size = size_for(layer, files, context.schema.images.get(layer.name))
    count = len(files) if whole else rows_at_once(context.graph, 1)
    depth = trained_depth(context.trained, layer.name) if context.trained else depth_of(files)
    framing = context.trained.framing if context.trained else None
    targets = _folder_classes(path, names, context)

    def chunk(rows: slice) -> Dataset:
        images = read_images(files[rows], size, depth, context.note, framing)
        dataset = _from_arrays(path, images, context)
        return replace(dataset, files=names[rows], depth=depth, targets={name: y[rows] for name, y in targets.items()})

    return (chunk(slice(start, start + count)) for start in range(0, len(files), count)), len(files)


def _folder_classes(path: Path, files: Sequence[str], context: LoadContext) -> dict[str, Array]:
    """The sub-folder of each image is its class. To a model that is only run, it may be just a folder."""
    labels = [name.split("/")[0] if "/" in name else "" for name in files]
    folders = list(dict.fromkeys(filter(None, labels)))
    if len(outputs := supervised(context.graph)) != 1 or not folders:
        return {}
    (output,) = outputs
    if context.trained and not context.is_training:
        if not (output.name in context.classes or chooses_class(output)):
            return {}
        classes = classes_of(output, context.trained)
        if {name_key(name, "loose") for name in folders}.isdisjoint(name_key(name, "loose") for name in classes):
            cause = "no class has such a name" if context.classes else "this model's classes have numbers, and no names"
            context.note(f"images in {quoted(*folders)} are not scored: {cause}")
            return {}
    elif {label.casefold() for label in labels} <= SPLIT_NAMES and max(name.count("/") for name in files) > 1:
        hint = f"give the folder that has a sub-folder for each class, such as {path / max(labels)}"
        raise ZooError(f"{quoted(*folders)} in {path} are no classes", hint=hint)
    return {output.name: np.array(labels, str)}


def _with_labels(chunks: Iterator[Dataset], rows: int | None, context: LoadContext) -> Iterator[Dataset]:
    """Gives each chunk its place in the file, and its share of `--labels`."""
    start = 0
    for dataset in chunks:
        if context.options.predict and not isinstance(dataset.inputs, Table):
            raise ZooError(f"`--predict` names a column, and {dataset.path} is not a table", hint="use `--labels FILE`")
        if context.options.labels and not start:
            assert rows is not None
            found = _read_labels(rereadable(context.options.labels), dataset.path, rows, context)
        dataset = replace(dataset, start=start)
        yield dataset.with_targets(found) if context.options.labels else dataset
        start += len(dataset)


def _read_labels(path: Path, source: Path, rows: int, context: LoadContext) -> Targets:
    """The targets and the labels as written, for the `rows` of the file `source`."""
    graph = context.graph
    check_supervised(graph, "leave out `--labels`")
    if (arrays := read_arrays(path)) is None:
        output = only_layer(supervised(graph), "output", path)
        table = _label_table(path, rows, context).blanked(context.schema.missing)
        targets, labels = targets_in(table, {output.name: _label_columns(table, context)}, context)
        check_rows(source, rows, targets, path)
        return targets, labels
    arrays = arrays if isinstance(arrays, dict) else {only_layer(supervised(graph), "output", path).name: arrays}
    targets = _arrays_by_layer(supervised(graph), arrays, TARGET_KEYS, path)
    check_rows(source, rows, targets, path)
    return {name: blanked(y, str(path), name, context) for name, y in targets.items()}, {}


def _label_table(path: Path, rows: int, context: LoadContext) -> Table:
    """A list of words shows neither whether it has a header nor whether an empty line is a label: its length tells."""
    table = read_table(path, context.note, is_list=True)
    if table.has_header or len(table.columns) > 1:
        return table
    first, *others = table.columns[0]
    is_word = not is_number(first) and first not in others
    is_named = is_word and column_key(first) in {*LABEL_NAMES, "y", *map(column_key, context.schema.predicted)}
    is_empty = table.columns[0].equal("")
    if len(table) > rows + is_word and len(table) - is_empty.sum() in (rows + is_named, rows + is_word):
        context.note(f"{path}: skipped {counted(int(is_empty.sum()), 'empty line')}")
        table = table.take(~is_empty)
    is_odd = is_word and (len(table) == rows + 1 or all(map(is_number, others)))
    return table.named([first]) if others and (is_named or is_odd) else table


def _label_columns(table: Table, context: LoadContext) -> Sequence[str]:
    """The columns of a `--labels` file that hold the targets, without its identifiers, times and texts."""
    if (predicted := context.schema.predicted) and all(map(table.has, predicted)):
        return predicted
    kinds = {name: infer_kind(name, table.cells(name)) for name in table.names if table.cells(name).content}
    names = [name for name, kind in kinds.items() if kind in ("number", "category")] or table.names
    if len(names) == 1 or all(kinds.get(name) == "number" for name in names):
        return names
    if usual := [name for name in names if column_key(name) in {*LABEL_NAMES, "y"}]:
        context.note(f"{table.path}: the labels are taken from the column {quoted(usual[0])}")
        return usual[:1]
    message = f"cannot tell which of {quoted(*names)} in {table.path} holds the labels"
    raise ZooError(message, hint="call that column `label`, or delete the others")
