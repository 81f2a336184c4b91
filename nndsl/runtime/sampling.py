"""`model.sample`: new examples, from a prior, from noise, or by settling from a random state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.activations import saturation_levels
from nndsl.graph.ir import Group, Layer, Settle
from nndsl.lower.programs import causes_of, latent_layers, sampled_layers
from nndsl.lower.randomness import generator
from nndsl.memory import check_memory
from nndsl.runtime.engine import Engine
from nndsl.runtime.inputs.batch import Batch
from nndsl.runtime.inputs.codings import recoding
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.settling import Settler, warn_if_unsettled
from nndsl.tensor.program import Array, Extents


def sample(engine: Engine, scaling: Mapping[str, Scaling], count: int, settle: Settle, seed: int) -> Any:
    graph = engine.graph
    for layer in graph.layers.values():
        if None in (layer.shape or ()):
            raise ZooError(f"the size of `{layer.name}` is known only from data, so it cannot be sampled", layer.span)
    names = sampled_layers(graph)
    settler = Settler(engine, engine.weights.layout, Batch(Extents(1, count)), seed=seed)
    causes = causes_of(graph, names)
    for group in graph.groups:
        if group.layers[0] in causes:
            settler = settler.after(_ancestral_sample(settler, group, settle, seed))
    found = dict(settler.batch.arrays)
    if others := [name for name in names if name not in found]:
        found |= zip(others, settler.read([(name, "out") for name in others], latent_layers(graph)), strict=True)
    recodings = {name: recoding(graph.layers[name], coding) for name, coding in engine.codings.items()}
    scaling = {name: recoded for name, recoded in recodings.items() if recoded} | dict(scaling)
    found = {name: scaling[name].undone(found[name]) if name in scaling else found[name] for name in names}
    return found if len(found) > 1 else found[names[0]]


def _ancestral_sample(settler: Settler, group: Group, settle: Settle, seed: int) -> dict[str, Array]:
    """As in a deep belief network: the top RBM runs a Gibbs chain, and then each level draws the one below."""
    engine = settler.engine
    count = settler.batch.extents.batch
    (*lower, top) = group.machines
    once = replace(settle, steps=1, temperature=settle.temperature and (settle.temperature[1],) * 2)
    states = {name: _random_state(engine, engine.graph.layers[name], count, seed) for name in top.layers}
    if top.is_stack:
        # Random pixels are so unlike any data that they can turn every hidden unit off, and the chain never recovers.
        states |= settler.given(states).run(top, once, top.hidden).states
    warn_if_unsettled(outcome := settler.given(states).run(top, settle, ()), top, settle)
    states |= outcome.states
    for machine in reversed(lower):
        states |= settler.given(states).run(machine, once, machine.hidden).states
    return states


def _random_state(engine: Engine, layer: Layer, count: int, seed: int) -> Array:
    check_memory(count * int(np.prod(layer.sizes)) * 32, f"{count:,} samples")
    random = generator(engine.seed, "sample", seed, layer.name)
    shape = (count, *layer.sizes)
    ends = saturation_levels(layer.cell)
    return np.asarray(random.choice(ends, shape) if ends else random.normal(size=shape), engine.backend.dtype)
