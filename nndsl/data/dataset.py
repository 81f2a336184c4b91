"""Opens the files of a job, and finds in them the data for each layer. Nothing is learned or encoded yet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nndsl.data.arrays import read_arrays
from nndsl.data.cells import label_key, quoted
from nndsl.data.formats import read_table
from nndsl.data.labels import label_columns, read_label_table, read_token_table, targets_in
from nndsl.data.layout import check_channels, is_one_series, shaped, takes_tokens
from nndsl.data.notes import Note
from nndsl.data.recipe import Recipe
from nndsl.data.relevance import check_oldest_first
from nndsl.data.roles import rules_of, supervised
from nndsl.data.sharing import shared
from nndsl.data.sources import kind_of, read_characters, rereadable
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles.spatial import Windowed
from nndsl.memory import check_memory
from nndsl.runtime.pixels import Depth
from nndsl.tensor.program import Array

INPUT_KEYS = ("x", "inputs", "input", "data", "images", "features", "arr_0")
TARGET_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
LENGTHS_KEY = "lengths"
PARTS = frozenset({"", "train", "training", "test", "testing", "val", "valid", "validation"})


@dataclass(frozen=True)
class Dataset:
    """In a series, the rows are the steps of one sequence. `predicted` are the columns that `targets` came from.

    Where the column `by` parts a table into sequences, `steps` is (sequences, time) and holds the row of each step.
    `row_shapes` are those that the inputs had in the file. A piece of a file has `start` rows before it.
    `files` name the rows that are images, within their folder, and `depth` is the scale of their pixels.
    """

    path: Path
    inputs: Table | str | Mapping[str, Array]
    is_series: bool
    targets: Mapping[str, Array] = field(default_factory=dict)
    lengths: Array | None = None
    predicted: Sequence[str] = ()
    by: str | None = None
    steps: Array | None = None
    row_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    start: int = 0
    files: Sequence[str] = ()
    depth: Depth | None = None

    def __len__(self) -> int:
        if self.steps is not None:
            return len(self.steps)
        return len(next(iter(self.inputs.values())) if isinstance(self.inputs, Mapping) else self.inputs)

    @property
    def table(self) -> Table:
        assert isinstance(self.inputs, Table)
        return self.inputs

    def table_rows(self, examples: Array) -> Array:
        return examples if self.steps is None else np.unique(self.steps[examples])

    def arranged(self, layer: Layer, rows: Array) -> Array:
        """A table's rows as examples. A layer with one value a sequence gets that of the last step."""
        return rows if self.steps is None else rows[self.steps if layer.per_step else self.steps[:, -1]]


def read_dataset(graph: Graph, path: Path, note: Note, recipe: Recipe | None = None) -> Dataset:
    """A recipe's window settles an array that may be (time, values) or (sequences, time)."""
    if not graph.inputs:
        raise ZooError(f"this network has no input, so it cannot take {path}")
    kind, recipe = kind_of(path), recipe or Recipe()
    if recipe.by and not graph.sequential:
        raise ZooError(f"`--by` parts a table into sequences, but `{graph.name}` has no time")
    if kind == "images":
        return next(image_pieces(graph, path, note, recipe, None))
    if (arrays := read_arrays(path)) is not None:
        return from_arrays(graph, path, arrays, recipe.window is not None, note)
    layer, *others = graph.inputs
    if others or not takes_tokens(layer):
        table = read_table(path, note)
    elif kind != "text" or path.suffix.lower() in (".csv", ".tsv") or recipe.columns or recipe.by or not layer.per_step:
        table = read_token_table(path, recipe.states(layer.name) or (), note)
    elif text := read_characters(path):
        return Dataset(path, text, True)
    else:
        raise ZooError(f"{path} is empty")
    if recipe.by:
        return _as_sequences(table, recipe.by)
    timed = {layer.per_step for layer in graph.inputs}
    if timed == {True}:
        check_oldest_first(table, note)
    elif True in timed:
        raise ZooError(f"only some inputs have time, so {path} cannot be one series", hint="give `--by COLUMN`")
    return Dataset(path, table, layer.per_step)


def image_pieces(graph: Graph, path: Path, note: Note, recipe: Recipe, count: int | None) -> Iterator[Dataset]:
    """So many images at a time, or with None all of them."""
    from nndsl.data.readers.images import depth_of, image_files, read_images, size_for

    layer = _only(graph.inputs, "input", path)
    if layer.per_step or takes_tokens(layer):
        raise ZooError(f"{path} is read as images, and `{layer.name}` takes {'steps' if layer.per_step else 'tokens'}")
    names, files = zip(*image_files(path, note).items(), strict=True)
    size, count = size_for(layer, files, recipe.images.get(layer.name)), count or len(files)
    if recipe.depths is None:
        depth = depth_of(files)
    else:
        depth = recipe.depths.get(layer.name) or Depth.of_values(None, *recipe.ranges.get(layer.name, (0, 255)))
    for start in range(0, len(files), count):
        images = read_images(files[start : start + count], size, depth, note)
        dataset = from_arrays(graph, path, images, False, note)
        yield replace(dataset, files=names[start : start + count], start=start, depth=depth)


