"""The order in which signals are written: one by one, and each cycle as a standard operator or a `Scan`."""

from collections.abc import Collection

import networkx as nx

from nndsl.graph.cycles import all_needs
from nndsl.graph.ir import Signal
from nndsl.onnx.exporting.network import Network
from nndsl.onnx.exporting.recurrent import standard_cell
from nndsl.onnx.exporting.steps import Step, Whole
from nndsl.tensor.program import reachable


def forward(network: Network, wanted: Collection[Signal]) -> Whole:
    graph, frame = network.graph, Whole(network)
    needs = all_needs(graph.layers, graph.connections)
    flow = nx.DiGraph((need.source, need.target) for need in needs)
    flow.add_nodes_from(graph.order)
    needed = reachable(wanted, flow.predecessors)
    read_inside = {c.source for c in graph.connections if c.value != "out" and c.source != c.target}
    read_inside |= {signal.layer for signal in wanted if signal.name != "out"}
    groups, place = nx.condensation(flow), {signal: number for number, signal in enumerate(graph.order)}
    members = {key: sorted(group, key=place.__getitem__) for key, group in groups.nodes(data="members")}
    group_of = groups.graph["mapping"]
    runs_backward = {
        group_of[need.target]: graph.layers[need.target.layer].backward
        for need in needs
        if need.delayed and group_of[need.source] == group_of[need.target]
    }
    for key in nx.lexicographical_topological_sort(groups, lambda key: place[members[key][0]]):
        signals = members[key]
        if signals[0] not in needed:
            continue
        if key not in runs_backward:
            frame.compute(signals[0])
            continue
        out = Signal(signals[0].layer, "value", "out")
        frame.build.names.layer = out.layer
        Step(frame, signals, runs_backward[key]).run(signals)
        is_alone = out in signals and all(x.layer == out.layer and x.kind != "feed" for x in signals)
        if is_alone and out.layer not in read_inside and (found := standard_cell(frame, graph.layers[out.layer])):
            frame.signals[out] = found
    return frame
