"""Settles symmetric groups: runs sweeps until nothing changes or, where units are random, as many as were asked for."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nndsl.errors import NotConverged, counted, listing
from nndsl.graph.groups import Group
from nndsl.graph.ir import Settle
from nndsl.graph.responses import is_random
from nndsl.lower import settling
from nndsl.lower.forward import Mode
from nndsl.lower.programs import inference, needed_for
from nndsl.lower.randomness import at_step
from nndsl.lower.settling import COOLING, FIRST_TEMPERATURE, Manner, movable_name, state_name
from nndsl.lower.storage import Storage
from nndsl.lower.sweeps import Turns
from nndsl.lower.upward import is_tempered, settled_layers
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Engine
from nndsl.runtime.reading import Reading
from nndsl.tensor.program import Array, Extents

STEPS_PER_CALL = 4096
STILL = 1e-6
"""A change that is smaller than this is rounding."""


@dataclass(frozen=True)
class Outcome:
    """`converged` has an entry for each row. It is None where units are random, since those never come to rest."""

    states: Mapping[str, Array]
    sweeps: int
    converged: Array | None


@dataclass
class Settler:
    """Settles the groups of one batch, each when it is first needed. The `clamped` layers stay as they are given."""

    engine: Engine
    storage: Storage
    batch: Batch
    clamped: frozenset[str] = frozenset()
    seed: int | None = None
    _outcomes: dict[tuple[Group, bool], Outcome] = field(default_factory=dict)

    def batch_for(self, layers: Sequence[str]) -> Batch:
        """With the values of the layers that must settle before these can run."""
        if not self.storage.graph.groups:
            return self.batch
        waiting = needed_for(self.storage.directed, layers, self.clamped) & settled_layers(self.storage.graph)
        settled = {name: self.value(name) for name in sorted(waiting - self.clamped)}
        return replace(self.batch, arrays=self.batch.arrays | settled)

    def value(self, name: str) -> Array:
        """A visible layer once its group has settled; a hidden layer's mean while the visible ones keep their data."""
        graph = self.storage.graph
        group = graph.group_of(name)
        assert group
        held = [] if name in group.visible else [layer for layer in group.visible if layer in self.batch.arrays]
        if (key := (group, bool(held))) not in self._outcomes:
            self._outcomes[key] = outcome = self.run(group, graph.settle, {*held, *self.clamped}, means=bool(held))
            warn_if_unsettled(outcome, group, graph.settle)
        return self._outcomes[key].states[name]

    def run(
        self,
        group: Group,
        settle: Settle,
        held: Collection[str],
        movable: Mapping[str, Array] | None = None,
        means: bool = False,
    ) -> Outcome:
        """`movable` tells, for some layers, which units are free. Hidden layers go first, to take in the data."""
        graph, states, movable = self.storage.graph, self._start(group), movable or {}
        layers = tuple(name for name in (*group.hidden, *group.visible) if name not in held)
        if not (layers and settle.steps and self.batch.extents.batch):
            return Outcome(states, 0, np.ones(self.batch.extents.batch, bool))
        tempered = frozenset(name for name in layers if is_tempered(graph.layers[name].cell, settle.temperature))
        manner = Manner(Turns(group, layers, settle.order, self.engine.seed), tempered, frozenset(movable), means)
        compiled = self.engine.compiled(settling.settling, self.storage, Mode(clamped=self.clamped), manner)
        fixed = self._surroundings(group) | {movable_name(name): mask for name, mask in movable.items()}
        seeds = self.engine.fresh_seeds(compiled) if self.seed is None else self.engine.seeds("settle", self.seed)
        first, last = settle.temperature or (1.0, 1.0)
        cooling, per_sweep = (first - last) / max(1, settle.steps - 1), manner.turns.steps_per_sweep(graph)

        def sweep(done: int, count: int) -> dict[str, Array]:
            arrays = fixed | {state_name(name): state for name, state in states.items()}
            scalars = at_step(seeds, done * per_sweep) | {FIRST_TEMPERATURE: first - cooling * done, COOLING: cooling}
            batch = Batch(Extents(count * per_sweep, self.batch.extents.batch), arrays)
            return dict(zip(layers, compiled.run(batch, scalars), strict=True))

        if any(map(is_random, manner.cells(graph).values())) or cooling:
            most = max(1, STEPS_PER_CALL // per_sweep)
            for done in range(0, settle.steps, most):
                states |= sweep(done, min(most, settle.steps - done))
            return Outcome(states, settle.steps, None)
        moving, done = np.ones(self.batch.extents.batch, bool), 0
        while done < settle.steps and moving.any():
            new, done = sweep(done, 1), done + 1
            changed = [_has_changed(states[name], new[name]) for name in layers]
            for name in layers:  # a row at rest stays so, however long the others take
                new[name][~moving] = states[name][~moving]
            states, moving = states | new, moving & np.any(changed, 0)
        return Outcome(states, done, ~moving)

    def energy(self, group: Group, states: Mapping[str, Array]) -> Array:
        compiled = self.engine.compiled(settling.energy_of_states, self.storage, Mode(clamped=self.clamped), group)
        arrays = self._surroundings(group) | {state_name(name): states[name] for name in group.layers}
        return compiled.run(Batch(self.batch.extents, arrays), self.engine.fresh_seeds(compiled))[0]

    def _start(self, group: Group) -> dict[str, Array]:
        layers, rows, dtype = self.storage.graph.layers, self.batch.extents.batch, self.engine.backend.dtype
        given = self.batch.arrays
        return {n: given[n] if n in given else np.zeros((rows, *layers[n].sizes), dtype) for n in group.layers}

    def _surroundings(self, group: Group) -> dict[str, Array]:
        return self.batch_for(sorted(settling.feeders(self.storage, group, self.clamped))).arrays


def answers(engine: Engine, storage: Storage, batch: Batch, wanted: Reading) -> list[Array]:
    """What a call reads from a network with symmetric groups."""
    settler, visible = (
        Settler(engine, storage, batch, wanted.clamped),
        {n for g in storage.graph.groups for n in g.visible},
    )
    found = {read: settler.value(read[0]).copy() for read in wanted.values if read[0] in visible}
    if others := tuple(read for read in wanted.values if read not in found):
        compiled = engine.compiled(inference, storage, Mode(clamped=wanted.clamped), others)
        results = compiled.run(settler.batch_for([name for name, _ in others]), engine.fresh_seeds(compiled))
        found |= zip(others, results, strict=True)
    return [found[read] for read in wanted.values]


def warn_if_unsettled(outcome: Outcome, group: Group, settle: Settle) -> None:
    if outcome.converged is not None and (rows := np.flatnonzero(~outcome.converged)).size:
        advice = "units that all move at once can flip for ever" if settle.order == "parallel" else "raise `steps`"
        message = f"{listing(group.layers)} did not settle within {counted(settle.steps, 'sweep')}"
        warnings.warn(f"{message} in {counted(len(rows), 'row')}, first row {rows[0]}; {advice}", NotConverged, 5)


def _has_changed(before: Array, after: Array) -> Array:
    """For each row. NaN spreads for as long as it reaches new units."""
    changed = (np.abs(after - before) > STILL * np.maximum(1, np.abs(before))) | (np.isnan(after) > np.isnan(before))
    return np.asarray(changed.reshape(len(changed), -1).any(1))
