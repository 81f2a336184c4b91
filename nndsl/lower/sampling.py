"""New examples from a network that draws its own causes: a decoder from its prior, a generator from its noise."""

from collections.abc import Collection

from nndsl.errors import ZooError, listing
from nndsl.graph.groups import influences
from nndsl.graph.ir import Graph
from nndsl.graph.responses import is_random
from nndsl.tensor.program import reachable


def latent_layers(graph: Graph) -> frozenset[str]:
    """Random layers with a penalty. That holds them to a prior, which is what they give when nothing feeds them."""
    if graph.groups:
        return frozenset()
    return frozenset(name for name, layer in graph.layers.items() if is_random(layer.cell) and layer.cell.penalties)


def causes_of(graph: Graph, names: Collection[str]) -> set[str]:
    """These layers and all that they depend on, up to the latent ones."""
    flow, latent = influences(graph.connections), latent_layers(graph)
    return reachable(names, lambda name: () if name in latent or name not in flow else flow.predecessors(name))


def sampled_layers(graph: Graph) -> list[str]:
    """The visible layers or, failing those, what a call gives; but only such as need no data."""
    if graph.sequential:
        raise ZooError("this network has time, so it has no single examples to draw", hint="use `generate`")
    visible = [name for group in graph.groups for name in group.visible]
    inputs = {layer.name for layer in graph.inputs}.difference(visible)
    needs = {name: inputs & causes_of(graph, [name]) for name in visible or [x.name for x in graph.results]}
    if names := [name for name in needs if not needs[name]]:
        return names
    hint = "it needs a `gaussian` code, a generator fed by `noise`, or a symmetric group that no input feeds"
    data = listing(sorted(set().union(*needs.values())))
    raise ZooError(f"this network has nothing to sample: all that it gives depends on data for {data}", hint=hint)
