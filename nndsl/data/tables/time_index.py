"""The time axis of a table: which columns it is, and its order, repeats and gaps, with or without `--by`.

Every function here takes `groups`, the number of each row's sequence. A table of one series has only 0s there. The
thresholds are heuristics, whose effects docs/data.md promises.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import zip_longest

import numpy as np

from nndsl.data.notes import Note, quoted
from nndsl.data.tables.dates import DAY, LONGEST_DATE, holds_dates, is_clock, is_date, month_in, readings_of
from nndsl.data.tables.names import column_key, is_words, name_key
from nndsl.data.tables.numerals import DIGITS
from nndsl.data.tables.schema import infer_kind
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted
from nndsl.tensor.program import Array

SURELY_TIME = re.compile(r"year|yr|date|date ?time|time ?stamp")
PERHAPS_TIME = re.compile(r"(t|ts|ds|time|step|period|epoch|quarter|month|week|day|hour)( (m?s|sec|min|h|id|no|step))?")
UNIX_NAME = re.compile(r".*(time|date|stamp|unix|epoch| at$| ts$|^dt$).*")
UNIX_SECONDS = (1e8, 4e9)  # from 1973 to 2096
SERIAL_DAYS = (20_000, 60_000)  # from 1954 to 2064, as a spreadsheet counts days
YEARS = (1000, 2200)
YEAR = re.compile(r"(?<![\d.])(1[89]|20)\d\d(?!\d)")
FINER_PARTS = ("quarter", "month", "week", "day", "hour", "hr", "minute", "second", "time")
CLEAR_MAJORITY = 4  # falls for each rise: in ordered times, a field falls only where it starts over
LONGEST_JUMP = 50  # in shortest steps. Numbers that jump further may be packed dates, which sort wrongly: `31012024`
FEWEST_EVEN_STEPS = 20  # a column with no telling name is a time only if it keeps one pace for so long
EVEN_TOLERANCE = 0.05  # for such a column: how far rounding may move a step, and the share of steps that may be off
PACE_TOLERANCE = 0.12  # months differ from the usual 31 days by up to a tenth
GRID_SHARE = 0.9  # of the steps between unordered times must keep the pace, as only a header vouches for them
REGULAR_SHARE = 2 / 3  # of the steps must keep the pace, for the longer ones to be gaps and not just uneven
MOST_FILLED = 0.25  # beyond this share of missing steps, a network would mostly learn that values stay as they are
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?)?")  # what `datetime64` writes back alike
SHORTEST_MONTH = np.timedelta64(28, "D")


class Evidence(IntEnum):
    """Why a column may be the time axis, weakest first."""

    EVEN_PACE = 0
    TIMES_OF_DAY = 1
    LIKELY_NAME = 2
    DATES_OR_SURE_NAME = 3


@dataclass(frozen=True)
class TimeIndex:
    """`times` has a number for each row, or NaN. Dates are seconds since 1970.

    `names` are several where `year` and `month`, or a date and an hour, make one time. Rows in no order are sorted
    only if the axis `is_sure`: sorting by a misread date would scramble them.
    """

    names: Sequence[str]
    times: Array
    has_dates: bool = False
    is_sure: bool = True

    def at(self, steps: Array) -> Array:
        """The times of these rows of an ordered series. Past its last row, it goes on at its usual pace."""
        known = np.flatnonzero(~np.isnan(self.times))
        pace = np.median(np.diff(self.times[known]) / np.diff(known))
        return np.asarray(np.interp(steps, known, self.times[known]) + np.maximum(steps - known[-1], 0) * pace)


def sequence_numbers(table: Table, by: Sequence[str], matching: str) -> Array:
    """The `groups`: one for each combination of identifiers in the columns `by`."""
    groups = np.zeros(len(table), int)
    for name in by:
        _, groups = np.unique(groups * len(table) + _identifier_numbers(table, name, matching), return_inverse=True)
    return groups


def _identifier_numbers(table: Table, by: str, matching: str) -> Array:
    """In the order in which they first appear. An identifier is exact: `7` is not `007`.

    `North` beside `north` is more likely a slip than a sequence of its own, so there `--case` must decide.
    """
    ids, groups = table.cells(by).coded
    firsts: dict[str, tuple[int, str]] = {}
    numbers = []
    for name in ids:
        if name in ("", "nan", "#N/A"):
            raise table.fault(by, name, "is missing", "every row must name its sequence")
        key = name_key(name, matching if matching == "caseless" or is_words(name) else "exact")
        number, first = firsts.setdefault(key, (len(firsts), name))
        if matching == "words" and name_key(first, "exact") != name_key(name, "exact"):
            hint = "give `--case keep` to tell them apart, or `--case ignore` to merge them"
            raise table.fault(by, name, f"may or may not be the same as {quoted(first)}", hint)
        numbers.append(number)
    return np.asarray(np.array(numbers)[groups])


def find_time_index(table: Table, groups: Array, declared: Sequence[str], others: Collection[str]) -> TimeIndex | None:
    """The best of the `declared` columns if there are any, and else of all but the `others`."""

    def merit(candidate: tuple[Evidence, TimeIndex]) -> tuple[Evidence, bool, int]:
        evidence, axis = candidate
        known_times = _distinct_count(axis.times, groups) - int(np.isnan(axis.times).sum())
        return evidence, bool(_direction(axis.times, groups)), known_times

    names = declared or [name for name in table.names if name not in others]
    found = [pair for name in names for pair in _candidates(table, name, groups, bool(declared))]
    found = [(evidence, axis) for evidence, axis in found if np.nansum(np.abs(_steps(axis.times, groups)))]
    if not found:
        for name in names if len(table.names) > 1 else ():
            _check_unknown_times(table, name, groups)
        return None
    _, axis = max(found, key=merit)
    return _with_finer_parts(axis, table, groups, [name for name in table.names if name not in others])


def _candidates(table: Table, name: str, groups: Array, is_declared: bool) -> Iterator[tuple[Evidence, TimeIndex]]:
    """The column as an axis, if it can be one, with the evidence that it is."""
    cells = table.cells(name)
    key = column_key(name)
    is_named = is_declared or bool(SURELY_TIME.fullmatch(key))
    is_hinted = is_named or bool(PERHAPS_TIME.fullmatch(key))
    if holds_dates(cells) and (cells.numbers is None or readings_of(cells)):
        axis = _date_axis(table, name, groups)
        if not is_clock(cells.filled[0][0]):
            yield Evidence.DATES_OR_SURE_NAME, axis
        elif _direction(times := _unwrapped(axis.times, groups), groups) or is_declared:  # else it is a duration
            yield Evidence.TIMES_OF_DAY, replace(axis, times=times, has_dates=False)
    elif cells.numbers is not None and (len(table.names) > 1 or is_declared):
        spaces = np.diff(np.unique(cells.numbers[~np.isnan(cells.numbers)]))
        is_unix = _is_unix(cells.numbers)
        is_sure = is_unix or spaces.max(initial=0) <= LONGEST_JUMP * spaces.min(initial=np.inf)
        axis = TimeIndex([name], cells.numbers, is_sure=is_sure)
        steps = _steps(axis.times, groups)
        is_even = _is_even(steps) and (np.median(steps) > 0 or is_unix or _is_within(axis.times, YEARS))
        is_on_the_minute = is_unix and len(spaces) >= FEWEST_EVEN_STEPS and not (spaces % 60).any()
        if is_named or (is_unix and (is_hinted or UNIX_NAME.fullmatch(key))):
            yield Evidence.DATES_OR_SURE_NAME, axis
        elif is_hinted and (_direction(axis.times, groups) or _is_grid(table, axis.times, groups)):
            yield Evidence.LIKELY_NAME, axis
        elif is_even or (is_on_the_minute and _direction(axis.times, groups)):
            yield Evidence.EVEN_PACE, axis
    elif is_declared or (is_hinted and len(table.names) > 1 and cells.is_mostly_numbers):
        stray = next(cell for cell in cells.filled[0] if not cell.replace(".", "").isdigit())
        raise table.fault(name, stray, "is no date or number", _opt_out(name))


def _unwrapped(clocks: Array, groups: Array) -> Array:
    """Phase unwrapping of times of day that start over each day. Not of a few, which may fit by chance."""
    rows = _known_rows(clocks, groups)
    if _direction(clocks, groups) or len(rows) <= FEWEST_EVEN_STEPS:
        return clocks
    times = clocks.copy()
    times[rows] = np.unwrap(clocks[rows], period=np.ptp(clocks[rows]) + np.diff(np.unique(clocks[rows])).min())
    return times if _direction(times, groups) else clocks


def _date_axis(table: Table, name: str, groups: Array) -> TimeIndex:
    """Where day and month could be either way round, the reading that is in order and most regular is the one."""
    cells = table.cells(name)
    if not (readings := readings_of(cells)):
        if stray := next((cell for cell in cells.filled[0] if not is_date(cell)), None):
            raise table.fault(name, stray, "is not a date", _opt_out(name))
        raise ZooError(f"the dates in {quoted(name)} of {table.path} are written in several ways", hint=_opt_out(name))
    times = max(readings, key=lambda times: (bool(_direction(times, groups)), _regularity(_steps(times, groups))))
    return TimeIndex([name], times, True, len(readings) == 1 and bool(re.search(r"\d{4}", cells.filled[0][0])))


def _check_unknown_times(table: Table, name: str, groups: Array) -> None:
    """Times of an unknown form, such as `2016/17` or `Week 9`, cannot order the rows, but still show a wrong order."""
    cells = table.cells(name)
    is_named = SURELY_TIME.fullmatch(column_key(name)) or all(map(YEAR.search, cells.filled[0][:FEWEST_EVEN_STEPS]))
    if (times := cells.numbers) is not None:
        is_time = _is_unix(times) or _is_within(times, YEARS) or _is_within(times, SERIAL_DAYS)
        is_time = is_time and len(table) > FEWEST_EVEN_STEPS and _distinct_count(times, groups) == len(table)
        is_backwards = is_time and _direction(times, groups) < 0
    elif is_named or infer_kind(name, cells) == "identifier":
        codes = cells.spread(np.arange(len(cells.filled[0])))
        if is_named and _distinct_count(codes, groups) < len(table) and _separating_column(table, codes, groups):
            raise _repeat_error(table, groups, TimeIndex([name], codes))
        # Whatever the order of its fields, most steps change only the finest, so most move none the wrong way.
        fields = zip_longest(*(DIGITS.findall(cell[:LONGEST_DATE]) for cell in cells.filled[0]), fillvalue=0)
        steps = np.array([_steps(cells.spread(np.array(list(map(float, field)))), groups) for field in fields])
        rises, falls = ((np.sign(steps).sum(0) * sign > 0) & (steps * sign >= 0).all(0) for sign in (1, -1))
        is_backwards = falls.sum() > CLEAR_MAJORITY * rises.sum()
    else:
        return
    if is_backwards:
        hint = f"sort them, oldest first; if it holds no times, give `--kind {name}=number` or `=identifier`"
        raise ZooError(f"{quoted(name)} looks like a time, and runs backwards in the rows of {table.path}", hint=hint)


def _with_finer_parts(axis: TimeIndex, table: Table, groups: Array, names: Sequence[str]) -> TimeIndex:
    """While times repeat, adds a column such as `month` or `hour` as a fraction of the unit so far."""
    unit = DAY if axis.has_dates else 1.0
    by_key = {column_key(name): name for name in names if name not in axis.names}
    for name in (by_key[key] for key in FINER_PARTS if key in by_key):
        count = _distinct_count(axis.times, groups)
        if count == len(table) or (part := _part_values(table, name)) is None:
            continue
        part = part - np.nanmin(part)
        span = np.nanmax(part) + np.diff(np.unique(part[~np.isnan(part)])).min(initial=DAY)
        if _distinct_count(times := axis.times + part * (unit / span), groups) > count:
            axis = replace(axis, names=[*axis.names, name], times=times, is_sure=False)
            unit /= span
    return axis


def _part_values(table: Table, name: str) -> Array | None:
    cells = table.cells(name)
    if cells.numbers is not None or not (texts := list(cells.filled[0])):
        values = cells.numbers
    elif all(re.fullmatch(r"[QW]\d+", text) for text in texts):
        values = cells.spread(np.array([float(text[1:]) for text in texts]))
    elif is_clock(texts[0].replace(".", ":")):
        values = next(iter(readings_of(cells.of([cell.replace(".", ":") for cell in cells]))), None)
    else:
        values = cells.spread(np.array([month_in(text) for text in texts]))
    return None if values is None or np.isnan(values).all() else values


def ordered_rows(table: Table, groups: Array, axis: TimeIndex | None, note: Note) -> Array:
    """The table's rows, one sequence after another, each oldest first. A time that repeats in one is an error."""
    if axis is None:
        return np.argsort(groups, kind="stable")
    if _distinct_count(axis.times, groups) < len(table):
        raise _repeat_error(table, groups, axis)
    if (direction := _direction(axis.times, groups)) <= 0:
        if not (direction or (axis.is_sure and not np.isnan(axis.times).any())):
            hint = f"sort them, oldest first, or tell sequences apart with `--by COLUMN`; {_opt_out(axis.names[0])}"
            raise ZooError(f"the rows of {table.path} are not in the order of {quoted(*axis.names)}", hint=hint)
        note(f"the rows of {table.path} are taken in the order of {quoted(*axis.names)}, oldest first")
    # By its place in the file, a row with no time stays between its neighbours.
    return np.lexsort((direction * np.arange(len(table)) if direction else axis.times, groups))


