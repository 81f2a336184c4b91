"""Turns the columns of a table into a network's input: which to use, and how to encode each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nndsl.data.categories import UNSEEN, categories_in, in_order, label_counts, lone_among, numbered, unseen_among
from nndsl.data.cells import label_key, quoted
from nndsl.data.notes import Ledger, Note, tally
from nndsl.data.numbers import holds_numbers, numbers_of
from nndsl.data.relevance import FEW
from nndsl.data.table import Table
from nndsl.errors import ZooError, counted
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

FILLED = "filled for"


@dataclass(frozen=True)
class Column:
    """Numbers, with `fill` for a missing one (None refuses it); or one input for each of the `categories`.

    With `tokens`, the categories are numbered instead. A `trend` is the number of steps in the moving average that
    the model follows. `layer` is the input that it feeds, if there are several.
    """

    name: str
    fill: float | None = None
    categories: Sequence[str] | None = None
    tokens: bool = False
    trend: int | None = None
    layer: str | None = None

    @property
    def inputs(self) -> list[str]:
        if self.categories is None or self.tokens:
            return [self.name]
        return [f"{self.name}={name}" for name in self.categories]


def fitted_column(table: Table, name: str, rows: Array, note: Note) -> Column:
    """Learns from `rows` alone."""
    if holds_numbers(table.cells(name)):
        values = numbers_of(table, name)[rows]
        if (known := values[~np.isnan(values)]).size:
            return Column(name, fill=float(np.median(known)))
    elif categories := categories_in(label_counts(table.cells(name)[rows]), note):
        note(f"the column {quoted(name)} is text, with one input for each of {quoted(*categories)}")
        return Column(name, categories=categories)
    raise ZooError(f"the column {quoted(name)} has no value in any training row", hint="leave it out with `--ignore`")


def token_column(table: Table, name: str, size: int | None, note: Note) -> Column:
    counts = label_counts(table.cells(name))
    states, numbers = categories_in(counts, note), [str(number) for number in range(size or 0)]
    if states and {label_key(state) for state in states} <= set(numbers):
        states = numbers
    if len(states) < 2 or size not in (None, len(states)):
        found = f"{counted(len(states), 'different value')}, not {size or 'at least 2'}"
        hint = "leave out the size of the `tokens`, and the table will give it" if size else None
        raise ZooError(f"the column {quoted(name)} has {found}", hint=hint)
    if not size and len(states) > max(FEW, len(table) / 10):
        note(f"each of the {len(states):,} different values in {quoted(name)} is taken as a state of its own")
    elif len(table) > FEW and (rare := lone_among(states, counts)):
        note(f"values that come once in {quoted(name)}, and may be slips or titles: {quoted(*rare)}")
    return Column(name, categories=states, tokens=True)


def encoded(table: Table, columns: Sequence[Column], is_series: bool, note: Note) -> Array:
    """(rows, inputs)"""
    check_memory(16 * len(table) * sum(len(column.inputs) for column in columns), f"the inputs from {table.path}")
    filled: Counter[str] = Counter()
    parts, rules = [], {}
    for column in columns:
        if column.categories is None:
            part, gaps = _numbers(table, column, is_series)
            rule = "the value before" if is_series else f"{column.fill or 0:g}"
        elif column.tokens:
            part, gaps = _tokens(table, column.name, column.categories, is_series)
            rule = "the value before"
        else:
            part, gaps = _one_hot(table, column.name, column.categories, note)
            rule = "no category"
        parts.append(part)
        filled[column.name], rules[column.name] = gaps, rule
    tally(note, f"{FILLED} {columns[0].layer}", filled, partial(_on_filled, rules))
    return np.column_stack(parts).astype(float, copy=False)


def filled_counts(ledger: Ledger) -> dict[str, int]:
    """By column, the cells that `encoded` has filled."""
    tallies = (counts for topic, (counts, _) in ledger.tallies.items() if topic.startswith(FILLED))
    return dict(sum(tallies, Counter[str]()))


def _on_filled(rules: Mapping[str, str], filled: Counter[str]) -> str:
    details = "; ".join(f"{count:,} in {quoted(name)} with {rules[name]}" for name, count in (+filled).most_common(8))
    return f"filled {counted(filled.total(), 'missing cell')}: {details}{'; ...' * (len(+filled) > 8)}"


def gaps_in(table: Table, columns: Sequence[Column]) -> Array:
    """(rows, inputs): where `encoded` fills a missing cell."""
    parts = []
    for column in columns:
        if column.categories is None:
            numbers = numbers_of(table, column.name)
        else:
            numbers = numbered(table.cells(column.name), column.categories)
        gaps = np.isnan(numbers)
        if column.trend and gaps[0]:  # the first value has filled those before it, so to foresee it is no feat
            gaps[gaps.argmin()] = True
        parts += [gaps] * len(column.inputs)
    return np.column_stack(parts)


def _carried(values: Array) -> Array:
    """Each gap takes the value before it, and never a later one."""
    return np.asarray(values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))])


def _tokens(table: Table, name: str, states: Sequence[str], is_series: bool) -> tuple[Array, int]:
    cells = table.cells(name)
    numbers = numbered(cells, states)
    if (strangers := numbers == UNSEEN).any():
        raise table.fault(name, cells[int(strangers.argmax())], "is not known", f"choose from {quoted(*states)}")
    gaps = np.isnan(numbers)
    if gaps.any() and not is_series:
        raise table.fault(name, cells[int(gaps.argmax())], "is missing", "fill it, or delete the row")
    return np.nan_to_num(_carried(numbers)), int(gaps.sum())


def _numbers(table: Table, column: Column, is_series: bool) -> tuple[Array, int]:
    values = numbers_of(table, column.name)
    gaps = np.isnan(values)
    if not gaps.any():
        return values, 0
    if column.fill is None:
        cell = table.cells(column.name)[int(gaps.argmax())]
        raise table.fault(
            column.name, cell, "is missing", "fill it: only a model trained on a table has a rule for that"
        )
    # A series with a trend may begin anywhere, and seldom near the median.
    fill = values[gaps.argmin()] if column.trend and not gaps.all() else column.fill or 0
    return np.nan_to_num(_carried(values) if is_series else values, nan=fill), int(gaps.sum())


def _one_hot(table: Table, name: str, categories: Sequence[str], note: Note) -> tuple[Array, int]:
    labels = table.cells(name)
    numbers = numbered(labels, categories)

    def words(unseen: Counter[str]) -> str:
        amount = counted(unseen.total(), "cell")
        return f"the column {quoted(name)} has {amount} not seen in training ({in_order(unseen)}): no category"

    tally(note, f"categories of {name}", unseen_among(labels, numbers), words)
    return numbers[:, None] == np.arange(len(categories)), int(np.isnan(numbers).sum())
