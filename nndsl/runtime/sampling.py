"""`model.sample`: new examples, from a prior, from noise, or by settling from a random state."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.groups import Group
from nndsl.graph.ir import Layer, Settle
from nndsl.graph.responses import levels
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import generator
from nndsl.lower.sampling import latent_layers, sampled_outputs
from nndsl.memory import check_memory
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Engine
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.settling import Outcome, Settler, warn_if_unsettled
from nndsl.tensor.program import Array, Extents


def sample(engine: Engine, scaling: Mapping[str, Scaling], count: int, settle: Settle, seed: int) -> Any:
    graph, storage, extents = engine.graph, engine.weights.storage, Extents(1, count)
    for layer in graph.layers.values():
        if None in (layer.shape or ()):
            raise ZooError(f"the size of `{layer.name}` is known only from data, so it cannot be sampled", layer.span)
    if groups := [group for group in graph.groups if group.visible]:
        found = {
            name: states for group in groups for name, states in _dream(engine, group, extents, settle, seed).items()
        }
    else:
        names = sampled_outputs(graph)
        mode, reads = Mode(unfed=latent_layers(graph)), tuple((name, "out") for name in names)
        compiled = engine.compiled(programs.inference, storage, mode, reads)
        found = dict(zip(names, compiled.run(Batch(extents), engine.seeds("sample", seed)), strict=True))
    found = {name: scaling[name].undone(values) if name in scaling else values for name, values in found.items()}
    return found if len(found) > 1 else next(iter(found.values()))


def _dream(engine: Engine, group: Group, extents: Extents, settle: Settle, seed: int) -> dict[str, Array]:
    """The top machine settles. In a stack, each level then causes the one below it, as in a deep belief network."""
    *lower, top = group.machines
    once = replace(settle, steps=1, temperature=settle.temperature and (settle.temperature[1],) * 2)

    def run(machine: Group, states: Mapping[str, Array], options: Settle, held: Collection[str]) -> Outcome:
        settler = Settler(engine, engine.weights.storage, Batch(extents, dict(states)), seed=seed)
        return settler.run(machine, options, held)

    states: Mapping[str, Array]
    states = {name: _random_state(engine, engine.graph.layers[name], extents.batch, seed) for name in top.layers}
    if top.is_stack:
        # Random pixels are so unlike any data that they can turn every hidden unit off, and the chain never recovers.
        states = run(top, states, once, top.hidden).states
    warn_if_unsettled(outcome := run(top, states, settle, ()), top, settle)
    for machine in reversed(lower):
        outcome = run(machine, {name: outcome.states[name] for name in machine.hidden}, once, machine.hidden)
    return {name: outcome.states[name] for name in group.visible}


def _random_state(engine: Engine, layer: Layer, count: int, seed: int) -> Array:
    check_memory(count * int(np.prod(layer.sizes)) * 32, f"{count:,} samples")
    random, shape = generator(engine.seed, "sample", seed, layer.name), (count, *layer.sizes)
    ends = levels(layer.cell)
    return np.asarray(random.choice(ends, shape) if ends else random.normal(size=shape), engine.backend.dtype)
