"""From the arguments of `train` and `run` to their data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nndsl.data.dataset import Dataset, read_labels, with_names, with_predicted
from nndsl.data.notes import Note
from nndsl.data.pieces import Pieces
from nndsl.data.recipe import Recipe
from nndsl.data.roles import supervised
from nndsl.data.sharing import named_after
from nndsl.data.table import Table
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph

Classes = Mapping[str, Sequence[str]]


class Targets(Protocol):
    """Where the user says that the targets are: in a file of their own, or in columns."""

    labels: Path | None
    predict: Sequence[str]


def with_targets(
    pieces: Pieces, graph: Graph, options: Targets, recipe: Recipe, classes: Classes, note: Note
) -> Iterator[Dataset]:
    """Those that the options name; or else the recipe's, if the table has their columns."""
    for dataset in pieces.datasets:
        dataset = with_names(dataset, [column.name for column in recipe.columns], note)
        if dataset.files and options.labels:
            hint = "put the images of each class in a sub-folder of its name, and leave out `--labels`"
            raise ZooError(f"the images of {dataset.path} have no order that labels could follow", hint=hint)
        if not options.labels:
            names = _predicted(dataset, graph, options, recipe)
            yield with_predicted(dataset, graph, names, classes) if names else dataset
            continue
        if not dataset.start:
            assert pieces.rows is not None
            labels = read_labels(graph, options.labels, dataset.path, pieces.rows, recipe.predicted, note)
        yield replace(dataset, targets={name: y[dataset.start :][: len(dataset)] for name, y in labels.items()})


def _predicted(dataset: Dataset, graph: Graph, options: Targets, recipe: Recipe) -> Sequence[str]:
    """Where columns are named after several inputs or outputs, no option needs to name the targets."""
    if options.predict:
        return column_names(dataset, options.predict)
    if not isinstance(table := dataset.inputs, Table):
        return ()
    if recipe.predicted and all(map(table.has, recipe.predicted)):
        return recipe.predicted
    shares = named_after(supervised(graph), table.names)
    if shares and all(shares.values()) and len(graph.inputs) + len(shares) > 2 and not recipe.columns:
        return [name for share in shares.values() for name in share]
    return ()


def column_names(dataset: Dataset, given: Sequence[str]) -> list[str]:
    """Splits at commas, except in a name that the table has."""
    table = dataset.inputs
    lists = ([text] if isinstance(table, Table) and table.has(text) else text.split(",") for text in given)
    return [name for names in lists for name in names]
