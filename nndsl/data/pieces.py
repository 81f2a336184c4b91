"""Reads a file of independent rows in pieces, so that its size does not matter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from nndsl.data.arrays import read_outline, read_rows
from nndsl.data.dataset import Dataset, from_arrays, image_pieces, read_dataset
from nndsl.data.formats import read_tables
from nndsl.data.layout import takes_tokens
from nndsl.data.notes import Note, unsaid
from nndsl.data.prediction import rows_at_once
from nndsl.data.recipe import Recipe
from nndsl.data.sources import kind_of, rereadable
from nndsl.graph.ir import Graph


@dataclass(frozen=True)
class Pieces:
    """`rows` is their number in all, if that is known beforehand."""

    datasets: Iterator[Dataset]
    rows: int | None


def whole(graph: Graph, path: Path, note: Note, recipe: Recipe) -> Pieces:
    dataset = read_dataset(graph, rereadable(path), note, recipe)
    return Pieces(iter([dataset]), len(dataset))


def in_pieces(graph: Graph, path: Path, note: Note, recipe: Recipe, count: bool) -> Pieces:
    """Or whole, where the rows depend on each other. To `count` the rows of a large table, it is read twice."""
    path, tokens = rereadable(path), [layer for layer in graph.inputs if takes_tokens(layer)]
    if not graph.inputs or any(layer.shape is None for layer in tokens):
        return whole(graph, path, note, recipe)
    if (kind := kind_of(path)) == "images":
        return Pieces(image_pieces(graph, path, note, recipe, rows_at_once(graph, 1)), None)
    if kind == "arrays":
        return _of_array(graph, path, note, recipe) or whole(graph, path, note, recipe)
    if graph.sequential or recipe.by or len(tokens) == len(graph.inputs) == 1:
        return whole(graph, path, note, recipe)
    tables = read_tables(path, note, rows_at_once(graph, 1))
    first = list(islice(tables, 2))
    rows = len(first[0]) if len(first) == 1 else sum(map(len, read_tables(path, unsaid, 1))) if count else None
    return Pieces(_placed(Dataset(path, table, False) for table in chain(iter(first), tables)), rows)


def _of_array(graph: Graph, path: Path, note: Note, recipe: Recipe) -> Pieces | None:
    if (outline := read_outline(path)) is None:
        return None
    is_windowed = recipe.window is not None
    dataset = from_arrays(graph, path, outline, is_windowed, note)
    if dataset.is_series or len(dataset) != len(outline):
        return None
    arrays = read_rows(path, rows_at_once(graph, outline.shape[1] if graph.inputs[0].per_step else 1))
    return Pieces(_placed(from_arrays(graph, path, rows, is_windowed, unsaid) for rows in arrays), len(outline))


def _placed(datasets: Iterator[Dataset]) -> Iterator[Dataset]:
    start = 0
    for dataset in datasets:
        yield replace(dataset, start=start)
        start += len(dataset)
