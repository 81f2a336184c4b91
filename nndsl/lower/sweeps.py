"""Settling as a scan. A step of its time is one unit's turn or, where that comes to the same, a whole sweep.

The units of a layer with no arrow to itself do not see each other, so they can all take their turns at once.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.groups import Group
from nndsl.graph.ir import Cell, Graph
from nndsl.graph.responses import averaged, threshold_levels
from nndsl.graph.styles.dense import Full, Random
from nndsl.graph.terms import Read
from nndsl.lower.energy import Energy, Link, States
from nndsl.lower.equations import Equations
from nndsl.lower.randomness import Draws, generator
from nndsl.lower.shapes import in_one_row, type_of
from nndsl.lower.timeline import Timeline
from nndsl.memory import check_table
from nndsl.tensor.contractions import Lookup
from nndsl.tensor.leaves import Iota
from nndsl.tensor.program import Array, Tensor, Type
from nndsl.tensor.reductions import Final

COLDNESS = Read("context", "coldness")
TIE = 1e-6
"""A sum this much smaller than the weights that made it is a tie that rounding has broken."""
ONE_UNIT = Type(True, True, 1, 1)


@dataclass(frozen=True)
class Turns:
    """The layers that move, in the order in which they do. `seed` orders the units within a layer."""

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


class Answer(NamedTuple):
    """A layer's new state, and its mean given the others where that costs nothing more."""

    state: Tensor
    mean: Tensor


