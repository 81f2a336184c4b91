"""A pandas DataFrame as a table, so that `Model.fit` and a model's call prepare it as `train` and `run` do a file."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.data import pairs, texts
from nndsl.data.dataset import DataOptions, Dataset, LoadContext, blanked, check_rows, from_table
from nndsl.data.notes import Note, discard
from nndsl.data.prediction import as_trained, by_file_row, predict
from nndsl.data.preprocessing import inputs_of
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import only_layer, supervised, takes_tokens
from nndsl.data.tables.cells import Cells, arrow_of, text_of
from nndsl.data.tables.names import column_key
from nndsl.data.tables.table import Table
from nndsl.data.training import TrainingData, run_trial
from nndsl.errors import ZooError, unknown
from nndsl.graph.clocks import text_pair
from nndsl.runtime.fetches import layer_names
from nndsl.training.history import History

SOURCE = Path("the DataFrame")
TIME_INDEXES = ("datetime64", "datetime", "date", "period", "timedelta64")
TABLE_OPTIONS = {  # the keywords of `fit` that are options of `nndsl train`, with their types
    "columns": list,
    "ignore": list,
    "kinds": dict,
    "missing": list,
    "case": str,
    "by": str,
    "gaps": str,
    "window": int,
    "classes": bool,
    "trend": int,
}
OPTION = re.compile(r"`--([a-z]+) ?([^`]*)`")


def _with_keywords(text: str) -> str:
    """A message of the command, with each of its options as the keyword of `fit`."""

    def keyword(option: re.Match[str]) -> str:
        name, value = option.groups("")
        if name in ("predict", "labels"):
            return "`y`"
        if name == "kind":
            column, _, kind = value.rpartition("=")
            return f"`kinds={ {column: kind} }`"
        if TABLE_OPTIONS.get(name) is list and value:
            return f"`{name}={[] if value == repr('') else [value]}`"
        return f"`{name}={value if value.isdecimal() else repr(value)}`" if value else f"`{name}`"

    return OPTION.sub(keyword, text.replace("`-D ", "the parameter `"))


def log_note(text: str) -> None:
    """In Python, notes go to the logger `nndsl`."""
    logging.getLogger("nndsl").warning(_with_keywords(text))


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Rewrites an error about the command's options as one about keywords."""
    try:
        yield
    except ZooError as error:
        error.message = _with_keywords(error.message)
        error.hint = error.hint and _with_keywords(error.hint)
        raise


def has_columns_of(model: ModelLike, frame: Any) -> bool:
    """Whether the model's columns are to be found by name. If either side has no names, the frame is an array."""
    if model.preparation.tokenizer and any(dtype.kind in "OU" for dtype in frame.dtypes):
        return True  # that of the texts is found as in a file
    schema = model.preparation.columns or {}
    names = [column["name"] for column in schema.get("columns", ())]
    given = list(map(str, frame.columns))
    is_as_fitted = "0" in schema.get("kinds", ()) and set(names) <= set(given) <= set(schema["kinds"])
    return bool(names) and (is_as_fitted or (_are_names(names) and _are_names(given)))


def _are_names(names: Sequence[str]) -> bool:
    """False for the mere numbers that pandas, or a file with no header, gives to columns."""
    return not all(name.isdecimal() and int(name) <= len(names) + 1 for name in names)


@naming_keywords()
def inputs_in(model: ModelLike, frame: Any) -> object:
    """The frame as arrays, encoded and filled. A series is a batch of one sequence."""
    examples = inputs_of(_dataset_for_call(model, frame), model.spec.graph, model.preparation, discard)
    if examples.lengths is not None:
        raise ZooError("the sequences in the DataFrame differ in length", hint="give one of them at a time")
    x = {name: array[None] if examples.is_series else array for name, array in examples.x.items()}
    return x if len(x) > 1 else x.popitem()[1]