def gaps_before(table: Table, groups: Array, axis: TimeIndex, fill: bool | None, note: Note) -> Array:
    """For each row of an ordered table, how many missing steps to insert before it. `fill=None` means: if they are few.

    Only a regular series has missing steps. Working days, or events at any time, are one step to a row.
    """
    missing = np.zeros(len(table), int)
    steps = np.where(np.diff(groups) == 0, np.diff(axis.times), np.nan)
    known = steps[~np.isnan(steps)]
    if not len(known) or _is_working_days(axis, known) or {"day", "week"} & set(map(column_key, axis.names[1:])):
        return missing
    usual = np.quantile(known, 0.5, method="lower")
    is_single = np.abs(known / usual - 1) < PACE_TOLERANCE
    if is_single.all():
        return missing
    what = f"{quoted(*axis.names)} in {table.path}"
    counts = np.nan_to_num(steps / known[is_single].mean(), nan=1)
    is_regular = is_single.mean() >= REGULAR_SHARE and (np.abs(counts - counts.round()) < 2 * PACE_TOLERANCE).all()
    if not is_regular or counts.min() < 1 / 2:
        note(f"{what} rises in uneven steps; each row is taken as one step")
        return missing
    missing[1:] = counts.round() - 1
    found = f"{what} skips {counted(int(missing.sum()), 'step')}, first at row {table.row_numbers[missing > 0][0]}"
    are_too_many = fill is None and missing.sum() > MOST_FILLED * len(table)
    if are_too_many and axis.has_dates:
        raise ZooError(found, hint="give `--gaps fill` to count those as missing values, or `--gaps ignore` not to")
    if fill is False or are_too_many:  # weeks such as 202452, 202501
        note(f"{found}; each row is taken as one step")
        return 0 * missing
    note(f"{found}; they count as missing values, unless you give `--gaps ignore`")
    return missing


