"""Which layers stand in which column."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import networkx as nx

from nndsl.draw.elision import Column
from nndsl.draw.outline import Link, Outline
from nndsl.graph.ir import Block

Part = str | Block
Crossing = tuple[Part, Part, Link]


def into_columns(outline: Outline) -> list[Column]:
    members: dict[int, list[str]] = defaultdict(list)
    for name, column in _numbered(outline, list(outline.layers), 0).items():
        members[column].append(name)
    return [tuple(members[column]) for column in sorted(members)]


def _numbered(outline: Outline, names: Sequence[str], depth: int) -> dict[str, int]:
    """An inner network is arranged first, and then moves as one wide part."""
    parts = outline.parts(names, depth)
    owner = {name: part for part, members in parts.items() for name in members}
    inner = {
        part: _numbered(outline, members, depth + 1) if isinstance(part, Block) else {part: 0}
        for part, members in parts.items()
    }
    crossings = [
        (owner[link.source], owner[name], link)
        for name in names
        for link in outline.arriving[name]
        if owner.get(link.source, owner[name]) != owner[name]
    ]
    inputs: list[Part] = [name for name in names if outline.layers[name].is_input]
    twins = {owner[name]: owner[twin] for name in names if (twin := outline.layers[name].tied_to) in owner}
    widths = {part: max(columns.values()) + 1 for part, columns in inner.items()}
    starts = _starts(_forward(list(parts), inputs, crossings), widths, twins)
    return {name: starts[part] + column for part, columns in inner.items() for name, column in columns.items()}


def _starts(forward: nx.DiGraph, widths: Mapping[Part, int], twins: Mapping[Part, Part]) -> dict[Part, int]:
    """Each part comes after those that feed it, and `twins` keep level if they can.

    A tributary then moves up to where it joins, and a bypass to the middle of what it passes.
    """
    start = _earliest(forward, widths, {})
    level = {part: max(start[a], start[b]) for a, b in twins.items() for part in (a, b)}
    start = _earliest(forward, widths, level)
    tributaries = set()
    for part, sources in forward.pred.items():
        if all(source in tributaries and len(forward.succ[source]) == 1 for source in sources):
            tributaries.add(part)
    bypasses = {part for part in forward if len(forward.pred[part]) == len(forward.succ[part]) == 1} - tributaries
    for part in reversed(list(forward)):
        if (targets := forward.succ[part]) and part not in level:
            slack = min(start[target] for target in targets) - start[part] - widths[part]
            if part in tributaries or (part in bypasses and bypasses.issuperset(targets)):
                start[part] += slack
            elif part in bypasses:
                start[part] += slack // 2
    return start


def _earliest(forward: nx.DiGraph, widths: Mapping[Part, int], least: Mapping[Part, int]) -> dict[Part, int]:
    start: dict[Part, int] = {}
    for part, sources in forward.pred.items():
        start[part] = max([least.get(part, 0), *(start[source] + widths[source] for source in sources)])
    return start


def _forward(parts: Sequence[Part], inputs: Sequence[Part], crossings: Sequence[Crossing]) -> nx.DiGraph:
    """The links that point to the right, between nodes that are in that order too."""
    place = {part: number for number, part in enumerate(_feeding_order(parts, inputs, crossings))}
    forward = nx.DiGraph()
    forward.add_nodes_from(place)
    for source, target, link in crossings:
        if place[source] < place[target]:
            forward.add_edge(source, target)
        elif link.connection.symmetric:
            forward.add_edge(target, source)
    return forward


def _feeding_order(parts: Sequence[Part], inputs: Sequence[Part], crossings: Sequence[Crossing]) -> list[Part]:
    """Inputs first. A cycle is cut at its delays, if it has any."""
    fed_by = nx.DiGraph()
    fed_by.add_nodes_from([*inputs, *parts])
    fed_by.add_edges_from((target, source) for source, target, _ in crossings)
    cycle = {part: number for number, group in enumerate(nx.strongly_connected_components(fed_by)) for part in group}
    needed = {(t, s) for s, t, link in crossings if not link.connection.delay or cycle[s] != cycle[t]}
    fed_by.remove_edges_from([*(fed_by.edges - needed), *fed_by.out_edges(inputs)])
    return list(nx.dfs_postorder_nodes(fed_by))
