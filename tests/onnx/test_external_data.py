"""Weights that lie beside an ONNX file, on the way in and out."""

import os

import numpy as np
import onnx
import pytest
from exported import assert_same
from imported import Builder, assert_agrees, session_of
from systems import symlink

import nndsl
from nndsl import ZooError
from nndsl.onnx.exporting import builder


@pytest.fixture
def path(tmp_path):
    """Its weights are an initializer and a `Constant` node, both in `weights.bin`."""
    b = Builder()
    bias = b.Constant(value=onnx.numpy_helper.from_array(b.weight(2), "bias"))
    y = b.Add(b.MatMul(b.input("x", "batch", 3), b.weight(3, 2)), bias)
    model = onnx.load(b.saved(tmp_path / "whole.onnx", y))
    (path := tmp_path / "model" / "net.onnx").parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0, convert_attribute=True)
    return path


def relocated(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("link", [symlink, os.link])
@pytest.mark.parametrize("names", [["weights.bin"], ["weights.bin", "net.onnx"]])
def test_data_behind_links_as_in_the_cache_of_a_hub(path, tmp_path, names, link):
    (blobs := tmp_path / "blobs").mkdir()
    for number, name in enumerate(names):
        link((path.parent / name).rename(blobs / f"{number}abc"), path.parent / name)
    assert_agrees(tmp_path / "whole.onnx", nndsl.from_onnx(path, "reference"))


@pytest.mark.parametrize("location", ["../model/weights.bin", "sub/../../model/weights.bin", "{}", "..\\w", "C:w"])
def test_a_location_outside_the_folder_is_refused(path, location):
    with pytest.raises(ZooError, match="outside its folder"):
        nndsl.from_onnx(relocated(path, location=location.format(path.parent / "weights.bin")))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "none.bin"}, "cannot read .*none.bin"),
        ({"location": "."}, "is not a file"),
        ({"length": 10**15}, "is cut short"),
        ({"offset": 10**6}, "is cut short"),
        ({"offset": "x"}, "is not a valid ONNX file"),
        ({"length": 8}, "does not hold the values"),
    ],
)
def test_data_that_is_missing_or_short_is_named(path, entries, words):
    with pytest.raises(ZooError, match=words):
        nndsl.from_onnx(relocated(path, **entries))


def test_external_weights_never_enter_the_message_that_is_checked(path, monkeypatch):
    """So their size has no limit. Here protobuf's limit is made smaller than they are."""
    b = Builder()
    model = onnx.load(b.saved(path, b.MatMul(b.input("x", "batch", 100), b.weight(100, 100))))
    onnx.save(model, path, save_as_external_data=True, location="large.bin")
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 10_000)
    assert_agrees(path)


def test_one_file_over_2_gib_is_refused_unread(path):
    os.truncate(path, 2**31 + 1)  # sparse, so it takes no room
    with pytest.raises(ZooError, match="a valid ONNX file has under 2 GiB"):
        nndsl.from_onnx(path)


def test_large_weights_are_exported_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "LARGEST_WEIGHTS", 10_000)
    model = nndsl.parse("network N { x: input[50] -> h: hidden[41] -> y: output[60] }").compile("reference")
    model.to_onnx(path := tmp_path / "net.onnx")
    assert path.stat().st_size < 4000 and (tmp_path / "net.onnx.data").stat().st_size > 18_000
    onnx.checker.check_model(path)
    x = np.random.default_rng(0).standard_normal((3, 50), np.float32)
    assert_same(session_of(path).run(None, {"x": x})[0], model(x), "y")
    assert_agrees(path)
