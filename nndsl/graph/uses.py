"""Reads the declarations that use a network as a layer: their arguments, and whose weights they share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from nndsl.errors import ZooError, unknown
from nndsl.graph.layers import split_arguments
from nndsl.graph.library import Declared
from nndsl.graph.scope import Scope, Value
from nndsl.syntax import tree


@dataclass(frozen=True)
class Use:
    network: Declared
    arguments: Mapping[str, Value]
    tied: tree.Name | None


def read_uses(nodes: Mapping[str, tree.Layer], scope: Scope) -> dict[str, Use]:
    """By name. A tied use takes the arguments that it leaves out from its original, and names the weights' owner."""
    kinds = scope.module.kinds
    uses = {
        name: _read_use(node, kinds[node.kind.text], scope)
        for name, node in nodes.items()
        if isinstance(kinds[node.kind.text].node, tree.Network)
    }
    ties = {name: use.tied for name, use in uses.items() if use.tied}
    for name, tied in ties.items():
        network = uses[name].network
        if tied.text not in nodes:
            raise unknown("layer", tied.text, nodes, tied.span)
        if tied.text not in uses or uses[tied.text].network is not network:
            hint = "a single weight is shared with `name=w` and `tied(w)` on its arrows"
            raise ZooError(f"`tied` must name another `{network.name}`, which `{tied.text}` is not", tied.span, hint)
    try:
        originals_first = list(TopologicalSorter({name: [tied.text] for name, tied in ties.items()}).static_order())
    except CycleError as error:
        name = error.args[1][0]
        hint = "leave `tied` out of the one that owns the weights"
        raise ZooError(f"the ties of `{name}` lead back to `{name}`", ties[name].span, hint) from None
    for name in filter(ties.__contains__, originals_first):
        use, original = uses[name], uses[ties[name].text]
        owner = replace(ties[name], text=(original.tied or ties[name]).text)
        uses[name] = Use(use.network, {**original.arguments, **use.arguments}, owner)
    return uses


def _read_use(node: tree.Layer, network: Declared, scope: Scope) -> Use:
    if node.shape:
        raise ZooError("a network takes arguments, not a shape", node.shape.span, f"write `{network.name}(...)`")
    arguments, general = split_arguments(node, network, ("tied",), scope)
    tied = general.get("tied")
    if tied is not None and not isinstance(tied, tree.Name):
        raise ZooError(f"`tied` takes the name of another `{network.name}`", tied.span, "such as `tied=first`")
    return Use(network, arguments, tied)
