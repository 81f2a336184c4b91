"""Parses dates and times of day, as seconds since 1970: ISO 8601 by Arrow, and all other forms by dateutil."""

import re
from contextlib import suppress
from datetime import date, datetime, timezone
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nndsl.data.tables.numerals import THOUSANDS, is_number
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.data.tables.cells import Cells

CELLS_SAMPLED = 20
LONGEST_DATE = 60  # characters; longer cells are not parsed
DAY = 86400  # seconds
DEFAULTS = (datetime(1972, 1, 1), datetime(1976, 3, 3))
"""For the fields that a text leaves out. Both are in leap years, and differ in every field of the date."""
CLOCK = re.compile(r"(?<![\d:+-])\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
PACKED = re.compile(r"(1[89]|20)\d{4}(\d\d|\d{6}|\d{8})?(\.0+)?")  # a number that may be a date: 202401, 20240131
PERIOD = re.compile(r"(\d{4})[-/ ]?([QMW])(\d\d?)|([QMW])(\d\d?)[-/ ](\d{4})", re.IGNORECASE)
"""Quarters, months and weeks such as 2024Q1, which dateutil does not parse."""


def holds_dates(cells: "Cells") -> bool:
    """Whether most of a sample of its distinct cells are dates or times of day; of numbers, all."""
    distinct, _ = cells.filled
    sample = list(distinct[np.unique(np.linspace(0, len(distinct) - 1, min(len(distinct), CELLS_SAMPLED), dtype=int))])
    if cells.numbers is not None:
        return bool(sample) and all(map(is_date, sample))
    return 2 * sum(map(is_date, sample)) > len(sample)


@lru_cache(2**12)
def is_date(cell: str) -> bool:
    """dateutil finds a date in `10-19`, `1.2.3` or `May`, so this asks for a clock, a year or a month's name too."""
    if len(cell) > LONGEST_DATE or not re.search(r"\d\d|\d.*[a-z]|[a-z].*\d", cell.lower()):
        return False
    if (is_number(cell) and not PACKED.fullmatch(cell)) or THOUSANDS.fullmatch(cell):  # dateutil: `3 450` is in March
        return False
    given = _given_fields(cell)
    has_year = "year" in given and re.search(r"\d{4}|\d\d$", cell)
    has_name = "day" in given and re.search("[a-z]{3}", cell.lower())
    return bool(("month" in given and (has_year or has_name)) or ("valid" in given and CLOCK.search(cell)))


def is_clock(cell: str) -> bool:
    """Whether it is a time of day, with no date."""
    return CLOCK.fullmatch(cell) is not None


def month_in(cell: str) -> float:
    """The number of a month's name, or NaN."""
    return _parsed(cell).month if "month" in _given_fields(cell) else np.nan


def readings_of(cells: "Cells") -> list[Array]:
    """Each way to read the whole column, with NaN for a missing cell. `01/02/2024` alone has two; `n.d.` has none."""
    distinct, _ = cells.filled
    if (iso := distinct.iso_seconds()) is not None:
        return [cells.spread(iso)]
    texts = list(distinct)
    readings = _read(texts, "day") + _read(texts, "month") or _read(texts, "year")
    if "year" not in _given_fields(texts[0]):  # `Aug-16` may be a day, or a month of 2016
        readings += _read([f"1 {text}" for text in texts], "day")
    unique = {reading.tobytes(): reading for reading in readings}
    return [cells.spread(reading) for reading in unique.values()]


def _read(texts: list[str], lead: str) -> list[Array]:
    """The reading in which each date starts with its `lead` field, if there is one.

    dateutil is slow, and few cells differ in both their date and their clock, so the two are parsed and cached apart.
    """
    day_of = cache(partial(_day_start, lead=lead))
    clock_of = cache(lambda clock: (_parsed(clock) - DEFAULTS[0]).total_seconds())

    def seconds(text: str) -> float:
        if clock := CLOCK.search(text):
            return day_of(text.replace(clock[0], "00:00", 1)) + clock_of(clock[0])
        return day_of(text)

    with suppress(ValueError, OverflowError):
        return [np.fromiter(map(seconds, texts), float)]
    return []


def _day_start(text: str, lead: str) -> float:
    moment = _parsed(text, dayfirst=lead == "day", yearfirst=lead == "year")
    # dateutil takes `dayfirst` and `yearfirst` as hints only, and swaps fields that do not fit.
    first = None if is_clock(text) else re.match(r"(\d{4})|(\d\d?)\D", text)
    if first and not (lead == "year" if first[1] else int(first[2]) == getattr(moment, lead) % 100):
        raise ValueError(text)
    if moment.year > date.today().year + 1 and str(moment.year) not in text:  # `60` is 1960, not 2060
        moment = moment.replace(year=moment.year - 100)
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _given_fields(text: str) -> set[str]:
    """The fields that it states, which are those that no default changes; and `valid` if it parses at all."""
    try:
        one, other = (_parsed(text, default) for default in DEFAULTS)
    except (ValueError, ArithmeticError):
        return set()
    return {"valid"} | {name for name in ("year", "month", "day") if getattr(one, name) == getattr(other, name)}


def _parsed(text: str, default: datetime = DEFAULTS[0], **order: Any) -> datetime:
    from dateutil.parser import parse

    if PACKED.fullmatch(text):
        text = re.sub(r"^(\d{4})(\d\d)$", r"\1M\2", text.partition(".")[0])
    if period := PERIOD.fullmatch(text):
        year, unit, number = period.group(1, 2, 3) if period[1] else period.group(6, 4, 5)
        if unit.upper() == "W":
            return datetime.fromisocalendar(int(year), int(number), 1)
        return datetime(int(year), int(number) if unit.upper() == "M" else 3 * int(number) - 2, 1)
    moment: datetime = parse(text, default=default, tzinfos=lambda _, offset: offset or None, **order)
    return moment