def _is_working_days(axis: TimeIndex, steps: Array) -> bool:
    weekdays = (np.round(axis.times / DAY) + 3) % 7  # 1970 began on a Thursday
    return bool(axis.has_dates and round(np.median(steps) / DAY) == 1 and not (weekdays >= 5).any())


def _known_rows(times: Array, groups: Array) -> Array:
    """The rows that have a time, one sequence after another."""
    rows = np.flatnonzero(~np.isnan(times))
    return rows[np.argsort(groups[rows], kind="stable")]


def _steps(times: Array, groups: Array) -> Array:
    """From each known time to the next one of its sequence, in the order of the file."""
    rows = _known_rows(times, groups)
    return np.asarray(np.diff(times[rows])[np.diff(groups[rows]) == 0])


def _direction(times: Array, groups: Array) -> int:
    """1 if no time is before the one above it, -1 if none is after it, and else 0."""
    steps = _steps(times, groups)
    return 1 if (steps >= 0).all() else -1 if (steps <= 0).all() else 0


def _repeats(times: Array, groups: Array) -> Array:
    """Pairs of rows with the same time in one sequence."""
    rows = np.lexsort((times, groups))
    is_same = (np.diff(times[rows]) == 0) & (np.diff(groups[rows]) == 0)
    return np.column_stack([rows[:-1][is_same], rows[1:][is_same]])