@naming_keywords()
def predict_in_time(model: ModelLike, frame: Any, read: str | Sequence[str] | None) -> Any:
    """What `nndsl run` gives: a result for each row in the frame's own order, or one for each sequence."""
    names = [] if read is None else layer_names(read, "read")
    dataset = _dataset_for_call(model, frame)
    examples = as_trained(model, inputs_of(dataset, model.spec.graph, model.preparation, discard), names)
    results = predict(model, examples, names)
    results = by_file_row(model.spec.graph, dataset, results) or results
    return results if names or len(results) > 1 else results.popitem()[1]


def _dataset_for_call(model: ModelLike, frame: Any) -> Dataset:
    """Only the columns that the model reads are converted, unless one of the others may be a time axis."""
    context = LoadContext.of(model.spec.graph, DataOptions(), model.preparation, discard)
    wanted = {column_key(column.name) for column in context.schema.columns}
    return dataset_of(frame, context, None if context.graph.sequential else wanted)


def is_raw(model: ModelLike, frame: Any, y: object, options: Mapping[str, object]) -> bool:
    """Whether `fit` must prepare the frame, and cannot take it as the numbers that the layers expect."""
    if text_pair(model.spec.graph):
        return True
    if options.keys() & set(TABLE_OPTIONS) or _are_column_names(frame, y) or (y is not None and _is_text(y)):
        return True
    if _is_trained(model):
        return has_columns_of(model, frame) and (y is None or model.spec.graph.sequential)
    is_plain = all(dtype.kind in "biuf" for dtype in frame.dtypes) and not frame.isna().any(axis=None)
    is_unsized = any(layer.shape is None and not takes_tokens(layer) for layer in model.spec.graph.inputs)
    return not is_plain or (is_unsized and _are_names(list(map(str, frame.columns))))


def _is_trained(model: ModelLike) -> bool:
    return bool(model.preparation.columns or model.preparation.scaling) or not model.seen.is_empty


def _are_column_names(frame: Any, y: object) -> bool:
    return isinstance(y, str) or (isinstance(y, list) and all(isinstance(n, str) and n in frame.columns for n in y))


def _is_text(y: Any) -> bool:
    values = np.asarray(y).ravel()
    return values.dtype.kind in "OUS" and any(isinstance(value, str | bytes) for value in values)


@naming_keywords()
def fit(model: ModelLike, frame: Any, y: object, holdout: object, keywords: dict[str, Any]) -> History:
    """`keywords` are the other ones of `Model.fit`. Notes go to the logger `nndsl`."""
    given = table_options(frame, keywords)
    share = float(holdout) if isinstance(holdout, Real) else 0.0
    if not 0 <= share < 1:
        raise ZooError(f"`holdout` is a fraction below 1, such as 0.2, or examples as `(x, y)`, not {holdout!r}")
    is_numbered = not (_are_column_names(frame, y) or _is_text(y))
    options = DataOptions(**given, holdout=share, in_order=not keywords["shuffle"], numbered_classes=is_numbered)
    dataset = _dataset_for_fit(model, frame, y, options, log_note)
    if isinstance(holdout, tuple) and hasattr(holdout[0], "iloc"):
        holdout = _dataset_for_fit(model, holdout[0], [*holdout, None][1], options, discard)
    keywords |= {} if isinstance(holdout, Real | None) else {"holdout": holdout}
    before = deepcopy(model.preparation)
    try:
        with model.tentatively():
            return run_trial(model, TrainingData(dataset, options, _is_trained(model)), log_note, **keywords).history
    except ZooError:
        model.preparation = before
        raise


