"""The attentions of a layer, by the names under which a caller reads their weights."""

from typing import NamedTuple

from nndsl.errors import ZooError, listing
from nndsl.graph.expressions import Apply, walk
from nndsl.graph.ir import Graph, Layer
from nndsl.graph.styles import Attention

WEIGHTS = "attention"


class AttentionSite(NamedTuple):
    """An `attend` in the value `part`, or the key of an `attention` arrow into the port `part`, with its two clocks."""

    key: Apply | str
    part: str
    queries: str | None
    keys: str | None


def reads_weights(layer: Layer, name: str) -> bool:
    """Whether the name is `attention` or `part.attention`, and is no value or port of the layer."""
    return name.rpartition(".")[2] == WEIGHTS and name not in (*layer.cell.values, *layer.cell.ports)


def attention_site(graph: Graph, layer: Layer, name: str) -> AttentionSite:
    """The one attention that such a name stands for."""
    sites = [
        AttentionSite(part, value, layer.clock_of(value), layer.clock_of(part))
        for value, term in layer.cell.values.items()
        for part in walk([term])
        if isinstance(part, Apply) and part.function == "attend"
    ]
    sites += [
        AttentionSite(c.key, c.ports[0], layer.clock_of(c.ports[0]), graph.layers[c.source].clock_of(c.value))
        for c in graph.arriving(layer.name)
        if isinstance(c.style, Attention)
    ]
    part = name.rpartition(".")[0]
    found = [site for site in sites if part in ("", site.part)]
    if len(found) == 1:
        return found[0]
    parts = [site.part for site in sites]
    choices = listing(f"{layer.name}.{each}.{WEIGHTS}" for each in parts if parts.count(each) == 1)
    hint = "give each a value or a layer of its own" if found else "read the layer that an `attention` arrow arrives at"
    where = f"{layer.name}.{part}" if part else layer.name
    message = f"`{where}` has {len(found)} attentions" if found else f"`{where}` has no attention"
    raise ZooError(
        f"{message}, so `{WEIGHTS}` cannot be read there", hint=f"choose from {choices}" if choices else hint
    )
