"""Writes a sheet as SVG, and as PNG or PDF by converting that."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from html import escape

from nndsl.draw.figure import ARROW_LENGTH, BEAD_RADIUS, LOOP_RADIUS, RADIUS, Figure, Polyline, Stroke, Unit
from nndsl.draw.geometry import Box, Point
from nndsl.draw.sheet import Sheet
from nndsl.draw.text import FONT, Label, showable
from nndsl.draw.themes import Theme
from nndsl.errors import ZooError

MARK_RADIUS = 15
TRIANGLE = (Point(0, -17), Point(14.7, 8.5), Point(-14.7, 8.5))
FRAME_ROUNDING = 12
SHARPNESS = 2  # pixels to a unit of length
MOST_PIXELS = 64_000_000
LONGEST_PNG = 32_000  # pixels
LONGEST_PDF = 14_400  # points: readers need not open a larger page
NO_LETTER = "\U0010ffff"  # a Unicode noncharacter


def to_svg(sheet: Sheet, theme: Theme, scale: float = 1, one_font: bool = False) -> str:
    """Uses no ids and no style sheet, so that several pictures can stand inline in one page.

    With `one_font`, bold text is made by outlining regular text.
    """
    width, height = map(math.ceil, (sheet.width, sheet.height))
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


def converted(svg: str, suffix: str, sharpness: float = SHARPNESS) -> bytes:
    import vl_convert  # slow to import

    return vl_convert.svg_to_png(svg, scale=sharpness) if suffix == ".png" else vl_convert.svg_to_pdf(svg)


def to_png_or_pdf(sheet: Sheet, theme: Theme, suffix: str) -> bytes:
    """The file's content. A sheet that is too large for viewers to open is scaled down."""
    _check_fonts(sheet)
    width, height = map(math.ceil, (sheet.width, sheet.height))
    if suffix == ".pdf":  # the converter writes fonts in a random order, so only one font gives repeatable bytes
        return converted(to_svg(sheet, theme, min(1, LONGEST_PDF / max(width, height)), one_font=True), suffix)
    scale = min(SHARPNESS, LONGEST_PNG / max(width, height), math.sqrt(MOST_PIXELS / (width * height)))
    return converted(to_svg(sheet, theme, scale), suffix, sharpness=1)


def _check_fonts(sheet: Sheet) -> None:
    """Refuses a letter that no font has. The converter would silently draw a box, as it does for `NO_LETTER`."""
    for text in dict.fromkeys(label.text for figure, _ in sheet.placed for label in figure.labels):
        for letter in showable(text):
            if not letter.isascii() and _drawn(letter) == _drawn(NO_LETTER):
                message = f"no installed font has the letter `{letter}` (U+{ord(letter):04X}) of `{text}`"
                raise ZooError(message, hint="install one that does, such as Noto Sans, or write an .svg file")


@cache
def _drawn(letter: str) -> bytes:
    text = f'<text x="8" y="24" font-size="24" font-family="{FONT}">{letter}</text>'
    return converted(f'<svg xmlns="http://www.w3.org/2000/svg" width="48" height="32">{text}</svg>', ".png", 1)


def _figure(figure: Figure, theme: Theme, one_font: bool) -> Iterator[str]:
    ink = f'stroke="{theme.ink}"'
    frames = [_rectangle(frame, FRAME_ROUNDING) for frame in figure.frames]
    edges = [_path(edge, theme) for edge in figure.edges]
    edges += [_circle(unit.loop_centre, LOOP_RADIUS, _stroke(unit.loop, theme)) for unit in figure.units if unit.loop]
    shapes = [_rectangle(box, rounding, _paint(colour, theme)) for box, colour, rounding in figure.rectangles]
    shapes += [_circle(centre, radius, _paint(colour, theme)) for centre, radius, colour in figure.discs]
    units = [_circle(unit.centre, RADIUS, f' fill="{theme.fills[unit.colour]}"') for unit in figure.units]
    heads = [(head, theme.line_colour(edge.stroke)) for edge in figure.edges for head in edge.heads()]
    beads = [edge.bead() for edge in figure.edges if edge.stroke.synapse]
    beads += [unit.loop_top for unit in figure.units if unit.loop and unit.loop.synapse]
    yield from _group(f'class="frames" fill="none" stroke="{theme.faint}" stroke-width="1"', frames)
    yield from _group(f'class="edges" fill="none" {ink}', edges)
    yield from _group('class="shapes" stroke-width="1.5"', shapes)
    yield from _group(f'class="units" {ink}' if theme.monochrome else 'class="units"', units)
    yield from _group('class="marks" fill="none"', (_mark(unit, theme) for unit in figure.units if unit.mark))
    yield from _group('class="arrows"', (f'<polygon points="{_points(*head)}" fill="{fill}"/>' for head, fill in heads))
    yield from _group(f'class="beads" fill="{theme.plastic}"', (_circle(bead, BEAD_RADIUS, "") for bead in beads))
    yield from _group('class="labels"', (_label(label, theme, one_font) for label in figure.labels))


