"""An imported image model is told its scaling once, and then all the ways to run it give the original's answer."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from cli.conftest import nndsl_says  # noqa: F401
from exported import assert_same
from imported import Builder, session_of
from PIL import Image

import nndsl
from nndsl import ZooError

PHOTOS = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
SCALED = np.float32((PHOTOS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
FORMS = ["first", "last", "first, flat", "last, flat", "first, two outputs"]


def original(form):
    """Writes `net.onnx`, and gives what puts (rows, height, width, channels) into its layout."""
    b, is_last = Builder(), form.startswith("last")
    x = b.input("x", "batch", *((8, 8, 3) if is_last else (3, 8, 8)))
    if "flat" not in form:
        x = b.Relu(b.Conv(b.Transpose(x, perm=[0, 3, 1, 2]) if is_last else x, b.weight(3, 3, 3, 3), pads=[1] * 4))
    b.saved("net.onnx", b.MatMul(b.Flatten(x), b.weight(192, 4)), *[x] * ("two" in form))
    return lambda images: images if is_last else images.transpose(0, 3, 1, 2).copy()


def first(results):
    return results if isinstance(results, np.ndarray) else next(iter(results.values()))


@pytest.fixture
def says(nndsl_says):  # noqa: F811
    for folder in "photos/2", "deep":
        Path(folder).mkdir(parents=True)
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(f"photos/2/{number}.png")
        Path(f"deep/{number}.ppm").write_bytes(b"P6 8 8 65535\n" + (photo * np.uint16(257)).astype(">u2").tobytes())
    return nndsl_says


@pytest.mark.parametrize("form", FORMS)
def test_the_command_a_call_and_the_export_answer_alike(says, form):
    laid = original(form)
    wanted = session_of("net.onnx").run(None, {"x": laid(SCALED)})[0]
    says("import net.onnx --pixels imagenet -o .")
    np.save("pixels.npy", laid(PHOTOS))
    np.save("floats.npy", laid(SCALED))
    for data in "photos", "deep", "pixels.npy", "floats.npy":
        says(f"run net.safetensors --input {data} -o out.npz")
        assert_same(first(dict(np.load("out.npz"))), wanted, data)
    assert "\n2/1.png\t" in says("run net.safetensors --input photos").out
    model = pickle.loads(pickle.dumps(nndsl.load_model("net.safetensors")))
    for x in 2 * [SCALED, PHOTOS, PHOTOS.astype(int), PHOTOS * np.uint16(257)]:  # the second time by a shortcut
        assert_same(first(model(laid(x))), wanted, str(x.dtype))
        assert_same(first(model({"x": laid(x)})), wanted, str(x.dtype))
    with pytest.raises(ZooError, match="run up to 255, as pixels do"):
        model(laid(np.float32(PHOTOS)))
    says("export net.safetensors -o out.onnx")
    assert_same(session_of("out.onnx").run(None, {"x": laid(PHOTOS)})[0], wanted, "export")
    says("run out.onnx --input photos -o out.npz")
    assert_same(first(dict(np.load("out.npz"))), wanted, "the export, imported")


@pytest.mark.parametrize("form", FORMS)
def test_pixels_are_refused_until_the_scaling_is_given(says, form):
    laid = original(form)
    np.save("pixels.npy", laid(PHOTOS))
    for data in "photos", "photos/2/0.png", "pixels.npy":
        assert "--pixels" in says(f"run net.onnx --input {data}", 1).err
    model = nndsl.from_onnx("net.onnx", "reference")
    floats = laid(np.float32(PHOTOS))
    wanted = session_of("net.onnx").run(None, {"x": floats})[0]
    assert_same(first(model(floats)), wanted, "floats")
    for integers in PHOTOS, PHOTOS.astype(int):
        with pytest.raises(ZooError, match="`x` is given pixels"):
            model(laid(integers))
    says("run net.onnx --pixels raw --input photos -o out.npz")
    assert_same(first(dict(np.load("out.npz"))), wanted, "raw")


@pytest.mark.parametrize(
    ("pixels", "scaled"),
    [
        ("unit", PHOTOS / 255),
        ("signed", PHOTOS / 127.5 - 1),
        ("0.1,0.2,0.3/0.5", (PHOTOS / 255 - [0.1, 0.2, 0.3]) * 2),
        ((0.25, [1, 2, 4]), (PHOTOS / 255 - 0.25) / [1, 2, 4]),
    ],
)
def test_each_way_to_write_a_scaling(says, pixels, scaled):
    original("last")
    wanted = session_of("net.onnx").run(None, {"x": np.float32(scaled)})[0]
    assert_same(nndsl.from_onnx("net.onnx", "reference", pixels=pixels)(PHOTOS), wanted, "")


@pytest.mark.parametrize("pixels", ["imagnet", "0.5", "0.5/0", "nan/1", "0,0/1,1", "0,0/1,1,1", "124/58", 5, ((), ())])
def test_a_bad_scaling_is_refused(says, pixels):
    original("first")
    with pytest.raises(ZooError, match=r"is no scaling of pixels|other units|has 2 channels"):
        nndsl.from_onnx("net.onnx", "reference", pixels=pixels)


@pytest.mark.parametrize("form", ["first", "first, flat"])
def test_training_and_scoring_scale_pixels_too(says, form):
    laid = original(form)
    says("import net.onnx --pixels imagenet -o .")
    np.save("y.npy", np.full(3, 2))
    np.save("pixels.npy", laid(PHOTOS))
    np.save("floats.npy", laid(SCALED))
    weights, scores = [], []
    for data in "floats.npy --labels y.npy", "pixels.npy --labels y.npy", "photos":
        says(f"train net.safetensors --data {data} --holdout 0 --epochs 2 -o more.safetensors")
        weights.append(dict(nndsl.load_model("more.safetensors", "reference").weights))
        says(f"run more.safetensors --input {data} -o out.npy")
        scores.append(np.load("out.npy"))
    before = nndsl.load_model("net.safetensors", "reference")
    assert not np.allclose(before(laid(PHOTOS)), scores[0], atol=1e-3)
    for found, score in zip(weights[1:], scores[1:], strict=True):
        assert_same(score, scores[0], "outputs")
        for key, weight in found.items():
            assert_same(weight, weights[0][key], key)
    assert before.loss(laid(PHOTOS), scores[0]) == pytest.approx(before.loss(laid(SCALED), scores[0]), rel=1e-4)


def test_a_spec_with_weights_needs_the_scaling_too(says):
    wanted = original("first")(SCALED)
    wanted = session_of("net.onnx").run(None, {"x": wanted})[0]
    says("import net.onnx -o .")
    line = "run net.zoo --weights net.safetensors --input photos -o out.npy"
    assert "--pixels" in says(line, 1).err
    says(f"{line} --pixels imagenet")
    assert_same(np.load("out.npy"), wanted, "")
