"""The *fetches* of a call: which values it gives back, and in what form."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing, suggestion, unknown
from nndsl.graph.attentions import WEIGHTS, attention_site, reads_weights
from nndsl.graph.ir import Graph, Weight
from nndsl.graph.synapses import synapse_value
from nndsl.lower.programs import needed_for
from nndsl.runtime.inputs.batch import Batch, Clock
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array


@dataclass(frozen=True)
class Fetches:
    """`values` are (layer, value) for each of `names`. `clamped` are the inner layers that the caller gives.

    A synapse's value has its whole name, after the layer that its arrow reaches.
    `clocks` has the clock of each name that has steps, and `key_clocks` that of the keys, for an attention's weights.
    """

    names: tuple[str, ...]
    values: tuple[tuple[str, str], ...]
    clamped: frozenset[str]
    clocks: Mapping[str, Clock]
    key_clocks: Mapping[str, Clock]
    as_dict: bool

    def delivered(self, results: Sequence[Array], scaling: Mapping[str, Scaling], batch: Batch | None = None) -> Any:
        """The results as the caller gets them: unscaled, as long as their own clocks, and in a dict if need be.

        Padded steps stay zero.
        """
        found = dict(zip(self.names, results, strict=True))
        for name, (layer, value) in zip(self.names, self.values, strict=True):
            if value == "out" and layer in scaling:
                found[name] = scaling[layer].undone(found[name])
                if batch and name in self.clocks and self.clocks[name] in batch.masks:
                    found[name][~batch.masks[self.clocks[name]]] = 0
            if batch and name in self.clocks and len(batch.steps) > 1 and self.clocks[name] in batch.steps:
                found[name] = np.ascontiguousarray(found[name][:, : batch.steps[self.clocks[name]]])
            if batch and name in self.key_clocks:
                steps = batch.steps.get(self.key_clocks[name], batch.extents.steps)
                found[name] = np.ascontiguousarray(found[name][..., :steps])
        return found if self.as_dict else found[self.names[0]]


def fetches_for(graph: Graph, given: Collection[str], read: str | Sequence[str] | None) -> Fetches:
    """For a call that has data for the `given` layers. With no `read`, it fetches each result that they determine."""
    clamped = frozenset(name for name in given if not graph.layers[name].is_input)

    # What a symmetric group needs depends on what is read from it, and shows when it settles.
    required = [layer.name for layer in graph.inputs if not graph.group_of(layer.name)]

    def lacking(layers: Sequence[str]) -> list[str]:
        needed = needed_for(graph, layers, clamped)
        return [name for name in required if name in needed and name not in given]

    if read is None:
        names = [output.name for output in graph.results]
        names = [name for name in names if not (clamped and lacking([name]))] or names
    else:
        names = layer_names(read, "read")
    if not names:
        raise ZooError("there is nothing to read", hint="name a layer: `read=[...]`")
    values = tuple(_value(graph, name) for name in names)
    if missing := lacking([layer for layer, _ in values]):
        raise ZooError(f"no data is given for {listing(missing)}")
    clocks: dict[str, Clock] = {}
    key_clocks: dict[str, Clock] = {}
    for name, (owner, value) in zip(names, values, strict=True):
        if reads_weights(layer := graph.layers[owner], value) and not synapse_value(graph, value):
            *_, clocks[name], key_clocks[name] = attention_site(graph, layer, value)
        elif layer.per_step:
            clocks[name] = layer.clock_of(value)
    return Fetches(tuple(names), values, clamped, clocks, key_clocks, read is not None or len(graph.results) > 1)


def fetches_for_stream(graph: Graph, read: str | Sequence[str] | None) -> Fetches:
    """A stream gives only what is on its own clock, and has a size that is known beforehand."""
    inputs = [layer.name for layer in graph.inputs]
    if read is None and len(own := [x.name for x in graph.results if x.name not in graph.context]) < len(graph.results):
        return replace(fetches_for(graph, inputs, own), as_dict=len(own) > 1)
    fetches = fetches_for(graph, inputs, read)
    hint = "read it from a call on whole sequences: `model(x, read=...)`"
    main = graph.clocks[0] if graph.clocks else None
    for name, (layer, _) in zip(fetches.names, fetches.values, strict=True):
        if layer in graph.context or fetches.clocks.get(name, main) != main:
            raise ZooError(f"`{name}` is not on the stream's own clock", hint=hint)
        if name in fetches.key_clocks and fetches.key_clocks[name] == main:
            raise ZooError(f"`{name}` grows with each step, so a stream cannot give it", hint=hint)
    return fetches


def layer_names(given: object, keyword: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise ZooError(f"`{keyword}` takes the name of a layer, or a list of names, not {given!r}")
    return list(dict.fromkeys(map(str, names)))


def _no_such_value(weight: Weight, name: str) -> ZooError:
    if not (weight.connection and weight.connection.synapse):
        hint = f'it is `model.weights["{weight.key}"]`'
        return ZooError(f"`{weight.key}` is a weight that no synapse changes, so it has no steps to read", hint=hint)
    values = [f"{weight.key}.{value}" for value in weight.connection.synapse.values]
    return ZooError(f"`{name}` is no value of the synapse of `{weight.key}`", hint=f"read one of {listing(values)}")


def _value(graph: Graph, name: str) -> tuple[str, str]:
    if whole := graph.layer_for(name):
        return whole.name, "out"
    if found := synapse_value(graph, name):
        return found[0].target, name
    layer, _, value = name.rpartition(".")
    if layer not in graph.layers and (weight := graph.weights.get(name) or graph.weights.get(layer)):
        raise _no_such_value(weight, name)
    if layer not in graph.layers and value == WEIGHTS:
        layer, _, part = layer.rpartition(".")
        value = f"{part}.{WEIGHTS}"
    if layer not in graph.layers:
        synapses = [(c.weight, c.synapse) for c in graph.connections if c.synapse]
        if synapses and "->" in name:
            raise unknown("synapse's value", name, [f"{key}.{x}" for key, synapse in synapses for x in synapse.values])
        raise unknown("layer", name, graph.layers)
    parts = [*graph.layers[layer].cell.values, *graph.layers[layer].cell.ports]
    if value not in parts and not reads_weights(graph.layers[layer], value):
        raise ZooError(f"`{layer}` has no value `{value}`", hint=suggestion(value, parts))
    if value != "out" and (group := graph.group_of(layer)) and (layer in group.visible or not group.is_stack):
        raise ZooError(f"`{layer}` settles, so only its `out` can be read", hint=f'write `read="{layer}"`')
    return layer, value
