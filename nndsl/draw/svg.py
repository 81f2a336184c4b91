"""Writes a sheet as SVG."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from nndsl.draw.figure import LOOP_RADIUS, RADIUS, Box, Edge, Figure, Label, Point, Stroke, Unit
from nndsl.draw.sheet import Sheet
from nndsl.draw.text import showable

FILLS = {"yellow": "#FFCC00", "green": "#66CC00", "orange": "#FF6600", "blue": "#0099FF", "pink": "#FF99FF"}
GREY = "#999999"
MARK_RADIUS = 15
TRIANGLE = (Point(0, -17), Point(14.7, 8.5), Point(-14.7, 8.5))


def to_svg(sheet: Sheet) -> str:
    width, height = math.ceil(sheet.width), math.ceil(sheet.height)
    figures = [figure for figure, _ in sheet.placed]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        " role=\"img\" font-family=\"Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif\""
        ' text-anchor="middle" stroke-width="2">',
        f"<title>{_text('; '.join(figure.title for figure in figures))}</title>",
        f"<desc>{_text(' '.join(figure.description for figure in figures))}</desc>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for figure, shift in sheet.placed:
        lines += _group(f'transform="translate({_points(shift)})"', _figure(figure))
    return "\n".join([*lines, "</svg>\n"])


def _figure(figure: Figure) -> Iterator[str]:
    loops = (_circle(unit.loop_centre, LOOP_RADIUS, _stroke(unit.loop)) for unit in figure.units if unit.loop)
    yield from _group(f'class="frames" fill="none" stroke="{GREY}" stroke-width="1"', map(_frame, figure.frames))
    yield from _group('class="edges" fill="none" stroke="black"', [*map(_edge, figure.edges), *loops])
    yield from _group('class="units"', (_circle(u.centre, RADIUS, f' fill="{FILLS[u.colour]}"') for u in figure.units))
    yield from _group('class="marks" fill="none" stroke="black"', (_mark(unit) for unit in figure.units if unit.mark))
    yield from _group('class="labels"', map(_label, figure.labels))


def _group(attributes: str, content: Iterable[str]) -> list[str]:
    lines = list(content)
    return [f"<g {attributes}>", *lines, "</g>"] if lines else []


def _frame(box: Box) -> str:
    x, y, width, height = map(_number, (box.left, box.top, box.width, box.height))
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="12"/>'


def _edge(edge: Edge) -> str:
    bends = "".join(f"L{_points(start)}Q{_points(corner, end)}" for start, corner, end in edge.bends())
    return f'<path d="M{_points(edge.points[0])}{bends}L{_points(edge.points[-1])}"{_stroke(edge.stroke)}/>'


def _stroke(stroke: Stroke) -> str:
    return (f' stroke="{GREY}"' if stroke.fixed else "") + (' stroke-dasharray="7 5"' if stroke.delayed else "")


def _mark(unit: Unit) -> str:
    if unit.mark == "circle":
        return _circle(unit.centre, MARK_RADIUS)
    return f'<polygon points="{_points(*(unit.centre.moved(*corner) for corner in TRIANGLE))}"/>'


def _circle(centre: Point, radius: float, attributes: str = "") -> str:
    return f'<circle cx="{_number(centre.x)}" cy="{_number(centre.y)}" r="{radius}"{attributes}/>'


def _label(label: Label) -> str:
    x, baseline = map(_number, label.top.moved(0, label.size))
    fill = "" if label.strong else ' fill="#666666"'
    spaces = ' xml:space="preserve"' if "  " in label.text else ""
    return f'<text x="{x}" y="{baseline}" font-size="{label.size}"{fill}{spaces}>{_text(label.text)}</text>'


def _text(text: str) -> str:
    return escape(showable(text), quote=False)


def _points(*points: Point) -> str:
    return " ".join(_number(number) for point in points for number in point)


def _number(number: float) -> str:
    return f"{number:z.1f}".removesuffix(".0")