def _distinct_count(times: Array, groups: Array) -> int:
    return len(times) - len(_repeats(times, groups))


def _regularity(steps: Array, tolerance: float = PACE_TOLERANCE) -> float:
    """The share of the steps that keep the usual pace."""
    return float(np.isclose(steps, np.median(steps), rtol=tolerance, atol=0).mean()) if len(steps) else 0.0


def _is_even(steps: Array) -> bool:
    """Whether all steps go one way, and nearly all are of one size, but for rounding."""
    usual = np.median(steps) if len(steps) >= FEWEST_EVEN_STEPS else 0
    return bool(usual and (steps * usual > 0).all() and _regularity(steps, EVEN_TOLERANCE) > 1 - EVEN_TOLERANCE)


def _is_unix(times: Array) -> bool:
    """In seconds, or in a finer unit down to nanoseconds."""
    return any(_is_within(times / 1000**power, UNIX_SECONDS) for power in range(4))


def _is_within(times: Array, ends: tuple[float, float]) -> bool:
    return not ((times < ends[0]) | (times > ends[1])).any()


def _is_grid(table: Table, times: Array, groups: Array) -> bool:
    """Whether unordered times are evenly spaced, and each comes once, or once for each value of some other column."""
    steps = np.diff(np.unique(times[~np.isnan(times)]))
    is_once = _distinct_count(times, groups) == len(table)
    return _regularity(steps) > GRID_SHARE and (is_once or _separating_column(table, times, groups) is not None)


