"""`model.settle` and `model.energy`: a symmetric network's whole state, under the caller's control."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph, Settle
from nndsl.lower.storage import Storage
from nndsl.runtime.batches import Batch, numeric
from nndsl.runtime.engine import Engine
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import layer_names
from nndsl.runtime.settling import Settler, warn_if_unsettled
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Settled:
    """The last `states` by layer, and each row's `energy`. `converged` is None where units are random or cooling."""

    states: dict[str, Array]
    energy: Array
    sweeps: int
    converged: Array | None


def settle(
    engine: Engine,
    storage: Storage,
    batch: Batch,
    scaling: Mapping[str, Scaling],
    options: Settle,
    clamp: object,
    seed: int | None,
) -> Settled:
    graph = storage.graph
    held, movable = _clamps(graph, batch, clamp)
    settler, outcomes = _settler(engine, storage, batch, seed), []
    for group in graph.groups:
        masks = {name: movable[name] for name in group.layers if name in movable}
        outcomes.append(outcome := settler.run(group, options, held, masks))
        warn_if_unsettled(outcome, group, options)
        settler = settler.after(outcome.states)
    states = {name: state for outcome in outcomes for name, state in outcome.states.items()}
    verdicts = [outcome.converged for outcome in outcomes if outcome.converged is not None]
    return Settled(
        {name: scaling[name].undone(state) if name in scaling else state.copy() for name, state in states.items()},
        _total_energy(_settler(engine, storage, batch, seed), states),
        max(outcome.sweeps for outcome in outcomes),
        np.all(verdicts, 0) if len(verdicts) == len(outcomes) else None,
    )


def energy(engine: Engine, storage: Storage, batch: Batch) -> Array:
    groups = storage.graph.groups
    if missing := [name for group in groups for name in group.layers if name not in batch.arrays]:
        hint = "give a dict with every layer that settles, such as `model.settle(x).states`"
        raise ZooError(f"the energy needs the state of {listing(missing)} too", hint=hint)
    return _total_energy(_settler(engine, storage, batch, None), batch.arrays)


def _total_energy(settler: Settler, states: Mapping[str, Array]) -> Array:
    shares = []
    for group in settler.storage.graph.groups:
        shares.append(settler.energy(group, states))
        settler = settler.after({name: states[name] for name in group.layers})
    return np.asarray(np.sum(shares, 0))


def check_settles(graph: Graph, taker: str) -> None:
    if not graph.groups:
        raise ZooError(f"`{taker}` is for a network with symmetric arrows, and this one has none")


def _settler(engine: Engine, storage: Storage, batch: Batch, seed: int | None) -> Settler:
    """A layer that is given is clamped, unless it settles: then that is only its start."""
    layers = storage.graph.layers
    given = (name for name in batch.arrays if not (layers[name].is_input or storage.graph.group_of(name)))
    return Settler(engine, storage, batch, frozenset(given), seed)


def _clamps(graph: Graph, batch: Batch, clamp: object) -> tuple[list[str], dict[str, Array]]:
    """The layers that are held whole, and for those that are held in part, which units are free."""
    settling = [name for group in graph.groups for name in group.layers]
    masks = (
        clamp
        if isinstance(clamp, Mapping)
        else dict.fromkeys(() if clamp is None else layer_names(clamp, "clamp"), True)
    )
    movable = {}
    for name, mask in masks.items():
        if name not in settling:
            raise unknown("settling layer", name, settling)
        if name not in batch.arrays:
            raise ZooError(f"`{name}` is to be clamped, but no data is given for it")
        held, shape = numeric(mask, f"the clamp of `{name}`") != 0, batch.arrays[name].shape
        if held.shape not in ((), shape, shape[1:]):
            raise ZooError(f"the clamp of `{name}` must have the shape {shape} or {shape[1:]}, not {held.shape}")
        if held.shape or not held:
            movable[name] = np.ascontiguousarray(np.broadcast_to(~held, shape), batch.arrays[name].dtype)
    return [name for name in masks if name not in movable], movable
