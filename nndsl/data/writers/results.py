"""A model's results as a table with a line for each row of its input."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nndsl.data.dataset import Dataset
from nndsl.data.metrics import class_names
from nndsl.data.prediction import layers_read
from nndsl.data.preprocessing import leading_axes
from nndsl.data.protocol import ModelLike
from nndsl.data.roles import is_map
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError
from nndsl.graph.activations import is_binary
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array
from nndsl.training.targets import chosen_classes

CELLS_AT_A_TIME = 2**16


@dataclass(frozen=True)
class ColumnGroup:
    """Columns side by side: `values` is (rows, columns), of numbers or of texts.

    `shared_digits` is the number of leading digits in which all its numbers are alike, as those of timestamps are.
    Numbers that are never to be rounded, such as those of steps, have a `form` of their own.
    """

    header: Sequence[str]
    values: Array
    shared_digits: int = 0
    form: str | None = None

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    def cell_format(self, digits: int | None) -> str:
        """For `%`: so many significant digits after those that its numbers share, or with None all of them."""
        every = 9 if self.values.dtype == np.float32 else 17  # enough to read the same number back
        return "%s" if self.is_text else self.form or f"%.{min(every, (digits or every) + self.shared_digits)}g"


def result_columns(
    model: ModelLike,
    results: Mapping[str, Array],
    is_series: bool,
    lengths: Array | None,
    winners: bool,
    kept: Sequence[ColumnGroup],
) -> list[ColumnGroup]:
    """With `winners`, a Kohonen map gives each row's nearest unit in place of all its distances."""
    graph = model.spec.graph
    schema = Schema.of(model.preparation)
    blocks = list(kept)
    for name, layer in layers_read(graph, list(results)).items():
        values = results[name]
        lead = leading_axes(layer, is_series)
        titles = schema.titles(graph, layer) if name == layer.name and lead == 1 else []
        prefix = f"{name}: " if len(results) > 1 else ""
        if winners and lead == 1 and is_map(graph, layer):
            blocks.append(_winner_block(prefix, values))
            continue
        classes = class_names(model, layer, titles) if name == layer.name and layer.is_output else None
        if classes is None:
            blocks.append(columns_of(name, values, titles, model.preparation.scaling.get(name)))
            continue
        chosen = np.array([*classes, "", ""], object)[chosen_classes(layer, values, lead)]  # `NO_CLASS` is -2
        if lengths is not None and lead == 2:
            chosen[np.arange(chosen.shape[1]) >= lengths[:, None]] = ""
        blocks.append(columns_of(name, chosen, titles))
        kind = "p" if layer.cell.final_function in ("softmax", "sigmoid") else "score"
        if chosen.ndim == 1 and (kind == "p" or not is_binary(layer)):
            blocks.append(ColumnGroup([f"{prefix}{kind}({label})" for label in classes[-values.shape[1] :]], values))
    return blocks


def kept_columns(dataset: Dataset, given: Sequence[str], count: int, is_by_row: bool) -> list[ColumnGroup]:
    """What names the `count` rows of results: an image's file, or the `given` columns as they were written.

    With `--by`, each row is named by its sequence too; or, unless it `is_by_row`, a sequence has its last row's cells.
    """
    if not isinstance(table := dataset.inputs, Table):
        if given:
            raise ZooError(f"`--keep` names a column, and {dataset.path} is not a table")
        return [columns_of("file", np.array(dataset.files, object))] if dataset.files else []
    names = dataset.column_names(given)
    names = [by for by in dataset.by if is_by_row and by not in names] + names
    if names and not is_by_row and count != len(dataset):
        raise ZooError(f"`--keep` needs a result for each row of {dataset.path}, and this model does not give that")
    rows = dataset.places if is_by_row else slice(None) if dataset.steps is None else dataset.steps[:, -1]
    return [columns_of(name, np.array(list(table.cells(name)[rows]), object)) for name in names]


def columns_of(name: str, values: Array, titles: Sequence[str] = (), scaling: Scaling | None = None) -> ColumnGroup:
    """Its columns take the `titles` if there is one for each, and else `name[0]`, `name[1]` and so on."""
    width = math.prod(values.shape[1:])
    if len(titles) != width:
        titles = [name] if width == 1 else [f"{name}[{':'.join(map(str, at))}]" for at in np.ndindex(values.shape[1:])]
    offset = scaling.offset if scaling else 1
    return ColumnGroup(titles, values.reshape(len(values), width), int(np.log10(np.clip(offset, 1, 1e16))))


def _winner_block(prefix: str, distances: Array) -> ColumnGroup:
    flat = distances.reshape(len(distances), -1)
    rank = distances.ndim - 1
    places = {1: ["winner"], 2: ["row", "column"]}.get(rank, [f"winner[{axis}]" for axis in range(rank)])
    columns = [*np.unravel_index(flat.argmin(1), distances.shape[1:]), np.sqrt(np.maximum(flat.min(1), 0))]
    return ColumnGroup([prefix + title for title in (*places, "distance")], np.column_stack(columns))


def header_of(blocks: Sequence[ColumnGroup]) -> list[str]:
    return [title for block in blocks for title in block.header]


def text_lines(
    blocks: Sequence[ColumnGroup], digits: int | None, separator: str, spelled: Callable[[str], str], header: bool
) -> Iterator[str]:
    """Many lines at a time, each lot formatted by one `%`. Texts are written as `spelled`."""
    if header:
        yield separator.join(map(spelled, header_of(blocks))) + "\n"
    forms = [form for block in blocks for form in [block.cell_format(digits)] * len(block.header)]
    line = separator.join(forms) + "\n"
    rows = max(1, CELLS_AT_A_TIME // len(forms))
    respelled = np.frompyfunc(cache(spelled), 1, 1)
    for start in range(0, len(blocks[0].values), rows):
        parts = (block.values[start : start + rows] for block in blocks)
        cells = np.hstack([respelled(part) if part.dtype.kind == "O" else part for part in parts])
        yield line * len(cells) % tuple(cells.ravel().tolist())
