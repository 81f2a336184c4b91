"""Model files whose checksum is right, and whose content is not: one for each kind of fault that fuzzing found."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numerics import normal

import nndsl
from nndsl import ZooError
from nndsl.data.tables.schema import Schema
from nndsl.runtime.model_file import checksum

STORED = Path(__file__).parents[1] / "stored"
GONE = object()


def forged(source, path, place=(), value=None, tensors=()):
    with safetensors.safe_open(source, "numpy") as file:
        holder = fields = json.loads(file.metadata()["nndsl"])
    found = safetensors.numpy.load_file(source) | dict(tensors)
    del fields["checksum"]
    for key in place[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[place[-1]]
    elif place:
        holder[place[-1]] = value
    safetensors.numpy.save_file(found, path, {"nndsl": json.dumps(fields | {"checksum": checksum(fields, found)})})
    return path


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_forging_alone_does_no_harm(tmp_path, number):
    assert nndsl.load_model(forged(STORED / f"format_{number}.safetensors", tmp_path / "m"), "reference").weights


@pytest.mark.parametrize(
    ("number", "place", "value"),
    [
        (1, ["params"], 3),
        (1, ["network"], []),
        (1, ["prelude"], None),
        (1, ["sources", 0, 0], 7),
        (1, ["imports"], [{"other.zoo": -1}]),
        (1, ["shapes"], {"x": [[2]]}),
        (1, ["shapes"], {"x": [10**400]}),
        (1, ["seed"], -1),
        (1, ["dtype"], "int8"),
        (1, ["preparation", "classes", "y"], ["a"]),
        (1, ["preparation", "classes", "y"], [1, 2, 3]),
        (1, ["preparation", "vocabulary"], 5),
        (2, ["preparation", "scaling", "u", 0], "x"),
        (2, ["preparation", "scaling", "u", 0], None),
        (2, ["preparation", "scaling", "u", 1], [1, 2, 3]),
        (2, ["preparation", "scaling", "nowhere"], [0, 1]),
        (2, ["trends", "u", "steps"], [10]),
        (2, ["trends", "u", "offsets"], GONE),
        (2, ["trends", "y"], {"steps": [1, 1], "offsets": [0, 0]}),
        (2, ["trends", "u", "other"], 1),
        (2, ["trends", "u", "steps"], [2**70, 1]),
        (2, ["preparation", "other"], 1),
        (3, ["edges", "inputs", 0, "other"], 1),
        (3, ["edges", "outputs"], []),
        (3, ["edges", "inputs", 0, "axes"], [0, 0, 1, 2]),
        (3, ["edges", "inputs", 0, "shape"], [None, 2, 3, 3]),
        (3, ["edges", "inputs", 0, "index"], [99] * 12),
        (3, ["edges", "outputs", 0, "layers"], ["nowhere"]),
        (3, ["edges", "outputs", 0, "dtype"], "words"),
        (3, ["edges", "outputs", 0, "has_batch"], "yes"),
    ],
)
def test_a_description_at_odds_with_itself(tmp_path, number, place, value):
    with pytest.raises(ZooError, match="is damaged: its description cannot be read"):
        nndsl.load_model(forged(STORED / f"format_{number}.safetensors", tmp_path / "m", place, value), "reference")


def test_a_seed_may_have_any_size(tmp_path):
    assert nndsl.load_model(forged(STORED / "format_2.safetensors", tmp_path / "m", ["seed"], 2**70)).seed == 2**70


@pytest.mark.parametrize(
    "columns", [{"columns": [{"name": 3}]}, {"columns": [{}]}, {"other": 1}, {"window": 0}, {"ranges": {"u": [1]}}]
)
def test_columns_that_make_no_sense(tmp_path, columns):
    path = forged(STORED / "format_2.safetensors", tmp_path / "m", ["preparation", "columns"], columns)
    with pytest.raises(ZooError, match="its columns cannot be read"):
        Schema.of(nndsl.load_model(path, "reference").preparation)


@pytest.mark.parametrize("last", [0, -1, 99])
def test_sparse_rows_that_overlap(tmp_path, last):
    """With 0, SciPy finds nothing wrong, and then spoils the heap."""
    source = STORED / "format_1.safetensors"
    starts = np.append(safetensors.numpy.load_file(source)["r@1->r:indptr"][:-1], last)
    with pytest.raises(ZooError, match="is damaged: its rows overlap"):
        nndsl.load_model(forged(source, tmp_path / "m", tensors={"r@1->r:indptr": starts}), "reference")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["place", "lesson"], -1),
        (["place", "lap"], 1),
        (["history", "best_epoch"], 9),
        (["history", "holdout_loss"], []),
        (["optimizers", 0, 1], -5),
        (["origin"], GONE),
    ],
)
def test_progress_that_makes_no_sense(tmp_path, place, value):
    def fit(**options):
        model = nndsl.parse("network N { x: input[2] -> y: output[2] }").compile("reference")
        model.fit(normal(9, 2), normal(9, 2), holdout=0.2, patience=3, checkpoint=tmp_path / "m", **options)

    fit(callback=lambda _: True)
    forged(tmp_path / "m", tmp_path / "m", ["progress", *place], value)
    with pytest.raises(ZooError, match="its progress cannot be read"):
        fit(resume=True)


def test_a_file_keeps_the_prelude_that_it_was_saved_with(tmp_path, monkeypatch):
    text, x = "network N { x: input[2] -> h: hidden[3] -> y: output[2] }", normal(4, 2)
    model = nndsl.parse(text).compile("reference")
    model.save(tmp_path / "m")
    later = model.spec.bundle.prelude.replace("cell hidden(activation=tanh", "cell hidden(activation=sigmoid")
    monkeypatch.setattr("nndsl.graph.modules.standard_prelude", lambda: later)
    assert not np.allclose(nndsl.parse(text).compile("reference")(x), model(x))
    nndsl.load_model(tmp_path / "m", "reference").save(tmp_path / "again")
    assert np.array_equal(nndsl.load_model(tmp_path / "again", "reference")(x), model(x))
