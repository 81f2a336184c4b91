"""A recording as a table: with a row for each step, or an event table with a row for each spike."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from nndsl.data.recording import Recording, Stretch
from nndsl.data.writers.files import Piece
from nndsl.data.writers.results import ColumnGroup
from nndsl.errors import ZooError
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

BYTES_FOR_AN_EVENT = 64  # its columns, and their sorted copies


def step_pieces(recording: Recording, stretches: Iterable[Stretch]) -> Iterator[Piece]:
    """The arrays have just the chosen units. The table names them by their flat indexes, after the step."""
    chosen = cache(recording.chosen)
    for first, values, sequence in recording.kept(stretches):
        units = {name: chosen(name, array[0].size) for name, array in values.items()}
        arrays = {name: array.reshape(len(array), -1)[:, units[name]] for name, array in values.items()}
        steps = first + np.arange(len(next(iter(arrays.values()))))
        yield arrays, partial(_table, _when(recording, sequence, steps), arrays, units)


def event_pieces(recording: Recording, stretches: Iterable[Stretch]) -> Iterator[Piece]:
    """By step, layer and unit, with an array for each column. A count of several spikes gives a row for each."""
    chosen = cache(recording.chosen)
    for first, values, sequence in recording.kept(stretches):
        found = [_events(name, first, array, chosen(name, array[0].size)) for name, array in values.items()]
        steps, units = np.concatenate(found, 1)
        order = steps.argsort(kind="stable")
        columns = _when(recording, sequence, steps[order])
        if len(values) > 1:
            columns["layer"] = np.repeat(list(values), [events.shape[1] for events in found])[order]
        columns["unit"] = units[order]
        yield columns, partial(_table, columns, {}, {})


def _events(name: str, first: int, values: Array, chosen: Array) -> Array:
    """The steps and the units, as two rows."""
    size = math.prod(values.shape[1:])
    values = values.reshape(len(values), size)
    values = values if len(chosen) == size else values[:, chosen]
    steps, places = np.divmod(np.flatnonzero(values != 0), len(chosen))
    counts = values[steps, places]
    if (faults := np.flatnonzero(~np.isfinite(counts) | (counts < 0) | (counts != np.floor(counts)))).size:
        at = faults[0]
        cause = f"its unit {chosen[places[at]]} is {counts[at]:g} at step {first + steps[at]:,}"
        raise ZooError(f"`{name}` holds no spikes: {cause}", hint="leave out `--events` for a row at each step")
    check_memory(BYTES_FOR_AN_EVENT * int(counts.sum(dtype=float)), f"the spikes of `{name}`")
    return np.stack([first + steps, chosen[places]]).repeat(counts.astype(int), 1)


def _when(recording: Recording, sequence: int | None, steps: Array) -> dict[str, Array]:
    columns = {} if sequence is None else {"sequence": np.full(len(steps), sequence)}
    return columns | {"step": steps} | ({"time": recording.dt.times(steps)} if recording.dt else {})


def _table(exact: Mapping[str, Array], values: Mapping[str, Array], units: Mapping[str, Array]) -> list[ColumnGroup]:
    """The `exact` columns are never rounded, and have no more digits than they need."""
    groups = [
        ColumnGroup(
            [title], column[:, None].astype(object if column.dtype.kind == "U" else column.dtype), form=_form(column)
        )
        for title, column in exact.items()
    ]
    return groups + [ColumnGroup([f"{name}[{unit}]" for unit in units[name]], x) for name, x in values.items()]


def _form(column: Array) -> str:
    return "%d" if column.dtype.kind == "i" else "%r"
