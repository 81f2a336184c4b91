"""A table with a row for each pair of a `random` arrow, as that arrow's pattern, weights and delays."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nndsl.data.notes import Note, quoted
from nndsl.data.tables.names import column_key, value_counts
from nndsl.data.tables.table import Table
from nndsl.errors import ZooError, counted, listing, suggestion, unknown
from nndsl.graph.ir import Connection, Graph, Weight
from nndsl.graph.scope import LONGEST_DELAY
from nndsl.graph.styles import Random
from nndsl.lower.initializers import initial_entries
from nndsl.lower.patterns import SparsePattern
from nndsl.runtime.delays import WeightValues
from nndsl.tensor.program import Array

HEADERS = {  # in the order of the columns of a table that has no header
    "source": ("source", "pre", "from", "src", "presynaptic", "i"),
    "target": ("target", "post", "to", "dst", "postsynaptic", "j"),
    "weight": ("weight", "weights", "w", "strength"),
    "delay": ("delay", "delays"),
}
ENDS = ("source", "target")  # their headers may go on, as in `pre_id`; that of a number might go on with a unit
ROW_LABELS = re.compile(r"id|index|unnamed.*")  # columns that only number the rows


def sparse_weight(graph: Graph, key: str | None) -> Weight:
    """The weight that an edge list is for. With no `key`, it is the only one that can take one."""
    sparse = [name for name, x in graph.weights.items() if x.connection and isinstance(x.connection.style, Random)]
    if not sparse or (key in graph.weights and key not in sparse):
        message = (
            f"`{key}` is not the weight of a `random` arrow" if sparse else f"`{graph.name}` has no `random` arrow"
        )
        raise ZooError(f"{message}, which an edge list needs", hint="write `random(0.1)`: the list replaces its pairs")
    if key is None and len(sparse) > 1:
        raise ZooError(f"`{graph.name}` has {len(sparse)} `random` arrows", hint=f"give a key: {listing(sparse)}")
    if key is not None and key not in sparse:
        raise ZooError(f"unknown weight `{key}`", hint=suggestion(str(key), sparse))
    weight = graph.weights[key or sparse[0]]
    if weight.shape is None:
        hint = "write the sizes of both its layers in the spec"
        raise ZooError(f"the size of `{weight.key}` comes from data, and an edge list needs it beforehand", hint=hint)
    return weight


@dataclass
class EdgeList:
    """`base` is the number of a layer's first unit. `names` has, by layer, those of its units in order."""

    table: Table
    graph: Graph
    weight: Weight
    note: Note
    base: int | None = None
    names: Mapping[str, Sequence[object]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        assert self.weight.connection and self.weight.shape
        if self.base not in (None, 0, 1):
            raise ZooError(f"`--base` is the number of the first unit, 0 or 1, not {self.base!r}")
        if not isinstance(self.names, Mapping):
            raise ZooError("`names` takes a dict, with a list of the units' names for each layer")
        for layer in self.names.keys() - self.graph.layers.keys():
            raise unknown("layer", str(layer), self.graph.layers)
        if not len(self.table):
            raise ZooError(f"{self.table.path} has no rows")
        self.arrow: Connection = self.weight.connection
        self.layers = {"source": self.arrow.source, "target": self.arrow.target}
        self.sizes = {"source": self.weight.shape[1], "target": self.weight.shape[0]}
        self.columns = self._columns()

    def values(self, seed: int) -> WeightValues:
        """With no column of weights they start as the arrow says, and so do its delays."""
        sources, targets = self._units()
        rows = np.arange(len(self.table))
        if self.weight.is_lateral:
            rows, sources, targets = self._both_ways(sources, targets)
        places = targets * self.sizes["source"] + sources
        order = np.argsort(places, kind="stable")
        rows, places = rows[order], places[order]
        if len(repeats := np.flatnonzero(places[1:] == places[:-1])):
            at = repeats[rows[repeats + 1].argmin()]
            pair = " to ".join(quoted(self.table.cells(self.columns[end])[int(rows[at])]) for end in ENDS)
            first, second = self.table.row_numbers[rows[at : at + 2]]
            hint = "a pair has one row: add up their weights, or keep one"
            raise ZooError(f"{self.table.path}, row {second}: the pair from {pair} is in row {first} too", hint=hint)
        pairs = SparsePattern.at_places(places, self.weight.shape or ())
        if "weight" in self.columns:
            entries = self._numbers("weight")[rows]
        else:
            entries = initial_entries(self.weight, self.graph.layers[self.weight.layer], pairs, seed)
        steps = self._delays()
        delays = {} if steps is None else {self.weight.key: pairs.matrix(steps[rows])}
        return WeightValues({self.weight.key: pairs.matrix(entries)}, delays)

    def _columns(self) -> dict[str, str]:
        """By role. A column of numbers is not left out while it may be meant for a role that has none."""
        table = self.table
        if not table.has_header:
            if not 2 <= len(table.names) <= len(HEADERS):
                message = f"{table.path} has {counted(len(table.names), 'column')} and no header"
                raise ZooError(message, hint=f"an edge list has {listing(HEADERS)}; the last two may be left out")
            self.note(f"{table.path}: its columns are taken as {listing(list(HEADERS)[: len(table.names)])}")
            return dict(zip(HEADERS, table.names, strict=False))
        found = {role: name for role in HEADERS if (name := self._column(role))}
        others = [name for name in table.names if name not in found.values()]
        if unmet := [role for role in ("weight", *["delay"] * bool(self.arrow.pair_delays)) if role not in found]:
            for name, cells in zip(table.names, table.columns, strict=True):
                is_label = name not in others or ROW_LABELS.fullmatch(column_key(name))
                if not is_label and len(cells.filled[0]) and cells.is_mostly_numbers:
                    hint = f"call it {' or '.join(f'`{role}`' for role in unmet)} if it is that, or else delete it"
                    raise ZooError(f"{table.path}: the column {quoted(name)} holds numbers of no known kind", hint=hint)
        if others:
            self.note(f"{table.path}: left out {quoted(*others)}")
        return found

    def _column(self, role: str) -> str | None:
        table = self.table
        words = {name: column_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", " ", name)) for name in table.names}
        found = [name for name in table.names if words[name] in HEADERS[role] or column_key(name) in HEADERS[role]]
        if role in ENDS and not found:
            found = [name for name in table.names if words[name].partition(" ")[0] in HEADERS[role]]
        if len(found) > 1:
            raise ZooError(
                f"{table.path}: each of {quoted(*found)} may be the {role}", hint=f"call one `{role}`, and no other"
            )
        if role in ENDS and not found:
            message = f"{table.path} has no column for the {role} of each pair, among {quoted(*table.names)}"
            raise ZooError(message, hint=f"give it a header, such as {listing(HEADERS[role])}")
        return found[0] if found else None

    def _units(self) -> tuple[Array, Array]:
        """The source and the target of each row, from 0. The two ends of a loop are numbered, or named, as one."""
        is_loop = len({(self.layers[end], self.sizes[end]) for end in ENDS}) == 1
        found: dict[str, Array] = {}
        for ends in [ENDS] if is_loop else [(end,) for end in ENDS]:
            are_numbers = all(self.table.cells(self.columns[end]).is_mostly_numbers for end in ends)
            if self.layers[ends[0]] in self.names or not are_numbers:
                found |= self._by_name(ends)
        if numbered := [end for end in ENDS if end not in found]:
            found |= self._by_number(numbered)
        return found["source"], found["target"]

    def _by_number(self, ends: Sequence[str]) -> dict[str, Array]:
        """Only a 0 proves that they count from 0, and only the number of a layer's units that they count from 1."""
        numbers = {end: self._numbers(end) for end in ends}
        has_zero = any((x == 0).any() for x in numbers.values())
        base = int(not has_zero) if self.base is None else self.base
        for end, x in numbers.items():
            self._require(end, x % 1 == 0, "is not a whole number", "a unit has a number, or a name")
            last = self.sizes[end] - 1 + base
            hint = f"counting from {base}, the last is {last:,}; names that are numbers need `names=`, in Python"
            self._require(end, (x >= base) & (x <= last), f"is no unit of `{self.layers[end]}`", hint)
        if self.base is None and base:
            if all(x.max() < self.sizes[end] for end, x in numbers.items()):
                message = f"{self.table.path} may count its units from 0 or from 1"
                raise ZooError(message, hint="give `--base 0` or `--base 1`")
            self.note(f"{self.table.path} counts its units from 1")
        return {end: x.astype(np.int64) - base for end, x in numbers.items()}

    def _by_name(self, ends: Sequence[str]) -> dict[str, Array]:
        """With no `names`, only a table that names every unit gives the same order as any other would."""
        layer, size = self.layers[ends[0]], self.sizes[ends[0]]
        coded = {end: self.table.cells(self.columns[end]).coded for end in ends}
        for end in ends:
            self._require(end, ~self.table.cells(self.columns[end]).equal(""), "is empty", "fill it, or delete the row")
        if layer in self.names:
            names = list(map(str, self.names[layer]))
            if len(names) != size or len(set(names)) != size:
                twice = [name for name, count in Counter(names).items() if count > 1]
                fault = f"{quoted(twice[0])} twice" if twice else counted(len(names), "name")
                raise ZooError(f"`names` gives {fault} for the {counted(size, 'unit')} of `{layer}`")
        else:
            counts = sum((value_counts(self.table.cells(self.columns[end])) for end in ends), Counter[str]())
            if len(names := sorted(counts, key=_natural_order)) > size:
                rarest = min(names, key=counts.__getitem__)
                cause = f"is the rarest of {len(names):,} names, for the {counted(size, 'unit')} of `{layer}`"
                for end in ends:
                    is_other = ~self.table.cells(self.columns[end]).equal(rarest)
                    self._require(end, is_other, cause, "mend any that is misspelled, or make the layer that large")
            if len(names) < size:
                message = f"{self.table.path} has {counted(len(names), 'name')} for the {size:,} units of `{layer}`"
                raise ZooError(message, hint="make the two agree, or number the units; in Python, `names=` lists them")
            self.note(f"the units of `{layer}` are in the order of their names: {quoted(*names)}")
        units = {name: unit for unit, name in enumerate(names)}
        found = {end: np.array([units.get(x, -1) for x in distinct])[at] for end, (distinct, at) in coded.items()}
        for end in ends:
            self._require(end, found[end] >= 0, f"is not among the `names` of `{layer}`", "spell it as it is there")
        return found

    def _both_ways(self, sources: Array, targets: Array) -> tuple[Array, Array, Array]:
        """A symmetric arrow within a layer needs each pair only once. Gives the row of each pair too."""
        self._require("target", sources != targets, "is its own source", "`<->` joins no unit to itself")
        size = self.sizes["source"]
        lone = np.flatnonzero(~np.isin(sources * size + targets, targets * size + sources))
        return np.r_[np.arange(len(sources)), lone], np.r_[sources, targets[lone]], np.r_[targets, sources[lone]]

    def _delays(self) -> Array | None:
        if "delay" not in self.columns:
            return None
        steps = self._numbers("delay")
        if not self.arrow.pair_delays:
            hint = "write `delayed(uniform(1, 20))` to give each pair its own, or delete the column"
            self._require("delay", steps == self.arrow.delay, f"is not the delay of `{self.weight.key}`", hint)
            return None
        is_valid = (steps % 1 == 0) & (steps >= 1) & (steps <= LONGEST_DELAY)
        hint = "divide a time by the length of a step, and round it"
        self._require("delay", is_valid, f"is not a whole number of steps from 1 to {LONGEST_DELAY:,}", hint)
        return steps

    def _numbers(self, role: str) -> Array:
        try:
            numbers = self.table.numbers(self.columns[role])
        except ZooError as error:  # its hint is about the options of data
            raise ZooError(error.message, hint="write plain numbers, with one decimal mark and no unit") from None
        self._require(role, ~np.isnan(numbers), "gives no number", "fill it, or delete the row")
        return numbers

    def _require(self, role: str, is_valid: Array, cause: str, hint: str) -> None:
        if not is_valid.all():
            name, at = self.columns[role], int(is_valid.argmin())
            place = f"{self.table.path}, row {self.table.row_numbers[at]}, column {quoted(name)}"
            cell = self.table.cells(name)[at]
            raise ZooError(f"{place}: {quoted(cell) if cell else 'the cell'} {cause}", hint=hint)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """`n2` comes before `n10`."""
    parts = re.split(r"(\d{1,18})", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
