"""A dataset: the inputs and the targets for each layer, as the files have them. Nothing is fitted or encoded yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from nndsl.data.notes import Note, quoted
from nndsl.data.roles import check_supervised, chooses_class, supervised, takes_tokens
from nndsl.data.tables.names import column_key, missing_among, value_counts
from nndsl.data.tables.schema import (
    KINDS,
    Schema,
    code_among,
    columns_by_layer,
    columns_named_after,
    infer_kind,
    is_numeric,
)
from nndsl.data.tables.table import Table
from nndsl.data.tables.time_index import TimeIndex, find_time_index, gaps_before, ordered_rows, sequence_numbers
from nndsl.errors import ZooError, unknown
from nndsl.graph.ir import Graph, Layer
from nndsl.memory import check_memory
from nndsl.runtime.inputs.pixels import PixelDepth
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.tensor.program import Array

MATCHING_BY_CASE = {"keep": "exact", "ignore": "caseless"}

Targets = tuple[dict[str, Array], dict[str, Array]]  # the `targets` and the `labels` of a `Dataset`


@dataclass(frozen=True)
class DataOptions:
    """What the user says about the data. Each is the option of that name in docs/command-line.md."""

    predict: Sequence[str] = ()
    labels: Path | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    kinds: Sequence[tuple[str, str]] = ()
    missing: Sequence[str] | None = None
    case: str | None = None
    by: str | None = None
    gaps: str | None = None
    holdout: float = 0.0
    window: int | None = None
    classes: bool = False
    trend: int | None = None
    in_order: bool = False  # for `Model.fit`: the holdout is the last rows
    numbered_classes: bool = False  # for `Model.fit`: whole numbers index the units, so 1 and 2 mean three classes

    @classmethod
    def of(cls, arguments: object) -> DataOptions:
        """From a command's parsed arguments, which may have only some of them."""
        names = [option.name for option in fields(cls) if getattr(arguments, option.name, None) is not None]
        return cls(**{name: getattr(arguments, name) for name in names})


@dataclass(frozen=True)
class LoadContext:
    """How to read data for a network: as the user says, and else as it was `trained`, which is None before that."""

    graph: Graph
    options: DataOptions
    trained: Preparation | None
    note: Note
    schema: Schema
    is_training: bool

    @classmethod
    def of(
        cls, graph: Graph, options: DataOptions, trained: Preparation | None, note: Note, is_training: bool = False
    ) -> LoadContext:
        schema = Schema.of(trained) if trained else Schema(gaps=None)
        given = {name: getattr(options, name) for name in ("missing", "by", "gaps", "window")}
        schema = replace(schema, **{name: value for name, value in given.items() if value is not None})
        if schema.by and not graph.sequential:
            raise ZooError(f"`--by` parts a table into sequences, but `{graph.name}` has no time")
        return cls(graph, options, trained, note, schema, is_training)

    @property
    def classes(self) -> Mapping[str, Sequence[str]]:
        return self.trained.classes if self.trained else {}

    @property
    def matching(self) -> str:
        return MATCHING_BY_CASE.get(self.options.case or "") or (self.trained or Preparation()).matching

    def declared_kinds(self, table: Table) -> dict[str, str]:
        for _, kind in self.options.kinds:
            if kind not in KINDS:
                raise unknown("kind of column", kind, KINDS)
        return {table.spelled(name): kind for name, kind in self.options.kinds}


@dataclass(frozen=True)
class Dataset:
    """The rows of a file, or of one chunk of it. In a series, the rows are the steps of one sequence.

    A target is text, with "" for a missing one, or numbers. Whole numbers may yet be classes, so `labels` keeps them
    as they were written. `schema` has what reading found: the kinds, the time axis and the predicted columns.
    """

    path: Path
    inputs: Table | str | Mapping[str, Array]
    is_series: bool
    targets: Mapping[str, Array] = field(default_factory=dict)
    lengths: Array | None = None
    labels: Mapping[str, Array] = field(default_factory=dict)
    schema: Schema = field(default_factory=Schema)
    matching: str = "words"
    steps: Array | None = None  # with `--by`, (sequences, time): each step's row. Padding repeats the last one
    places: Array | None = None  # where each row of the file went, when a table was sorted and its gaps filled
    axis: TimeIndex | None = None
    row_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by input, as in the file
    start: int = 0  # the number of rows in the chunks before this one
    files: Sequence[str] = ()  # for images, their names within the folder
    depth: PixelDepth | None = None
    sample_rate: int | None = None  # of audio, in Hz

    def __len__(self) -> int:
        if self.steps is not None:
            return len(self.steps)
        return len(next(iter(self.inputs.values())) if isinstance(self.inputs, Mapping) else self.inputs)

    @property
    def table(self) -> Table:
        assert isinstance(self.inputs, Table)
        return self.inputs

    @property
    def by(self) -> list[str]:
        """The columns that tell the sequences apart."""
        return self.table.listed([self.schema.by]) if self.schema.by else []

    def column_names(self, given: Sequence[str]) -> list[str]:
        """The columns in an option's values, as the table spells them."""
        return self.table.listed(given) if given else []

    def by_example(self, layer: Layer, rows: Array) -> Array:
        """From a value for each row of the table. A layer with one value a sequence gets that of the last step."""
        return rows if self.steps is None else rows[self.steps if layer.per_step else self.steps[:, -1]]

    def with_targets(self, found: Targets) -> Dataset:
        """From targets for all the rows of the file, in its order: a chunk takes its share, and a series sorts them."""
        share = slice(self.start, self.start + len(self))
        rows = self.places.argsort() if self.is_series and self.places is not None else share
        targets, labels = ({name: y[rows] for name, y in arrays.items()} for arrays in found)
        return replace(self, targets=targets, labels=labels)


