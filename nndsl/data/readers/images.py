"""The image reader: a folder of image files, or one, as an array of (images, channels, height, width).

Pillow decodes files of up to 8 bits a sample. It would cut deeper colour samples to 8 bits, so tifffile and imagecodecs
decode those, and they are converted and resized as float32.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nndsl.data.notes import Note, quoted, tally
from nndsl.data.readers.sources import IMAGE_SUFFIXES, natural_key, undamaged
from nndsl.errors import ZooError, counted, listing
from nndsl.files import file_errors
from nndsl.graph.ir import Layer
from nndsl.graph.styles import show_shape
from nndsl.memory import check_memory
from nndsl.runtime.inputs.pixels import Framing, PixelDepth
from nndsl.tensor.program import Array

FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, which Pillow uses for 8 bits

Size = tuple[int, int, int]  # channels, height and width


@dataclass(frozen=True)
class _File:
    """An open image file. Only its header has been read.

    `decode` gives an upright Pillow image of 8 bits or, for a deeper file, samples of (height, width, channels) as they
    lie in the file: grey or RGB, and then perhaps straight alpha. Told what size is wanted, it may give a smaller
    image than the file's.
    """

    depth: PixelDepth
    stored_size: Size
    orientation: Callable[[], int | None]
    decode: Callable[[Size | None], Image.Image | Array]


def image_files(path: Path, note: Note) -> dict[str, Path]:
    """The image files by their names within the folder, in the order in which a file manager lists them."""
    if not path.is_dir():
        return {path.name: path}
    with file_errors("read", path):
        files = {file.relative_to(path).as_posix(): file for file in _files_in(path, ())}
    if others := [name for name in files if not name.lower().endswith(IMAGE_SUFFIXES)]:
        note(f"{path}: left out {counted(len(others), 'file')} of no known image type: {quoted(*others)}")
    if len(others) == len(files):
        raise ZooError(f"{path} is a folder with no images in it", hint="to read a table, give the name of its file")
    names = (name for name in files if name.lower().endswith(IMAGE_SUFFIXES))
    return {os.fsencode(name).decode(errors="backslashreplace"): files[name] for name in names}


def size_for(layer: Layer, files: Sequence[Path], trained: Sequence[int] | None) -> Size:
    """The size to read images at. What the layer leaves open is as in training, or else as in most of the files."""
    shape = tuple(trained or layer.shape or (None, None, None))
    shape = (1, *shape[:2]) if len(shape) > 1 and shape[2:] in ((), (1,)) else shape
    if len(shape) == 3 and shape[0] in MODES and shape[1] and shape[2]:
        return shape[0], shape[1], shape[2]
    sizes = Counter(filter(None, map(_size_of, files))) or Counter([(1, 1, 1)])
    channels = max(size[0] for size in sizes)
    _, height, width = sizes.most_common(1)[0][0]
    if len(shape) == 3 and shape[0] in (None, *MODES):
        return shape[0] or channels, shape[1] or height, shape[2] or width
    if len(shape) == 1 and (count := shape[0]):
        squares = [(depth, math.isqrt(count // depth), math.isqrt(count // depth)) for depth in (channels, 1, 3)]
        for size in (channels, height, width), (1, height, width), *squares:
            if math.prod(size) == count:
                return size
    hint = f"write `{layer.name}: input[channels, height, width]`, with 1, 3 or 4 channels"
    raise ZooError(f"`{layer.name}` takes {show_shape(layer.shape)}, which is not the shape of an image", hint=hint)


def depth_of(files: Sequence[Path]) -> PixelDepth:
    """The deepest of the files, so that no level is lost."""
    whites = set[int]()
    extremes = list[float]()
    for path in files:
        with suppress(ZooError), _opened(path) as file:  # `read_images` will name a broken one
            if file.depth.is_float:
                samples = np.nan_to_num(np.asarray(file.decode(file.stored_size)))
                extremes += [samples.min(), samples.max()]
            else:
                whites.add(file.depth.white or 0)
    if extremes and not whites:
        return PixelDepth.of_values(np.dtype(np.float32), min(extremes), max(extremes))
    return PixelDepth(max(whites, default=255))


def read_images(
    files: Sequence[Path | Image.Image], size: Size, depth: PixelDepth, note: Note, framing: Framing | None = None
) -> Array:
    """As uint8 if `depth` and all the files have 8 bits; else as float32. With no `framing`, each is squashed."""
    purpose = f"{counted(len(files), 'image')} of {show_shape(size)}"
    hint = "give the input a smaller shape, such as `input[3, 64, 64]`, and the images are scaled to it"
    check_memory(len(files) * math.prod(size), purpose, hint)
    images: Array = np.zeros((len(files), *size), np.uint8)
    faults = {}
    scaled = 0
    for place, path in enumerate(files):
        try:
            with _opened(path) as file:
                planes = _planes(file.decode(None if framing else size), file, size[0])
        except ZooError as error:
            faults[str(path)] = error.message
            continue
        if file.depth.is_float and not depth.is_float:
            _check_unit_range(path, planes)
        scaled += not framing and planes[0].size != size[:0:-1]
        resized = [
            _framed(path, plane, framing or Framing(size[1:], Image.Resampling.BILINEAR.value), size)
            for plane in planes
        ]
        pixels = _at_depth(path, np.dstack(resized), file.depth, depth)
        if pixels.dtype != np.uint8 and images.dtype == np.uint8:
            check_memory(images.size * pixels.itemsize, purpose, hint)
            images = images.astype(np.float32)
        images[place] = pixels.transpose(2, 0, 1)
    if faults:
        first, *others = faults
        more = f"; also broken: {listing(others, 8)}" if others else ""
        raise ZooError(faults[first] + more, hint="mend or delete what is broken")
    words = f"{size[2]} x {size[1]} pixels"
    tally(note, "scaled", {"": scaled}, lambda counts: f"scaled {counted(counts.total(), 'image')} to {words}")
    return images


def _files_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (place := folder.resolve()) in above:  # a link back up
        return
    for entry in sorted(folder.iterdir(), key=natural_key):
        if not (entry.name.startswith(".") or entry.name.lower() in CLUTTER or entry.is_fifo()):
            yield from _files_in(entry, (*above, place)) if entry.is_dir() else [entry]


def _size_of(path: Path) -> Size | None:
    """Its size when upright. None for a broken file, which `read_images` will name."""
    with suppress(ZooError), _opened(path) as file:
        channels, height, width = file.stored_size
        return (channels, width, height) if file.orientation() in QUARTER_TURNS else file.stored_size
    return None


def _framed(path: object, plane: Image.Image, framing: Framing, size: Size) -> Array:
    height, width = framing.resized(plane.height, plane.width)
    check_memory(4 * height * width, f"{path}, resized to {width:,} x {height:,} pixels,")
    top = framing.offset(height, size[1])
    left = framing.offset(width, size[2])
    return np.asarray(plane.resize((width, height), framing.resample).crop((left, top, left + size[2], top + size[1])))


def _planes(decoded: Image.Image | Array, file: _File, channels: int) -> list[Image.Image]:
    """Upright, and on white unless alpha is wanted: one image of 8 bits, or one of float32 for each channel."""
    if isinstance(decoded, Image.Image):
        if decoded.has_transparency_data and channels != 4:
            decoded = Image.alpha_composite(Image.new("RGBA", decoded.size, "white"), decoded.convert("RGBA"))
        return [decoded.convert(MODES[channels])]
    white = np.float32(file.depth.white)
    samples = np.atleast_3d(decoded).astype(np.float32)
    colours, alpha = np.split(samples, [1 if samples.shape[2] < 3 else 3], axis=2)
    if alpha.size and channels != 4:
        colours = colours * (alpha / white) + (white - alpha)
    if channels == 1 and colours.shape[2] == 3:
        colours = (colours @ LUMA)[..., None]
    layers = list(np.moveaxis(colours, 2, 0))
    layers *= min(channels, 3) // len(layers)
    if channels == 4:
        layers.append(alpha[..., 0] if alpha.size else np.full_like(layers[0], white))
    planes = [Image.fromarray(layer) for layer in layers]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = file.orientation() or 1
        ImageOps.exif_transpose(plane, in_place=True)
    return planes


def _check_unit_range(path: object, planes: Sequence[Image.Image]) -> None:
    least = min(np.asarray(plane).min() for plane in planes)
    most = max(np.asarray(plane).max() for plane in planes)
    if least < 0 or most > 1 + 1e-6:  # the luma of white may round up
        message = f"{path} holds floats from {least:g} to {most:g}, so it has no scale in common with integer images"
        raise ZooError(message, hint="save it with 0 for black and 1 for white, or use float images throughout")


def _at_depth(path: object, pixels: Array, stored: PixelDepth, wanted: PixelDepth) -> Array:
    if (stored.is_float and wanted.is_float) or stored.white == wanted.white:
        return pixels
    if wanted.white is None:
        message = f"the model was trained on values around 0, and nothing says which of them is white in {path}"
        raise ZooError(message, hint="give an array, scaled as the training data was")
    return np.asarray(pixels * float(wanted.white) / (stored.white or 1), np.float32)


@contextmanager
def _opened(path: Path | Image.Image) -> Iterator[_File]:
    if isinstance(path, Image.Image):  # the caller's own, of 8 bits, which must stay as it is
        yield _File(PixelDepth(), (3, path.height, path.width), lambda: None, lambda _: _upright(path, None))
        return
    with file_errors("read", path), path.open("rb") as content, undamaged(path, "an image"):
        is_tiff = content.read(2) in (b"II", b"MM")
        content.seek(0)
        yield _tiff(path, content) if is_tiff else _by_pillow(path, content)


def _by_pillow(path: Path, content: IO[bytes]) -> _File:
    try:
        image = Image.open(content, formats=FORMATS)
    except UnidentifiedImageError:
        raise ZooError(f"{path} is no image of a known type") from None
    size = (1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width)
    file = partial(_File, stored_size=size, orientation=lambda: image.getexif().get(ExifTags.Base.Orientation))
    if image.mode == "F":
        return file(PixelDepth(1, True), decode=lambda _: np.asarray(image))
    if image.format in ("PNG", "PPM"):  # only the arguments of Pillow's decoder tell their depth
        decoder, _, start, arguments = image.tile[0]
        if ";16" in str(arguments) and image.format == "PNG":
            size = (1, *size[1:]) if str(arguments).startswith("LA") else size
            return file(PixelDepth(2**16 - 1), stored_size=size, decode=lambda _: _deep_png(content))
        white = 2**16 - 1 if ";16" in str(arguments) else arguments[-1] if isinstance(arguments, tuple) else 255
        if isinstance(white, int) and white > 255:
            return file(PixelDepth(white), decode=lambda _: _deep_pnm(content, start, decoder == "ppm_plain", size))
    return file(PixelDepth(), decode=partial(_upright, image))


def _upright(image: Image.Image, wanted: Size | None) -> Image.Image:
    if wanted:  # a large JPEG is far quicker to decode at a smaller scale
        image.draft(None, (2 * max(wanted), 2 * max(wanted)))
    return ImageOps.exif_transpose(image)


def _deep_png(content: IO[bytes]) -> Array:
    from imagecodecs import png_decode

    content.seek(0)
    return png_decode(content.read())


def _deep_pnm(content: IO[bytes], start: int, is_text: bool, size: Size) -> Array:
    content.seek(start)
    raster = content.read()
    samples = np.array(raster.split(), np.uint16) if is_text else np.frombuffer(raster, ">u2", math.prod(size))
    return samples.reshape(*size[1:], size[0])


def _tiff(path: Path, content: IO[bytes]) -> _File:
    """The first page. Its size comes from its tags, because only some versions of Pillow give that upright."""
    from tifffile import PHOTOMETRIC, TiffFile

    page: Any = TiffFile(content).pages.first
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    size = (1 if is_grey else 3, page.imagelength, page.imagewidth)
    file = partial(_File, stored_size=size, orientation=lambda: page.tags.valueof("Orientation"))
    bits = int(np.max(page.bitspersample))
    if bits <= 8:
        return file(PixelDepth(), decode=lambda wanted: _by_pillow(path, content).decode(wanted))
    # Integers of 32 bits, which Pillow writes for 16-bit data, have no white of their own.
    depth = PixelDepth(1, True) if page.dtype.kind == "f" else PixelDepth(2 ** min(bits, 16) - 1)
    return file(depth, decode=lambda _: _deep_tiff(path, page, size[0], depth.white or 1))


def _deep_tiff(path: Path, page: Any, channels: int, white: int) -> Array:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    model = PHOTOMETRIC(page.photometric)
    inks = 4 if model == PHOTOMETRIC.SEPARATED else channels
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    is_known = channels == 1 or model in (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED)
    if not is_known or page.dtype.kind == "c" or (channels == 1 and page.samplesperpixel > 1 + has_alpha):
        kind = f"{counted(page.samplesperpixel, 'channel')} of {page.dtype} ({model.name})"
        raise ZooError(f"{path} has {kind}, and deep images are read as grey, RGB or CMYK")
    check_memory(4 * page.size, f"the pixels of {path}")
    samples = page.asarray().astype(np.float32)
    samples = np.moveaxis(samples, page.axes.index("S"), 2) if "S" in page.axes else samples[..., None]
    colours = samples[..., :inks]
    alpha = samples[..., inks : inks + has_alpha]
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # premultiplied
        colours = np.divide(colours * white, alpha, out=np.zeros_like(colours), where=alpha > 0)
    if model == PHOTOMETRIC.MINISWHITE:
        colours = white - colours
    elif model == PHOTOMETRIC.SEPARATED:
        colours = (white - colours[..., :3]) * (1 - colours[..., 3:] / white)
    return np.dstack([colours, alpha])