def table_options(frame: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of the keywords, and checks them as the command's parser does.

    A categorical column is a category unless `kinds` says otherwise.
    """
    given = {name: keywords.pop(name) for name in TABLE_OPTIONS if name in keywords}
    for name, allowed in TABLE_OPTIONS.items():
        if name in given and not isinstance(given[name], allowed):
            raise ZooError(f"`{name}` cannot be {given[name]!r}", hint=f"give a {allowed.__name__}")
    for name, choices in {"case": ("keep", "ignore"), "gaps": ("fill", "ignore")}.items():
        if given.get(name, "ignore") not in choices:
            raise unknown(f"value of `{name}`", given[name], choices)
    dtypes = frame.dtypes.items() if hasattr(frame, "columns") else ()
    kinds = {name: "category" for name, dtype in dtypes if dtype.name == "category"}
    given["kinds"] = [(str(name), kind) for name, kind in (kinds | given.get("kinds", {})).items()]
    return given | {name: list(map(str, given[name])) for name in given if TABLE_OPTIONS[name] is list}


def _dataset_for_fit(model: ModelLike, frame: Any, y: Any, options: DataOptions, note: Note) -> Dataset:
    graph = model.spec.graph
    if _are_column_names(frame, y):
        options = replace(options, predict=[y] if isinstance(y, str) else y)
    context = LoadContext.of(graph, options, model.preparation if _is_trained(model) else None, note, is_training=True)
    if text_pair(graph) and not (y is None or options.predict):
        raise ZooError("a pair of texts is two columns of the DataFrame", hint="let `y` name that of the targets")
    dataset = dataset_of(frame, context)
    return dataset if y is None or options.predict else with_given_targets(dataset, y, context)


def dataset_of(frame: Any, context: LoadContext, wanted: set[str] | None = None) -> Dataset:
    table = _table_of(frame, context, wanted)
    if text_pair(context.graph):
        return pairs.from_table(table, context)
    return (texts.from_table if context.trained and context.trained.tokenizer else from_table)(table, context)


def with_given_targets(dataset: Dataset, y: Any, context: LoadContext) -> Dataset:
    """`y` has a target for each row, as numbers or as names; for several outputs, in a dict."""
    graph = context.graph
    targets = {}
    given = y if isinstance(y, Mapping) else {only_layer(supervised(graph), "output", SOURCE).name: y}
    for name, values in given.items():
        if name not in graph.layers:
            raise unknown("output", name, (output.name for output in supervised(graph)))
        values = np.atleast_1d(values)
        if _is_text(values):
            cells = (
                Cells.of(list(map(text_of, values.flat)))
                if values.dtype.kind in "US"
                else _cells(values.ravel(), False)
            )
            values = np.array(cells, str).reshape(values.shape)
        values = values.astype(float) if values.dtype.kind == "O" else values
        targets[name] = blanked(values, "`y`", name, context)
    check_rows(dataset.path, len(dataset), targets, Path("`y`"))
    return dataset.with_targets((targets, {}))


def whole_table(frame: Any) -> Table:
    """All the columns, and no index."""
    columns = [_cells(values, is_numeric=False) for _, values in frame.items()]
    return Table(SOURCE, list(map(str, frame.columns)), columns, np.arange(1, len(frame) + 1))


def _table_of(frame: Any, context: LoadContext, wanted: set[str] | None) -> Table:
    """The columns whose keys are `wanted`, or all. Over time, an index with a name or of times is a column too."""
    numeric = {column_key(column.name) for column in context.schema.columns if column.categories is None}
    columns = [(str(name), column_key(str(name)), values) for name, values in frame.items()]
    for level, name in enumerate(frame.index.names if context.graph.sequential else ()):
        values = frame.index.get_level_values(level)
        if (name or values.inferred_type in TIME_INDEXES) and (name := str(name or "time")) not in frame.columns:
            columns.append((name, column_key(name), values))
    cells = [(name, _cells(values, key in numeric)) for name, key, values in columns if wanted is None or key in wanted]
    return Table(SOURCE, [name for name, _ in cells], [column for _, column in cells], np.arange(1, len(frame) + 1))


def _cells(values: Any, is_numeric: bool) -> Cells:
    """A column as a file has it: truth values are words unless it `is_numeric`, and durations are in days."""
    import pandas as pd

    values = pd.Series(values)
    values = values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values
    dtype = values.dtype.categories.dtype if values.dtype.name == "category" else values.dtype
    if dtype.kind in "iu" and not values.hasnans:
        return Cells(arrow_of(values.to_numpy(f"{dtype.kind}8")))
    if dtype.kind in "iuf" or (is_numeric and dtype.kind == "b"):
        return Cells(arrow_of(values.to_numpy(float, na_value=np.nan)))
    return Cells.of([text_of(value) for value in values.astype(object).where(values.notna(), None)])
