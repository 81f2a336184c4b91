"""Exported files give, in ONNX Runtime, what the reference gives: at any batch size and length."""

from dataclasses import replace

import pytest
from exported import assert_agrees, assert_same, exported_results, shipped
from random_cells import CELL_SEEDS, cell_case
from random_networks import SEEDS, case
from sampling import seeds

import nndsl
from nndsl.api import shipped_specs

REFUSED = {
    "adversarial": "`z` draws",
    "balanced": "it has no input",
    "bayesian": "`d[12]` draws",
    "boltzmann": "`v` must settle",
    "competitive_stdp": "it has no input",
    "force": "it has no input",
    "hopfield": "`state` must settle",
    "inverse_graphics": "`z` draws",
    "rbm": "`v` must settle",
    "variational_autoencoder": "`z` draws",
}
OTHER_NETWORKS = [("gru", "ResetFirstGRU"), ("lstm", "PeepholeLSTM"), ("autoencoder", "TiedAutoencoder")]
OTHER_NETWORKS += [("reversible", "Inverse"), ("residual", "Plain")]


@pytest.mark.parametrize(("name", "network"), [(x, None) for x in shipped_specs() if x not in REFUSED] + OTHER_NETWORKS)
def test_a_deterministic_zoo_spec(name, network, tmp_path):
    assert_agrees(shipped(name, network), tmp_path)


@pytest.mark.parametrize("name", REFUSED)
def test_the_other_zoo_specs_are_refused_by_layer(name, tmp_path):
    with pytest.raises(nndsl.ZooError, match=REFUSED[name]):
        shipped(name).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(seed, tmp_path):
    given = case(seed)
    if "noise[" in given.text:
        with pytest.raises(nndsl.ZooError, match="draws random numbers"):
            given.model("reference").to_onnx(tmp_path / "model.onnx")
        steady = given.text.replace("noise[", "input[").replace("gaussian[", "hidden[").replace(", always=true", "")
        given = replace(given, text=steady)
    assert_agrees(given.model("reference"), tmp_path)


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, range(8)))
def test_a_random_cell(seed, tmp_path):
    given = cell_case(seed)
    model = given.model("reference")
    wanted = model(given.x, given.lengths, read=["y", *(f"h.{name}" for name in given.design.equations)])
    model.to_onnx(path := tmp_path / "model.onnx", lengths=bool(given.lengths), read=list(wanted))
    lengths = {{"x": "lengths", "s": "source_lengths"}[name]: each for name, each in (given.lengths or {}).items()}
    for found, name in zip(exported_results(path, given.x, lengths), wanted, strict=True):
        assert_same(found, wanted[name], name)