def with_folders(dataset: Dataset, graph: Graph, classes: Mapping[str, Sequence[str]], note: Note) -> Dataset:
    """The sub-folder of each image is its class. `classes` are those of a trained model."""
    labels = [name.split("/")[0] if "/" in name else "" for name in dataset.files]
    if len(outputs := supervised(graph)) != 1 or not any(labels):
        return dataset
    if outputs[0].name in classes:
        if {label_key(label) for label in set(labels)}.isdisjoint(map(label_key, classes[outputs[0].name])):
            note(f"images in {quoted(*dict.fromkeys(filter(None, labels)))} are not scored: no class has such a name")
            return dataset
    elif {label.casefold() for label in labels} <= PARTS and max(name.count("/") for name in dataset.files) > 1:
        hint = f"give the folder that has a sub-folder for each class, such as {dataset.path / max(labels)}"
        raise ZooError(f"{quoted(*dict.fromkeys(filter(None, labels)))} in {dataset.path} are no classes", hint=hint)
    return replace(dataset, targets={outputs[0].name: np.array(labels, str)})


def with_names(dataset: Dataset, names: Sequence[str], note: Note) -> Dataset:
    """A table with no header and just as many columns as the model takes has them in the model's order."""
    table = dataset.inputs
    if not isinstance(table, Table) or table.has_header or len(table.names) != len(names) or all(map(table.has, names)):
        return dataset
    note(f"the columns of {table.path} are taken to be the model's {quoted(*names)}")
    return replace(dataset, inputs=replace(table, names=names))


def with_predicted(
    dataset: Dataset, graph: Graph, names: Sequence[str], classes: Mapping[str, Sequence[str]]
) -> Dataset:
    """`classes` are those of a trained model."""
    table = dataset.inputs
    if not isinstance(table, Table):
        raise ZooError(f"`--predict` names a column, and {dataset.path} is not a table", hint="use `--labels FILE`")
    if any(output.ahead for output in graph.outputs):
        hint = f"leave out `--predict`: it foresees each column that it is trained on, as by `--columns {names[0]}`"
    else:
        hint = f"keep a label out of the input with `--ignore {names[0]}`, in place of `--predict`"
    _check_supervised(graph, hint)
    shares = shared(supervised(graph), [table.names[table.find(name)] for name in names])
    targets = {
        output.name: dataset.arranged(
            output, targets_in(table, shares[output.name], output, classes.get(output.name, ()))
        )
        for output in supervised(graph)
    }
    return replace(dataset, targets=targets, predicted=[name for share in shares.values() for name in share])


def read_labels(
    graph: Graph, path: Path, source: Path, rows: int, predicted: Sequence[str], note: Note
) -> dict[str, Array]:
    """For the `rows` of the file `source`. `predicted` picks the columns of a table of labels that has them."""
    _check_supervised(graph, "leave out `--labels`")
    arrays = read_arrays(path := rereadable(path))
    if isinstance(arrays, dict):
        targets = _by_layer(supervised(graph), arrays, (*TARGET_KEYS, *list(arrays)[: len(arrays) == 1]))
        _check_found(supervised(graph), targets, path, arrays)
    else:
        output = _only(supervised(graph), "output", path)
        if arrays is None:
            table = read_label_table(path, rows, predicted, note)
            arrays = targets_in(table, label_columns(table, predicted, note), output)
        targets = {output.name: arrays}
    _check_rows(source, rows, targets, path)
    return targets


def without_strangers(dataset: Dataset, vocabulary: str | None, note: Note) -> Dataset:
    """A text without the characters that are not in the vocabulary, so that the rest can be scored."""
    text = dataset.inputs
    if not (isinstance(text, str) and vocabulary and (strangers := sorted(set(text) - set(vocabulary)))):
        return dataset
    known = text.translate(dict.fromkeys(map(ord, strangers)))
    if not known:
        raise ZooError(f"no character of {dataset.path} was in the training text")
    note(f"left out {counted(len(text) - len(known), 'character')} not seen in training: {listing(strangers, 8)}")
    return replace(dataset, inputs=known)


