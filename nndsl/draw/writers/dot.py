"""Writes figures as one DOT graph, for Graphviz to lay out."""

from collections import defaultdict
from collections.abc import Sequence

import graphviz

from nndsl.draw.figure import DotCluster, DotEdge, DotNode, Figure
from nndsl.draw.text import showable
from nndsl.draw.themes import Theme


def to_dot(figures: Sequence[Figure], theme: Theme) -> str:
    font = {"fontname": "Helvetica", "fontcolor": theme.ink}
    whole = graphviz.Digraph(
        graph_attr={**font, "bgcolor": theme.paper, "rankdir": figures[0].direction, "ranksep": "0.7"},
        node_attr={**font, "color": theme.ink},
        edge_attr={**font, "color": theme.ink, "fontsize": "11"},
    )
    for number, figure in enumerate(figures):
        with whole.subgraph(name=f"cluster_{number}") as part:
            part.attr(label=_text(figure.title), labelloc="t", fontsize="20", peripheries="0")
            _add_figure(part, f"n{number}_", figure, theme)
    return str(whole.source)


def _add_figure(graph: graphviz.Digraph, prefix: str, figure: Figure, theme: Theme) -> None:
    """Nodes and clusters are numbered, so that a user's names appear only as labels."""
    nodes = [node for node in figure.dot if isinstance(node, DotNode)]
    clusters = sorted(dict.fromkeys(cluster for node in nodes for cluster in node.clusters), key=lambda c: c.framed)
    node_ids = {node.key: f"{prefix}{number}" for number, node in enumerate(nodes)}
    cluster_numbers = {cluster: number for number, cluster in enumerate(clusters)}

    def fill(holder: graphviz.Digraph, members: list[DotNode], depth: int) -> None:
        inner: dict[DotCluster, list[DotNode]] = defaultdict(list)
        for node in members:
            if len(node.clusters) > depth:
                inner[node.clusters[depth]].append(node)
            else:
                holder.node(node_ids[node.key], _text(node.label), shape=node.shape, **_fill(node, theme))
        for cluster in sorted(inner, key=cluster_numbers.__getitem__):
            with holder.subgraph(name=f"cluster_{prefix}{cluster_numbers[cluster]}") as part:
                part.attr(label=_text(cluster.label), fontsize="13", style="rounded", pencolor=theme.faint)
                part.attr(peripheries=str(int(cluster.framed)))
                fill(part, inner[cluster], depth + 1)

    fill(graph, nodes, 0)
    for edge in figure.dot:
        if isinstance(edge, DotEdge):
            graph.edge(node_ids[edge.source], node_ids[edge.target], _text(edge.label) or None, **_line(edge, theme))


def _fill(node: DotNode, theme: Theme) -> dict[str, str]:
    if node.shape == "plaintext":
        return {}
    colour = theme.fills[node.colour] if node.colour and not node.label else theme.tint(node.colour)
    return {"style": "filled,rounded" if node.shape == "box" else "filled", "fillcolor": colour}


def _line(edge: DotEdge, theme: Theme) -> dict[str, str | None]:
    """An attribute that is None is left out."""
    stroke = edge.stroke
    return {
        "dir": "forward" if stroke.synapse else edge.arrows,
        "arrowhead": ("dot" if edge.arrows == "none" else "normaldot") if stroke.synapse else None,
        "style": "dotted" if theme.is_dotted(stroke) else "dashed" if stroke.delayed else None,
        "color": theme.line_colour(stroke) if stroke.fixed or stroke.synapse or stroke.weight is not None else None,
        "penwidth": None if stroke.weight is None else f"{theme.line_width(stroke):.1f}",
        "constraint": None if edge.constraint else "false",
    }


def _text(text: str) -> str:
    """Graphviz reads backslashes, entities and `<...>` in a label."""
    lines = (graphviz.escape(showable(line).replace("&", "&amp;")) for line in text.split("\n"))
    label: str = graphviz.nohtml("\\n".join(lines))
    return label
