"""From the arguments of `train` and `run` to their data."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from nndsl.cli.terminal import note
from nndsl.data.dataset import Dataset, read_dataset, with_labels, with_names, with_predicted
from nndsl.data.recipe import Recipe
from nndsl.data.roles import supervised
from nndsl.data.sharing import named_after
from nndsl.data.table import Table
from nndsl.graph.ir import Graph


def open_dataset(graph: Graph, path: Path, options: Namespace, recipe: Recipe) -> Dataset:
    """With the targets that the options name; or else with the recipe's, if the table has their columns.

    Where columns are named after several inputs or outputs, no option needs to name the targets.
    """
    dataset = read_dataset(graph, path, note, recipe)
    dataset = with_names(dataset, [column.name for column in recipe.columns], note)
    if options.labels:
        return with_labels(dataset, graph, options.labels, recipe.predicted, note)
    if options.predict:
        return with_predicted(dataset, graph, column_names(dataset, options.predict))
    if not isinstance(table := dataset.inputs, Table):
        return dataset
    if recipe.predicted and all(map(table.has, recipe.predicted)):
        return with_predicted(dataset, graph, recipe.predicted)
    shares = named_after(supervised(graph), table.names)
    if shares and all(shares.values()) and len(graph.inputs) + len(shares) > 2 and not recipe.columns:
        return with_predicted(dataset, graph, [name for share in shares.values() for name in share])
    return dataset


def column_names(dataset: Dataset, given: Sequence[str]) -> list[str]:
    """Splits at commas, except in a name that the table has."""
    table = dataset.inputs
    lists = ([text] if isinstance(table, Table) and table.has(text) else text.split(",") for text in given)
    return [name for names in lists for name in names]
