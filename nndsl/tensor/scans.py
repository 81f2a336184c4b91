"""Finds what must run step by step. The rest of a program runs for all steps at once."""

from dataclasses import dataclass

import networkx as nx

from nndsl.tensor.bands import TimeBanded, far_operands
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Program, Tensor, require


@dataclass(frozen=True, eq=False)
class Scan:
    """Tensors that are worked out together, one step at a time."""

    tensors: tuple[Tensor, ...]
    backward: bool
    replay: tuple[Tensor, ...] = ()  # they run the other way, to restore states between two checkpoints


def sequence(program: Program, streaming: bool = False) -> list[Tensor | Scan]:
    """The program in an order that runs: a scan for each cycle or, when streaming, one for all that has time."""
    if streaming:
        timed = tuple(tensor for tensor in program.tensors if tensor.type.time)
        return [*(tensor for tensor in program.tensors if not tensor.type.time), scan_of(timed)]
    if not any(isinstance(tensor.primitive, Delay) for tensor in program.tensors):
        return list(program.tensors)
    flow = nx.DiGraph()
    flow.add_nodes_from(program.tensors)
    flow.add_edges_from((operand, tensor) for tensor in program.tensors for operand in tensor.operands)
    return in_order(flow)


def in_order(flow: nx.DiGraph) -> list[Tensor | Scan]:
    """The tensors of a dataflow graph in topological order, with each strongly connected component as one scan."""
    groups = nx.condensation(flow)
    members = {key: sorted(group, key=lambda tensor: tensor.number) for key, group in groups.nodes(data="members")}
    order = (members[key] for key in nx.lexicographical_topological_sort(groups, lambda key: members[key][0].number))
    return [
        scan_of(tuple(group)) if len(group) > 1 or flow.has_edge(group[0], group[0]) else group[0] for group in order
    ]


def scan_of(tensors: tuple[Tensor, ...]) -> Scan:
    directions = {tensor.primitive.steps < 0 for tensor in tensors if isinstance(tensor.primitive, Delay)}
    own = set(tensors)
    for tensor in tensors:
        if isinstance(tensor.primitive, TimeBanded) and not own.isdisjoint(far_operands(tensor)):
            directions |= {bool(side) for side, steps in enumerate(tensor.primitive.band) if steps}
    require(len(directions) <= 1, "a cycle looks both ways in time")
    require(all(tensor.type.time for tensor in tensors), "a cycle passes through a sum over time")
    return Scan(tensors, True in directions)