@dataclass(frozen=True)
class Sweeps:
    """`name` sets these draws apart. `coldness` is 1 / temperature, for the `cells` that read `COLDNESS`."""

    energy: Energy
    cells: Mapping[str, Cell]
    timeline: Timeline
    name: str
    coldness: Tensor | None = None
    movable: States = field(default_factory=dict)

    def run(self, turns: Turns, start: States) -> dict[str, Answer]:
        """Each layer that moves, after as many steps as the call has."""
        build, layers = self.timeline.build, self.energy.graph.layers
        delays = {name: build.delay_of_later(1, type_of(layers[name].sizes, True)) for name in turns.layers}
        is_first = build.apply(Iota("time")) < 1.0
        before = {**start, **{name: is_first.where(start[name], delay) for name, delay in delays.items()}}
        answers, now = {}, dict(before)
        for name in turns.layers:
            if turns.is_by_unit:
                answers[name] = self._one_unit(name, before, turns)
            else:
                answers[name] = self.whole_layer(name, before if turns.order == "parallel" else now, per_step=True)
            now[name] = answers[name].state
            delays[name].operands = (now[name],)
        return {name: Answer(*(build.apply(Final(), x) for x in answer)) for name, answer in answers.items()}

    def whole_layer(self, name: str, states: States, per_step: bool = False) -> Answer:
        build, type_ = self.timeline.build, type_of(self.energy.graph.layers[name].sizes, per_step)
        sums = self._sums(name, lambda link: self.energy.inflow(link, states[link.other]), self.energy.field(name))
        sums = {kind: build.broadcast(total, type_) for kind, total in sums.items()}
        answers = (self._answer(name, cell, sums, type_) for cell in (self.cells[name], averaged(self.cells[name])))
        return Answer(*(build.broadcast(self._taken(name, x, sums["port"], states[name]), type_) for x in answers))

    def _one_unit(self, name: str, states: States, turns: Turns) -> Answer:
        build, layer = self.timeline.build, self.energy.graph.layers[name]
        if layer.cell.uses("sum", "mean", "max", "softmax"):
            message = f"the units of `{name}` depend on each other within their cell, so they cannot take turns"
            raise ZooError(message, layer.span, "write `settle(order=parallel)`")
        unit, type_ = self._whose_turn(name, turns), type_of(layer.sizes, True)
        chosen = unit.map("equal", build.numbering(type_.positions, type_.channels))

        def spread_inflow(link: Link) -> Tensor:
            if rows := self._rows(link):
                return build.apply(Lookup(), unit, rows) * in_one_row(states[link.other])
            return chosen.where(self.energy.inflow(link, states[link.other]), 0.0)

        sums = self._sums(name, spread_inflow, chosen.where(self.energy.field(name), 0.0), summed=True)
        answer = self._taken(name, self._answer(name, self.cells[name], sums, ONE_UNIT), sums["port"], states[name])
        return Answer(*[chosen.where(answer, states[name])] * 2)

    def _sums(
        self, name: str, inflow: Callable[[Link], Tensor], field_: Tensor, summed: bool = False
    ) -> dict[str, Tensor]:
        """The port and its two parts. If `summed`, terms of one type are added before their one pass to a number."""
        build, links = self.timeline.build, list(self.energy.links(name))
        loop = [inflow(link) for link in links if link.other == name]
        feed = [field_, *(inflow(link) for link in links if link.other != name)]

        def total(terms: list[Tensor]) -> Tensor:
            alike = [build.total(x for x in terms if x.type == kind) for kind in dict.fromkeys(x.type for x in terms)]
            return build.total(build.sum_to(x, ONE_UNIT) if summed else x for x in alike)

        return {"loop": total(loop), "feed": total(feed), "port": total(loop + feed)}

    def _answer(self, name: str, cell: Cell, sums: Mapping[str, Tensor], type_: Type) -> Tensor:
        layer = self.energy.graph.layers[name]

        def read(part: Read) -> Tensor:
            if part == COLDNESS and self.coldness:
                return self.coldness
            if part.kind == "value" and part.name not in cell.running:
                return equations.evaluate(cell.values[part.name])
            return sums[part.kind] if part.kind in sums else self.energy.forward.constant(layer, part)

        equations = Equations(self.timeline, type_, read, Draws(self.timeline, f"{name}#{self.name}", type_))
        return equations.evaluate(cell.values["out"])

    def _taken(self, name: str, answer: Tensor, total: Tensor, state: Tensor) -> Tensor:
        """A threshold keeps its state in a tie, and a clamped unit always does."""
        if threshold_levels(self.cells[name]):
            is_tie = total.map("abs") < self.energy.reach(name) * TIE + np.finfo(np.float32).tiny.item()
            answer = is_tie.where(state, answer)
        return self.movable[name].where(answer, state) if name in self.movable else answer

    def _whose_turn(self, name: str, turns: Turns) -> Tensor:
        """The place of the unit in its tensor, or -1 while it is another layer's turn."""
        build, layers, places = self.timeline.build, self.energy.graph.layers, []
        for other in turns.layers:
            own = _places(layers[other].sizes)
            own = generator(turns.seed, name, "turns").permutation(own) if turns.order == "random" else own
            places.append(own if other == name else np.full(len(own), -1))
        count = turns.steps_per_sweep(self.energy.graph)
        turn = build.apply(Iota("time")) - sweep_number(self.timeline, count) * count
        return build.apply(Lookup(), turn, build.constant(np.concatenate(places)[:, None]))

    def _rows(self, link: Link) -> Tensor | None:
        """A matrix with a row for each unit of this end, for the styles that have one."""
        c, build, (weight, *_) = link.arrow, self.timeline.build, self.energy.weights(link)
        if isinstance(c.style, Full):
            return weight.values if link.against or c.source == c.target else build.transpose(weight.values)
        if not (isinstance(c.style, Random) and weight.pattern):
            return None
        sources, targets = (_places(self.energy.graph.layers[name].sizes) for name in (c.source, c.target))
        check_table(len(sources) * len(targets))
        index, pattern = np.full((len(targets), len(sources)), -1), weight.pattern.values
        entry, unit = np.nonzero(pattern >= 0)
        index[targets[unit], sources[pattern[entry, unit]]] = entry * len(targets) + unit
        return build.take(weight.values, index.T if link.against else index)


def sweep_number(timeline: Timeline, steps_per_sweep: int) -> Tensor:
    """Within this call. The half keeps rounding from crossing a whole number."""
    return ((timeline.build.apply(Iota("time")) + 0.5) / steps_per_sweep).map("floor")


def _places(sizes: tuple[int, ...]) -> Array:
    """Where each unit, in public order, lies in its tensor."""
    return np.arange(math.prod(sizes)).reshape(-1, sizes[0]).T.ravel()
