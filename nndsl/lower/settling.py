"""Settling a symmetric group, by Gibbs sampling or its deterministic limit, lowered as a scan.

A step of the scan updates one unit. But the units of a layer with no arrow to itself are conditionally independent,
so where no moving layer has one, a step is a whole sweep, layer by layer (block Gibbs sampling).
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.activations import mean_cell, tempered_cell, threshold_levels
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Cell, Connection, Graph, Group
from nndsl.graph.styles import Full, Random
from nndsl.lower.axes import PER_EXAMPLE, Sizes, TimeAxis, as_output, offsets, positions, type_of
from nndsl.lower.equations import Equations
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.mean_field import LOWEST_TEMPERATURE
from nndsl.lower.programs import forward_pass, needed_for, verified_program
from nndsl.lower.randomness import RandomStream, generator
from nndsl.lower.styles import ArrowInput, PortWeight, propagate, propagate_back
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_table
from nndsl.tensor.builder import in_one_row
from nndsl.tensor.contractions import Lookup
from nndsl.tensor.leaves import Input, Iota
from nndsl.tensor.program import SCALAR, Output, Program, Tensor, Type
from nndsl.tensor.reductions import Final

States = Mapping[str, Tensor]
BETA = Read("context", "beta")  # stands for the inverse temperature in a tempered cell
TIE = 1e-6  # a sum this much smaller than the weights that made it is a tie that rounding has broken
ONE_UNIT = Type(True, True, 1, 1)
FIRST_TEMPERATURE = "#first_temperature"
COOLING = "#cooling"


class Coupling(NamedTuple):
    """A symmetric arrow as one of its ends sees it."""

    arrow: Connection
    other: str  # the layer at the other end
    against: bool  # this end is the arrow's source, so values arrive against its direction


def one_way_arrows(graph: Graph, group: Group) -> list[Connection]:
    """The arrows that reach a group from outside."""
    return [c for name in group.layers for c in graph.arriving(name) if not c.symmetric]


@dataclass(frozen=True)
class Energy:
    """Lowers the terms of a group's energy. `forward` must have lowered all that feeds the group."""

    forward: Forward
    group: Group

    @property
    def graph(self) -> Graph:
        return self.forward.layout.graph

    def couplings(self, layer: str) -> Iterator[Coupling]:
        for c in self.group.connections:
            if layer in (c.source, c.target):
                yield Coupling(c, c.source, False) if c.target == layer else Coupling(c, c.target, True)

    def field(self, name: str) -> Tensor:
        """The external field: the part of a layer's sum that settling leaves constant, its bias and one-way arrows."""
        layer = self.graph.layers[name]
        bias = layer.weight_key("bias")
        parts = [self.forward.arriving(c)[0] for c in self.graph.arriving(name) if not c.symmetric]
        if bias in self.graph.weights:
            parts.append(self.forward.layout.variable(self.forward.build, bias, layer.cell.ports[0]))
        return self.forward.build.total(parts)

    def weights(self, coupling: Coupling) -> list[PortWeight]:
        return self.forward.layout.matrices(self.forward.build, coupling.arrow)

    def inflow(self, coupling: Coupling, values: Tensor, weights: list[PortWeight] | None = None) -> Tensor:
        """What the other end's `values` add to this end's sum."""
        c = coupling.arrow
        weights = weights or self.weights(coupling)
        source, target = (self.graph.layers[name].sizes for name in (c.source, c.target))
        if coupling.against:
            return propagate_back(c.style, [values], source, target, weights, self.forward.time_axis)
        return propagate(c.style, ArrowInput(values, source, self.forward.time_axis), target, weights)[0]

    def largest_sum(self, layer: str) -> Tensor:
        """The largest sum that neighbours of size 1 could give each unit: the scale of that sum's rounding."""
        build = self.forward.build
        parts = []
        for coupling in self.couplings(layer):
            ones = build.broadcast(build.tensor(1.0), self.forward.type(self.graph.layers[coupling.other]))
            magnitudes = [replace(weight, values=weight.values.map("abs")) for weight in self.weights(coupling)]
            parts.append(self.inflow(coupling, ones, magnitudes))
        return build.total(parts)

    def of(self, states: States, lateral_share: float = 0.5) -> Tensor:
        """The energy of each example. A lateral weight stands twice in its matrix, and so counts half each time."""
        build = self.forward.build
        terms = [self.field(name) * states[name] for name in self.group.layers]
        for c in self.group.connections:
            term = self.inflow(Coupling(c, c.source, False), states[c.source]) * states[c.target]
            terms.append(term * lateral_share if c.source == c.target else term)
        return -build.total(build.sum_to(term, PER_EXAMPLE) for term in terms)


@dataclass(frozen=True)
class UpdateOrder:
    """The layers that move, in their order. `order` is the `settle` line's, and `seed` shuffles a layer's units."""

    group: Group
    layers: tuple[str, ...]
    order: str
    seed: int

    @property
    def is_by_unit(self) -> bool:
        lateral = any(c.source == c.target and c.source in self.layers for c in self.group.connections)
        return lateral and self.order != "parallel"

    def steps_per_sweep(self, graph: Graph) -> int:
        return sum(math.prod(graph.layers[name].sizes) for name in self.layers) if self.is_by_unit else 1


