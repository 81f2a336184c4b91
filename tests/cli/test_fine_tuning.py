"""`nndsl train PRETRAINED`, with tiny models as `nndsl import` would write them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numerics import assert_close, changed, copied
from PIL import Image

import nndsl
from nndsl.cli.resolve import is_from_hub
from nndsl.runtime.inputs.pixels import Framing
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.inputs.tokenizer import Tokenizer

SEER = """network Seer {
  photo: input[3, 8, 8] -[conv(3)]-> edges: kernel[4](tanh) -[avgpool]-> features: pool -> label: output[2](softmax)
}"""
BERT = {"vocabulary": 4, "longest": 8, "width": 4, "depth": 1, "inner": 4, "heads": 1}
WORDS = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "bad": 2, "so": 3}, "unk_token": "?"}
COLOURS = {"blue": (0, 0, 200), "green": (0, 200, 0), "red": (200, 0, 0)}
PHOTOS = "--data photos --epochs 9 --optimizer 'adam(0.1)' -o new.safetensors"


@pytest.fixture
def seer(nndsl_says):
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (16, 12), tuple(x + 9 * number for x in colour)).save(f"photos/{name}/{number}.png")
    model = nndsl.parse(SEER).compile("reference")
    model.preparation.framing = Framing(10, 2)
    model.preparation.scaling["photo"] = Scaling(np.array(120.0), np.array(60.0))
    model.preparation.classes["label"] = ["cat", "dog"]
    model.save("seer.safetensors")
    return model


def test_photos_get_a_head_for_their_folders(nndsl_says, seer):
    result = json.loads(nndsl_says(f"train seer.safetensors {PHOTOS} --holdout 0.25 --json").out)
    assert (result["rows"], result["scores"]["head"]["right"], len(result["history"]["holdout_loss"])) == (9, 3, 9)
    assert "12 of 12 right" in nndsl_says("run new.safetensors --input photos -o out.csv").out
    model = nndsl.load_model("new.safetensors", "reference")
    assert model.preparation.classes == {"head": list(COLOURS)}
    files = ["photos/red/0.png"]
    assert_close(model(files, read=["features"])["features"], seer(files, read=["features"])["features"])
    twin, _ = nndsl.fine_tune(seer, "photos", holdout=0.25, epochs=9, optimizer="adam(0.1)")
    assert not changed(model.weights, copied(twin.weights))


def test_the_result_goes_on_from_its_own_head(nndsl_says, seer):
    nndsl_says(f"train seer.safetensors {PHOTOS}")
    nndsl_says("train new.safetensors --data photos --optimizer 'sgd(0)' -o more.safetensors")
    first, second = (nndsl.load_model(f"{name}.safetensors", "reference") for name in ("new", "more"))
    assert not changed(second.weights, copied(first.weights))


def test_class_weights_tilt_the_head(nndsl_says, seer):
    """All photos are the same, so the best answer is the weighted share of each class."""
    for path in Path("photos").rglob("*.png"):
        Image.new("RGB", (10, 10), "grey").save(path)
    nndsl_says(f"train seer.safetensors {PHOTOS} --class-weight green=2 --optimizer 'sgd(3)' --schedule constant")
    np.testing.assert_allclose(nndsl.load_model("new.safetensors", "reference")([path]), [[0.25, 0.5, 0.25]], atol=1e-3)


def test_an_onnx_classifier_takes_a_new_head_and_keeps_its_pixel_scaling(nndsl_says, seer):
    pytest.importorskip("onnx")
    nndsl.parse(SEER).compile("reference").to_onnx("seer.onnx")
    assert "`--pixels`" in nndsl_says(f"train seer.onnx {PHOTOS} --tune head", 1).err
    nndsl_says(f"train seer.onnx {PHOTOS} --tune head --pixels signed")
    assert "12 of 12 right" in nndsl_says("run new.safetensors --input photos -o out.csv").out
    assert nndsl.load_model("new.safetensors", "reference").preparation.scaling["photo"].centre == 127.5


def test_a_column_of_texts_gets_classes_or_a_quantity(nndsl_says):
    pytest.importorskip("tokenizers")
    model = nndsl.load("bert", BERT).compile("reference")
    model.preparation.tokenizer = Tokenizer(json.dumps({"model": WORDS, "pre_tokenizer": {"type": "Whitespace"}}), 8)
    model.save("bert.safetensors")
    rows = "good,yes,9.5\ngood good,yes,9\nso so,,\nbad,no,1.5\nbad bad,no,1\n"
    Path("t.csv").write_text(f"said,mood,stars\n{rows}")
    line = "train bert.safetensors --data t.csv --columns said -o new.safetensors"
    outcome = nndsl_says(f"{line} --predict mood --tune 1 --epochs 1")
    assert "left out 1 row with no target" in outcome.err and "for 100 epochs" in outcome.out
    assert "4 of 4 right" in nndsl_says("run new.safetensors --input t.csv -o out.csv").out
    nndsl_says(f"{line} --predict stars")
    stars = nndsl.load_model("new.safetensors", "reference")(["good", "bad"])[:, 0]
    assert stars[0] > 8 and stars[1] < 3
    assert "give `--predict COLUMN`" in nndsl_says(line, 1).err


def test_a_spec_has_nothing_to_tune(nndsl_says, seer):
    assert "builds on trained weights" in nndsl_says(f"train lenet {PHOTOS} --tune all", 1).err
    assert "a number of blocks" in nndsl_says(f"train seer.safetensors {PHOTOS} --tune most", 2).err


def test_a_path_is_never_taken_for_a_name_on_the_hub(nndsl_says):
    Path("folder").mkdir()
    Path("folder/config.json").write_text("{}")
    names = ["folder", "timm/resnet18.a1_in1k", "folder/typo", "specs/mine.zoo", "./mine", "lenet", "a/b/c"]
    assert list(filter(is_from_hub, names)) == names[:2]
