"""A model's results as a table with a line for each row of its input."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np

from nndsl.data.dataset import Dataset
from nndsl.data.examples import leading_axes
from nndsl.data.metrics import class_names
from nndsl.data.prediction import layers_read
from nndsl.data.recipe import Recipe
from nndsl.data.roles import is_map
from nndsl.data.table import Table
from nndsl.errors import ZooError
from nndsl.graph.responses import is_yes_or_no
from nndsl.runtime.model import Model
from nndsl.runtime.targets import chosen_classes
from nndsl.tensor.program import Array

CELLS_AT_A_TIME = 2**16


@dataclass(frozen=True)
class Block:
    """Columns side by side: `values` is (rows, columns), of numbers or of texts."""

    header: Sequence[str]
    values: Array

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"


def result_blocks(
    model: Model,
    results: Mapping[str, Array],
    is_series: bool,
    lengths: Array | None,
    winners: bool,
    files: Sequence[str],
    kept: Sequence[Block] = (),
) -> list[Block]:
    """With `winners`, a map gives each row's nearest unit in place of all its distances. `files` name the rows."""
    graph, recipe = model.spec.graph, Recipe.of(model.preparation)
    blocks = [number_block("file", np.array(files, object))] if files else list(kept)
    for name, layer in layers_read(graph, list(results)).items():
        values, lead = results[name], leading_axes(layer, is_series)
        titles = recipe.titles(graph, layer) if name == layer.name and lead == 1 else []
        prefix = f"{name}: " * (len(results) > 1)
        if winners and lead == 1 and is_map(graph, layer):
            blocks.append(_winner_block(prefix, values))
            continue
        classes = class_names(model, layer, titles) if name == layer.name and layer.is_output else None
        if classes is None:
            blocks.append(number_block(name, values, titles))
            continue
        chosen = np.array([*classes, "", ""], object)[chosen_classes(layer, values, lead)]
        if lengths is not None and lead == 2:
            chosen[np.arange(chosen.shape[1]) >= lengths[:, None]] = ""
        blocks.append(number_block(name, chosen, titles))
        kind = "p" if layer.cell.final_function in ("softmax", "sigmoid") else "score"
        if chosen.ndim == 1 and (kind == "p" or not is_yes_or_no(layer)):
            blocks.append(Block([f"{prefix}{kind}({label})" for label in classes[-values.shape[1] :]], values))
    return blocks


def kept_blocks(dataset: Dataset, names: Sequence[str], results: Mapping[str, Array]) -> list[Block]:
    """Columns of the input as texts, so that an id keeps its digits. A sequence has its last row's."""
    if not names:
        return []
    if not isinstance(table := dataset.inputs, Table):
        raise ZooError(f"`--keep` names a column, and {dataset.path} is not a table")
    if any(len(values) != len(dataset) for values in results.values()):
        raise ZooError(f"`--keep` needs a result for each row of {dataset.path}, and this model does not give that")
    rows = slice(None) if dataset.steps is None else dataset.steps[:, -1]
    places = map(table.find, names)
    return [number_block(table.names[at], np.array(list(table.columns[at]), object)[rows]) for at in places]


def number_block(name: str, values: Array, titles: Sequence[str] = ()) -> Block:
    """Its columns take the `titles` if there is one for each, and else `name[0]`, `name[1]` and so on."""
    width = math.prod(values.shape[1:])
    if len(titles) != width:
        titles = [name] if width == 1 else [f"{name}[{':'.join(map(str, at))}]" for at in np.ndindex(values.shape[1:])]
    return Block(titles, values.reshape(len(values), width))


def _winner_block(prefix: str, distances: Array) -> Block:
    flat, rank = distances.reshape(len(distances), -1), distances.ndim - 1
    places = {1: ["winner"], 2: ["row", "column"]}.get(rank, [f"winner[{axis}]" for axis in range(rank)])
    columns = [*np.unravel_index(flat.argmin(1), distances.shape[1:]), np.sqrt(np.maximum(flat.min(1), 0))]
    return Block([prefix + title for title in (*places, "distance")], np.column_stack(columns))


def header_of(blocks: Sequence[Block]) -> list[str]:
    return [title for block in blocks for title in block.header]


def value_rows(blocks: Sequence[Block]) -> Iterator[list[Any]]:
    for parts in zip(*(block.values for block in blocks), strict=True):
        yield list(chain.from_iterable(part.tolist() for part in parts))


def text_rows(blocks: Sequence[Block], digits: int, count: int) -> Iterator[list[str]]:
    """The header, and then the first `count` rows."""
    yield header_of(blocks)
    for row in islice(value_rows(blocks), count):
        yield [cell if isinstance(cell, str) else f"{cell:.{digits}g}" for cell in row]


def text_lines(
    blocks: Sequence[Block], digits: int, separator: str, spelled: Callable[[str], str], header: bool
) -> Iterator[str]:
    """Many lines at a time, each lot formatted in one go. Texts are written as `spelled`."""
    if header:
        yield separator.join(map(spelled, header_of(blocks))) + "\n"
    forms = ["%s" if block.is_text else f"%.{digits}g" for block in blocks for _ in block.header]
    line, rows = separator.join(forms) + "\n", max(1, CELLS_AT_A_TIME // len(forms))
    respelled = np.frompyfunc(cache(spelled), 1, 1)
    for start in range(0, len(blocks[0].values), rows):
        parts = (block.values[start : start + rows] for block in blocks)
        cells = np.hstack([respelled(part) if part.dtype.kind == "O" else part for part in parts])
        yield line * len(cells) % tuple(cells.ravel().tolist())
