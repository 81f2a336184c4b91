"""Writes the sketches of figures as one DOT graph."""

from collections import defaultdict
from collections.abc import Sequence

import graphviz

from nndsl.draw.figure import Figure
from nndsl.draw.sketch import Cluster, Node, Sketch, Tie
from nndsl.draw.text import showable
from nndsl.draw.themes import Theme


def to_dot(figures: Sequence[Figure], theme: Theme) -> str:
    font = {"fontname": "Helvetica", "fontcolor": theme.ink}
    whole = graphviz.Digraph(
        graph_attr={**font, "bgcolor": theme.paper, "rankdir": figures[0].sketch.direction, "ranksep": "0.7"},
        node_attr={**font, "color": theme.ink},
        edge_attr={**font, "color": theme.ink, "fontsize": "11"},
    )
    for number, figure in enumerate(figures):
        with whole.subgraph(name=f"cluster_{number}") as part:
            part.attr(label=_text(figure.title), labelloc="t", fontsize="20", peripheries="0")
            _add_sketch(part, f"n{number}_", figure.sketch, theme)
    return str(whole.source)


def _add_sketch(graph: graphviz.Digraph, prefix: str, sketch: Sketch, theme: Theme) -> None:
    """Nodes are numbered, so that a user's names appear only as labels."""
    ids = {node.key: f"{prefix}{number}" for number, node in enumerate(sketch.nodes)}
    members: dict[str | None, list[Node]] = defaultdict(list)
    inner: dict[str | None, list[tuple[int, Cluster]]] = defaultdict(list)
    for node in sketch.nodes:
        members[node.cluster].append(node)
    for number, cluster in enumerate(sketch.clusters):
        inner[cluster.parent].append((number, cluster))

    def fill(holder: graphviz.Digraph, key: str | None) -> None:
        for node in members[key]:
            holder.node(ids[node.key], _text(node.label), **_node_look(node, theme))
        for number, cluster in inner[key]:
            with holder.subgraph(name=f"cluster_{prefix}{number}") as part:
                part.attr(label=_text(cluster.label), fontsize="13", style="rounded", pencolor=theme.faint)
                part.attr(peripheries=str(int(cluster.framed)))
                fill(part, cluster.key)

    fill(graph, None)
    for tie in sketch.ties:
        graph.edge(ids[tie.source], ids[tie.target], _text(tie.label) or None, **_tie_look(tie, theme))


def _node_look(node: Node, theme: Theme) -> dict[str, str]:
    if node.shape == "plain":
        return {"shape": "plaintext"}
    fill = theme.fills[node.colour] if node.colour and not node.label else theme.tint(node.colour)
    return {"shape": node.shape, "style": "filled,rounded" if node.shape == "box" else "filled", "fillcolor": fill}


def _tie_look(tie: Tie, theme: Theme) -> dict[str, str]:
    look: dict[str, str] = {"dir": tie.arrows}
    if tie.dashed or theme.is_dotted(tie.weight):
        look["style"] = "dotted" if theme.is_dotted(tie.weight) else "dashed"
    if tie.weight is not None:
        look |= {"color": theme.weight_colour(tie.weight), "penwidth": f"{theme.weight_width(tie.weight):.1f}"}
    elif tie.faint:
        look["color"] = theme.faint
    if not tie.ranking:
        look["constraint"] = "false"
    return look


def _text(text: str) -> str:
    """Graphviz reads backslashes, entities and `<...>` in a label."""
    lines = (graphviz.escape(showable(line).replace("&", "&amp;")) for line in text.split("\n"))
    label: str = graphviz.nohtml("\\n".join(lines))
    return label
