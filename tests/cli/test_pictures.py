"""Learning curves, sheets of images and drawn forecasts."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from cli.printed import TO_MODEL, number_in, write_table
from PIL import Image

from nndsl.draw.montage import GAP, INNER_GAP

PENGUINS = f"--data penguins.csv --predict species --epochs 3 {TO_MODEL}"
ODD = '"]+datum.x <b>&amp;</b> \\ {y}'


def texts_in(name):
    return [element.text for element in ElementTree.parse(name).iter("{http://www.w3.org/2000/svg}text")]


def lines_in(name):
    groups = ElementTree.parse(name).iter("{http://www.w3.org/2000/svg}g")
    paths = [group[0].get("d") for group in groups if group.get("id", "").startswith("line-")]
    return [np.array([point.split() for point in path[1:].split("L")], float) for path in paths]


def tile(name, left, height, width, zoom):
    sheet = np.asarray(Image.open(name))
    return sheet[GAP : GAP + height * zoom : zoom, GAP + left : GAP + left + width * zoom : zoom]


def write_copier(size=""):
    Path("a.zoo").write_text(f"network A {{ x: input{size} -> y: output(target=x); train ridge }}")


def test_each_stage_has_its_own_panel_and_each_layer_its_own_line(nndsl_says):
    trained = nndsl_says(f"train stacked_autoencoder -D width=8 {PENGUINS} --plot curve.svg")
    texts, last = texts_in("curve.svg"), number_in("for 3 epochs, loss #", trained.out)
    assert {"squared error of a reconstruction", "part 2", "loss", f"backprop: ends at {last:.4g}"} <= set(texts)
    assert [len(line) for line in lines_in("curve.svg")] == [3, 3, 3]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_a_curve_comes_in_the_format_of_its_name(nndsl_says, suffix, start):
    nndsl_says(f"train rbf -D size=5 {PENGUINS} --plot curve.{suffix}")
    assert Path(f"curve.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("path", "message"), [("nowhere/a.png", "cannot write"), ("a.gif", "`.svg`"), ("penguins.csv", "one of the inputs")]
)
def test_a_bad_place_for_the_curve_is_found_before_training(nndsl_says, monkeypatch, path, message):
    monkeypatch.delattr("nndsl.model.Model.fit")
    assert message in nndsl_says(f"train feed_forward {PENGUINS} --plot {path}", 1).err


def test_a_forecast_follows_its_history_and_names_stay_text(nndsl_says):
    write_table("s.csv", year=1950 + np.arange(40), **{ODD: np.sin(np.arange(40))})
    Path("a.zoo").write_text('network A "<a href=x>{t}" { x: input -> y: output(target=next(x)); train ridge }')
    nndsl_says(f"train a.zoo --data s.csv {TO_MODEL}")
    nndsl_says("run m.safetensors --input s.csv --generate 11 -o f.svg")
    assert {ODD, "<a href=x>{t}", "year", "2000", "data", "forecast"} <= set(texts_in("f.svg"))
    past, forecast = lines_in("f.svg")
    assert (len(past), len(forecast), forecast[0].tolist()) == (40, 12, past[-1].tolist())
    nndsl_says("run m.safetensors --input s.csv -o f.svg")
    past, forecast = lines_in("f.svg")
    assert forecast[:-1, 0].tolist() == past[1:, 0].tolist()


@pytest.mark.parametrize(
    ("shape", "size", "zoom"), [((7, 10), "[70]", 6), ((64,), "", 7), ((3, 7, 8), "", 7), ((7, 8, 3), "", 7)]
)
def test_a_reconstruction_stands_beside_its_input(nndsl_says, shape, size, zoom):
    images = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    images.flat[:2] = 0, 255
    np.save("x.npy", images)
    write_copier(size)
    nndsl_says(f"train a.zoo --data x.npy {TO_MODEL}")
    np.save("x.npy", images.reshape(5, -1) if size else images)
    nndsl_says("run m.safetensors --input x.npy -o sheet.png")
    first = np.moveaxis(images[0], 0, 2) if shape[0] == 3 else images[0].reshape(8, 8) if shape == (64,) else images[0]
    height, width = first.shape[:2]
    for left in (0, width * zoom + INNER_GAP):
        assert (tile("sheet.png", left, height, width, zoom) == np.atleast_3d(first)).all()


def test_samples_are_drawn_in_the_range_of_the_training_data(nndsl_says):
    np.save("x.npy", np.random.default_rng(0).uniform(10, 20, (9, 16)))
    nndsl_says(f"train variational_autoencoder -D width=4 --data x.npy --epochs 1 {TO_MODEL}")
    nndsl_says("run m.safetensors --sample 4 -o s.npy")
    assert nndsl_says("run m.safetensors --sample 4 -o s.png").err == "wrote 4 images to s.png\n"
    x, first = np.load("x.npy"), np.load("s.npy")[0].reshape(4, 4)
    np.testing.assert_allclose(tile("s.png", 0, 4, 4, 14)[..., 0], 255 * (first - x.min()) / np.ptp(x), atol=0.51)
    assert "is written as `.png`" in nndsl_says("run m.safetensors --sample 4 -o s.svg", 1).err


def test_with_no_training_data_the_sheet_spans_its_input(nndsl_says):
    np.save("x.npy", 10 + np.eye(8, dtype=np.uint8)[None])
    Path("a.zoo").write_text("network A { x: input[64] -[identity]-> y: output(target=x) }")
    nndsl_says("run a.zoo --input x.npy -o sheet.png")
    assert (tile("sheet.png", 0, 8, 8, 7)[..., 0] == 255 * np.eye(8)).all()


def test_dates_label_a_forecast_even_as_decimal_numbers(nndsl_says):
    dates = [f"{2000 + n // 12}{1 + n % 12:02}01.0" for n in range(36)]
    write_table("s.csv", date=dates, level=np.sin(np.arange(36)))
    Path("a.zoo").write_text("network A { x: input -> y: output(target=next(x)); train ridge }")
    assert "`date`, which holds dates" in nndsl_says(f"train a.zoo --data s.csv {TO_MODEL}").err
    nndsl_says("run m.safetensors --input s.csv --generate 20 -o f.svg")
    assert {"date", "2001", "2004"} <= set(texts_in("f.svg"))


def test_labels_go_in_and_images_come_out(nndsl_says):
    images = np.stack([np.eye(8, dtype=np.uint8) * 255, np.tri(8, dtype=np.uint8) * 255])
    np.save("images.npy", images)
    Path("labels.txt").write_text("shape\nline\nslope\n")
    Path("ask.txt").write_text("slope\nline\n")
    Path("a.zoo").write_text("network A { class: tokens -> image: output[1, 8, 8]; train ridge }")
    nndsl_says(f"train a.zoo --data labels.txt --labels images.npy {TO_MODEL}")
    nndsl_says("run m.safetensors --input ask.txt -o sheet.png")
    assert (tile("sheet.png", 0, 8, 8, 7)[..., 0] == images[1]).all()


@pytest.mark.parametrize("wanted", ["", "--read x"])
def test_other_results_are_not_drawn(nndsl_says, wanted):
    nndsl_says(f"train feed_forward {PENGUINS}")
    assert (
        "neither images nor a forecast"
        in nndsl_says(f"run m.safetensors --input penguins.csv {wanted} -o a.png", 1).err
    )
    assert not Path("a.png").exists()


def test_no_picture_means_no_picture_library(nndsl_says):
    script = f"""
import sys
from nndsl.cli.main import main
assert main(["zoo"]) == 0
assert not {{"numpy", "nndsl.runtime"}} & sys.modules.keys()
for line in ("train feed_forward {PENGUINS}", "run m.safetensors --input penguins.csv"):
    assert main([*line.split(), "--target", "reference"]) == 0
assert not {{"vl_convert", "PIL", "matplotlib"}} & sys.modules.keys()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
