"""How a model's own library prepares its photos: from the image processor of transformers, or from timm's config."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from nndsl.errors import ZooError
from nndsl.hub.repository import Repository, Settings
from nndsl.runtime.inputs.pixels import SCALINGS, WHITE, Framing, PixelScaling

Filter = Literal[0, 1, 2, 3, 4, 5]
FILTERS: dict[str, Filter] = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}
HALVES = {"image_mean": 0.5, "image_std": 0.5}
PROCESSORS: dict[str, dict[str, Any]] = {  # with the defaults that transformers gives each
    "ViT": {"size": 224, "resample": 2, **HALVES},
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 224 / 256, **HALVES},
    "Bit": {
        "size": 224,
        "resample": 3,
        "do_center_crop": True,
        "crop_size": 224,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
}
USUAL_PROCESSORS = {"vit": "ViT", "dinov2": "Bit", "resnet": "ConvNext"}  # by `model_type`
CONVNEXT_CROPS_BELOW = 384  # from this size on, it squashes the whole photo instead


class PhotoSettings(NamedTuple):
    shape: tuple[int, int, int]
    framing: Framing
    pixels: PixelScaling


def photo_settings(repository: Repository) -> PhotoSettings:
    is_timm = "pretrained_cfg" in repository.config.values
    found = _of_timm(repository.config.part("pretrained_cfg")) if is_timm else _of_transformers(repository)
    if min(found.shape) < 1 or found.shape[0] not in (1, 3) or len(found.pixels.mean) not in (1, found.shape[0]):
        raise ZooError(f"{repository.name} takes {list(found.shape)}, which with its scaling is no grey or RGB photo")
    if not found.framing.covers(*found.shape[1:]):
        raise ZooError(f"{repository.name} crops its photos to more than their size, which is not supported")
    return found


def _of_transformers(repository: Repository) -> PhotoSettings:
    given = repository.settings("preprocessor_config.json", is_required=True)
    key = "image_processor_type" if given.values.get("image_processor_type") else "feature_extractor_type"
    endings = ("ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor")
    usual = USUAL_PROCESSORS.get(repository.config.get("model_type", str, ""), "ViT") + endings[0]
    kind = given.choice(key, {name + ending: name for ending in endings for name in PROCESSORS}, usual)
    settings = Settings(PROCESSORS[kind] | {k: v for k, v in given.values.items() if v is not None}, given.file)
    settings.require(do_resize=True, do_pad=False)
    resize = _size(settings, "size", is_square=kind == "ViT")
    crop = _size(settings, "crop_size", is_square=True) if settings.get("do_center_crop", bool, False) else resize
    if kind == "ConvNext":
        settings.require(do_center_crop=False)
        if not isinstance(resize, int):
            raise settings.unsupported("size", "it needs a `shortest_edge`")
        crop = resize, resize
        resize = int(resize / settings.positive("crop_pct")) if resize < CONVNEXT_CROPS_BELOW else crop
    if isinstance(crop, int):
        raise settings.unsupported("size", "photos need one size: a `height` and a `width`, or a `crop_size`")
    factor = WHITE * (settings.positive("rescale_factor", 1 / WHITE) if settings.get("do_rescale", bool, True) else 1)
    if not settings.get("do_normalize", bool, True):
        settings = Settings({**settings.values, "image_mean": 0, "image_std": 1}, settings.file)
    resample = settings.choice("resample", {number: number for number in FILTERS.values()})
    shape = repository.config.size("num_channels", 3), *crop
    return PhotoSettings(shape, Framing(resize, resample), _scaling(settings, "image_mean", "image_std", factor))


def _of_timm(given: Settings) -> PhotoSettings:
    """Its `input_size` and `crop_pct`, which timm takes unless it is asked for those of testing."""
    settings = Settings(dict(zip(("mean", "std"), SCALINGS["imagenet"], strict=True)) | dict(given.values), given.file)
    _, height, width = shape = settings.get("input_size", tuple[int, int, int], (3, 224, 224))
    share = settings.positive("crop_pct", 0.875)
    scaled = math.floor(height / share), math.floor(width / share)
    resize = scaled if settings.choice("crop_mode", {"center": False, "squash": True}, "center") else scaled[0]
    if isinstance(resize, int) and height != width:
        raise settings.unsupported("input_size", "a centred crop must be square")
    framing = Framing(resize, settings.choice("interpolation", FILTERS, "bicubic"), "even")
    return PhotoSettings(shape, framing, _scaling(settings, "mean", "std", 1))


def _size(settings: Settings, name: str, is_square: bool) -> int | tuple[int, int]:
    """A height and a width, or the length of the shorter side. `is_square` says what a bare number means."""
    match settings.get(name, int | dict[str, int | None]):
        case int(side):
            return (side, side) if is_square else side
        case {"height": int(height), "width": int(width), **others} if not any(others.values()):
            return height, width
        case {"shortest_edge": int(side), **others} if not any(others.values()):
            return side
    raise settings.unsupported(name, "give a `height` and a `width`, or a `shortest_edge`")


def _scaling(settings: Settings, mean: str, std: str, white: float) -> PixelScaling:
    """For a mean and a standard deviation on the scale where white is `white`."""
    parts: list[float | list[float]] = [settings.get(name, float | list[float]) for name in (mean, std)]
    try:
        scaled = np.broadcast_arrays(*(np.atleast_1d(part) / white for part in parts))
        return PixelScaling(*(tuple(part.tolist()) for part in scaled))
    except ValueError:
        raise ZooError(f"`{mean}` and `{std}` in {settings.file} are no scaling of pixels") from None
