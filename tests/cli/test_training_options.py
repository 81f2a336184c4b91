"""What `nndsl train` passes on to `fit`, and what it tells of it."""

import json
from pathlib import Path

import numpy as np
import pytest
from numerics import assert_close, changed, copied, normal
from quick import QUICK

import nndsl

PENGUINS = "--data penguins.csv --predict species"
TRAIN = f"train feed_forward {PENGUINS} --epochs 2"


def test_early_stopping_is_told_and_drawn(nndsl_says):
    line = f"train '{QUICK}' {PENGUINS} --holdout 0.2 --patience 2 --epochs 99 --optimizer 'adam(0.1)' -o m.safetensors"
    result = json.loads(nndsl_says(f"{line} --json").out)
    history, best = result["history"], result["history"]["best_epoch"]
    assert result["epochs"] == best + 2 == len(history["holdout_loss"])
    assert [score["accuracy"] for score in result["scores"].values()] == [history["holdout_score"][best - 1]]
    assert f"stopped early, and kept the weights of epoch {best}," in nndsl_says(f"{line} --plot p.svg").out
    assert ">holdout<" in Path("p.svg").read_text()
    assert not Path("m.progress.safetensors").exists()


def test_the_options_are_those_of_fit(nndsl_says):
    Path("n.zoo").write_text("network N { x: input[2] -> y: output[3](softmax) }")
    x, y = (normal(9, 2) > 0) * 1.0, np.arange(9) % 3
    np.save("x.npy", x)
    np.save("y.npy", np.array(["a", "b,=c", "d"])[y])
    words = "--optimizer 'sgd(0.3)' --schedule 'exponential(0.5)' --warmup 2 --class-weight b,=c=3,d=0.5"
    nndsl_says(f"train n.zoo --data x.npy --labels y.npy {words} -o m.safetensors")
    twin = nndsl.load("n.zoo").compile("reference")
    twin.fit(x, y, optimizer="sgd(0.3)", schedule="exponential(0.5)", warmup=2, class_weight={1: 3, 2: 0.5})
    assert not changed(nndsl.load_model("m.safetensors", "reference").weights, copied(twin.weights))


def test_images_are_augmented_as_in_fit_unless_their_pixels_are_scaled_apart(nndsl_says):
    Path("n.zoo").write_text("network N { x: input[64] -> y: output[3](softmax) train backprop(augment=crop(0.5)) }")
    x, y = (normal(40, 64) > 0) * 1.0, np.arange(40) % 3
    np.save("x.npy", x)
    np.save("y.npy", y)
    line = "train n.zoo --data x.npy --labels y.npy -o m.safetensors"
    for words, augment in {"flip,shift(2)": "[flip, shift(2)]", "": []}.items():
        nndsl_says(f"{line} --augment '{words}'")
        twin = nndsl.load("n.zoo").compile("reference")
        twin.fit(x, y, augment=augment)
        assert not changed(nndsl.load_model("m.safetensors", "reference").weights, copied(twin.weights))
    np.save("x.npy", normal(40, 64))
    assert "`x` is scaled column by column" in nndsl_says(line, 1).err


@pytest.mark.parametrize("steps", [5, 15, 40])
def test_a_series_is_scored_each_epoch_on_its_end(nndsl_says, steps):
    """With no memory, the network gives the same on windows as on the whole series."""
    Path("n.zoo").write_text("network N { x: input -> y: output(target=next(x)) }")
    np.save("x.npy", normal(100, 1))
    line = f"train n.zoo --data x.npy --holdout {steps / 100} --window 6 --epochs 1 -o m.safetensors --json"
    result = json.loads(nndsl_says(line).out)
    scores = [score["rmse"] for score in result["scores"].values()]
    assert_close(result["history"]["holdout_score"], scores, dtype=np.dtype(float))


def test_a_model_goes_on_from_its_weights_and_reads_data_as_before(nndsl_says):
    nndsl_says(f"{TRAIN} -o first.safetensors")
    lines = Path("penguins.csv").read_text().splitlines(keepends=True)
    Path("few.csv").write_text("".join(lines[:20]))
    nndsl_says("train first.safetensors --data few.csv --optimizer 'sgd(0)' --epochs 1 -o same.safetensors")
    nndsl_says("train first.safetensors --data few.csv --epochs 1 -o more.safetensors")
    first, same, more = (nndsl.load_model(f"{name}.safetensors", "reference") for name in ("first", "same", "more"))
    assert not changed(same.weights, copied(first.weights))
    assert changed(more.weights, copied(first.weights))
    assert more.preparation.to_json() == first.preparation.to_json()
    Path("few.csv").write_text("".join(lines[:20]).replace("Adelie", "Emperor", 1))
    assert (
        "classes that this model does not"
        in nndsl_says("train first.safetensors --data few.csv -o m.safetensors", 1).err
    )


def test_an_imported_model_is_trained_and_stays_one(nndsl_says):
    pytest.importorskip("onnx")
    model, x, y = (
        nndsl.parse("network N { x: input[2] -> y: output[3](softmax) }").compile("reference"),
        normal(9, 2),
        np.arange(9) % 3,
    )
    model.to_onnx("m.onnx")
    np.save("x.npy", x)
    np.save("y.npy", y)
    nndsl_says("train m.onnx --data x.npy --labels y.npy --holdout 0 -o m.safetensors")
    model.fit(x, y)
    trained = nndsl.load_model("m.safetensors", "reference")
    assert trained.edges
    assert_close(trained(x), model(x))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--class-weight Adelei=2", 1, "did you mean `Adelie`"),
        ("--class-weight Adelie", 2, "such as spam=5"),
        ("--schedule cosin", 1, "did you mean `cosine`"),
        ("--resume", 0, "starts at the beginning"),
    ],
)
def test_messages(nndsl_says, words, status, message):
    assert message in nndsl_says(f"{TRAIN} {words} -o m.safetensors", status).err
