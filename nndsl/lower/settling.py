"""The programs of a symmetric group: some sweeps from given states, and the energy of states."""

from collections.abc import Collection
from dataclasses import dataclass

from nndsl.graph.groups import Group
from nndsl.graph.ir import Cell, Graph
from nndsl.graph.responses import averaged, tempered
from nndsl.lower.energy import Energy, one_way_arrows
from nndsl.lower.forward import Mode
from nndsl.lower.programs import finished, forward_pass, needed_for
from nndsl.lower.shapes import published
from nndsl.lower.storage import Storage
from nndsl.lower.sweeps import COLDNESS, Sweeps, Turns, sweep_number
from nndsl.lower.timeline import Timeline
from nndsl.lower.upward import COLDEST
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import SCALAR, Output, Program, Tensor

FIRST_TEMPERATURE, COOLING = "#first_temperature", "#cooling"


@dataclass(frozen=True)
class Manner:
    """`tempered` layers feel the temperature, and `masked` ones have some units clamped. `means` draws nothing."""

    turns: Turns
    tempered: frozenset[str]
    masked: frozenset[str]
    means: bool

    def cells(self, graph: Graph) -> dict[str, Cell]:
        cells = {name: graph.layers[name].cell for name in self.turns.layers}
        cells |= {name: tempered(cell, COLDNESS) for name, cell in cells.items() if name in self.tempered}
        return {name: averaged(cell) for name, cell in cells.items()} if self.means else cells


def state_name(layer: str) -> str:
    return f"{layer}#state"


def movable_name(layer: str) -> str:
    return f"{layer}#movable"


def feeders(storage: Storage, group: Group, clamped: Collection[str]) -> set[str]:
    """The layers that must run before the group can settle."""
    return needed_for(storage.directed, [c.source for c in one_way_arrows(storage.graph, group)], clamped)


def settling(storage: Storage, mode: Mode, manner: Manner) -> Program:
    """Gives the state of each layer that moves."""
    graph, turns = storage.graph, manner.turns
    energy, start = _energy(storage, mode, turns.group)
    build = energy.forward.build
    timeline = Timeline(build, ragged=False, streaming=True)  # its draws go on from call to call
    first, cooling = (build.apply(Input(name, SCALAR)) for name in (FIRST_TEMPERATURE, COOLING))
    temperature = first - cooling * sweep_number(timeline, turns.steps_per_sweep(graph))
    movable = {name: energy.forward.from_caller(movable_name(name), graph.layers[name]) for name in manner.masked}
    sweeps = Sweeps(energy, manner.cells(graph), timeline, "settle", 1.0 / temperature.map("maximum", COLDEST), movable)
    answers = sweeps.run(turns, start)
    return finished(
        energy.forward, {name: published(answers[name].state, graph.layers[name].sizes) for name in answers}
    )


def energy_of_states(storage: Storage, mode: Mode, group: Group) -> Program:
    energy, states = _energy(storage, mode, group)
    return finished(energy.forward, {"#energy": Output(energy.of(states), ())})


def _energy(storage: Storage, mode: Mode, group: Group) -> tuple[Energy, dict[str, Tensor]]:
    forward = forward_pass(storage, mode, feeders(storage, group, mode.clamped))
    states = {name: forward.from_caller(state_name(name), storage.graph.layers[name]) for name in group.layers}
    return Energy(forward, group), states