def _group(attributes: str, content: Iterable[str]) -> list[str]:
    lines = list(content)
    return [f"<g {attributes}>", *lines, "</g>"] if lines else []


def _rectangle(box: Box, rounding: float, attributes: str = "") -> str:
    x, y, width, height, radius = map(_number, (box.left, box.top, box.width, box.height, rounding))
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"{attributes}/>'


def _circle(centre: Point, radius: float, attributes: str) -> str:
    return f'<circle cx="{_number(centre.x)}" cy="{_number(centre.y)}" r="{_number(radius)}"{attributes}/>'


def _paint(colour: str | None, theme: Theme) -> str:
    if colour == "ink":
        return f' fill="{theme.ink}"'
    border = theme.fills[colour] if colour and not theme.monochrome else theme.ink
    return f' fill="{theme.tint(colour)}" stroke="{border}"'


def _path(edge: Polyline, theme: Theme) -> str:
    """The line stops inside an arrowhead, or its square end would blunt the tip."""
    first = edge.points[0].stepped(edge.points[1], ARROW_LENGTH / 2) if edge.back_arrow else edge.points[0]
    last = edge.points[-1].stepped(edge.points[-2], ARROW_LENGTH / 2) if edge.arrow else edge.points[-1]
    bends = "".join(f"L{_points(start)}Q{_points(corner, end)}" for start, corner, end in edge.bends())
    path = f'<path d="M{_points(first)}{bends}L{_points(last)}"'
    backing = f'{path} stroke="{theme.paper}" stroke-width="3"/>' if edge.opaque else ""
    return f"{backing}{path}{_stroke(edge.stroke, theme)}/>"


def _stroke(stroke: Stroke, theme: Theme) -> str:
    """Only the attributes that differ from those that it inherits."""
    colour = theme.line_colour(stroke)
    width = theme.line_width(stroke)
    attributes = f' stroke="{colour}"' if colour != theme.ink else ""
    attributes += f' stroke-width="{_number(width)}"' if width != 2 else ""
    if theme.is_dotted(stroke):
        return f'{attributes} stroke-dasharray="0.1 {_number(width + 2.5)}" stroke-linecap="round"'
    return f'{attributes} stroke-dasharray="7 5"' if stroke.delayed else attributes


def _mark(unit: Unit, theme: Theme) -> str:
    ink = f' stroke="{theme.ink_on(unit.colour)}"'
    if unit.mark == "circle":
        return _circle(unit.centre, MARK_RADIUS, ink)
    return f'<polygon points="{_points(*(unit.centre.moved(*corner) for corner in TRIANGLE))}"{ink}/>'


def _label(label: Label, theme: Theme, one_font: bool) -> str:
    x, baseline = map(_number, label.top.moved(0, label.size))
    colour = theme.muted if label.muted else theme.ink
    bold = f' stroke="{colour}" stroke-width="{_number(label.size / 28)}"' if one_font else ' font-weight="bold"'
    attributes = f' fill="{colour}"' + (bold if label.bold else "")
    attributes += f' text-anchor="{label.anchor}"' if label.anchor != "middle" else ""
    attributes += ' xml:space="preserve"' if "  " in label.text else ""
    return f'<text x="{x}" y="{baseline}" font-size="{label.size}"{attributes}>{_text(label.text)}</text>'


def _text(text: str) -> str:
    return escape(showable(text), quote=False)


def _points(*points: Point) -> str:
    return " ".join(_number(number) for point in points for number in point)


def _number(number: float) -> str:
    return f"{number:.1f}".replace("-0.0", "0").removesuffix(".0")
