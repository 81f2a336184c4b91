"""Finds the columns that only name, count or date the rows. A network would learn them by heart."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nndsl.data.cells import DATE, DIGITS, WITH_UNIT, name_key, quoted
from nndsl.data.notes import Note
from nndsl.data.numbers import holds_numbers
from nndsl.data.table import Table
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

FEW = 20
"""Up to so many different texts are categories, even if none comes twice."""
SURELY_IDENTIFIER = re.compile(r"(.* )?id|idx|index|row(names?)?|#|(unnamed:?|index level) \d+")
PERHAPS_IDENTIFIER = re.compile(r".*id|(.* )?(index|no\.?|nr\.?|number)")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DATE_PART = re.compile("|".join([r"\d+", *MONTHS]))
TIME = re.compile(r"\d\d?:.*")
COUNTS = "counts the rows"
LABEL_NAMES = frozenset({"label", "labels", "class", "target", "targets"})
FEWEST_PIXELS = 16


def useful_columns(table: Table, names: Sequence[str], is_series: bool, note: Note) -> list[str]:
    """A column that rises evenly is kept if it is all there is, except as the clock of a wider table."""
    reasons = {name: reason for name in names if (reason := _reason_to_leave(table, name, is_series))}
    if len(reasons) == len(names) and not (is_series and len(table.names) > 1):
        reasons = {name: reason for name, reason in reasons.items() if reason != COUNTS}
    for name, reason in reasons.items():
        note(f"left out the column {quoted(name)}, which {reason}")
    return [name for name in names if name not in reasons]


def without_label(table: Table, names: Sequence[str], note: Note) -> list[str]:
    """A label shows by its name, or by standing alone beside many numbered columns such as `pixel1`, `pixel2`..."""
    stems = [re.sub(r"\d+", "", name_key(name)) for name in names]
    counts = Counter(stems)
    is_family = len(counts) == 2 and len(names) > FEWEST_PIXELS
    labels = [
        name
        for name, stem in zip(names, stems, strict=True)
        if name_key(name) in LABEL_NAMES or (is_family and counts[stem] == 1 and len(table.cells(name).distinct) <= FEW)
    ]
    if not labels or len(labels) == len(names):
        return list(names)
    note(f"left out the column {quoted(*labels)}, which looks like a label: this network learns without one")
    return [name for name in names if name not in labels]


def check_oldest_first(table: Table, note: Note) -> None:
    """Judges by the first column of dates or years."""
    for name, cells in zip(table.names, table.columns, strict=True):
        is_year = name_key(name) == "year" and cells.matches(DIGITS).all()
        if is_year or (DATE.fullmatch(cells[0]) and (cells.matches(DATE) & ~cells.matches(TIME)).all()):
            readings = _readings(cells)
            if not any(dates == sorted(dates) for dates in readings):
                message = f"the rows of {table.path} are not in the order of {quoted(name)}"
                if any(dates == sorted(dates, reverse=True) for dates in readings):
                    raise ZooError(message, hint="sort them, oldest first")
                note(f"{message}; they are taken as they come")
            return


def _readings(cells: Sequence[str]) -> list[list[list[int]]]:
    """The dates as numbers, year first, in each way that they can be read."""
    parts = (DATE_PART.findall(cell.lower()) for cell in cells)
    dates = [[MONTHS.index(part) + 1 if part in MONTHS else int(part) for part in date] for date in parts]
    if any(len(date) < 3 or date[0] > 31 for date in dates):
        return [dates]
    return [[[date[2], date[month], date[1 - month], *date[3:]] for date in dates] for month in (0, 1)]


def _reason_to_leave(table: Table, name: str, is_series: bool) -> str | None:
    plain = table.cells(name).numbers
    if plain is not None and 2 * (plain > np.floor(plain)).sum() > np.isfinite(plain).sum():  # no dates or identifiers
        return COUNTS if is_series and len(table) > FEW and _is_clock(np.diff(plain)) else None
    cells, counts = table.cells(name).filled
    if not cells:
        return "is empty"
    if 2 * counts[cells.matches(DATE)].sum() > counts.sum():
        return "holds dates"
    if not holds_numbers(table.cells(name)):
        if len(cells) > FEW and cells.matches(WITH_UNIT).all() and len({cell[-1] for cell in cells}) == 1:
            raise table.fault(name, cells[0], "has a unit", "move the unit to the header, or use `--ignore`")
        return "holds identifiers or free text" if len(cells) > max(FEW, counts.sum() / 2) else None
    if plain is None or len(cells) < 2 or counts.sum() < len(table):
        return None
    key, steps, is_distinct = name_key(name), np.diff(plain), len(cells) == len(table)
    if cells.matches(DIGITS).all():
        if SURELY_IDENTIFIER.fullmatch(key) and (is_distinct or len(cells) > FEW):
            return "holds identifiers"
        if PERHAPS_IDENTIFIER.fullmatch(key) and len(cells) > FEW and (is_distinct or (steps == 1).mean() > 0.5):
            return "holds identifiers"
    is_count = (is_series and _is_clock(steps)) or (plain[0] in (0, 1) and (steps == 1).all())
    return COUNTS if len(cells) > FEW and is_count else None


def _is_clock(steps: Array) -> bool:
    return bool(steps[0] > 0 and np.allclose(steps, steps.mean(), rtol=0.05, atol=0))
