"""`save`, `load_model` and `load_weights`."""

import json

import numpy as np
import pytest
import safetensors.numpy
from numerics import assert_close, changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.mapping import MappedFile
from nndsl.runtime.inputs.preparation import Scaling

MLP = "x: input[3] -> h: hidden[4] -> y: output[2]"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_file_holds_its_imports_parameters_and_learned_sizes(target, tmp_path, path):
    folder = tmp_path / "private"
    folder.mkdir()
    (folder / "parts.zoo").write_text("function cube(x) = x ^ 3")
    (folder / "main.zoo").write_text("""import "parts.zoo"
        network Chosen(width=2) { x: input -> h: hidden[width](cube) -> n: batchnorm -> y: output(softmax) }
        network Last { x: input[1] -> y: output[1] }""")
    model, x = nndsl.load(folder / "main.zoo", {"width": 5}, "Chosen").compile(target, seed=3), normal(9, 3)
    model.fit(x, np.arange(9) % 4, epochs=2)
    model.save(path)
    for file in folder.iterdir():
        file.unlink()
    loaded = nndsl.load_model(path, target)
    assert np.array_equal(loaded(x), model(x))
    assert loaded.seed == 3
    assert b"private" not in path.read_bytes()


def test_an_assigned_sparse_pattern_is_kept_with_its_zeros(build, target, path):
    model = build("x: input[5] -[random(0.2)]-> y: output[4]")
    model.weights["x->y"] = np.tri(4, 5)
    weight = model.weights["x->y"].copy()
    weight.data[0] = 0
    model.weights["x->y"] = weight
    model.save(path)
    loaded = nndsl.load_model(path, target)
    assert loaded.weights["x->y"].nnz == 10
    assert not changed(loaded.weights, copied(model.weights))


def test_what_training_found_out_is_kept(build, target, path):
    model, x = build(MLP), normal(2, 3)
    found = model.preparation
    found.scaling["x"] = Scaling(normal(3), np.array(0.1))
    found.classes, found.vocabulary, found.columns = {"y": ["Adélie", "Gentoo"]}, "a\n✓", {"names": [1.5, None]}
    model.save(path)
    loaded = nndsl.load_model(path, target)
    assert loaded.preparation.to_json() == found.to_json()
    assert np.array_equal(loaded(x), model(x))


def test_a_chosen_dtype_is_kept_and_any_target_reads_the_file(build, target, path):
    model, x = build(MLP, dtype="float64"), normal(2, 3)
    model.weights["y.bias"] = [0.1, 0.2]
    model.save(path)
    assert nndsl.load_model(path, target).weights["y.bias"].tolist() == [0.1, 0.2]
    assert_close(nndsl.load_model(path, "reference")(x), model(x))


def test_other_tools_read_and_write_the_weights(build, path):
    model, other = build(MLP), build(MLP, seed=1)
    model.save(path)
    tensors = safetensors.numpy.load_file(path)
    assert not changed(model.weights, tensors)
    safetensors.numpy.save_file(tensors, path)
    other.load_weights(path)
    assert not changed(other.weights, tensors)
    with pytest.raises(ZooError, match="holds weights, but no model"):
        nndsl.load_model(path, "reference")


def test_weights_must_all_be_there_and_all_be_used(build, path):
    model = build(MLP)
    tensors = copied(model.weights)
    tensors["h.bais"] = tensors.pop("h.bias")
    safetensors.numpy.save_file(tensors, path)
    with pytest.raises(ZooError, match=r"it lacks `h.bias`; nothing uses its `h.bais`"):
        model.load_weights(path)


def test_a_sparse_weight_that_points_outside_its_layer_is_refused(build, path):
    model = build("x: input[2] -[random(0.5), name=w]-> y: output[1](bias=false)")
    parts = {"w": [1.0], "w:indices": [7], "w:indptr": [0, 1], "w:shape": [1, 2]}
    safetensors.numpy.save_file({key: np.array(part) for key, part in parts.items()}, path)
    with pytest.raises(ZooError, match=r"`w` in .* is damaged"):
        model.load_weights(path)


DAMAGE = {
    "empty": (lambda content: b"", "not a whole safetensors file"),
    "cut short": (lambda content: content[:-5], "not a whole safetensors file"),
    "another kind": (lambda content: b"network N {}" * 9, "not a whole safetensors file"),
    "a flipped bit": (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "does not match its checksum"),
    "an edited spec": (lambda content: content.replace(b"hidden[4]", b"hidden[5]"), "does not match its checksum"),
    "a lost field": (lambda content: content.replace(b"checksum", b"checksun"), "description cannot be read"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused(path, damage):
    nndsl.parse(f"network N {{ {MLP} }}").compile("reference").save(path)
    spoil, message = DAMAGE[damage]
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ZooError, match=message):
        nndsl.load_model(path, "reference")


def test_a_newer_file_asks_for_an_upgrade(path):
    safetensors.numpy.save_file({"w": np.zeros(1)}, path, {"nndsl": json.dumps({"format": 99})})
    with pytest.raises(ZooError, match=r"(?s)format 99.*upgrade"):
        nndsl.load_model(path, "reference")


def test_a_missing_file_or_folder_is_named(build, tmp_path):
    with pytest.raises(ZooError, match=r"cannot read .*absent"):
        nndsl.load_model(tmp_path / "absent", "reference")
    with pytest.raises(ZooError, match=r"cannot write .*absent"):
        build(MLP).save(tmp_path / "absent" / "model.safetensors")


def test_a_file_that_could_not_be_read_back_is_not_written(build, path):
    with pytest.raises(ZooError, match="another `name=`"):
        build("x: input[1] -[name=__metadata__]-> y: output[1]").save(path)
    assert not path.exists()


@pytest.mark.skipif("sys.platform == 'win32'", reason="Windows replaces no file that is open")
def test_a_file_that_is_replaced_while_it_is_opened_is_read_whole(tmp_path, monkeypatch):
    network = nndsl.parse("network N { x: input[3] -> y: output[2] }")
    older, newer = (network.compile("reference", seed=seed) for seed in (0, 1))
    older.save(path := tmp_path / "m.safetensors")
    mapped = MappedFile.of
    monkeypatch.setattr(MappedFile, "of", lambda file: newer.save(path) or mapped(file))
    np.testing.assert_array_equal(nndsl.load_model(path, "reference").weights["x->y"], newer.weights["x->y"])
