"""The last rows of a table as the known future of a forecast: they hold only the inputs that no output foresees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nndsl.data.dataset import Dataset, steps_of
from nndsl.data.notes import Note, quoted
from nndsl.data.preprocessing import inputs_of
from nndsl.data.roles import known_ahead
from nndsl.data.tables.names import missing_among
from nndsl.data.tables.schema import Schema
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Future:
    """The coming rows, sequence by sequence, and the `given` of `generate` that they encode."""

    table: Table
    given: Mapping[str, Array]


def split_future(
    dataset: Dataset, graph: Graph, preparation: Preparation, steps: int, note: Note
) -> tuple[Dataset, Future]:
    """Each sequence's past ends with its last value of a column to forecast, and the next `steps` rows are to come."""
    known = known_ahead(graph)
    fault = f"no output foresees {listing(known)}, and {dataset.path} does not end with the coming values"
    if not isinstance(table := dataset.inputs, Table):
        raise ZooError(fault, hint="give a table, or pass them to `model.generate` as `given`")
    firsts = np.zeros(1, int) if dataset.steps is None else dataset.steps[:, 0]
    foreseen = [column.name for column in Schema.of(preparation).columns if column.layer not in known]
    rows = np.arange(len(table))
    has_value = np.any([_has_value(table, name) for name in foreseen], 0)
    ends = np.maximum.reduceat(np.where(has_value, rows + 1, 0), firsts)
    lengths = ends - firsts
    if lengths.min() < 1:
        raise ZooError(f"a sequence of {dataset.path} has no value of {quoted(*foreseen)} to go on from")
    if (np.append(firsts[1:], len(table)) - ends).min() < steps:
        where = "each sequence" if dataset.by else "the table"
        raise ZooError(fault, hint=f"end {where} with {counted(steps, 'row')} in which {quoted(*foreseen)} is empty")
    coming = ends[:, None] + np.arange(steps)
    encoded = inputs_of(dataset, graph, preparation, note, [graph.layers[name] for name in known]).x
    places = np.arange(len(firsts))[:, None], coming - firsts[:, None]
    given = {name: (x[None] if dataset.is_series else x)[places] for name, x in encoded.items()}
    is_past = rows < ends[np.searchsorted(firsts, rows, "right") - 1]
    past = replace(dataset, inputs=table.take(rows[is_past]), places=None, targets={}, labels={})
    if dataset.steps is not None:
        past = replace(past, steps=steps_of(lengths), lengths=lengths)
    return past, Future(table.take(coming.ravel()), given)


def _has_value(table: Table, name: str) -> Array:
    names, codes = table.cells(name).coded
    return np.asarray(~np.isin(list(names), ["", *missing_among(list(names))])[codes])
