"""A montage: lays images out side by side on one PNG."""

import io
import math
from pathlib import Path

import numpy as np

from nndsl.files import write_atomically
from nndsl.tensor.program import Array

SMALLEST_TILE = 56  # pixels; a smaller image is enlarged by a whole factor
INNER_GAP = 2  # between the tiles of one row of the data
GAP = 8
MOST_TILES_IN_A_LINE = 16
MOST_PIXELS = 8_000_000
PAPER = (190, 208, 230)  # not a grey, so that the edge of every grey image shows


def write_montage(path: Path, images: Array) -> int:
    """Takes (rows, tiles, height, width, 1 or 3 colours), from 0 to 1, and tells how many rows it had room for."""
    from PIL import Image, ImageOps

    zoom = math.ceil(SMALLEST_TILE / max(images.shape[2:4]))
    images = images[: max(1, MOST_PIXELS // (math.prod(images.shape[1:4]) * zoom**2))]
    pixels = np.round(255 * images).astype(np.uint8).repeat(zoom, 2).repeat(zoom, 3)
    groups = np.stack([_grid(tiles, min(len(tiles), MOST_TILES_IN_A_LINE), INNER_GAP) for tiles in pixels])
    count, height, width, _ = groups.shape
    across = count if count * width <= MOST_TILES_IN_A_LINE * SMALLEST_TILE else math.sqrt(count * height / width)
    sheet = _grid(groups, math.ceil(across), GAP)
    content = io.BytesIO()
    ImageOps.expand(Image.fromarray(sheet), GAP, PAPER).save(content, "PNG")
    write_atomically(path, content.getvalue())
    return int(count)


def _grid(tiles: Array, across: int, gap: int) -> Array:
    count, height, width, _ = tiles.shape
    padded = np.full((count + -count % across, height + gap, width + gap, len(PAPER)), PAPER, np.uint8)
    padded[:count, :height, :width] = tiles
    lines = padded.reshape(-1, across, *padded.shape[1:]).swapaxes(1, 2)
    return lines.reshape(-1, across * (width + gap), len(PAPER))[:-gap, :-gap]
