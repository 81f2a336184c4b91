"""A folder of images is read as people keep one."""

import csv
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from cli.printed import TO_MODEL
from PIL import ExifTags, Image, PngImagePlugin
from systems import native

import nndsl
from nndsl import ZooError
from nndsl.data.readers.images import depth_of, read_images, size_for
from nndsl.runtime.inputs.pixels import PixelDepth

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def save(name, image, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)
    return Path(name)


def test_every_mode_and_turn_gives_the_same_pixels(tmp_path):
    plain, turned = Image.fromarray(GREY), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6  # to be shown a quarter turn clockwise
    files = [
        *(save(tmp_path / f"{mode}.png", plain.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *(save(tmp_path / f"16.{kind}", Image.fromarray(GREY.astype(np.uint16) * 257)) for kind in ("png", "tif")),
        save(tmp_path / "cmyk.tif", plain.convert("CMYK")),
        save(tmp_path / "turned.png", Image.fromarray(np.rot90(GREY)), exif=turned),
        save(tmp_path / "ink.png", Image.fromarray(np.dstack([0 * GREY, 255 - GREY]))),
    ]
    for channels in (1, 3):
        images = read_images(files, (channels, 6, 8), PixelDepth(), pytest.fail)
        np.testing.assert_array_equal(images, np.broadcast_to(GREY, images.shape))


@pytest.fixture
def folder(nndsl_says):
    for n in range(1, 12):
        save(f"all/dark/{n}.png", Image.new("L", (8, 6), 5 * n))
        save(f"all/=light/{n}.JPG", Image.new("RGB", (8, 6) if n % 2 else (20, 30), (255 - 5 * n, 250, 240)))
    Path("all/.DS_Store").write_text("x")
    Path("all/dark/._1.png").write_text("x")
    Path("all/dark/notes.txt").write_text("x")
    if os.name == "posix":
        Path("all/dark/again").symlink_to("..")
    save("all/cover.png", Image.new("L", (8, 6)))


def spec(shape):
    Path("a.zoo").write_text(f"network A {{ x: input{shape} -> y: output; train ridge(alpha=0.1) }}")


@pytest.mark.parametrize(
    ("shape", "size"), [("", "8 x 6"), ("[1, 4, 4]", "4 x 4"), ("[48]", "8 x 6"), ("[25]", "5 x 5")]
)
def test_sub_folders_are_classes_and_each_row_names_its_file(nndsl_says, folder, shape, size):
    spec(shape)
    said = nndsl_says(f"train a.zoo --data all {TO_MODEL}")
    assert "22 rows" in said.out
    for words in f"images to {size} pixels", "left out 1 file of no known image type", "1 row with no target":
        assert words in said.err
    assert "22 of 22 right" in nndsl_says("run m.safetensors --input all -o out.csv").out
    assert nndsl_says("run m.safetensors --input all/=light -o out.csv").out == ""
    rows = [row[:2] for row in csv.reader(Path("out.csv").read_text().splitlines())]
    assert rows == [["file", "y"], *([f"{n}.JPG", "'=light"] for n in range(1, 12))]
    assert "\n3.png\tdark\t" in nndsl_says("run m.safetensors --input all/dark/3.png").out


def test_images_come_in_the_range_that_training_had(nndsl_says):
    spec("")
    np.save("x.npy", np.array([GREY, 255 - GREY]) / 255)
    np.save("y.npy", np.array([0.25, 0.5]))
    nndsl_says(f"train a.zoo --data x.npy --labels y.npy {TO_MODEL}")
    save("new/2024/a.png", Image.fromarray(GREY))
    nndsl_says("run m.safetensors --input x.npy -o arrays.npy")
    nndsl_says("run m.safetensors --input new -o images.npy")
    np.testing.assert_allclose(np.load("images.npy"), np.load("arrays.npy")[:1], rtol=1e-6)


def test_a_file_that_claims_all_the_memory_is_named(tmp_path, monkeypatch):
    def refuse(_):
        raise MemoryError

    file = save(tmp_path / "a.png", Image.fromarray(GREY))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", refuse)
    with pytest.raises(ZooError, match=r"a\.png is damaged, or too large"):
        read_images([file], (1, 6, 8), PixelDepth(), pytest.fail)


def test_every_broken_file_is_named(nndsl_says, folder):
    spec("")
    Path("all/dark/2.png").write_bytes(Path("all/dark/2.png").read_bytes()[:45])
    Path("all/dark/3.png").write_text("<html>")
    said = nndsl_says(f"train a.zoo --data all {TO_MODEL}", 1).err
    assert native("all/dark/2.png is damaged") in said and native("also broken: `all/dark/3.png`") in said


def test_a_folder_with_no_classes_is_refused(nndsl_says, folder):
    spec("")
    assert "sub-folder of its name" in nndsl_says(f"train a.zoo --data all/=light {TO_MODEL}", 1).err
    for part in ("train", "test"):
        save(f"set/{part}/dark/1.png", Image.new("L", (8, 6)))
    assert native("such as set/train") in nndsl_says(f"train a.zoo --data set {TO_MODEL}", 1).err


STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}
"""How a file of each EXIF orientation stores an upright image."""


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["png", "jpg", "webp", "tif", "lzw.tif", "16.png", "16.tif", "float.tif", "rgb16.tif"])
def test_a_turned_image_is_upright_and_has_its_upright_size(tmp_path, kind, orientation):
    stored, file, exif = np.ascontiguousarray(STORED[orientation](GREY)), tmp_path / f"a.{kind}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = stored.astype(np.uint16) * 257 if "16" in kind else stored / np.float32(255) if "float" in kind else stored
    if kind == "rgb16.tif":
        tifffile.imwrite(file, np.dstack([stored] * 3), photometric="rgb", extratags=[(274, "H", 1, orientation)])
    else:
        options = {"jpg": {"quality": 100}, "webp": {"lossless": True}, "lzw.tif": {"compression": "tiff_lzw"}}
        save(file, Image.fromarray(stored), exif=exif, **options.get(kind, {}))
    layer = nndsl.parse("network A { x: input -> y: output[2] }").spec.graph.inputs[0]
    assert size_for(layer, [file], None)[1:] == (6, 8)
    images = read_images([file], (1, 6, 8), PixelDepth(), pytest.fail)
    np.testing.assert_allclose(images[0, 0], GREY, atol=2 if kind == "jpg" else 1e-4)


