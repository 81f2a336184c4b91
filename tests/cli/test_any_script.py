"""A spec as Windows saves it, with names in any script, goes through every command."""

import json
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest

import nndsl

NAMES = {
    "hindi": ("इनपुट", "छिपी_परत", "चौड़ाई"),
    "thai": ("ข้อมูล", "ชั้นน้ำ", "กว้าง"),
    "accents": ("entrée", "cachée", "größe"),
    "korean": ("입력", "은닉", "너비"),
    "persian": ("ورودی\u200cها", "پنهان", "پهنا"),  # noqa: RUF001
}


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(("source", "inner", "width"), NAMES.values(), ids=NAMES)
def test_from_check_to_export(nndsl_says, source, inner, width):
    text = f"""\ufeffnetwork\u00a0{inner}({width}=9) "{source}" {{
\t{decomposed(source)}: input -> {inner}\u200b: hidden[{decomposed(width)}]\u200b
\t{decomposed(inner)}\u202f->\u200e y: output(softmax)
}}"""
    Path("a.zoo").write_bytes(text.replace("\n", "\r\n").encode())
    chosen = decomposed(f"a.zoo -D {width}=5 --network {inner}")
    layers = json.loads(nndsl_says(f"check {chosen} --json").out)["layers"]
    assert [(layer["name"], layer["shape"]) for layer in layers] == [(source, None), (inner, [5]), ("y", None)]
    assert nndsl.load("a.zoo", {decomposed(width): 5}, decomposed(inner)).graph.nodes[inner]["shape"] == (5,)

    nndsl_says(f"draw {chosen} --view layers -o a.svg")
    assert inner in "".join(ElementTree.parse("a.svg").getroot().itertext())

    x = np.random.default_rng(0).normal(size=(30, 3)).astype("float32")
    np.savez("rows.npz", **{source: x, "y": np.arange(30) % 2})
    nndsl_says(f"train {chosen} --data rows.npz --epochs 2 -o m.safetensors")
    model = nndsl.load_model("m.safetensors", "reference")
    assert model.weights[f"{source}->{inner}"].shape == (5, 3)
    nndsl_says(f"run m.safetensors --input rows.npz --read {decomposed(inner)} -o inner.npy")
    np.testing.assert_allclose(np.load("inner.npy"), model(x, read=[inner])[inner], atol=1e-6)

    nndsl_says("export m.safetensors -o m.onnx")
    np.testing.assert_allclose(onnxruntime.InferenceSession("m.onnx").run(None, {source: x})[0], model(x), atol=1e-5)


def test_a_table_lines_up_under_marks_and_wide_letters(nndsl_says):
    Path("a.zoo").write_text("network N { ชั้นน้ำ: input[2] -> 入力: hidden[2] -> y: output[2] }", encoding="utf-8")
    rows = nndsl_says("check a.zoo").out.splitlines()[2:5]
    assert [
        row.startswith(start) for row, start in zip(rows, ["layer  cell", "ชั้นน้ำ   input", "入力   hidden"], strict=True)
    ] == [True] * 3
