"""What is recorded of values over time: which steps, which units, and how long a step is."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nndsl.data.tables.time_index import TimeIndex
from nndsl.draw.activity.summary import MOST_TRACES, Summary
from nndsl.draw.activity.view import Timebase, draw_activity
from nndsl.draw.charts import check_chart_format
from nndsl.draw.themes import check_theme
from nndsl.errors import ZooError, counted, listing, unknown
from nndsl.files import PathLike
from nndsl.runtime.engine import whole_number
from nndsl.tensor.program import Array

SECONDS: dict[str, int | Fraction] = {
    "h": 3600,
    "min": 60,
    "s": 1,
    "ms": Fraction(1, 10**3),
    "\N{MICRO SIGN}s": Fraction(1, 10**6),
}
SPELLINGS = {"us": "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s": "\N{MICRO SIGN}s"}
DURATION = re.compile(r"((?:\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})(?:e[-+]?\d{1,2})?) *(\D+)")
UNIT_RANGE = re.compile(r"\d{1,18}|\d{0,18}:\d{0,18}(:[1-9]\d{0,17})?")
LONGEST_AXIS = 5000  # in `ms` or a smaller unit; a longer run is labelled in the next larger one


class Stretch(NamedTuple):
    """Steps of a sequence, from its step `first` on. Each value is (steps, ...)."""

    first: int
    values: Mapping[str, Array]
    sequence: int | None = None  # None if the data is a single one


class StepLength(NamedTuple):
    amount: Fraction
    unit: str

    @classmethod
    def of(cls, text: object) -> "StepLength":
        found = DURATION.fullmatch(text.strip()) if isinstance(text, str) else None
        if not found or not Fraction(found[1]) or (unit := SPELLINGS.get(found[2], found[2])) not in SECONDS:
            hint = f"write a number above 0 and one of {listing([*SECONDS, 'us'])}, such as `0.1ms`"
            raise ZooError(f"`{text}` is not the length of a step", hint=hint)
        return cls(Fraction(found[1]), unit)

    def times(self, steps: Array) -> Array:
        """Divides last, so that three steps of 0.1 are 0.3."""
        return steps * float(self.amount.numerator) / float(self.amount.denominator)


@dataclass(frozen=True)
class Recording:
    """`units` has a text such as `0:50,75` by the name of a value, and under None that for all others."""

    names: Sequence[str]
    units: Mapping[str | None, str] = field(default_factory=dict)
    skip: int = 0
    dt: StepLength | None = None

    def __post_init__(self) -> None:
        for name, text in self.units.items():
            if name is not None and name not in self.names:
                raise unknown("value among those that are read", name, self.names)
            if not all(UNIT_RANGE.fullmatch(part.strip()) for part in text.split(",")):
                hint = (
                    "write numbers from 0, or ranges that leave out their end: `3,7`, `0:50`, or `::10` for every tenth"
                )
                raise ZooError(f"`{text}` chooses no units", hint=hint)

    def chosen(self, name: str, size: int) -> Array:
        """The flat indexes of a value's units, in rising order. As in Python, a range may reach past the end."""
        text = self.units.get(name, self.units.get(None, ":"))
        is_chosen = np.zeros(size, bool)
        for part in text.split(","):
            ends = [int(end) if end else None for end in part.strip().split(":")]
            if (ends[0] or 0) >= size:
                raise ZooError(f"`{name}` has {counted(size, 'unit')}, counted from 0, so it has no unit {ends[0]}")
            is_chosen[slice(*ends) if ends[1:] else ends[0]] = True
        if not is_chosen.any():
            raise ZooError(f"`{text}` chooses no units of `{name}`", hint="a range leaves out its end")
        return np.flatnonzero(is_chosen)

    def check_steps(self, steps: int) -> None:
        if self.skip >= steps:
            raise ZooError(f"nothing is left of {counted(steps, 'step')} once {self.skip:,} are skipped")

    def kept(self, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
        """Without the steps that are skipped."""
        for first, values, sequence in stretches:
            rest = {name: array[max(0, self.skip - first) :] for name, array in values.items()}
            if any(map(len, rest.values())):
                yield Stretch(max(first, self.skip), rest, sequence)

    def timebase(self, steps: int, axis: TimeIndex | None = None) -> Timebase:
        """By `dt`; or else by the time axis of a table, if that keeps within half a step of an even pace."""
        if self.dt:
            seconds = self.dt.amount * SECONDS[self.dt.unit]
            larger = [unit for unit in reversed(SECONDS) if SECONDS[self.dt.unit] <= SECONDS[unit] < 1]
            fitting = (unit for unit in larger if steps * seconds / SECONDS[unit] <= LONGEST_AXIS)
            unit = next(fitting, "s" if larger else self.dt.unit)
            pace = seconds / SECONDS[unit]
            dt = float(self.dt.amount), self.dt.unit
            return Timebase(f"time ({unit})", float(self.skip * pace), float(pace), dt, float(seconds))
        if axis and np.isfinite(axis.times).sum() > 1:
            times = axis.at(np.arange(steps)) * (1000 if axis.has_dates else 1)  # a chart takes milliseconds
            even, gap = np.linspace(times[0], times[-1], steps, retstep=True)
            if np.abs(times - even).max() < gap / 2:
                return Timebase(axis.names[0], even[self.skip], float(gap), has_dates=axis.has_dates)
        return Timebase(start=self.skip)

    def summaries(self, stretches: Iterable[Stretch], steps: int, titles: Mapping[str, Sequence[str]]) -> list[Summary]:
        """Of one sequence. `titles` may name the units of a value."""
        found: dict[str, Summary] = {}
        for first, values, _ in self.kept(stretches):
            for name, array in values.items():
                if name not in found:
                    units = self.chosen(name, array[0].size)
                    found[name] = _summary(name, steps - self.skip, array.shape[1:], units, titles.get(name, ()))
                found[name].add(first - self.skip, array.reshape(len(array), -1))
        return list(found.values())


def _summary(name: str, steps: int, shape: Sequence[int], units: Array, titles: Sequence[str]) -> Summary:
    """What has several axes, or belongs to an arrow, is no row of units. A lone value with no title needs no legend."""
    size = math.prod(shape)
    are_units = len(shape) < 2 and "->" not in name
    labels = []
    for unit in units[:MOST_TRACES]:
        if len(titles) == size:
            labels.append(titles[unit])
        elif size > 1:
            labels.append(f"unit {unit}" if are_units else str(list(map(int, np.unravel_index(unit, shape)))))
    return Summary(name, steps, size, units, labels, "unit" if are_units else "value")


def plot(values: object, path: PathLike | None, title: str, dt: object, units: object, skip: int, theme: str) -> str:
    """Does the work of `nndsl.plot`."""
    check_theme(theme)
    if path is not None:
        check_chart_format(path)
    if not (isinstance(values, Mapping) and values and all(isinstance(name, str) for name in values)):
        raise ZooError("`plot` takes a dict of arrays by name", hint="a call gives one: `model(x, read=[...])`")
    arrays = {name: np.asarray(array) for name, array in values.items()}
    for name, array in arrays.items():
        if array.ndim < 3 or not array.size or array.dtype.kind not in "biuf":
            hint = "for one sequence, write `array[None]`"
            raise ZooError(
                f"`{name}` must be numbers of (batch, time, units), not {array.dtype} of {array.shape}", hint=hint
            )
    steps, *others = {array.shape[1] for array in arrays.values()}
    if others:
        raise ZooError(f"{listing(arrays)} differ in their numbers of steps, so they share no time axis")
    by_name = units if isinstance(units, Mapping) else {} if units is None else {None: units}
    texts = {
        name: ",".join(map(str, x)) if isinstance(x, Iterable) and not isinstance(x, str) else str(x)
        for name, x in by_name.items()
    }
    recording = Recording(list(arrays), texts, whole_number(skip, "skip", 0), None if dt is None else StepLength.of(dt))
    recording.check_steps(steps)
    summaries = recording.summaries([Stretch(0, {name: array[0] for name, array in arrays.items()})], steps, {})
    return draw_activity(None if path is None else Path(path), str(title), summaries, recording.timebase(steps), theme)
