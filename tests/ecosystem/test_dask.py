from importlib.resources import files

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.tokenize import tokenize
from distributed import Client
from imported import Builder
from quick import QUICK

import nndsl
from nndsl.cli.main import main

X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    model = nndsl.load("feed_forward").compile()
    model.fit(X, np.arange(40) % 3, epochs=2)
    return model


@pytest.fixture(params=["threads", "distributed"])
def scheduler(request):
    if request.param == "distributed":
        quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", scheduler_port=0, scheduler_kwargs=quiet):
            yield
    else:
        with dask.config.set(scheduler=request.param, num_workers=2):
            yield


def test_blocks_and_partitions(model, scheduler):
    blocks = da.from_array(X, chunks=((15, 0, 1, 24), 4))
    table = pd.DataFrame(X, columns=list("abcd")).assign(c=X[:, 2] > 0, d=pd.array(range(40), "Int64"))
    partitions = dd.from_pandas(table, npartitions=4)
    lazy = [
        blocks.map_blocks(model),
        blocks.map_blocks(lambda block: model(block, read="h")["h"].argmax(1), drop_axis=1),
        partitions.map_partitions(model),
        partitions[partitions.d >= 25].map_partitions(model),
    ]
    rows = model(table.astype(float).to_numpy())
    expected = [model(X), model(X, read="h")["h"].argmax(1), rows, rows[25:]]
    for collection, wanted in zip(lazy, expected, strict=True):
        assert collection.dtype == wanted.dtype
    np.testing.assert_equal(dask.compute(*lazy), tuple(expected))


def test_columns_are_found_and_encoded_as_run_does(tmp_path):
    data, saved, rows = (
        str(files("nndsl.data") / "samples" / "penguins.csv"),
        f"{tmp_path}/m.safetensors",
        tmp_path / "y.npy",
    )
    assert main(["train", str(QUICK), "--data", data, "--predict", "species", "-o", saved, "--target=reference"]) == 0
    assert main(["run", saved, "--input", data, "-o", str(rows), "--target=reference"]) == 0
    model, table = nndsl.load_model(saved, "reference"), pd.read_csv(data).iloc[:, ::-1]
    for frame in (table, table.convert_dtypes(), table.astype({"sex": "category", "year": "category"})):
        lazy = dd.from_pandas(frame, npartitions=3).map_partitions(model)
        np.testing.assert_allclose(lazy.compute(), np.load(rows), rtol=1e-9)
    assert model(table[:0]).shape == (0, 3)
    labels = np.unique(table.species, return_inverse=True)[1]
    assert model.loss(table, labels) == pytest.approx(-np.log(np.load(rows)[np.arange(len(table)), labels]).mean())
    with pytest.raises(nndsl.ZooError, match="has no column `year`"):
        model(table.drop(columns="year"))
    with pytest.raises(nndsl.ZooError, match="row 1, column `year`: `inf` is not a number"):
        model(table.assign(year=np.inf))
    unnamed = np.ones((2, *model.spec.graph.inputs[0].shape))
    assert np.array_equal(model(pd.DataFrame(unnamed)), model(unnamed))


def test_an_imported_model(tmp_path):
    b = Builder()
    model = nndsl.from_onnx(b.saved(tmp_path / "m.onnx", b.MatMul(b.input("x", "batch", 4), b.weight(4, 3))))
    lazy = da.from_array(X, chunks=((15, 0, 25), 4)).map_blocks(model)
    assert lazy.dtype == np.float32
    assert np.array_equal(lazy.compute(), model(X))


def test_one_value_of_the_wrong_shape_is_still_refused(model):
    with pytest.raises(nndsl.ZooError, match="must have the shape"):
        model(np.zeros((1, 1)))
    with pytest.raises(nndsl.ZooError, match="must have the shape"):
        da.zeros((3, 1), chunks=1).map_blocks(model).compute()


def test_the_token_follows_the_weights(model):
    token = tokenize(model, ensure_deterministic=True)
    model(X)
    assert tokenize(model) == token
    model.weights["y.bias"] = model.weights["y.bias"] + 1
    assert tokenize(model) != token
