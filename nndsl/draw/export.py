"""Writes a sheet as PNG or PDF, by way of SVG."""

import math
from functools import cache

import vl_convert

from nndsl.draw.sheet import Sheet
from nndsl.draw.svg import to_svg
from nndsl.draw.text import FONT, showable
from nndsl.draw.themes import Theme
from nndsl.errors import ZooError

SHARPNESS = 2
MOST_PIXELS = 64_000_000
LONGEST_PNG = 32_000
LONGEST_PDF = 14_400
"""In points. Readers need not open a larger page."""
NO_LETTER = "\U0010ffff"


def to_png(sheet: Sheet, theme: Theme) -> bytes:
    """Two pixels to a unit, or as many as viewers can open."""
    _check_fonts(sheet)
    width, height = math.ceil(sheet.width), math.ceil(sheet.height)
    scale = min(SHARPNESS, LONGEST_PNG / max(width, height), math.sqrt(MOST_PIXELS / (width * height)))
    return vl_convert.svg_to_png(to_svg(sheet, theme, scale))


def to_pdf(sheet: Sheet, theme: Theme) -> bytes:
    """The converter writes its fonts in a random order, so it takes a single font to give the same bytes each time."""
    _check_fonts(sheet)
    scale = min(1, LONGEST_PDF / math.ceil(max(sheet.width, sheet.height)))
    return vl_convert.svg_to_pdf(to_svg(sheet, theme, scale, one_font=True))


def _check_fonts(sheet: Sheet) -> None:
    """The converter silently draws a box for a letter that no font has: the same box as for what is no letter."""
    for text in dict.fromkeys(label.text for figure, _ in sheet.placed for label in figure.labels):
        for letter in showable(text):
            if not letter.isascii() and _drawn(letter) == _drawn(NO_LETTER):
                message = f"no installed font has the letter `{letter}` (U+{ord(letter):04X}) of `{text}`"
                raise ZooError(message, hint="install one that does, such as Noto Sans, or write an .svg file")


@cache
def _drawn(letter: str) -> bytes:
    text = f'<text x="8" y="24" font-size="24" font-family="{FONT}">{letter}</text>'
    return vl_convert.svg_to_png(f'<svg xmlns="http://www.w3.org/2000/svg" width="48" height="32">{text}</svg>')
