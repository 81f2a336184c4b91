"""What the user asks of the data, and the columns that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nndsl.data.cells import quoted
from nndsl.data.columns import Column, fitted_column, token_column
from nndsl.data.dataset import Dataset
from nndsl.data.layout import takes_index, takes_tokens
from nndsl.data.notes import Note
from nndsl.data.numbers import numbers_of
from nndsl.data.relevance import useful_columns, without_label
from nndsl.data.roles import supervised
from nndsl.data.sharing import named_after, shared
from nndsl.data.table import Table
from nndsl.data.windows import has_trend, only_forecasts, recent_steps
from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Choices:
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    holdout: float = 0.0
    window: int | None = None
    classes: bool = False
    trend: int | None = None
    by: str | None = None


def check_choices(graph: Graph, dataset: Dataset, choices: Choices) -> None:
    is_table = isinstance(dataset.inputs, Table)
    if missing := [output.name for output in supervised(graph) if output.name not in dataset.targets]:
        hint = "give `--predict COLUMN` or `--labels FILE`" if is_table else "give `--labels FILE`"
        hint = "put the images of each class in a sub-folder of its name" if dataset.files else hint
        raise ZooError(f"there are no targets for {listing(missing)}", hint=hint)
    if (choices.columns or choices.ignore or choices.by) and not is_table:
        raise ZooError(f"`--columns`, `--ignore` and `--by` choose from a table, and {dataset.path} is not one")
    if choices.classes and not supervised(graph):
        raise ZooError(f"`--classes` is about targets, and `{graph.name}` takes none")
    if choices.window and not dataset.is_series:
        cause = f"{dataset.path} holds sequences already" if graph.sequential else f"`{graph.name}` has no time"
        raise ZooError(f"`--window` cuts a series into sequences, but {cause}")
    if choices.trend and not (is_table and dataset.is_series and only_forecasts(graph)):
        raise ZooError("`--trend` is for a table of one series, and a network that only foresees its next step")
    if choices.trend and choices.trend > len(dataset):
        raise ZooError(f"`--trend {choices.trend}` is more than the {len(dataset):,} rows of {dataset.path}")
    if dataset.is_series and graph.indexes:
        hint = "name the column that tells the sequences apart with `--by COLUMN`, or give them in an .npz file"
        raise ZooError(f"`{graph.indexes[0][0]}` points at earlier steps, so {dataset.path} cannot be cut", hint=hint)


def plain_columns(graph: Graph, dataset: Dataset, choices: Choices) -> list[Column]:
    """For a network that has learned nothing about a table: numbers, taken as they are."""
    if not (names := _chosen(dataset, choices)):
        raise ZooError(f"{dataset.path} has no column left to read")
    several = len(graph.inputs) > 1
    shares = shared(graph.inputs, names)
    return [Column(name, layer=layer if several else None) for layer, share in shares.items() for name in share]


def fitted_columns(graph: Graph, dataset: Dataset, choices: Choices, rows: Array, note: Note) -> list[Column]:
    """`rows` are the numbers of the examples that training will see."""
    table, names, several = dataset.table, _chosen(dataset, choices), len(graph.inputs) > 1
    if not choices.columns and not (several and all(named_after(graph.inputs, names).values())):
        names = useful_columns(table, names, dataset.is_series, note)
        names = names if supervised(graph) or graph.sequential else without_label(table, names, note)
    if not names:
        hint = "; to forecast a series from its own past, write `target=next(x)`" * bool(supervised(graph))
        hint = f"name some with `--columns`{hint}"
        raise ZooError(f"{table.path} has no column left to learn from", hint=hint)
    columns = [
        replace(column, layer=layer if several else None)
        for layer, share in shared(graph.inputs, names).items()
        for column in _columns_for(graph.layers[layer], table, share, dataset.table_rows(rows), note)
    ]
    if spare := [name for name in names if name not in {column.name for column in columns}]:
        note(f"left out {quoted(*spare)}: no input has such a name")
    if dataset.is_series and only_forecasts(graph):
        return [_with_trend(column, table, rows, choices.trend, note) for column in columns]
    return columns


def _chosen(dataset: Dataset, choices: Choices) -> list[str]:
    table = dataset.table
    wanted = [table.names[table.find(name)] for name in choices.columns]
    if both := [name for name in wanted if name in dataset.predicted]:
        raise ZooError(f"{quoted(*both)} cannot be both an input and the target", hint="take it out of `--columns`")
    unwanted = {table.names[table.find(name)] for name in (*choices.ignore, *dataset.predicted)} | {dataset.by}
    return [name for name in dict.fromkeys(wanted) or table.names if name not in unwanted]


def _columns_for(layer: Layer, table: Table, names: Sequence[str], rows: Array, note: Note) -> list[Column]:
    if not (takes_tokens(layer) or takes_index(layer)):
        return [fitted_column(table, name, rows, note) for name in names]
    if len(names) > 1:
        message = f"`{layer.name}` takes one column, and {table.path} offers {quoted(*names)}"
        raise ZooError(message, hint="choose one with `--columns`")
    if takes_index(layer):
        return [Column(names[0], fill=0.0)]
    return [token_column(table, names[0], layer.shape[0] if layer.shape else None, note)]


def _with_trend(column: Column, table: Table, rows: Array, steps: int | None, note: Note) -> Column:
    if column.categories is not None or steps == 0:
        return column
    if steps is None:
        if not has_trend(numbers_of(table, column.name)[rows]):
            return column
        steps = recent_steps(len(rows))
        note(
            f"{quoted(column.name)} has a trend, so the network takes each value less a moving average over"
            f" {steps} steps, which the model adds back to its forecasts; `--trend 0` turns that off"
        )
    return replace(column, trend=steps)