class LayerState(NamedTuple):
    """A layer's new state, and its conditional mean. After unit-by-unit updates, `mean` is the state itself."""

    state: Tensor
    mean: Tensor


@dataclass(frozen=True)
class GibbsSampler:
    """Lowers updates of a group's layers, each by its cell in `cells`, given the states of the others."""

    energy: Energy
    cells: Mapping[str, Cell]
    time_axis: TimeAxis
    name: str  # keys its random numbers
    beta: Tensor | None = None  # the inverse temperature, for the `cells` that read `BETA`
    movable: States = field(default_factory=dict)  # for partly clamped layers, a mask of the units that may change

    def _sizes(self, layer: str) -> Sizes:
        return self.energy.graph.layers[layer].sizes

    def run(self, sweep: UpdateOrder, start: States) -> dict[str, LayerState]:
        """The state of each moving layer, after as many steps as the call has."""
        build = self.time_axis.build
        delays = {name: build.delay_of_later(1, type_of(self._sizes(name), True)) for name in sweep.layers}
        is_first = build.apply(Iota("time")) < 1.0
        before = {**start, **{name: is_first.where(start[name], delay) for name, delay in delays.items()}}
        updates = {}
        now = dict(before)
        for name in sweep.layers:
            if sweep.is_by_unit:
                updates[name] = self._update_unit(name, before, sweep)
            else:
                updates[name] = self.whole_layer(name, before if sweep.order == "parallel" else now, per_step=True)
            now[name] = updates[name].state
            delays[name].operands = (now[name],)
        return {name: LayerState(*(build.apply(Final(), x) for x in update)) for name, update in updates.items()}

    def whole_layer(self, name: str, states: States, per_step: bool = False) -> LayerState:
        """Updates all units of a layer at once."""
        build = self.time_axis.build
        type_ = type_of(self._sizes(name), per_step)
        sums = self._sums(name, lambda end: self.energy.inflow(end, states[end.other]), self.energy.field(name))
        sums = {kind: build.broadcast(total, type_) for kind, total in sums.items()}
        cells = self.cells[name], mean_cell(self.cells[name])
        updates = (self._cell_output(name, cell, sums, type_) for cell in cells)
        return LayerState(*(build.broadcast(self._accept(name, x, sums["port"], states[name]), type_) for x in updates))

    def _update_unit(self, name: str, states: States, sweep: UpdateOrder) -> LayerState:
        build = self.time_axis.build
        layer = self.energy.graph.layers[name]
        if layer.cell.uses("sum", "mean", "max", "softmax"):
            message = f"the units of `{name}` depend on each other within their cell, so they cannot take turns"
            raise ZooError(message, layer.span, "write `settle(order=parallel)`")
        unit = self._active_unit(name, sweep)
        chosen = unit.map("equal", build.numbering(positions(layer.sizes), layer.sizes[0]))

        def unit_inflow(coupling: Coupling) -> Tensor:
            """Terms that add up to what the chosen unit receives."""
            if rows := self._weight_rows(coupling):
                return build.apply(Lookup(), unit, rows) * in_one_row(states[coupling.other])
            return chosen.where(self.energy.inflow(coupling, states[coupling.other]), 0.0)

        sums = self._sums(name, unit_inflow, chosen.where(self.energy.field(name), 0.0), summed=True)
        proposal = self._cell_output(name, self.cells[name], sums, ONE_UNIT)
        state = chosen.where(self._accept(name, proposal, sums["port"], states[name]), states[name])
        return LayerState(state, state)

    def _sums(
        self, name: str, inflow: Callable[[Coupling], Tensor], external: Tensor, summed: bool = False
    ) -> dict[str, Tensor]:
        """The port's sum and its two parts. If `summed`, reduces them to one number, once for all terms of a type."""
        build = self.time_axis.build
        couplings = list(self.energy.couplings(name))
        loop = [inflow(coupling) for coupling in couplings if coupling.other == name]
        feed = [external, *(inflow(coupling) for coupling in couplings if coupling.other != name)]

        def total(terms: list[Tensor]) -> Tensor:
            alike = [build.total(x for x in terms if x.type == kind) for kind in dict.fromkeys(x.type for x in terms)]
            return build.total(build.sum_to(x, ONE_UNIT) if summed else x for x in alike)

        return {"loop": total(loop), "feed": total(feed), "port": total(loop + feed)}

    def _cell_output(self, name: str, cell: Cell, sums: Mapping[str, Tensor], type_: Type) -> Tensor:
        layer = self.energy.graph.layers[name]

        def read(part: Read) -> Tensor:
            if part == BETA and self.beta:
                return self.beta
            if part.kind == "value" and part.name not in cell.running:
                return equations.evaluate(cell.values[part.name])
            return sums[part.kind] if part.kind in sums else self.energy.forward.constant(layer, part)

        equations = Equations(self.time_axis, type_, read, RandomStream(self.time_axis, f"{name}#{self.name}", type_))
        return equations.evaluate(cell.values["out"])

    def _accept(self, name: str, update: Tensor, total: Tensor, state: Tensor) -> Tensor:
        """The new state. A threshold keeps its old one in a tie, and a clamped unit always does."""
        if threshold_levels(self.cells[name]):
            is_tie = total.map("abs") < self.energy.largest_sum(name) * TIE + np.finfo(np.float32).tiny.item()
            update = is_tie.where(state, update)
        return self.movable[name].where(update, state) if name in self.movable else update

    def _active_unit(self, name: str, sweep: UpdateOrder) -> Tensor:
        """The offset of the unit that this step updates, or -1 while that is in another layer."""
        build = self.time_axis.build
        places = []
        for other in sweep.layers:
            own = offsets(self._sizes(other)).T.ravel()
            own = generator(sweep.seed, name, "turns").permutation(own) if sweep.order == "random" else own
            places.append(own if other == name else np.full(len(own), -1))
        count = sweep.steps_per_sweep(self.energy.graph)
        position = build.apply(Iota("time")) - sweep_number(self.time_axis, count) * count
        return build.apply(Lookup(), position, build.constant(np.concatenate(places)[:, None]))

    def _weight_rows(self, coupling: Coupling) -> Tensor | None:
        """For `full` and `random`, a matrix with a row for each unit of this end, so that an update reads one row."""
        c = coupling.arrow
        weight = self.energy.weights(coupling)[0]
        build = self.time_axis.build
        if isinstance(c.style, Full):
            return weight.values if coupling.against or c.source == c.target else build.transpose(weight.values)
        if not (isinstance(c.style, Random) and weight.pattern):
            return None
        sources, targets = (offsets(self._sizes(name)).T.ravel() for name in (c.source, c.target))
        check_table(len(sources) * len(targets))
        index = np.full((len(targets), len(sources)), -1)
        entry, unit = np.nonzero(weight.pattern.values >= 0)
        index[targets[unit], sources[weight.pattern.values[entry, unit]]] = entry * len(targets) + unit
        return build.take(weight.values, index.T if coupling.against else index)


