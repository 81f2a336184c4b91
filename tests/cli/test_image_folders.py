"""A folder of images is read as people keep one."""

import csv
from pathlib import Path

import numpy as np
import pytest
from cli.printed import TO_MODEL
from PIL import ExifTags, Image, PngImagePlugin

from nndsl import ZooError
from nndsl.data.photos import read_images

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
        images = read_images(files, (channels, 6, 8), pytest.fail)
        np.testing.assert_array_equal(images, np.broadcast_to(GREY, images.shape))


@pytest.fixture
def folder(nndsl_says):
    for n in range(1, 12):
        save(f"all/dark/{n}.png", Image.new("L", (8, 6), 5 * n))
        save(f"all/=light/{n}.JPG", Image.new("RGB", (8, 6) if n % 2 else (20, 30), (255 - 5 * n, 250, 240)))
    Path("all/.DS_Store").write_text("x")
    Path("all/dark/._1.png").write_text("x")
    Path("all/dark/notes.txt").write_text("x")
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
    assert "divided by 255" in nndsl_says("run m.safetensors --input new -o images.npy").err
    np.testing.assert_allclose(np.load("images.npy"), np.load("arrays.npy")[:1], rtol=1e-6)


def test_a_file_that_claims_all_the_memory_is_named(tmp_path, monkeypatch):
    def refuse(_):
        raise MemoryError

    file = save(tmp_path / "a.png", Image.fromarray(GREY))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", refuse)
    with pytest.raises(ZooError, match=r"a\.png is damaged, or too large"):
        read_images([file], (1, 6, 8), pytest.fail)


def test_every_broken_file_is_named(nndsl_says, folder):
    spec("")
    Path("all/dark/2.png").write_bytes(Path("all/dark/2.png").read_bytes()[:45])
    Path("all/dark/3.png").write_text("<html>")
    said = nndsl_says(f"train a.zoo --data all {TO_MODEL}", 1).err
    assert "all/dark/2.png is damaged" in said and "also broken: `all/dark/3.png`" in said


def test_a_folder_with_no_classes_is_refused(nndsl_says, folder):
    spec("")
    assert "sub-folder of its name" in nndsl_says(f"train a.zoo --data all/=light {TO_MODEL}", 1).err
    for part in ("train", "test"):
        save(f"set/{part}/dark/1.png", Image.new("L", (8, 6)))
    assert "such as set/train" in nndsl_says(f"train a.zoo --data set {TO_MODEL}", 1).err
