"""Writes a sheet as PNG or PDF, by way of SVG."""

import math
from functools import cache

import vl_convert

from nndsl.draw.sheet import Sheet
from nndsl.draw.text import FONT, showable
from nndsl.draw.themes import Theme
from nndsl.draw.writers.svg import to_svg
from nndsl.errors import ZooError

SHARPNESS = 2  # pixels to a unit of length
MOST_PIXELS = 64_000_000
LONGEST_PNG = 32_000
LONGEST_PDF = 14_400  # points: readers need not open a larger page
NO_LETTER = "\U0010ffff"


def converted(svg: str, suffix: str, sharpness: float = SHARPNESS) -> bytes:
    return vl_convert.svg_to_png(svg, scale=sharpness) if suffix == ".png" else vl_convert.svg_to_pdf(svg)


def to_png_or_pdf(sheet: Sheet, theme: Theme, suffix: str) -> bytes:
    """Scaled down, if viewers could not open it otherwise."""
    _check_fonts(sheet)
    width, height = map(math.ceil, (sheet.width, sheet.height))
    if suffix == ".pdf":  # fonts are written in a random order, so it takes a single one to give the same bytes
        return converted(to_svg(sheet, theme, min(1, LONGEST_PDF / max(width, height)), one_font=True), suffix)
    scale = min(SHARPNESS, LONGEST_PNG / max(width, height), math.sqrt(MOST_PIXELS / (width * height)))
    return converted(to_svg(sheet, theme, scale), suffix, sharpness=1)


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