def sweep_number(time_axis: TimeAxis, steps_per_sweep: int) -> Tensor:
    """The sweep that a step of this call is in. The half keeps rounding from crossing a whole number."""
    return ((time_axis.build.apply(Iota("time")) + 0.5) / steps_per_sweep).map("floor")


@dataclass(frozen=True)
class SettleConfig:
    """What a settling program is specialized on."""

    sweep: UpdateOrder
    tempered: frozenset[str]  # the layers that the temperature applies to
    masked: frozenset[str]  # the layers with some units clamped
    means: bool  # mean-field updates, which draw nothing

    def cells(self, graph: Graph) -> dict[str, Cell]:
        cells = {name: graph.layers[name].cell for name in self.sweep.layers}
        cells |= {name: tempered_cell(cell, BETA) for name, cell in cells.items() if name in self.tempered}
        return {name: mean_cell(cell) for name, cell in cells.items()} if self.means else cells


def state_name(layer: str) -> str:
    return f"{layer}#state"


def movable_name(layer: str) -> str:
    return f"{layer}#movable"


def feeders(layout: WeightLayout, group: Group, clamped: Collection[str]) -> set[str]:
    """The layers that must run before the group can settle."""
    return needed_for(layout.directed, [c.source for c in one_way_arrows(layout.graph, group)], clamped)


def settling(layout: WeightLayout, mode: Mode, config: SettleConfig) -> Program:
    """Gives the state of each moving layer after some sweeps, as the temperature falls linearly (annealing)."""
    graph = layout.graph
    sweep = config.sweep
    energy, start = _energy(layout, mode, sweep.group)
    build = energy.forward.build
    time_axis = TimeAxis(build, ragged=False, streaming=True)  # its draws go on from call to call
    first, cooling = (build.apply(Input(name, SCALAR)) for name in (FIRST_TEMPERATURE, COOLING))
    temperature = first - cooling * sweep_number(time_axis, sweep.steps_per_sweep(graph))
    movable = {name: energy.forward.from_caller(movable_name(name), graph.layers[name]) for name in config.masked}
    beta = 1.0 / temperature.map("maximum", LOWEST_TEMPERATURE)
    states = GibbsSampler(energy, config.cells(graph), time_axis, "settle", beta, movable).run(sweep, start)
    outputs = {name: as_output(states[name].state, graph.layers[name].sizes) for name in states}
    return verified_program(energy.forward, outputs)


def energy_of_states(layout: WeightLayout, mode: Mode, group: Group) -> Program:
    energy, states = _energy(layout, mode, group)
    return verified_program(energy.forward, {"#energy": Output(energy.of(states), ())})


def _energy(layout: WeightLayout, mode: Mode, group: Group) -> tuple[Energy, dict[str, Tensor]]:
    forward = forward_pass(layout, mode, feeders(layout, group, mode.clamped))
    states = {name: forward.from_caller(state_name(name), layout.graph.layers[name]) for name in group.layers}
    return Energy(forward, group), states
