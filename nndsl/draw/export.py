"""Turns SVG into PNG and PDF."""

import math

import vl_convert

SHARPNESS = 2
MOST_PIXELS = 64_000_000
LONGEST_SIDE = 32_000


def to_png(svg: str, width: float, height: float) -> bytes:
    """Two pixels to a unit, or as many as viewers can open."""
    scale = min(SHARPNESS, LONGEST_SIDE / max(width, height), math.sqrt(MOST_PIXELS / (width * height)))
    return vl_convert.svg_to_png(svg, scale=scale)


def to_pdf(svg: str) -> bytes:
    return vl_convert.svg_to_pdf(svg)
