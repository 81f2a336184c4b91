"""Writes a sheet as SVG."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from nndsl.draw.figure import (
    ARROW_LENGTH,
    LOOP_RADIUS,
    RADIUS,
    Box,
    Disc,
    Edge,
    Figure,
    Label,
    Point,
    Stroke,
    Tile,
    Unit,
)
from nndsl.draw.sheet import Sheet
from nndsl.draw.text import FONT, showable
from nndsl.draw.themes import Theme

MARK_RADIUS = 15
TRIANGLE = (Point(0, -17), Point(14.7, 8.5), Point(-14.7, 8.5))
FRAME_ROUNDING = 12


def to_svg(sheet: Sheet, theme: Theme, scale: float = 1, one_font: bool = False) -> str:
    """Uses no ids and no style sheet, so that several pictures can stand inline in one page.

    With `one_font`, bold text is made by outlining regular text.
    """
    width, height = math.ceil(sheet.width), math.ceil(sheet.height)
    size = f'width="{max(1, round(width * scale))}" height="{max(1, round(height * scale))}"'
    figures = [figure for figure, _ in sheet.placed if figure.title]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}"'
        f' role="img" font-family="{FONT}" text-anchor="middle" stroke-width="2">',
        f"<title>{_text('; '.join(figure.title for figure in figures))}</title>",
        f"<desc>{_text(' '.join(figure.description for figure in figures))}</desc>",
        f'<rect width="{width}" height="{height}" fill="{theme.paper}"/>',
    ]
    for figure, shift in sheet.placed:
        lines += _group(f'transform="translate({_points(shift)})"', _figure(figure, theme, one_font))
    return "\n".join([*lines, "</svg>\n"])


def _figure(figure: Figure, theme: Theme, one_font: bool) -> Iterator[str]:
    ink, units = f'stroke="{theme.ink}"', figure.units
    frames = (_rectangle(frame, FRAME_ROUNDING) for frame in figure.frames)
    loops = (_circle(unit.loop_centre, LOOP_RADIUS, _stroke(unit.loop, theme)) for unit in units if unit.loop)
    discs = (_circle(unit.centre, RADIUS, f' fill="{theme.fills[unit.colour]}"') for unit in units)
    shapes = [*(_tile(tile, theme) for tile in figure.tiles), *(_disc(disc, theme) for disc in figure.discs)]
    yield from _group(f'class="frames" fill="none" stroke="{theme.faint}" stroke-width="1"', frames)
    yield from _group(f'class="edges" fill="none" {ink}', [*(_edge(edge, theme) for edge in figure.edges), *loops])
    yield from _group('class="shapes" stroke-width="1.5"', shapes)
    yield from _group(f'class="units" {ink}' if theme.monochrome else 'class="units"', discs)
    yield from _group('class="marks" fill="none"', (_mark(unit, theme) for unit in units if unit.mark))
    yield from _group('class="arrows"', (head for edge in figure.edges for head in _heads(edge, theme)))
    yield from _group('class="labels"', (_label(label, theme, one_font) for label in figure.labels))


def _group(attributes: str, content: Iterable[str]) -> list[str]:
    lines = list(content)
    return [f"<g {attributes}>", *lines, "</g>"] if lines else []


def _rectangle(box: Box, rounding: float, attributes: str = "") -> str:
    x, y, width, height, radius = map(_number, (box.left, box.top, box.width, box.height, rounding))
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"{attributes}/>'


def _tile(tile: Tile, theme: Theme) -> str:
    return _rectangle(tile.box, tile.rounding, _paint(tile.colour, theme))


def _disc(disc: Disc, theme: Theme) -> str:
    paint = f' fill="{theme.ink}"' if disc.colour == "ink" else _paint(disc.colour, theme)
    return _circle(disc.centre, disc.radius, paint)


def _paint(colour: str | None, theme: Theme) -> str:
    border = theme.fills[colour] if colour and not theme.monochrome else theme.ink
    return f' fill="{theme.tint(colour)}" stroke="{border}"'


def _edge(edge: Edge, theme: Theme) -> str:
    first, last = edge.points[0], edge.points[-1]
    # The line stops inside an arrowhead, or its square end would blunt the tip.
    if edge.arrow:
        last = last.stepped(edge.points[-2], ARROW_LENGTH / 2)
    if edge.back_arrow:
        first = first.stepped(edge.points[1], ARROW_LENGTH / 2)
    bends = "".join(f"L{_points(start)}Q{_points(corner, end)}" for start, corner, end in edge.bends())
    path = f'<path d="M{_points(first)}{bends}L{_points(last)}"'
    backing = f'{path} stroke="{theme.paper}" stroke-width="3"/>' if edge.backed else ""
    return f"{backing}{path}{_stroke(edge.stroke, theme)}/>"


def _heads(edge: Edge, theme: Theme) -> Iterator[str]:
    for corners in edge.heads():
        yield f'<polygon points="{_points(*corners)}" fill="{_colour(edge.stroke, theme)}"/>'


def _colour(stroke: Stroke, theme: Theme) -> str:
    if stroke.weight is not None:
        return theme.weight_colour(stroke.weight)
    return theme.faint if stroke.fixed else theme.ink


def _stroke(stroke: Stroke, theme: Theme) -> str:
    colour = _colour(stroke, theme)
    width = stroke.width if stroke.weight is None else theme.weight_width(stroke.weight)
    dots = f' stroke-dasharray="0.1 {_number(width + 2.5)}" stroke-linecap="round"'
    return (
        (f' stroke="{colour}"' if colour != theme.ink else "")
        + (f' stroke-width="{_number(width)}"' if width != Stroke.width else "")
        + (dots if theme.is_dotted(stroke.weight) else ' stroke-dasharray="7 5"' if stroke.delayed else "")
    )


def _mark(unit: Unit, theme: Theme) -> str:
    ink = f' stroke="{theme.ink_on(unit.colour)}"'
    if unit.mark == "circle":
        return _circle(unit.centre, MARK_RADIUS, ink)
    return f'<polygon points="{_points(*(unit.centre.moved(*corner) for corner in TRIANGLE))}"{ink}/>'


def _circle(centre: Point, radius: float, attributes: str = "") -> str:
    return f'<circle cx="{_number(centre.x)}" cy="{_number(centre.y)}" r="{_number(radius)}"{attributes}/>'


def _label(label: Label, theme: Theme, one_font: bool) -> str:
    x, baseline = map(_number, label.top.moved(0, label.size))
    colour = theme.ink if label.strong else theme.muted
    bold = f' stroke="{colour}" stroke-width="{_number(label.size / 28)}"' if one_font else ' font-weight="bold"'
    attributes = (
        f' fill="{colour}"'
        + (bold if label.bold else "")
        + (f' text-anchor="{label.anchor}"' if label.anchor != "middle" else "")
        + (' xml:space="preserve"' if "  " in label.text else "")
    )
    return f'<text x="{x}" y="{baseline}" font-size="{label.size}"{attributes}>{_text(label.text)}</text>'


def _text(text: str) -> str:
    return escape(showable(text), quote=False)


def _points(*points: Point) -> str:
    return " ".join(_number(number) for point in points for number in point)


def _number(number: float) -> str:
    return f"{number:.1f}".replace("-0.0", "0").removesuffix(".0")
