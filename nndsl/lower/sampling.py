"""New examples from a network that draws its own causes: a decoder from its prior, a generator from its noise."""

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.graph.responses import is_random
from nndsl.lower.programs import needed_for


def latent_layers(graph: Graph) -> frozenset[str]:
    """Random layers with a penalty. That holds them to a prior, which is what they give when nothing feeds them."""
    return frozenset(name for name, layer in graph.layers.items() if is_random(layer.cell) and layer.cell.penalties)


def sampled_outputs(graph: Graph) -> list[str]:
    """The outputs that need no data."""
    if graph.sequential:
        raise ZooError("this network has time, so it has no single examples to draw", hint="use `generate`")
    latent, inputs = latent_layers(graph), {layer.name for layer in graph.inputs}
    names = [output.name for output in graph.outputs if not inputs & needed_for(graph, [output.name], latent)]
    if not names:
        hint = "it needs a `gaussian` code, a generator fed by `noise`, or a symmetric group with a `backfed` layer"
        raise ZooError("this network has nothing to sample: every output depends on its input", hint=hint)
    return names
