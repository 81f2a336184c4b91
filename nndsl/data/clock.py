"""When each step of a series took place, for the axis of a chart."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np

from nndsl.data.cells import is_number, number_in
from nndsl.data.dataset import Dataset
from nndsl.data.table import Table
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Clock:
    """Dates are milliseconds since 1970."""

    name: str
    times: Array
    has_dates: bool = False

    def at(self, steps: Array) -> Array:
        """Past the last of its times, it goes on at its usual pace."""
        within = np.minimum(steps, len(self.times) - 1)
        return np.asarray(self.times[within] + (steps - within) * np.median(np.diff(self.times)))


def clock_of(dataset: Dataset, inputs: Collection[str]) -> Clock:
    """The first column that is no input and always rises, as ISO dates or as numbers; or else a count of the steps."""
    table = dataset.inputs
    if isinstance(table, Table) and dataset.is_series and len(table) > 1:
        taken = set(map(table.find, inputs))
        for place, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
            clock = Clock(name, np.array([number_in(cell) if is_number(cell) else np.nan for cell in cells]))
            with suppress(ValueError):
                moments = (_moment(cell) for cell in cells)
                seconds = [moment.replace(tzinfo=timezone.utc).timestamp() for moment in moments]
                clock = Clock(name, 1000 * np.array(seconds), has_dates=True)
            if place not in taken and (np.diff(clock.times) > 0).all():
                return clock
    return Clock("step", np.array([1, 2]))


def _moment(cell: str) -> datetime:
    """Python 3.10 wants dashes in a date, and no `Z`."""
    return datetime.fromisoformat(
        re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", cell.removesuffix(".0").removesuffix("Z"))
    )