def from_table(table: Table, context: LoadContext) -> Dataset:
    """Infers the kinds of the columns, orders the rows in time if the network has time, and finds the targets."""
    graph = context.graph
    schema = context.schema
    inputs = [column.name for column in schema.columns]
    if not table.has_header and len(table.names) == len(inputs) and not all(map(table.has, inputs)):
        context.note(f"the columns of {table.path} are taken to be the model's {quoted(*inputs)}")
        table = replace(table, names=inputs)
    table = table.blanked(schema.missing)
    predicted = predicted_columns(table, context)
    kinds = context.declared_kinds(table)
    if context.trained is None:
        columns = zip(table.names, table.columns, strict=True)
        kinds = {name: kinds.get(name) or infer_kind(name, cells) for name, cells in columns}
    schema = replace(schema, predicted=[name for names in predicted.values() for name in names], kinds=kinds)
    dataset = Dataset(table.path, table, False, schema=schema, matching=context.matching)
    timed = {layer.per_step for layer in graph.inputs}
    if timed == {True, False} and not schema.by:
        raise ZooError(f"only some inputs have time, so {table.path} cannot be one series", hint="give `--by COLUMN`")
    if True in timed or schema.by:
        dataset = _in_time(dataset, context)
    found = targets_in(dataset.table, predicted, context)
    targets, labels = ({name: dataset.by_example(graph.layers[name], y) for name, y in part.items()} for part in found)
    return replace(dataset, targets=targets, labels=labels)


def _in_time(dataset: Dataset, context: LoadContext) -> Dataset:
    """Orders the table by sequence and by time, with a row of empty cells for each missing step."""
    graph = context.graph
    table = dataset.table
    by = dataset.by
    groups = sequence_numbers(table, by, context.matching)
    axis = _time_axis(dataset, groups, context)
    rows = ordered_rows(table, groups, axis, context.note)
    groups = groups[rows]
    gaps = np.zeros(len(table), int)
    if axis:
        axis = replace(axis, times=axis.times[rows])
        # A missing step has no target of its own either, so only a forecast can learn across one.
        can_fill = not supervised(graph) and not (by and any(map(takes_tokens, graph.inputs)))
        fill = {"fill": True, "ignore": False, None: None}.get(dataset.schema.gaps) if can_fill else False
        gaps = gaps_before(replace(table, row_numbers=table.row_numbers[rows]), groups, axis, fill, context.note)
    lengths = np.bincount(groups, gaps + 1).astype(int)
    check_memory(8 * len(table.names) * len(lengths) * int(lengths.max()), f"the sequences of {table.path}")
    places = np.empty(len(table), int)
    places[rows] = np.cumsum(gaps + 1) - 1
    sources = np.full(lengths.sum(), -1)
    sources[places] = np.arange(len(table))
    if axis:
        times = np.full(len(sources), np.nan)
        times[places[rows]] = axis.times
        axis = replace(axis, times=times)
    time = axis.names if axis else []
    kinds = {**dataset.schema.kinds, **dict.fromkeys(time[: 1 if supervised(graph) else None], "time")}
    schema = replace(dataset.schema, by=",".join(by) or None, time=time, kinds=kinds | dict.fromkeys(by, "identifier"))
    dataset = replace(dataset, inputs=table.take(sources), is_series=not by, schema=schema, places=places, axis=axis)
    if not by:
        return dataset
    return replace(dataset, steps=steps_of(lengths), lengths=lengths if np.ptp(lengths) else None)