def deep(file, samples, **options):
    if file.suffix == ".png":
        file.write_bytes(imagecodecs.png_encode(samples))
    elif file.suffix == ".ppm":
        magic = (2 if samples.ndim == 2 else 3) + 3 * (not options.get("is_text"))
        raster = " ".join(map(str, samples.flat)).encode() if magic < 5 else samples.astype(">u2").tobytes()
        file.write_bytes(b"P%d 8 6 %d\n" % (magic, options["white"]) + raster)
    else:
        tifffile.imwrite(file, samples, **{"photometric": "rgb" if samples.ndim == 3 else "minisblack"} | options)
    return file


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "dtype", "options", "depth"),
    [
        ("a.png", "u2", {}, PixelDepth(65535)),
        ("a.tif", "u2", {}, PixelDepth(65535)),
        ("a.tif", "u2", {"byteorder": ">", "compression": "lzw"}, PixelDepth(65535)),
        ("a.tif", "u2", {"bitspersample": 12}, PixelDepth(4095)),
        ("a.tif", "i2", {}, PixelDepth(65535)),
        ("a.tif", "i4", {}, PixelDepth(65535)),
        ("a.tif", "f4", {}, PixelDepth(255, True)),
        ("a.tif", "f8", {}, PixelDepth(255, True)),
        ("a.ppm", "u2", {"white": 4095}, PixelDepth(4095)),
        ("a.ppm", "u2", {"white": 65535}, PixelDepth(65535)),
        ("a.ppm", "u2", {"white": 1023, "is_text": True}, PixelDepth(1023)),
    ],
)
def test_every_level_of_a_deep_image_is_kept(tmp_path, name, dtype, options, depth, channels):
    samples = (np.arange(48 * channels).reshape(6, 8, channels) + (-5 if dtype == "i2" else 20.25)).astype(dtype)
    file = deep(tmp_path / name, samples.squeeze(), **options)
    assert depth_of([file]) == depth
    images = read_images([file], (channels, 6, 8), depth, pytest.fail)
    np.testing.assert_array_equal(images[0], samples.transpose(2, 0, 1))


