"""Ranking: which column each layer stands in, and so what kind of route each link takes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import networkx as nx

from nndsl.draw.figure import Stroke
from nndsl.draw.outline import LayerLink, Outline, elided
from nndsl.draw.zoo.units import formations, is_small
from nndsl.draw.zoo.wiring import Wiring
from nndsl.graph.ir import Block
from nndsl.graph.styles import Random

MOST_ARCS = 1_000
STRAND_GAP = 6  # between curves that run side by side

Child = str | Block  # of a network: a layer, or an inner network
ChildLink = tuple[Child, Child, LayerLink]


class ColumnPlan:
    """The layers of each column, their units and their links, before anything has coordinates.

    A `straight` link joins neighbouring columns, a `lateral` one stays in its layer, and the rest are `arcs`.
    """

    def __init__(self, outline: Outline, weights: Mapping[str, Any] | None) -> None:
        self.outline = outline
        self.is_small = is_small(outline.layers)
        self.formations = formations(outline)
        counts = {name: len(formation.offsets) for name, formation in self.formations.items()}
        members = defaultdict(list)
        for name, rank in _ranks(outline, list(outline.layers), 0).items():
            members[rank].append(name)
        self.columns = elided([members[rank] for rank in sorted(members)], counts)
        self.column_of = {name: number for number, column in enumerate(self.columns) for name in column}
        self.wiring = Wiring(outline, {name: counts[name] for name in self.column_of}, weights)
        self.straight: list[LayerLink] = []
        self.lateral: list[LayerLink] = []
        distinct = {self._look(link): link for link in self._classify_links()}
        arcs = sorted(distinct.values(), key=lambda link: abs(self.span(link) - 1))
        self.arcs = arcs[:MOST_ARCS]
        self.arcs_left_out = len(arcs[MOST_ARCS:])

    def _classify_links(self) -> list[LayerLink]:
        """Fills `straight` and `lateral`, and returns the arcs. A link that would hide an unlike one is an arc too."""
        gap = self.columns.index([]) if [] in self.columns else len(self.columns)
        side = {name: number < gap for name, number in self.column_of.items()}
        strokes: dict[frozenset[str], Stroke] = {}
        arcs = []
        for link in sorted(self.outline.links, key=lambda link: link.stroke.delayed):
            if link.source not in side or side[link.source] != side.get(link.target):
                continue  # it touches or crosses what is left out
            is_next = self.span(link) == 1 or (self.span(link) == -1 and link.connection.symmetric)
            if is_next and strokes.setdefault(frozenset((link.source, link.target)), link.stroke) == link.stroke:
                self.straight.append(link)
            elif not link.is_loop:
                arcs.append(link)
            elif link.connection.symmetric or isinstance(link.style, Random):
                self.lateral.append(link)
        return arcs

    def _look(self, arc: LayerLink) -> Hashable:
        """Arcs with one look are drawn as one: those to single ports of a layer, where no arc shows its edges."""
        reaches_all_ports = arc.connection.ports == self.outline.layers[arc.target].cell.ports
        return arc if self.is_small or reaches_all_ports else (arc.source, arc.target, arc.stroke)

    def ends(self, link: LayerLink) -> tuple[int, int]:
        return self.column_of[link.source], self.column_of[link.target]

    def span(self, link: LayerLink) -> int:
        """How many columns to the right it leads."""
        return self.column_of[link.target] - self.column_of[link.source]

    def strands(self, arc: LayerLink) -> int:
        """How many curves run side by side: in a small network one per source unit, unless it joins all to all."""
        if not self.is_small:
            return 1
        pairs = self.wiring.pairs(arc)
        is_all_to_all = len(pairs) == len(self.wiring.possible(arc)) and set(pairs.values()) == {None}
        return 1 if is_all_to_all else self.wiring.counts[arc.source]


def _ranks(outline: Outline, names: Sequence[str], depth: int) -> dict[str, int]:
    """Each layer's column. An inner network is ranked first, and then moves as one node of several columns."""
    children = outline.children(names, depth)
    owner = {name: child for child, members in children.items() for name in members}
    inner = {
        child: _ranks(outline, members, depth + 1) if isinstance(child, Block) else {child: 0}
        for child, members in children.items()
    }
    arriving = (link for name in names for link in outline.arriving[name] if link.source in owner)
    links = [(owner[a.source], owner[a.target], a) for a in arriving if owner[a.source] != owner[a.target]]
    inputs = [name for name in names if outline.layers[name].is_input]
    twins = {owner[name]: owner[twin] for name in names if (twin := outline.layers[name].tied_to) in owner}
    widths = {child: max(ranks.values()) + 1 for child, ranks in inner.items()}
    starts = _starts(_acyclic(list(children), inputs, links), widths, twins)
    return {name: starts[child] + rank for child, ranks in inner.items() for name, rank in ranks.items()}


def _acyclic(children: Sequence[Child], inputs: Sequence[Child], links: Sequence[ChildLink]) -> nx.DiGraph:
    """Cycle removal by depth-first search, with inputs first. A cycle is cut at its delays, if it has any.

    Returns the links that then point to the right, with the nodes in topological order.
    """
    fed_by = nx.empty_graph([*inputs, *children], nx.DiGraph)
    fed_by.add_edges_from((target, source) for source, target, _ in links)
    cycle = {node: number for number, group in enumerate(nx.strongly_connected_components(fed_by)) for node in group}
    needed = {(t, s) for s, t, link in links if not link.connection.delay or cycle[s] != cycle[t]}
    fed_by.remove_edges_from([*(fed_by.edges - needed), *fed_by.out_edges(inputs)])
    position = {node: number for number, node in enumerate(nx.dfs_postorder_nodes(fed_by))}
    forward = nx.empty_graph(position, nx.DiGraph)
    for source, target, link in links:
        if position[source] < position[target] or link.connection.symmetric:
            forward.add_edge(*sorted((source, target), key=position.__getitem__))
    return forward


def _starts(forward: nx.DiGraph, widths: Mapping[Child, int], twins: Mapping[Child, Child]) -> dict[Child, int]:
    """Longest-path ranking, in which `twins`, which share their weights, keep level if they can.

    Slack is then taken up: a tributary (a tree that only flows inwards) moves right to where it joins, and a bypass
    (one link in, one out) to the middle of what it passes.
    """
    start: dict[Child, int] = {}
    for _ in range(2):  # the first pass finds the twins' level, and the second heeds it
        level = {node: max(start[a], start[b]) for a, b in twins.items() for node in (a, b)} if start else {}
        for node, sources in forward.pred.items():
            start[node] = max([level.get(node, 0), *(start[source] + widths[source] for source in sources)])
    tributaries = set()
    for node, sources in forward.pred.items():
        if all(source in tributaries and len(forward.succ[source]) == 1 for source in sources):
            tributaries.add(node)
    bypasses = {node for node in forward if len(forward.pred[node]) == len(forward.succ[node]) == 1} - tributaries
    for node in reversed(list(forward)):
        if (targets := forward.succ[node]) and node not in level:
            slack = min(start[target] for target in targets) - start[node] - widths[node]
            if node in tributaries or (node in bypasses and bypasses.issuperset(targets)):
                start[node] += slack
            elif node in bypasses:
                start[node] += slack // 2
    return start
