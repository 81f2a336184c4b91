"""A pretrained model frames photos as its own library does."""

from types import SimpleNamespace

import checkpoints
import numpy as np
import pytest
from numerics import assert_close
from PIL import Image

import nndsl
from nndsl.data.photos import framed_photos
from nndsl.hub.photos import photo_settings
from nndsl.hub.repository import Repository

PIXELS = np.random.default_rng(0).integers(256, size=(30, 45, 3), dtype=np.uint8)
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def framed(image, size, box, resample):
    return np.asarray(image.resize(size, resample).crop(box)).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("config", "size", "box", "resample"),
    [
        ({"size": {"height": 6, "width": 9}}, (9, 6), (0, 0, 9, 6), BILINEAR),
        ({"image_processor_type": "BitImageProcessor", "size": 10, "crop_size": 8}, (15, 10), (3, 1, 11, 9), BICUBIC),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14}, (24, 16), (5, 1, 19, 15), BICUBIC),
        ({"image_processor_type": "ConvNextImageProcessor"}, (384, 384), (0, 0, 384, 384), BICUBIC),
        ({"input_size": [3, 8, 8], "crop_pct": 0.8}, (15, 10), (4, 1, 12, 9), BICUBIC),  # 3.5 goes to the even 4
        ({"input_size": [3, 8, 8], "crop_pct": 0.8, "crop_mode": "squash"}, (10, 10), (1, 1, 9, 9), BICUBIC),
    ],
)
def test_each_library_resizes_and_crops_in_its_own_way(config, size, box, resample, tmp_path):
    checkpoint = checkpoints.vit()
    checkpoint.files["preprocessor_config.json"] = config
    checkpoint.write(tmp_path, **{"pretrained_cfg": config} if "input_size" in config else {})
    shape, framing, _ = photo_settings(Repository(tmp_path))
    (found,) = framed_photos([PIXELS], SimpleNamespace(shape=shape), framing)
    assert np.array_equal(found, framed(Image.fromarray(PIXELS), size, box, resample))


def test_paths_images_and_arrays_give_the_same_also_after_saving(tmp_path):
    checkpoint = checkpoints.vit("Dinov2Model")
    model = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")
    Image.fromarray(PIXELS).resize((240, 360)).save(
        path := tmp_path / "a.jpg"
    )  # so large that a draft would be quicker
    with Image.open(path) as image:
        wanted = checkpoint(framed(image, (14, 21), (1, 4, 13, 16), BICUBIC))
        model.save(tmp_path / "saved.safetensors")
        for each in model, nndsl.load_model(tmp_path / "saved.safetensors", "reference"):
            assert_close(each([path, str(path), image, np.asarray(image)]), np.stack([wanted] * 4))
        assert_close(model(np.asarray(image)[None])[0], wanted)
        assert_close(model(tmp_path.glob("*.jpg"))[0], wanted)
        with pytest.raises(nndsl.ZooError, match="is a model file"):
            nndsl.load(tmp_path / "saved.safetensors")
        assert_close(model([image.convert("L")]), model([image.convert("L").convert("RGB")]))
    for x, words in [
        (path, "list of photos"),
        ([tmp_path / "absent.png"], "cannot read"),
        ([PIXELS / 255], "photo 0 holds float64"),
        (checkpoints.photo(12)[None] / 255, "pixels from 0 to 255"),
        ((checkpoints.photo(12)[None] / 255 - 0.45) / 0.225, "pixels from 0 to 255"),
        ([Image.new("I;16", (5, 5))], "mode I;16"),
    ]:
        with pytest.raises(nndsl.ZooError, match=words):
            model(x)


def test_classes_of_one_name_are_told_apart(tmp_path):
    model = nndsl.from_pretrained(checkpoints.vit().write(tmp_path), "reference")
    assert model.preparation.classes == {"label": ["crane (0)", "cat", "crane (2)"]}
