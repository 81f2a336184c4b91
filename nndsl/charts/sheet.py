"""Lays images out on one PNG."""

import io
import math
from pathlib import Path

import numpy as np

from nndsl.files import write_whole
from nndsl.tensor.program import Array

SMALLEST_TILE, INNER_GAP, GAP = 56, 2, 8
MOST_TILES_IN_A_LINE = 16
MOST_PIXELS = 4_000_000
PAPER = 255


def write_sheet(path: Path, images: Array) -> int:
    """Takes (rows, tiles, height, width, 1 or 3 colours), from 0 to 1, and tells how many rows it had room for."""
    from PIL import Image

    zoom = math.ceil(SMALLEST_TILE / max(images.shape[2:4]))
    images = images[: max(1, MOST_PIXELS // (math.prod(images.shape[1:4]) * zoom**2))]
    pixels = np.round(255 * images).astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    groups = np.stack([_grid(tiles, min(len(tiles), MOST_TILES_IN_A_LINE), INNER_GAP) for tiles in pixels])
    count, height, width, _ = groups.shape
    across = count if count * width <= MOST_TILES_IN_A_LINE * SMALLEST_TILE else math.sqrt(count * height / width)
    sheet = np.pad(_grid(groups, math.ceil(across), GAP), [(GAP, GAP), (GAP, GAP), (0, 0)], constant_values=PAPER)
    content = io.BytesIO()
    Image.fromarray(sheet[..., 0] if sheet.shape[2] == 1 else sheet).save(content, "PNG")
    write_whole(path, content.getvalue())
    return int(count)


def _grid(tiles: Array, across: int, gap: int) -> Array:
    padded = np.pad(tiles, [(0, -len(tiles) % across), (0, gap), (0, gap), (0, 0)], constant_values=PAPER)
    _, height, width, colours = padded.shape
    lines = padded.reshape(-1, across, height, width, colours).swapaxes(1, 2)
    return np.asarray(lines.reshape(-1, across * width, colours)[:-gap, :-gap])
