"""The views made of boxes and arrows: `layers`, `cell` and `unrolled`."""

from nndsl.draw.figure import Figure
from nndsl.draw.layered.cells.view import cell_figures
from nndsl.draw.layered.layers import layers_figure
from nndsl.draw.layered.unrolled import unrolled_figure
from nndsl.graph.ir import Graph


def figures(graph: Graph, view: str, cell: str | None = None) -> list[Figure]:
    if view == "cell":
        return cell_figures(graph, cell)
    return [layers_figure(graph) if view == "layers" else unrolled_figure(graph)]