def _as_sequences(table: Table, by: str) -> Dataset:
    """In the order in which they first appear. Padding repeats a sequence's last row."""
    by, rows = table.names[table.find(by)], dict[str, list[int]]()
    keys = {cell: label_key(cell) for cell in set(table.cells(by))}
    for row, cell in enumerate(table.cells(by)):
        if (key := keys[cell]) is None:
            raise table.fault(by, cell, "is missing", "every row must name its sequence")
        rows.setdefault(key, []).append(row)
    lengths = np.array([len(sequence) for sequence in rows.values()])
    check_memory(8 * len(table.names) * len(rows) * int(lengths.max()), f"the padded sequences of {table.path}")
    firsts, order = np.cumsum(lengths) - lengths, np.concatenate(list(rows.values()))
    steps = order[firsts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)]
    return Dataset(table.path, table, False, lengths=lengths if np.ptp(lengths) else None, by=by, steps=steps)


def from_arrays(graph: Graph, path: Path, arrays: Array | dict[str, Array], expect_series: bool, note: Note) -> Dataset:
    if not isinstance(arrays, dict):
        arrays = {_only(graph.inputs, "input", path).name: arrays}
    unused = dict(arrays)
    lengths = None if LENGTHS_KEY in graph.layers else unused.pop(LENGTHS_KEY, None)
    inputs = _by_layer(graph.inputs, unused, (*INPUT_KEYS, *list(unused)[: len(unused) == 1]))
    _check_found(graph.inputs, inputs, path, arrays)
    targets = _by_layer(supervised(graph), unused, TARGET_KEYS)
    if unused:
        note(f"{path}: nothing uses {listing(unused)}")
    verdicts = [is_one_series(layer, inputs[layer.name]) for layer in graph.inputs if layer.per_step]
    is_series = lengths is None and len(verdicts) == len(inputs) and False not in verdicts
    if is_series and None in verdicts and not expect_series:
        if all(output.per_step for output in graph.outputs):
            hint = "give `--window` for one series, or save sequences with three axes: (sequences, time, values)"
            raise ZooError(f"{path} may hold one series, (time, values), or several, (sequences, time)", hint=hint)
        note(f"each row of {path} is taken as a sequence; if the rows are the steps of one, give `--window`")
        is_series = False
    row_shapes = {name: array.shape[1:] for name, array in inputs.items()}
    for name, array in inputs.items():
        layer = graph.layers[name]
        lead = 1 + (layer.per_step and not is_series)
        inputs[name] = shaped(layer, array, lead, str(path))
        if layer.shape is None and any(isinstance(c.style, Windowed) for c in graph.connections):
            check_channels(layer, inputs[name].shape[lead:], str(path))
    dataset = Dataset(path, inputs, is_series, targets, lengths, row_shapes=row_shapes)
    _check_rows(path, len(dataset), inputs | targets | ({} if lengths is None else {LENGTHS_KEY: lengths}), path)
    if lengths is not None and (lengths.ndim != 1 or lengths.dtype.kind in "US"):
        raise ZooError(f"`{LENGTHS_KEY}` in {path} must hold one number for each row")
    return dataset


def _by_layer(layers: Sequence[Layer], unused: dict[str, Array], usual: Sequence[str]) -> dict[str, Array]:
    """Takes out the array under each layer's name; for a lone layer, else the one under a usual name."""
    found = {layer.name: unused.pop(layer.name) for layer in layers if layer.name in unused}
    keys = [key for name in usual for key in unused if name in (key, key.lower())]
    return {layers[0].name: unused.pop(keys[0])} if len(layers) == 1 and keys and not found else found


def _check_found(layers: Sequence[Layer], found: Mapping[str, Array], path: Path, arrays: Mapping[str, Array]) -> None:
    if missing := [layer.name for layer in layers if layer.name not in found]:
        hint = f"it has {listing(arrays)}: name each array after its layer"
        raise ZooError(f"{path} has no array for {listing(missing)}", hint=hint)


def _check_rows(source: Path, rows: int, arrays: Mapping[str, Array], path: Path) -> None:
    for name, array in arrays.items():
        if len(array) != rows:
            raise ZooError(f"{source} has {rows:,} rows, but {path} has {len(array):,} for `{name}`")


def _check_supervised(graph: Graph, hint: str) -> None:
    if supervised(graph):
        return
    if any(output.target for output in graph.outputs):
        raise ZooError(f"`{graph.name}` takes its targets from its input, and no others", hint=hint)
    raise ZooError(f"`{graph.name}` learns by {listing(sorted(rules_of(graph)))}, which takes no targets", hint=hint)


def _only(layers: Sequence[Layer], kind: str, path: Path) -> Layer:
    if len(layers) != 1:
        hint = f"use an .npz file with an array for each of {listing(layer.name for layer in layers)}"
        raise ZooError(
            f"{path} can serve one {kind}, and this network has {len(layers)}", hint=hint if layers else None
        )
    return layers[0]