def steps_of(lengths: Array) -> Array:
    """`Dataset.steps`, for sequences of these lengths that follow one another in a table."""
    steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    return np.asarray((np.cumsum(lengths) - lengths)[:, None] + steps)


def _time_axis(dataset: Dataset, groups: Array, context: LoadContext) -> TimeIndex | None:
    """As declared, or as in training; or else inferred, among the columns that are not known to be something else."""
    table = dataset.table
    saved = context.schema
    declared = context.declared_kinds(table)
    known = {table.spelled(name): kind for name, kind in saved.kinds.items() if table.has(name)} | declared
    trained = [table.spelled(name) for name in saved.time if table.has(name)]
    others = {name for name, kind in known.items() if kind != "time" and (name in declared or name not in trained)}
    values = [*dataset.column_names(context.options.columns), *(column.name for column in saved.columns)]
    dates = [name for name, kind in dataset.schema.kinds.items() if kind == "time"]
    others |= {table.spelled(name) for name in values if table.has(name)} - {*trained, *dates}
    others |= {*dataset.schema.predicted, *dataset.by}
    chosen = [name for name, kind in declared.items() if kind == "time"] or [n for n in trained[:1] if n not in others]
    return find_time_index(table, groups, chosen, others - set(chosen))


def predicted_columns(table: Table, context: LoadContext) -> dict[str, list[str]]:
    """By output: those of `--predict`; or else the model's, or those named after several inputs and outputs."""
    graph = context.graph
    schema = context.schema
    outputs = supervised(graph)
    names: Sequence[str] = ()
    if given := context.options.predict:
        hint = f"keep a label out of the input with `--ignore {given[0]}`, in place of `--predict`"
        if any(output.ahead for output in graph.outputs):
            hint = f"leave out `--predict`: it foresees each column that it is trained on, as by `--columns {given[0]}`"
        check_supervised(graph, hint)
        names = table.listed(given)
    elif context.options.labels or not outputs:
        return {}
    elif schema.predicted and all(map(table.has, schema.predicted)):
        names = list(map(table.spelled, schema.predicted))
    elif len(graph.inputs) + len(outputs) > 2 and not schema.columns:
        names = [name for share in columns_named_after(outputs, table.names).values() for name in share]
    return columns_by_layer(outputs, names) if names else {}


def targets_in(table: Table, columns: Mapping[str, Sequence[str]], context: LoadContext) -> Targets:
    """From each output's columns: texts, if one column holds names; else numbers, as (rows, columns)."""
    targets = {}
    labels = {}
    for output, names in columns.items():
        cells = table.cells(names[0])
        if len(names) == 1 and _holds_classes(table, names[0], context.graph.layers[output], context):
            targets[output] = blanked(np.array(cells, str), f"{quoted(*names)} of {table.path}", output, context)
            continue
        targets[output] = numbers = np.column_stack([table.numbers(name) for name in names])
        if len(names) == 1 and cells.is_text and context.trained is None and not (numbers % 1 > 0).any():
            labels[output] = np.where(np.isnan(numbers[:, 0]), "", np.array(cells, str))
    return targets, labels


def _holds_classes(table: Table, name: str, output: Layer, context: LoadContext) -> bool:
    """Whether the column holds the names of classes. If it does not, its whole numbers may yet be classes."""
    cells = table.cells(name)
    declared = {column_key(column): kind for column, kind in context.options.kinds}.get(column_key(name))
    if declared == "number" or (context.trained and output.name in context.trained.scaling):
        return False
    if output.name in context.classes:
        return cells.is_text
    if declared or not is_numeric(name, cells):
        return output.shape != (1,) or chooses_class(output)
    if chooses_class(output) and (code := code_among(cells)):
        hint = f"give `--kind {name}=category` for classes, or `--kind {name}=number` for a quantity"
        raise table.fault(name, code, "may be a name or a number", hint)
    return False


def blanked(labels: Array, what: str, output: str, context: LoadContext) -> Array:
    """Labels that are text, with "" for each missing one. Other targets stay as they are."""
    labels = np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
    if labels.dtype.kind != "U":
        return labels
    names = value_counts(labels)
    if context.schema.missing is not None:
        missing = {*context.schema.missing, "#N/A"}
    elif output in context.classes:
        missing = {name for name in names if missing_among([name])} - set(context.classes[output])
    else:
        missing = missing_among(names, what)
    return np.where(np.isin(labels, list(missing)), "", labels) if missing else labels


def check_rows(source: Path, rows: int, arrays: Mapping[str, Array], path: Path) -> None:
    for name, array in arrays.items():
        if len(array) != rows:
            raise ZooError(f"{source} has {rows:,} rows, but {path} has {len(array):,} for `{name}`")
