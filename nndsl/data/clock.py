"""When each step of a series took place, for the axis of a chart and the rows of a forecast."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np

from nndsl.data.cells import DATE, is_number, number_in, quoted
from nndsl.data.dataset import Dataset
from nndsl.data.table import Table
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?)?")
WHOLE = re.compile(r"-?\d{1,12}")
SHORTEST_MONTH = np.timedelta64(28, "D")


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


def continued(table: Table, name: str, steps: int) -> Array:
    """The next cells of a column of ISO dates or whole numbers that rises evenly, as texts."""
    cells, later = [re.sub(r"\.0+$", "", cell) for cell in table.cells(name)], None
    if all(map(ISO_DATE.fullmatch, cells)):
        with suppress(ValueError):
            later = _later_dates(np.array(cells, "datetime64"), steps)
    elif all(map(WHOLE.fullmatch, cells)) and not all(map(DATE.fullmatch, cells)):
        later = _later(np.array(cells, np.int64), steps)
    if later is None:
        hint = "it must rise in even steps, as whole numbers or as dates such as 2024-01-31"
        raise ZooError(f"cannot tell how the column {quoted(name)} of {table.path} goes on", hint=hint)
    return np.array([str(time).replace("T", cells[-1][10:11]) for time in later], object)


def _later_dates(dates: Array, steps: int) -> Array | None:
    """Months differ in length, so a date may keep its distance from the start of its month, or of the next."""
    for months in (dates.astype("datetime64[M]") + np.timedelta64(ahead, "M") for ahead in (0, 1)):
        offsets = dates - months
        is_monthly = months.dtype != dates.dtype and (offsets == offsets[0]).all() and abs(offsets[0]) < SHORTEST_MONTH
        if is_monthly and (later := _later(months, steps)) is not None:
            return np.asarray(later + offsets[0])
    return _later(dates, steps)


def _later(times: Array, steps: int) -> Array | None:
    paces = np.unique(np.diff(times))
    return times[-1] + paces * np.arange(1, steps + 1) if len(paces) == 1 and times[1] > times[0] else None


def _moment(cell: str) -> datetime:
    """Python 3.10 wants dashes in a date, and no `Z`."""
    return datetime.fromisoformat(
        re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", cell.removesuffix(".0").removesuffix("Z"))
    )
