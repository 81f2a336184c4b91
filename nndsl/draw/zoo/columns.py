"""Which layers stand in which column."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

import networkx as nx

from nndsl.draw.zoo.outline import Link, Outline

MOST_DRAWN = 2_000

Column = tuple[str, ...]
"""Layers, from the top down. An empty column stands for those that are left out."""


def into_columns(outline: Outline) -> list[Column]:
    """A repeat has its columns to itself, so that its frame holds nothing else."""

    def arrange(layers: Sequence[str], links: Sequence[Link], depth: int) -> list[Column]:
        owner = {name: held[depth].name if len(held := outline.repeats[name]) > depth else name for name in layers}
        members: dict[str, list[str]] = defaultdict(list)
        for name in layers:
            members[owner[name]].append(name)
        within: dict[str, list[Link]] = defaultdict(list)
        between = []
        for link in links:
            if owner[link.source] == owner[link.target]:
                within[owner[link.source]].append(link)
            else:
                between.append((owner[link.source], owner[link.target], link))
        inputs = [name for name in layers if outline.layers[name].is_input]
        twins = {owner[name]: owner[twin] for name in layers if (twin := outline.layers[name].tied_to) in owner}
        columns = []
        for rank in _ranks(list(members), inputs, between, twins):
            if plain := tuple(name for name in rank if name in outline.layers):
                columns.append(plain)
            for repeat in (name for name in rank if name not in outline.layers):
                columns += arrange(members[repeat], within[repeat], depth + 1)
        return columns

    return arrange(list(outline.layers), outline.links, 0)


def elided(columns: Sequence[Column], counts: Mapping[str, int]) -> list[Column]:
    """Keeps the two ends of a network that has too many units to draw."""
    layers = [name for column in columns for name in column]
    if sum(counts[name] for name in layers) <= MOST_DRAWN:
        return list(columns)
    kept = {
        name
        for end in (layers, layers[::-1])
        for name, total in zip(end, accumulate(counts[name] for name in end), strict=True)
        if total <= MOST_DRAWN // 2
    }
    thinned = [tuple(name for name in column if name in kept) for column in columns]
    return [column for number, column in enumerate(thinned) if column or thinned[number - 1]]


def _ranks(
    nodes: Sequence[str], inputs: Sequence[str], links: Sequence[tuple[str, str, Link]], twins: Mapping[str, str]
) -> list[list[str]]:
    """Each node comes after those that feed it, or else just before its first use; `twins` keep level if they can."""
    order = _feeding_order(nodes, inputs, links)
    place = {node: number for number, node in enumerate(order)}
    forward = nx.DiGraph()
    forward.add_nodes_from(order)
    for source, target, link in links:
        if place[source] < place[target]:
            forward.add_edge(source, target)
        elif link.connection.symmetric:
            forward.add_edge(target, source)
    rank = _earliest(forward, {})
    level = {node: max(rank[a], rank[b]) for a, b in twins.items() for node in (a, b)}
    rank = _earliest(forward, level)
    for node in order:
        if not forward.pred[node]:
            rank[node] = min((rank[target] - 1 for target in forward.succ[node]), default=0)
    ranks: list[list[str]] = [[] for _ in range(max(rank.values()) + 1)]
    for node in nodes:
        ranks[rank[node]].append(node)
    return ranks


def _earliest(forward: nx.DiGraph, least: Mapping[str, int]) -> dict[str, int]:
    rank: dict[str, int] = {}
    for node, sources in forward.pred.items():
        rank[node] = max([least.get(node, 0), *(rank[source] + 1 for source in sources)])
    return rank


def _feeding_order(nodes: Sequence[str], inputs: Sequence[str], links: Sequence[tuple[str, str, Link]]) -> list[str]:
    """Inputs first. A cycle is cut at its delays, if it has any."""
    fed_by = nx.DiGraph()
    fed_by.add_nodes_from([*inputs, *nodes])
    fed_by.add_edges_from((target, source) for source, target, _ in links)
    cycle = {node: number for number, group in enumerate(nx.strongly_connected_components(fed_by)) for node in group}
    needed = {(t, s) for s, t, link in links if not link.connection.delay or cycle[s] != cycle[t]}
    fed_by.remove_edges_from([*(fed_by.edges - needed), *fed_by.out_edges(inputs)])
    return list(nx.dfs_postorder_nodes(fed_by))
