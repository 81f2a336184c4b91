"""`nndsl.fine_tune`'s data as a `Dataset`: a path, a DataFrame, or whatever a call of the model takes."""

import os
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from nndsl.data import frames
from nndsl.data.dataset import DataOptions, Dataset, LoadContext, check_rows
from nndsl.data.loading import load
from nndsl.errors import ZooError
from nndsl.model import Model
from nndsl.runtime.inputs.batch import data_for_inputs, numeric
from nndsl.training.history import History
from nndsl.tuning.pipeline import fine_tuned


@frames.naming_keywords()
def fine_tune(source: Model, x: Any, y: Any, tune: object, keywords: dict[str, Any]) -> tuple[Model, History]:
    holdout = keywords.pop("holdout", None) or 0
    if not (isinstance(holdout, Real) and 0 <= float(holdout) < 1):
        raise ZooError("in `fine_tune`, `holdout` is a fraction below 1, such as 0.2")
    is_path = isinstance(x, str | os.PathLike)
    is_column = isinstance(y, str) and (is_path or hasattr(x, "columns"))
    if isinstance(y, str) != is_column or (is_path and not (is_column or y is None)):
        raise ZooError("`y` is the name of a column for a table, nothing for a folder, and else a target for each row")
    given = frames.table_options(x, keywords)
    is_in_order = not keywords.get("shuffle", True)
    options = DataOptions(**given, predict=[y] * is_column, holdout=float(holdout), in_order=is_in_order)
    read = partial(_dataset, source, x, None if is_column else y, keywords.pop("lengths", None))
    model, trial = fine_tuned(source, read, options, tune, frames.log_note, **keywords)
    return model, trial.history


def _dataset(source: Model, x: Any, y: object, lengths: object, context: LoadContext) -> Dataset:
    if isinstance(x, str | os.PathLike):
        return load(Path(x), context)
    if hasattr(x, "columns"):
        dataset = frames.dataset_of(x, context)
    else:
        x, lengths = source.encoded(x, lengths) or (x, lengths)
        arrays = data_for_inputs(context.graph, x, "`fine_tune` takes data")
        if not all(array.ndim and len(array) for array in arrays.values()):
            raise ZooError("the data has no rows")
        ends = None if lengths is None else numeric(lengths, "`lengths`")
        dataset = Dataset(Path("`x`"), arrays, False, lengths=ends)
        check_rows(dataset.path, len(dataset), arrays | ({} if ends is None else {"lengths": ends}), dataset.path)
    return dataset if y is None else frames.with_given_targets(dataset, y, context)
