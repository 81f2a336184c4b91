"""A pandas DataFrame as the inputs of a model that `nndsl train` has trained on a table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.data.cells import text_of
from nndsl.data.columnar import Cells
from nndsl.data.columns import Column, encoded
from nndsl.data.layout import shaped
from nndsl.data.notes import unsaid
from nndsl.data.recipe import Recipe
from nndsl.data.table import Table
from nndsl.graph.ir import Graph
from nndsl.runtime.preparation import Preparation
from nndsl.tensor.program import Array

WHAT = "the DataFrame"


def inputs_in(frame: Any, graph: Graph, preparation: Preparation) -> object:
    """Finds, encodes and fills its columns as `nndsl run` would. Where either side has no names, it stays as it is."""
    recipe, names = Recipe.of(preparation), [str(name) for name in frame.columns]
    if graph.sequential or _are_numbers(names) or _are_numbers([column.name for column in recipe.columns]):
        return frame
    header, x = Table(Path(WHAT), names, [], np.arange(1, len(frame) + 1), True), {}
    for layer in graph.inputs:
        parts = [_encoded(frame.iloc[:, header.find(c.name)], c, header) for c in recipe.feeding(layer.name)]
        x[layer.name] = shaped(layer, np.column_stack(parts), 1, WHAT)
    return x if len(x) > 1 else x.popitem()[1]


def _are_numbers(names: list[str]) -> bool:
    """As those are that stand in for a header."""
    return all(name.isdecimal() and int(name) <= len(names) + 1 for name in names)


def _encoded(values: Any, column: Column, header: Table) -> Array:
    """Plain numbers need not go by way of text."""
    if not len(values):
        return np.empty((0, len(column.inputs)))
    if column.categories is None and values.dtype.kind in "biuf":
        numbers: Array = values.to_numpy(float, na_value=np.nan)
        if np.isfinite(numbers := np.where(np.isnan(numbers), np.float64(column.fill), numbers)).all():
            return numbers
    cells = Cells.of([text_of(value).strip() for value in values.to_numpy(object, na_value=None)])
    return encoded(replace(header, names=[column.name], columns=[cells]), [column], False, unsaid)
