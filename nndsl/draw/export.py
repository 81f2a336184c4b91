"""Writes a sheet as PNG or PDF, by way of SVG."""

import math

import vl_convert

from nndsl.draw.sheet import Sheet
from nndsl.draw.svg import to_svg
from nndsl.draw.themes import Theme

SHARPNESS = 2
MOST_PIXELS = 64_000_000
LONGEST_PNG = 32_000
LONGEST_PDF = 14_400
"""In points. Readers need not open a larger page."""


def to_png(sheet: Sheet, theme: Theme) -> bytes:
    """Two pixels to a unit, or as many as viewers can open."""
    width, height = math.ceil(sheet.width), math.ceil(sheet.height)
    scale = min(SHARPNESS, LONGEST_PNG / max(width, height), math.sqrt(MOST_PIXELS / (width * height)))
    return vl_convert.svg_to_png(to_svg(sheet, theme, scale))


def to_pdf(sheet: Sheet, theme: Theme) -> bytes:
    """The converter writes its fonts in a random order, so it takes a single font to give the same bytes each time."""
    scale = min(1, LONGEST_PDF / math.ceil(max(sheet.width, sheet.height)))
    return vl_convert.svg_to_pdf(to_svg(sheet, theme, scale, one_font=True))
