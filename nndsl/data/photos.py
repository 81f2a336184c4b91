"""Reads a folder of image files, or one, as rows of bytes: (images, channels, height, width)."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nndsl.data.cells import quoted
from nndsl.data.notes import Note, tally
from nndsl.data.sources import IMAGE_SUFFIXES, undamaged
from nndsl.errors import ZooError, counted, listing
from nndsl.files import explained
from nndsl.graph.ir import Layer
from nndsl.graph.styles.base import show
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")

Size = tuple[int, int, int]
"""Channels, height and width."""


def image_files(path: Path, note: Note) -> dict[str, Path]:
    """By their names within the folder, in the order in which a file manager lists them."""
    if not path.is_dir():
        return {path.name: path}
    with explained("read", path):
        files = {file.relative_to(path).as_posix(): file for file in _files_in(path, ())}
    if others := [name for name in files if not name.lower().endswith(IMAGE_SUFFIXES)]:
        note(f"{path}: left out {counted(len(others), 'file')} of no known image type: {quoted(*others)}")
    if len(others) == len(files):
        raise ZooError(f"{path} is a folder with no images in it", hint="to read a table, give the name of its file")
    names = (name for name in files if name.lower().endswith(IMAGE_SUFFIXES))
    return {os.fsencode(name).decode(errors="backslashreplace"): files[name] for name in names}


def size_for(layer: Layer, files: Sequence[Path], trained: Sequence[int] | None) -> Size:
    """What the layer leaves open is as in training, or else as in most of the files."""
    shape = tuple(trained or layer.shape or (None, None, None))
    shape = (1, *shape[:2]) if len(shape) > 1 and shape[2:] in ((), (1,)) else shape
    if len(shape) == 3 and shape[0] in MODES and shape[1] and shape[2]:
        return shape[0], shape[1], shape[2]
    sizes = Counter(filter(None, map(_size_of, files))) or Counter([(1, 1, 1)])
    channels, (_, height, width) = max(size[0] for size in sizes), sizes.most_common(1)[0][0]
    if len(shape) == 3 and shape[0] in (None, *MODES):
        return shape[0] or channels, shape[1] or height, shape[2] or width
    if len(shape) == 1 and (count := shape[0]):
        squares = [(depth, math.isqrt(count // depth), math.isqrt(count // depth)) for depth in (channels, 1, 3)]
        for size in (channels, height, width), (1, height, width), *squares:
            if math.prod(size) == count:
                return size
    hint = f"write `{layer.name}: input[channels, height, width]`, with 1, 3 or 4 channels"
    raise ZooError(f"`{layer.name}` takes {show(layer.shape)}, which is not the shape of an image", hint=hint)


def read_images(files: Sequence[Path], size: Size, note: Note) -> Array:
    hint = "give the input a smaller shape, such as `input[3, 64, 64]`, and the images are scaled to it"
    check_memory(len(files) * math.prod(size), f"{counted(len(files), 'image')} of {show(size)}", hint)
    images, faults, scaled = np.empty((len(files), *size), np.uint8), {}, 0
    for place, file in enumerate(files):
        try:
            with _opened(file) as opened:
                opened.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG is far quicker to read in part
                image = _plain(file, ImageOps.exif_transpose(opened), MODES[size[0]])
        except ZooError as error:
            faults[str(file)] = error.message
            continue
        scaled += image.size != size[:0:-1]
        pixels = np.asarray(image.resize(size[:0:-1], Image.Resampling.BILINEAR))
        images[place] = np.atleast_3d(pixels).transpose(2, 0, 1)
    if faults:
        first, *others = faults
        raise ZooError(
            faults[first] + f"; also broken: {listing(others, 8)}" * bool(others), hint="mend or delete what is broken"
        )
    words = f"{size[2]} x {size[1]} pixels"
    tally(note, "scaled", {"": scaled}, lambda counts: f"scaled {counted(counts.total(), 'image')} to {words}")
    return images


def _files_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (place := folder.resolve()) in above:  # a link back up
        return
    for entry in sorted(folder.iterdir(), key=_natural):
        if not (entry.name.startswith(".") or entry.name.lower() in CLUTTER or entry.is_fifo()):
            yield from _files_in(entry, (*above, place)) if entry.is_dir() else [entry]


def _natural(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.casefold()), path.name


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    with explained("read", file), file.open("rb") as content, undamaged(file, "an image"):
        try:
            yield Image.open(content, formats=FORMATS)
        except UnidentifiedImageError:
            raise ZooError(f"{file} is no image of a known type") from None


def _size_of(file: Path) -> Size | None:
    """None for a broken file, which `read_images` will name."""
    try:
        with _opened(file) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            width, height = image.size[::-1] if is_turned else image.size
            return 1 if Image.getmodebase(image.mode) == "L" else 3, height, width
    except ZooError:
        return None


def _plain(file: Path, image: Image.Image, mode: str) -> Image.Image:
    """With 8 bits a channel, and on white where it was transparent."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise ZooError(f"the values in {file} are no whole numbers of 8 or 16 bits")
        image = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
