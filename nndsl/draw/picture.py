"""Where drawing starts: graphs in, SVG out."""

from collections.abc import Sequence
from pathlib import Path

from nndsl.draw.sheet import arrange
from nndsl.draw.svg import to_svg
from nndsl.draw.zoo import zoo_figure
from nndsl.errors import ZooError
from nndsl.files import PathLike, write_whole
from nndsl.graph.ir import Graph


def draw(graphs: Sequence[Graph], path: PathLike | None, view: str) -> str:
    """Returns one picture of all the graphs as SVG, and writes it to `path` if that is given."""
    if view != "zoo":
        raise ZooError(f"cannot draw the view `{view}`: the only view is `zoo`")
    if path is not None and Path(path).suffix.lower() != ".svg":
        raise ZooError(f"cannot draw to {path}: the only format is SVG", hint="end the file's name with `.svg`")
    if not graphs:
        raise ZooError("there is no network to draw")
    svg = to_svg(arrange([zoo_figure(graph) for graph in graphs]))
    if path is not None:
        write_whole(path, svg.encode())
    return svg
