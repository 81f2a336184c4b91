"""An imported model as users meet it: called, saved, trained, and at the command line."""

import os
from pathlib import Path

import numpy as np
import pytest
from imported import Builder, assert_agrees, session_of
from scipy.special import log_softmax

import nndsl
from nndsl import ZooError
from nndsl.cli.main import main

OTHERS = sorted(Path(os.environ["NNDSL_ONNX_MODELS"]).glob("*.onnx")) if "NNDSL_ONNX_MODELS" in os.environ else []


@pytest.fixture
def pictures(tmp_path):
    """Channels last on both sides, and a batch that the file fixes at 1."""
    b = Builder()
    x = b.Conv(b.Transpose(b.input("image:0", 1, 4, 5, 2), perm=[0, 3, 1, 2]), b.weight(3, 2, 1, 1), b.weight(3))
    return b.saved(tmp_path / "pictures.onnx", b.Transpose(x, perm=[0, 2, 3, 1]))


@pytest.fixture
def classifier(tmp_path):
    b = Builder()
    x = b.Relu(b.Gemm(b.Flatten(b.input("x", "batch", 2, 2)), b.weight(4, 8), b.weight(8)))
    return b.saved(tmp_path / "classifier.onnx", b.Softmax(b.Gemm(x, b.weight(8, 2), b.weight(2))))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def rows_alone(path, x):
    session = session_of(path)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: row[None]})[0] for row in x])


@pytest.mark.parametrize("path", OTHERS, ids=lambda path: path.stem)
def test_the_models_of_a_folder_agree_also_once_saved(path, tmp_path):
    assert_agrees(path, target="cpu").save(tmp_path / "saved.safetensors")
    assert_agrees(path, nndsl.load_model(tmp_path / "saved.safetensors"))


def test_a_batch_of_one_becomes_any_batch_and_the_edges_are_saved(pictures, tmp_path, target):
    nndsl.from_onnx(pictures, target).save(tmp_path / "saved.safetensors")
    model, x = nndsl.load_model(tmp_path / "saved.safetensors", target), normal(3, 4, 5, 2)
    np.testing.assert_allclose(model(x), rows_alone(pictures, x), atol=1e-5)
    np.testing.assert_array_equal(model.inner(x.transpose(0, 3, 1, 2)), model(x).transpose(0, 3, 1, 2))
    assert model(x, read="image")["image"].shape == (3, 2, 4, 5)
    assert model(x[:0]).shape == (0, 4, 5, 3)


def test_a_repeated_call_gives_the_same(classifier, target):
    model, x = nndsl.from_onnx(classifier, target), normal(3, 2, 2)
    for values in (x, x, x[::-1], x.transpose(0, 2, 1).astype(float)):
        np.testing.assert_allclose(model(values), rows_alone(classifier, values.astype(np.float32)), atol=1e-5)


def test_mistakes_speak_of_the_originals_names_and_shapes(pictures):
    model = nndsl.from_onnx(pictures, "reference")
    with pytest.raises(ZooError, match=r"`image:0` must have the shape \(\?, 4, 5, 2\), not \(1, 2, 4, 5\)"):
        model(normal(1, 2, 4, 5))
    with pytest.raises(ZooError, match="did you mean `image:0`"):
        model({"image": normal(1, 4, 5, 2)})
    with pytest.raises(ZooError, match="`shapes` is a dict"):
        nndsl.from_onnx(pictures, shapes=[4, 5])


def test_it_trains_further_on_targets_in_the_originals_layout(pictures, target):
    model, x = nndsl.from_onnx(pictures, target), normal(64, 4, 5, 2)
    y = x @ np.float32([[1, 0, -1], [0, 2, 1]])
    model.fit(x, y, epochs=150, optimizer="adam(0.05)")
    np.testing.assert_allclose(model(x), y, atol=0.01)
    assert model.loss(x, y) < 1e-3


def test_it_trains_further_on_classes(classifier):
    model, x = nndsl.from_onnx(classifier, "reference"), normal(100, 2, 2)
    y = x[:, 0, 1] > x[:, 1, 0]
    model.fit(x, y, epochs=40, optimizer="adam(0.03)")
    assert (model(x).argmax(1) == y).mean() > 0.95


