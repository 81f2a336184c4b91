"""Where drawing starts: graphs in; SVG, PNG, PDF or DOT out. Each view, and Graphviz, is imported when it is needed."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nndsl.draw.figure import Figure
from nndsl.draw.sheet import arrange, credit, legend_of
from nndsl.draw.themes import THEMES, check_theme
from nndsl.draw.writers.svg import to_png_or_pdf, to_svg
from nndsl.errors import ZooError, listing, unknown
from nndsl.files import PathLike, file_errors, write_atomically
from nndsl.graph.ir import Graph

VIEWS = ("zoo", "layers", "cell", "unrolled")
SUFFIXES = (".svg", ".png", ".pdf", ".dot")


def draw(
    graphs: Sequence[Graph],
    path: PathLike | None = None,
    *,
    view: str = "zoo",
    theme: str = "zoo",
    legend: bool = False,
    cell: str | None = None,
    weights: Sequence[Mapping[str, Any] | None] | None = None,
) -> str:
    """Returns one picture of all the graphs as SVG, and writes it to `path` in the format that its suffix names.

    `weights` has, for each graph, None or its model's weights. `cell` chooses the cell for the `cell` view.
    """
    suffix = checked_format(path, view, theme, cell)
    if not graphs:
        raise ZooError("there is no network to draw")
    pairs = zip(graphs, weights or [None] * len(graphs), strict=True)
    figures = [figure for graph, values in pairs for figure in figures_of(graph, view, cell, values)]
    sheet = arrange(figures)
    width = sheet.width
    if legend and view != "cell":
        sheet = sheet.with_footer(legend_of(figures, width))
    if view == "zoo" and len(figures) > 1:
        sheet = sheet.with_footer(credit(width))
    svg = to_svg(sheet, THEMES[theme])
    content = svg.encode()
    if suffix in (".png", ".pdf"):
        content = to_png_or_pdf(sheet, THEMES[theme], suffix)
    elif suffix == ".dot":
        from nndsl.draw.writers.dot import to_dot

        content = to_dot(figures, THEMES[theme]).encode()
    if path is not None:
        write_atomically(path, content)
    return svg


def checked_format(path: PathLike | None, view: str, theme: str, cell: str | None) -> str | None:
    """The file's suffix. Refuses a request that no spec could satisfy."""
    if view not in VIEWS:
        raise unknown("view", view, VIEWS)
    check_theme(theme)
    if cell is not None and view != "cell":
        raise ZooError(f"a cell is chosen only in the `cell` view, not in `{view}`", hint="ask for that view too")
    return None if path is None else checked_suffix(path, SUFFIXES)


def checked_suffix(path: PathLike, known: Sequence[str]) -> str:
    """Refuses a format that is not `known`, or that cannot be written on this platform."""
    with file_errors("write", path):
        suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ZooError(f"cannot tell the format of {path}", hint=f"end its name with one of {listing(known)}")
    if suffix in (".png", ".pdf") and not find_spec("vl_convert"):
        message = f"cannot write {path}: PNG and PDF need the package `vl-convert-python`, which is not installed"
        raise ZooError(message, hint="write an .svg file; or install that package, if it has a wheel for this platform")
    return suffix


def figures_of(
    graph: Graph, view: str, cell: str | None = None, weights: Mapping[str, Any] | None = None
) -> list[Figure]:
    if view == "zoo":
        from nndsl.draw.zoo.view import zoo_figure

        return [zoo_figure(graph, weights)]
    if view == "cell":
        from nndsl.draw.cell.view import cell_figures

        return cell_figures(graph, cell)
    from nndsl.draw.layered import layers, unrolled

    return [layers.layers_figure(graph)] if view == "layers" else unrolled.unrolled_figures(graph)