def _separating_column(table: Table, times: Array, groups: Array) -> str | None:
    """A column that names a few sequences, in none of which a time repeats."""
    most = 2 * len(table) / _distinct_count(times, groups)
    for name, cells in zip(table.names, table.columns, strict=True):
        ids, codes = cells.coded
        if len(ids) <= most and not len(_repeats(times, groups.astype(int) * len(ids) + codes)):
            return name
    return None


def _repeat_error(table: Table, groups: Array, axis: TimeIndex) -> ZooError:
    first, second = _repeats(axis.times, groups)[0]
    time = " ".join(table.cells(name)[int(first)] for name in axis.names)
    rows = f"rows {table.row_numbers[first]} and {table.row_numbers[second]}"
    message = f"{table.path}, {rows}: both have the time {quoted(time)} in {quoted(*axis.names)}"
    by = _separating_column(table, axis.times, groups) or ("COLUMN" if groups.any() else "COLUMN,COLUMN")
    remedy = f"add {quoted(by)} to `--by`, after a comma" if groups.any() else f"give `--by {by}`"
    hint = f"a sequence has one row for each time: to tell sequences apart, {remedy}"
    return ZooError(message, hint=f"{hint}; {_opt_out(axis.names[0])}")


def _opt_out(name: str) -> str:
    return f"with `--kind {name}=identifier` the rows are taken as they come"


def continued(cells: Sequence[str], steps: int) -> list[str] | None:
    """The cells that follow a column of ISO dates or whole numbers, or None unless it rises evenly."""
    known = {row: re.sub(r"\.0+$", "", cell) for row, cell in enumerate(cells) if re.search(r"\d", cell)}
    texts = list(known.values())
    rows = np.array(list(known), int) - (len(cells) - 1)
    later = None
    if all(map(ISO_DATE.fullmatch, texts)):
        with suppress(ValueError):
            later = _later_dates(np.array(texts, "datetime64"), rows, steps)
    elif all(re.fullmatch(r"-?\d{1,18}", text) for text in texts) and not all(map(is_date, texts)):
        later = _later(np.array(texts, np.int64), rows, steps)
    return None if later is None else [str(time).replace("T", texts[-1][10:11]) for time in later]


def _later_dates(dates: Array, rows: Array, steps: int) -> Array | None:
    """Months differ in length, so a date may keep its distance from the start of its month, or of the next."""
    for months in (dates.astype("datetime64[M]") + np.timedelta64(ahead, "M") for ahead in (0, 1) if len(dates)):
        offsets = dates - months
        is_monthly = months.dtype != dates.dtype and (offsets == offsets[0]).all() and abs(offsets[0]) < SHORTEST_MONTH
        if is_monthly and (later := _later(months, rows, steps)) is not None:
            return np.asarray(later + offsets[0])
    return _later(dates, rows, steps)


def _later(times: Array, rows: Array, steps: int) -> Array | None:
    """Extrapolates evenly spaced times, or gives None. `rows` are their positions relative to the last row."""
    if len(times) < 2 or times[1] <= times[0]:
        return None
    pace = (times[1] - times[0]) // (rows[1] - rows[0])
    is_even = (np.diff(times) == pace * np.diff(rows)).all()
    return np.asarray(times[-1] + pace * (np.arange(1, steps + 1) - rows[-1])) if is_even else None