@pytest.mark.parametrize("last", ["Identity", "LogSoftmax", "Softmax"])
def test_with_classes_the_loss_is_the_cross_entropy(last, target, tmp_path):
    b = Builder()
    scores = b.Gemm(b.input("x", "batch", 4), b.weight(4, 3), b.weight(3))
    model = nndsl.from_onnx(b.saved(tmp_path / "net.onnx", getattr(b, last)(scores)), target)
    x, y = normal(30, 4), np.arange(30) % 3
    log_chances = np.log(model(x)) if last == "Softmax" else log_softmax(model(x), 1)
    wanted = pytest.approx(-log_chances[np.arange(30), y].mean(), rel=1e-5)
    assert model.loss(x, y) == wanted
    assert model.inner.gradients(x, y)[0] == wanted
    history = model.fit(x, y, epochs=1, batch=30, optimizer="sgd(1e-9)", holdout=(x, y))
    assert history.loss[0] == wanted
    assert history.holdout_loss[0] == wanted


def test_the_imported_file_holds_transposed_weights_as_they_are(tmp_path):
    b = Builder()
    x = b.Tanh(b.MatMul(b.Gather(b.weight(5, 3), b.input("x", "batch", dtype=np.int64)), b.weight(3, 4)))
    path = b.saved(tmp_path / "net.onnx", b.MatMul(x, b.weight(4, 2)))
    assert main(["import", str(path), "-o", str(tmp_path)]) == 0
    model, x = nndsl.load_model(tmp_path / "net.safetensors", "reference"), np.arange(5)
    np.testing.assert_allclose(model(x), rows_alone(path, x), atol=1e-6)


def test_an_onnx_file_in_the_wrong_place_is_pointed_to_the_right_one(classifier):
    for opener in (nndsl.load, nndsl.load_model, nndsl.from_onnx(classifier, "reference").load_weights):
        with pytest.raises(ZooError, match="open an ONNX file with"):
            opener(classifier)


def test_lengths_are_not_given_twice(tmp_path):
    b = Builder()
    x, lengths = b.input("x", "time", "batch", 3), b.input("n", "batch", dtype=np.int32)
    y = b.RNN(x, b.weight(1, 2, 3), b.weight(1, 2, 2), "", lengths, hidden_size=2)
    model = nndsl.from_onnx(b.saved(tmp_path / "net.onnx", y), "reference")
    with pytest.raises(ZooError, match="as the input `n`"):
        model({"x": normal(4, 2, 3), "n": [4, 4]}, lengths=[1, 2])


def test_the_commands(pictures, classifier, tmp_path, monkeypatch, capsys):
    def says(line, status=0):
        assert main([*line.split(), *["--target", "reference"] * line.startswith("run")]) == status
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := normal(3, 4, 5, 2))
    assert "2 layers, 9 weights" in says("import pictures.onnx -o out/deep")
    assert "is there already" in says("import pictures.onnx -o out/deep", 1)
    says("import pictures.onnx -o out/deep --force")
    for source in ("pictures.onnx", "out/deep/pictures.safetensors"):
        assert "wrote 3 rows" in says(f"run {source} --input x.npy -o y.npy")
        np.testing.assert_allclose(np.load("y.npy"), rows_alone(pictures, x), atol=1e-5)
    assert says("check pictures.onnx") == says("check out/deep/pictures.zoo")
    says("draw pictures.onnx -o a.svg"), says("draw out/deep/pictures.safetensors -o b.svg")
    assert Path("a.svg").read_text() == Path("b.svg").read_text()

    np.savetxt("rows.csv", x.reshape(3, -1), delimiter=",")
    assert "only runs on arrays" in says("run pictures.onnx --input rows.csv", 1)
    np.save("points.npy", points := normal(20, 2, 2))
    np.save("labels.npy", rows_alone(classifier, points).argmax(1))
    assert "100" in says("run classifier.onnx --input points.npy --labels labels.npy")
    assert "is for layers that settle" in says("run classifier.onnx --input points.npy --sweeps 2", 1)
    says("import classifier.onnx -o .")
    assert "cannot write a model" in says("train classifier.zoo --data points.npy --labels labels.npy -o new.onnx", 1)

    b = Builder()
    b.saved("total.onnx", b.ReduceSum(b.Mul(b.input("a", 1, 2), b.input("b", 1, 2)), keepdims=0))
    assert "an .npz with an array for each of `a`, `b`" in says("run total.onnx --input x.npy", 1)
    np.savez("both.npz", a=[[1.0, 2.0]], b=[[3.0, 4.0]])
    says("run total.onnx --input both.npz -o y.npy")
    assert np.load("y.npy").tolist() == [11]
