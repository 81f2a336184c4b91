"""Settles symmetric groups, for calls and for `model.settle`: sweeps to a fixed point, or Gibbs sampling."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nndsl.errors import ZooError, counted, listing, unknown, warn_not_converged
from nndsl.graph.activations import is_random
from nndsl.graph.ir import Graph, Group, Settle, settled_layers
from nndsl.graph.rules import RULES
from nndsl.graph.validation import check_temperature
from nndsl.lower import settling
from nndsl.lower.forward import Mode
from nndsl.lower.mean_field import is_tempered
from nndsl.lower.programs import inference, needed_for
from nndsl.lower.randomness import SEED, at_step
from nndsl.lower.settling import COOLING, FIRST_TEMPERATURE, SettleConfig, UpdateOrder, movable_name, state_name
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.runtime.engine import CompiledProgram, Engine
from nndsl.runtime.fetches import Fetches, layer_names
from nndsl.runtime.inputs.batch import Batch, numeric
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array, Extents, reachable

STEPS_PER_CALL = 4096  # updates of a unit or a layer, which bound the wait for Ctrl-C
COPIES_OF_A_STATE = 4  # old and new, in the caller's layout and the kernels'
TOLERANCE = 1e-6  # a smaller relative change is rounding


@dataclass(frozen=True)
class SettleOutcome:
    """`converged` has an entry for each row. It is None where units are random, since those never come to rest."""

    states: Mapping[str, Array]
    sweeps: int
    converged: Array | None


@dataclass
class Settler:
    """Settles the groups of one batch, each when it is first needed. The `clamped` layers stay as they are given."""

    engine: Engine
    layout: WeightLayout
    batch: Batch
    clamped: frozenset[str] = frozenset()
    seed: int | None = None
    _outcomes: dict[tuple[Group, tuple[str, ...]], SettleOutcome] = field(default_factory=dict)

    def given(self, arrays: Mapping[str, Array]) -> Settler:
        """Starts from these states."""
        return replace(self, batch=replace(self.batch, arrays={**self.batch.arrays, **arrays}), _outcomes={})

    def after(self, states: Mapping[str, Array]) -> Settler:
        """For what follows a group that has come to these states. Values other than `out` must still be worked out."""
        opened = {c.source for c in self.layout.graph.connections if c.value != "out"}
        return replace(self.given(states), clamped=self.clamped | (states.keys() - opened))

    def seeds(self, compiled: CompiledProgram) -> dict[str, float]:
        """The same for all its programs, so that they agree on what a random layer drew."""
        if SEED not in compiled.program.inputs:
            return {}
        self.seed = self.engine.fresh_number() if self.seed is None else self.seed
        return self.engine.seeds("settle", self.seed)

    def read(self, values: Sequence[tuple[str, str]], unfed: frozenset[str] = frozenset()) -> list[Array]:
        """By one-way arrows, once the groups before these layers have settled."""
        compiled = self.engine.compiled(inference, self.layout, Mode(clamped=self.clamped, unfed=unfed), tuple(values))
        return compiled.run(self.batch_for([name for name, _ in values]), self.seeds(compiled))

    def batch_for(self, layers: Sequence[str]) -> Batch:
        """With the values of the layers that must settle before these can run."""
        if not self.layout.graph.groups:
            return self.batch
        graph = self.layout.graph
        waiting = self._waiting_for(layers)
        behind = reachable(waiting, self._waited_for_by)
        for name in (name for group in graph.groups for name in group.layers if name in behind):
            self.value(name)  # in order, or a long chain of groups would recurse too deep
        return replace(self.batch, arrays=self.batch.arrays | {name: self.value(name) for name in waiting})

    def value(self, name: str) -> Array:
        """A visible layer once its group has settled; a hidden layer's mean while the visible ones keep their data."""
        group, held = key = self._outcome_key(name)
        if key not in self._outcomes:
            settle = self.layout.graph.settle
            self._outcomes[key] = outcome = self.run(group, settle, {*held, *self.clamped}, means=bool(held))
            warn_if_unsettled(outcome, group, settle)
        return self._outcomes[key].states[name]

    def run(
        self,
        group: Group,
        settle: Settle,
        held: Collection[str],
        movable: Mapping[str, Array] | None = None,
        means: bool = False,
    ) -> SettleOutcome:
        """`movable` tells, for some layers, which units are free. Hidden layers go first, to take in the data."""
        graph = self.layout.graph
        states = self._start(group)
        movable = movable or {}
        layers = tuple(name for name in (*group.hidden, *group.visible) if name not in held)
        if not (layers and settle.steps and self.batch.extents.batch):
            return SettleOutcome(states, 0, np.ones(self.batch.extents.batch, bool))
        check_temperature(graph, layers, settle.temperature)
        tempered = frozenset(name for name in layers if is_tempered(graph.layers[name].cell, settle.temperature))
        order = UpdateOrder(group, layers, settle.order, self.engine.seed)
        config = SettleConfig(order, tempered, frozenset(movable), means)
        # Rounded weights would no longer be symmetric, so the group might never come to rest.
        mode = Mode(clamped=self.clamped)
        compiled = self.engine.compiled(settling.settling, self.layout, mode, config, full_precision=True)
        fixed = self._external_inputs(group) | {movable_name(name): mask for name, mask in movable.items()}
        seeds = self.seeds(compiled)
        first, last = settle.temperature or (1.0, 1.0)
        cooling = (first - last) / max(1, settle.steps - 1)
        per_sweep = order.steps_per_sweep(graph)

        def sweep(done: int, count: int) -> dict[str, Array]:
            arrays = fixed | {state_name(name): state for name, state in states.items()}
            scalars = at_step(seeds, done * per_sweep) | {FIRST_TEMPERATURE: first - cooling * done, COOLING: cooling}
            batch = Batch(Extents(count * per_sweep, self.batch.extents.batch), arrays)
            return dict(zip(layers, compiled.run(batch, scalars), strict=True))

        if any(map(is_random, config.cells(graph).values())) or cooling:
            most = max(1, STEPS_PER_CALL // per_sweep)
            for done in range(0, settle.steps, most):
                states |= sweep(done, min(most, settle.steps - done))
            return SettleOutcome(states, settle.steps, None)
        moving = np.ones(self.batch.extents.batch, bool)
        done = 0
        while done < settle.steps and moving.any():
            new = sweep(done, 1)
            done += 1
            changed = [_has_changed(states[name], new[name]) for name in layers]
            for name in layers:  # a row at rest stays so, however long the others take
                new[name][~moving] = states[name][~moving]
            states = states | new
            moving = moving & np.any(changed, 0)
            if done == 1:
                had_numbers = _are_finite(states)
        return SettleOutcome(states, done, ~moving & (_are_finite(states) | ~had_numbers))

    def energy(self, group: Group, states: Mapping[str, Array]) -> Array:
        mode = Mode(clamped=self.clamped)
        compiled = self.engine.compiled(settling.energy_of_states, self.layout, mode, group, full_precision=True)
        arrays = self._external_inputs(group) | {state_name(name): states[name] for name in group.layers}
        return compiled.run(Batch(self.batch.extents, arrays), self.seeds(compiled))[0]

    def _outcome_key(self, name: str) -> tuple[Group, tuple[str, ...]]:
        """A layer's group, and the layers that are clamped while its value is found."""
        group = self.layout.graph.group_of(name)
        assert group
        return group, () if name in group.visible else tuple(x for x in group.visible if x in self.batch.arrays)

    def _waiting_for(self, layers: Collection[str]) -> set[str]:
        needed = needed_for(self.layout.directed, list(layers), self.clamped)
        return needed & settled_layers(self.layout.graph) - self.clamped

    def _waited_for_by(self, name: str) -> set[str]:
        if (key := self._outcome_key(name)) in self._outcomes:
            return set()
        return self._waiting_for(settling.feeders(self.layout, key[0], self.clamped))

    def _start(self, group: Group) -> dict[str, Array]:
        layers = self.layout.graph.layers
        rows = self.batch.extents.batch
        dtype = self.engine.backend.dtype
        given = self.batch.arrays
        units = sum(math.prod(layers[name].sizes) for name in group.layers)
        check_memory(COPIES_OF_A_STATE * rows * units * dtype.itemsize, f"settling {counted(rows, 'row')}")
        return {n: given[n] if n in given else np.zeros((rows, *layers[n].sizes), dtype) for n in group.layers}

    def _external_inputs(self, group: Group) -> dict[str, Array]:
        """The arrays of all that feeds the group from outside."""
        return self.batch_for(sorted(settling.feeders(self.layout, group, self.clamped))).arrays


def reconstructs(graph: Graph) -> bool:
    """Whether a call reads the visible layers after one sweep, which is the reconstruction that `cd` learns.

    Random units never come to rest, and over more sweeps they forget their input.
    """
    is_stochastic = any(is_random(graph.layers[name].cell) for group in graph.groups for name in group.layers)
    return is_stochastic and any(RULES[line.rule].reconstructs for line in graph.train_lines)


def answers(engine: Engine, layout: WeightLayout, batch: Batch, wanted: Fetches) -> list[Array]:
    """What a call reads from a network with symmetric groups."""
    settler = Settler(engine, layout, batch, wanted.clamped)
    visible = {name for group in layout.graph.groups for name in group.visible}
    states: dict[str, Array] = {}
    if engine.spec.bundle.edition > 1 and reconstructs(layout.graph):
        once = replace(layout.graph.settle, steps=1)
        for group in layout.graph.groups:
            is_read = any(name in group.visible for name, _ in wanted.values)
            if is_read and all(name in batch.arrays for name in group.visible):
                states |= settler.run(group, once, wanted.clamped).states
    found = {
        (name, value): (states[name] if name in states else settler.value(name)).copy()
        for name, value in wanted.values
        if name in visible
    }
    if others := [read for read in wanted.values if read not in found]:
        found |= zip(others, settler.read(others), strict=True)
    return [found[read] for read in wanted.values]


def check_needs_no_settling(graph: Graph, directed: Graph, results: Sequence[str]) -> None:
    """Refuses to export layers that one pass along the `directed` graph does not give."""
    visible = {name for group in graph.groups for name in group.visible}
    settling = (needed_for(directed, results, ()) & settled_layers(graph)) | (visible & set(results))
    for layer in graph.layers.values():
        if layer.name in settling:
            group = graph.group_of(layer.name)
            hint = f"its upward pass can be: read `{group.hidden[-1]}`" if group and group.is_stack else None
            raise ZooError(f"`{layer.name}` must settle, so it cannot be exported", layer.span, hint)


def warn_if_unsettled(outcome: SettleOutcome, group: Group, settle: Settle) -> None:
    if outcome.converged is not None and (rows := np.flatnonzero(~outcome.converged)).size:
        advice = "units that all move at once can flip for ever" if settle.order == "parallel" else "raise `steps`"
        advice = advice if _are_finite(outcome.states)[rows[0]] else "its values grew without bound"
        message = f"{listing(group.layers)} did not settle within {counted(settle.steps, 'sweep')}"
        warn_not_converged(f"{message} in {counted(len(rows), 'row')}, first row {rows[0]}; {advice}")


def _are_finite(states: Mapping[str, Array]) -> Array:
    """For each row."""
    return np.asarray(np.all([np.isfinite(state).reshape(len(state), -1).all(1) for state in states.values()], 0))


@np.errstate(over="ignore", invalid="ignore")
def _has_changed(before: Array, after: Array) -> Array:
    """For each row. NaN spreads for as long as it reaches new units."""
    changed = (np.abs(after - before) > TOLERANCE * np.maximum(1, np.abs(before))) | (
        np.isnan(after) > np.isnan(before)
    )
    return np.asarray(changed.reshape(len(changed), -1).any(1))


@dataclass(frozen=True)
class Settled:
    """The last `states` by layer, and each row's `energy`. `converged` is None where units are random or cooling."""

    states: dict[str, Array]
    energy: Array
    sweeps: int
    converged: Array | None


def settle(
    engine: Engine,
    layout: WeightLayout,
    batch: Batch,
    scaling: Mapping[str, Scaling],
    options: Settle,
    clamp: object,
    seed: int | None,
) -> Settled:
    graph = layout.graph
    held, movable = _clamps(graph, batch, clamp)
    settler = _settler(engine, layout, batch, seed)
    outcomes = []
    for group in graph.groups:
        masks = {name: movable[name] for name in group.layers if name in movable}
        outcomes.append(outcome := settler.run(group, options, held, masks))
        warn_if_unsettled(outcome, group, options)
        settler = settler.after(outcome.states)
    states = {name: state for outcome in outcomes for name, state in outcome.states.items()}
    verdicts = [outcome.converged for outcome in outcomes if outcome.converged is not None]
    return Settled(
        {name: scaling[name].undone(state) if name in scaling else state.copy() for name, state in states.items()},
        _total_energy(_settler(engine, layout, batch, seed), states),
        max(outcome.sweeps for outcome in outcomes),
        np.all(verdicts, 0) if len(verdicts) == len(outcomes) else None,
    )


def energy(engine: Engine, layout: WeightLayout, batch: Batch) -> Array:
    groups = layout.graph.groups
    if missing := [name for group in groups for name in group.layers if name not in batch.arrays]:
        hint = "give a dict with every layer that settles, such as `model.settle(x).states`"
        raise ZooError(f"the energy needs the state of {listing(missing)} too", hint=hint)
    return _total_energy(_settler(engine, layout, batch, None), batch.arrays)


def _total_energy(settler: Settler, states: Mapping[str, Array]) -> Array:
    shares = []
    for group in settler.layout.graph.groups:
        shares.append(settler.energy(group, states))
        settler = settler.after({name: states[name] for name in group.layers})
    return np.asarray(np.sum(shares, 0))


def check_settles(graph: Graph, taker: str) -> None:
    if not graph.groups:
        raise ZooError(f"`{taker}` is for a network with symmetric arrows, and this one has none")


def _settler(engine: Engine, layout: WeightLayout, batch: Batch, seed: int | None) -> Settler:
    """A layer that is given is clamped, unless it settles: then that is only its start."""
    layers = layout.graph.layers
    given = (name for name in batch.arrays if not (layers[name].is_input or layout.graph.group_of(name)))
    return Settler(engine, layout, batch, frozenset(given), seed)


def _clamps(graph: Graph, batch: Batch, clamp: object) -> tuple[list[str], dict[str, Array]]:
    """The layers that are held whole, and for those that are held in part, which units are free."""
    layers = [name for group in graph.groups for name in group.layers]
    masks = {} if clamp is None else clamp
    if not isinstance(masks, Mapping):
        masks = dict.fromkeys(layer_names(clamp, "clamp"), True)
    movable = {}
    for name, mask in masks.items():
        if name not in layers:
            raise unknown("settling layer", name, layers)
        if name not in batch.arrays:
            raise ZooError(f"`{name}` is to be clamped, but no data is given for it")
        held = numeric(mask, f"the clamp of `{name}`") != 0
        shape = batch.arrays[name].shape
        if held.shape not in ((), shape, shape[1:]):
            raise ZooError(f"the clamp of `{name}` must have the shape {shape} or {shape[1:]}, not {held.shape}")
        if held.shape or not held:
            movable[name] = np.ascontiguousarray(np.broadcast_to(~held, shape), batch.arrays[name].dtype)
    return [name for name in masks if name not in movable], movable
