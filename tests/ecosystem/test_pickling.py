import copy
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from quick import QUICK

import nndsl
from nndsl.runtime.inputs.preparation import Scaling

STORED = Path(__file__).parents[1] / "stored"
X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
Y = np.arange(40) % 3
COPIERS = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: pickle.loads(cloudpickle.dumps(x))]


def trained(name=QUICK, **options):
    model = nndsl.load(name).compile(seed=3, **options)
    model.fit(X, Y)
    return model


def scaled():
    model = trained()
    model.preparation.scaling["x"] = Scaling(np.arange(4.0), np.full(4, 2.0))
    model.preparation.classes["y"] = ["a", "b", "c"]
    return model, X


def random_each_call():
    model = nndsl.parse("network N { x: input[4] -> d: dropout(0.5, always=true) -> y: output[3] }").compile(
        "reference"
    )
    model(X)
    return model, X


def imported():
    model = nndsl.load_model(STORED / "format_3.safetensors")
    shapes = {edge.name: [size or 2 for size in edge.shape] for edge in model.edges.inputs}
    x = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}
    model(x)
    return model, x


def with_trend():
    model = nndsl.load_model(STORED / "format_2.safetensors", "reference")
    return model, np.random.default_rng(0).random((2, 9, *model.spec.graph.inputs[0].shape))


MODELS = {
    "dense": lambda: (trained(threads=1), X),
    "sparse": lambda: (trained("extreme_learning", target="reference"), X),
    "scaled": scaled,
    "random": random_each_call,
    "imported": imported,
    "trend": with_trend,
}


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("kind", MODELS)
def test_a_copy_gives_the_same_bits(kind, copier):
    model, x = MODELS[kind]()
    twin = copier(model)
    np.testing.assert_equal(twin(x), model(x))
    assert (twin.target, twin.seed, twin.engine.backend.threads) == (
        model.target,
        model.seed,
        model.engine.backend.threads,
    )
    assert twin.preparation.to_json() == model.preparation.to_json()


def test_another_process_gives_the_same_bits():
    pairs = [make() for make in MODELS.values()]
    code = "import pickle, sys; pickle.dump([m(x) for m, x in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(pairs), capture_output=True, check=True)
    np.testing.assert_equal(pickle.loads(done.stdout), [model(x) for model, x in pairs])


@pytest.mark.parametrize("copier", COPIERS)
def test_copies_share_nothing(copier):
    model, _ = scaled()
    before, twin = model(X), copier(model)
    twin.fit(X, Y[::-1], epochs=1)
    twin.preparation.scaling.clear()
    assert np.array_equal(model(X), before)


@pytest.mark.parametrize("copier", COPIERS)
def test_before_the_sizes_are_known(copier):
    network = nndsl.load(QUICK)
    for model in (copier(network.compile(seed=3)), copier(network).compile(seed=3)):
        model.fit(X, Y)
        assert np.array_equal(model(X), trained()(X))


def test_a_network_brings_its_imports_and_parameters(tmp_path):
    (tmp_path / "parts.zoo").write_text("network Part(n) { a: input -> b: output[n] }")
    (tmp_path / "main.zoo").write_text(
        'import "parts.zoo"\nnetwork Main(n=2) { x: input[4] -> p: Part(n) -> y: output[1] }'
    )
    network = nndsl.load(tmp_path / "main.zoo", {"n": 5})
    pickled = pickle.dumps(network)
    (tmp_path / "parts.zoo").unlink()
    assert pickle.loads(pickled).draw() == network.draw()
    assert pickle.loads(pickled).spec is pickle.loads(pickled).spec


def test_no_kernel_goes_along():
    model = nndsl.parse("network N { x: input[4] -> h: hidden[16](tanh) -> y: output[3](softmax) }").compile()
    twin = pickle.loads(pickle.dumps(model))
    twin.seen = model.seen  # the one thing that training adds
    model.fit(X, Y, epochs=1)
    model(X)
    assert len(pickle.dumps(model)) == len(pickle.dumps(twin))
