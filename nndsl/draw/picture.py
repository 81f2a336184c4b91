"""Where drawing starts: graphs in; SVG, PNG, PDF or DOT out. Each view and format is imported when it is asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nndsl.draw.figure import Figure
from nndsl.draw.legend import credit, legend_of
from nndsl.draw.sheet import Sheet, arrange, stacked
from nndsl.draw.svg import to_svg
from nndsl.draw.themes import THEMES
from nndsl.errors import ZooError, listing, unknown
from nndsl.files import PathLike, explained, write_whole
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
    figures = [figure for graph, values in pairs for figure in _figures(graph, view, cell, values)]
    sheet = _sheet(figures, view, legend)
    svg = to_svg(sheet, THEMES[theme])
    match suffix:
        case ".png":
            from nndsl.draw.export import to_png

            content = to_png(sheet, THEMES[theme])
        case ".pdf":
            from nndsl.draw.export import to_pdf

            content = to_pdf(sheet, THEMES[theme])
        case ".dot":
            from nndsl.draw.dot import to_dot

            content = to_dot(figures, THEMES[theme]).encode()
        case _:
            content = svg.encode()
    if path is not None:
        write_whole(path, content)
    return svg


def checked_format(path: PathLike | None, view: str, theme: str, cell: str | None) -> str | None:
    """The file's suffix. Refuses a request that no spec could satisfy."""
    for kind, name, known in (("view", view, VIEWS), ("theme", theme, tuple(THEMES))):
        if name not in known:
            raise unknown(kind, name, known)
    if cell is not None and view != "cell":
        raise ZooError(f"a cell is chosen only in the `cell` view, not in `{view}`", hint="ask for that view too")
    if path is None:
        return None
    with explained("write", path):
        suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ZooError(f"cannot tell the format of {path}", hint=f"end its name with one of {listing(SUFFIXES)}")
    return suffix


def _sheet(figures: Sequence[Figure], view: str, legend: bool) -> Sheet:
    sheet = arrange(figures)
    below = [legend_of(figures, sheet.width)] if legend and view != "cell" else []
    if view == "zoo" and len(figures) > 1:
        below.append(credit(sheet.width))
    return stacked([sheet, *(arrange([figure]) for figure in below if figure.labels)])


def _figures(graph: Graph, view: str, cell: str | None, weights: Mapping[str, Any] | None) -> list[Figure]:
    if view == "zoo":
        from nndsl.draw.zoo.layout import zoo_figure

        return [zoo_figure(graph, weights)]
    from nndsl.draw.layered import figures

    return figures(graph, view, cell)