@pytest.mark.parametrize("size", [(1, 6, 8), (3, 6, 8), (4, 6, 8), (3, 4, 5)])
def test_deep_images_are_converted_and_resized_as_pillow_does_with_8_bits(tmp_path, size):
    colours = np.random.default_rng(0).integers(1, 256, size=(6, 8, 4), dtype=np.uint8)
    wide, premultiplied = colours.astype(np.uint16) * 257, colours * (colours[..., 3:] / 255 * 257)
    premultiplied[..., 3] = wide[..., 3]
    pairs = [
        (deep(tmp_path / "1.png", wide), Image.fromarray(colours)),
        (deep(tmp_path / "2.png", wide[..., :2].copy()), Image.fromarray(colours[..., :2])),
        (deep(tmp_path / "3.tif", wide, extrasamples=["unassalpha"]), Image.fromarray(colours)),
        (deep(tmp_path / "4.tif", np.uint16(premultiplied), extrasamples=["assocalpha"]), Image.fromarray(colours)),
        (deep(tmp_path / "5.tif", wide[..., 0], photometric="miniswhite"), Image.fromarray(255 - colours[..., 0])),
        (deep(tmp_path / "6.tif", wide, photometric="separated"), Image.frombytes("CMYK", (8, 6), colours.tobytes())),
        (deep(tmp_path / "7.tif", wide.transpose(2, 0, 1)[:3], planarconfig=2), Image.fromarray(colours[..., :3])),
    ]
    for file, plain in pairs:
        found, wanted = read_images([file, save(tmp_path / "8.tif", plain)], size, PixelDepth(), lambda *_: None)
        np.testing.assert_allclose(found, wanted, atol=1.5, err_msg=file.name)


def test_mixed_depths_come_to_the_deepest(tmp_path):
    files = [
        save(tmp_path / "8.png", Image.fromarray(GREY)),
        deep(tmp_path / "16.png", GREY.astype(np.uint16) * 257),
        deep(tmp_path / "float.tif", GREY / 255),
    ]
    images = read_images(files, (1, 6, 8), depth_of(files), pytest.fail)
    np.testing.assert_allclose(images, np.broadcast_to(GREY * 257.0, images.shape), rtol=1e-6)
    files.append(deep(tmp_path / "kelvin.tif", GREY + 200.0))
    with pytest.raises(ZooError, match=r"kelvin\.tif holds floats from 200 to 435"):
        read_images(files, (1, 6, 8), depth_of(files), pytest.fail)


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "u2"), ("tif", "f4")])
def test_a_model_of_dim_deep_images_learns_and_answers_as_for_their_array(nndsl_says, suffix, dtype):
    spec("")
    images = 20 + np.random.default_rng(0).integers(50, size=(20, 6, 8)) + 50 * (np.arange(20) > 9)[:, None, None]
    for number, image in enumerate(images := images.astype(dtype)):
        save(f"all/{'ab'[number > 9]}/{number}.{suffix}", Image.fromarray(image))
    np.save("x.npy", images[:, None])
    np.save("y.npy", np.repeat(["a", "b"], 10))
    for data in "all", "x.npy --labels y.npy":
        nndsl_says(f"train a.zoo --data {data} {TO_MODEL}")
        assert "20 of 20 right" in nndsl_says("run m.safetensors --input all -o files.npy").out
        nndsl_says("run m.safetensors --input x.npy -o arrays.npy")
        np.testing.assert_array_equal(np.load("files.npy"), np.load("arrays.npy"))


def test_a_model_of_centred_values_refuses_integer_images(nndsl_says):
    spec("")
    np.save("x.npy", np.array([GREY, 255 - GREY]) / 127.5 - 1)
    np.save("y.npy", np.array([0.25, 0.5]))
    nndsl_says(f"train a.zoo --data x.npy --labels y.npy {TO_MODEL}")
    save("a.png", Image.fromarray(GREY))
    assert "nothing says which of them is white in a.png" in nndsl_says("run m.safetensors --input a.png", 1).err


def test_a_model_fitted_in_python_is_told_the_scale_of_its_pixels(nndsl_says):
    image = np.arange(0, 240, 15, dtype=np.uint8).reshape(4, 4)
    Image.fromarray(image).save("a.png")
    model = nndsl.parse("network N { x: input[1, 4, 4] -> y: output[2] }").compile("reference")
    model.save("m.safetensors")
    assert "`--pixels`" in nndsl_says("run m.safetensors --input a.png", 1).err
    nndsl_says("run m.safetensors --input a.png --pixels unit -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model(image[None, None] / 255))
