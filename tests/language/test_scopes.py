"""A name means what its own scope says, and a spec of an earlier edition keeps the meaning that it had."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.errors import Source
from nndsl.graph.modules import link_bundle, load_bundle
from nndsl.graph.spec import Spec

HELPERS = """
function share(a) = a / units
cell spread(gain=1 / units) { ports x; out = gain * share(x) }
network Inner(rate) { x: input[2] -> y: output[2]; x -> h: leaky[2](rate=rate) -> y }
"""


def of_first_edition(text, target="reference", **options):
    bundle = replace(load_bundle(Source("<text>", text), None)[0], edition=1)
    return nndsl.Model(Spec(bundle, link_bundle(bundle)), target, **options)


@pytest.mark.parametrize("name", ["units", "unit", "time", "training"])
@pytest.mark.parametrize(
    "network",
    [
        "N {{ x: input[2] -> h: leaky[2](rate={}) -> y: output[1] }}",
        "N {{ x: input[2] -> h: leaky[2](rate=1 / (1 + {})) -> y: output[1] }}",
        "N {{ x: input[2] -> h: Inner({}) -> y: output[1] }}",
        "N(rate={}) {{ x: input[2] -> h: leaky[2](rate=rate) -> y: output[1] }}",
    ],
)
def test_the_names_of_a_cell_are_unknown_in_a_network(network, name):
    with pytest.raises(nndsl.ZooError, match=f"unknown name `{name}`"):
        nndsl.parse(f"{HELPERS} network {network.format(name)}")


@pytest.mark.parametrize("rate", ["units", "share(1)"])
def test_they_come_in_through_no_function_or_parameter(rate):
    text = f"{HELPERS} network N(rate=1) {{ x: input[2] -> h: leaky[2](rate=rate) -> y: output[1] }}"
    with pytest.raises(nndsl.ZooError, match="unknown name `units`"):
        nndsl.parse(text, params={"rate": rate})


def test_a_cell_sees_them_in_its_defaults_and_functions_whatever_the_network_declares():
    text = f"{HELPERS} network N(units=7) {{ x: input[4] -[identity]-> h: spread -[identity]-> y: output }}"
    x = normal(3, 4)
    assert_close(nndsl.parse(text).compile("reference")(x), x / 16)


def test_the_first_edition_lets_them_into_arguments():
    text = "network N {{ x: input[2] -> h: leaky[2](rate={}) -> y: output[1] }}"
    model, x = pickle.loads(pickle.dumps(of_first_edition(text.format("units")))), normal(3, 4, 2)
    np.testing.assert_array_equal(model(x), nndsl.parse(text.format(2)).compile("reference")(x))


def test_a_feed_line_names_no_layer():
    text = """cell asks { ports x; feed attention(1, causal=true, query=q); out = x }
        network N { x: input[2] -> h: asks -> y: output[1]; q: input[2] -> y }"""
    with pytest.raises(nndsl.ZooError, match="a `feed` line cannot name a layer"):
        nndsl.parse(text)
    assert of_first_edition(text).spec.graph.connections[0].style.query is None


@pytest.mark.parametrize("style", ["identity", "one_to_one", "last", "average"])
@pytest.mark.parametrize("shape", [[4, 1], [1, 4], [2, 2], [4, 1, 1]])
def test_a_flat_shape_with_as_many_units_is_flat(build, shape, style):
    model = build(f"x: input{shape} -[{style}]-> y: output[4]")
    x = normal(3, *[1] * model.spec.graph.sequential, *shape)
    assert_close(model(x), x.reshape(3, 4))


def test_one_size_is_the_channels_beside_a_convolution_even_at_one_position():
    text = """network Block(width) { x: input[width] -[conv(3, padding=same)]-> y: output[width]; x -[identity]-> y }
        network N { x: input[4, 1, 1] -> n: batchnorm[4] -> b: 2 * Block(4) -[identity]-> y: output[4] }"""
    shapes = {name: layer.shape for name, layer in nndsl.parse(text).spec.graph.layers.items()}
    assert shapes.pop("y") == (4,)
    assert set(shapes.values()) == {(4, 1, 1)}


def test_the_first_edition_keeps_an_axis_of_one():
    x = normal(3, 4, 1)
    assert_close(of_first_edition("network N { x: input[4, 1] -[identity]-> y: output[4] }")(x), x)


def test_the_first_edition_opens_with_the_weights_that_were_saved():
    model = of_first_edition("network N { x: input[1] -> y: output[2] }", weights={"y.bias": [-np.inf, 1]})
    np.testing.assert_array_equal(model([[0]]), [[-np.inf, 1]])
    with pytest.raises(nndsl.ZooError, match="not a finite number"):
        model.weights["y.bias"] = [np.nan, 1]


def test_the_first_edition_judges_a_coding_on_the_whole_array():
    model = of_first_edition("network N { s: backfed[3](sign); s <-> s }")
    model.weights["s<->s"] = 1 - np.eye(3)
    np.testing.assert_array_equal(model.energy([[1, 1, 0]]), [1])
    np.testing.assert_array_equal(model.energy([[1, 1, 0], [-1, -1, -1]]), [-1, -3])


@pytest.mark.parametrize(
    ("header", "params", "undecided", "activation"),
    [
        ("network N(answer=auto)", {}, ["answer"], "softmax"),
        ("network N(answer=linear)", {"answer": "auto"}, ["answer"], "softmax"),
        ("network N(answer=auto)", {"answer": "linear"}, [], "linear"),
        ("network N(auto=tanh, answer=auto)", {}, [], "tanh"),
        ("function auto(x) = x; network N(answer=auto)", {}, [], "auto"),
    ],
)
def test_auto_waits_for_the_targets_unless_the_spec_gives_the_word_a_meaning(header, params, undecided, activation):
    spec = nndsl.parse(header + "{ x: input[2] -> y: output[2](answer) }", params=params).spec
    assert spec.undecided == undecided
    assert spec.graph.layers["y"].cell.activation == activation


def test_an_auto_size_holds_until_the_data_gives_one(tmp_path):
    text = "network N(classes=auto(10)) { x: input[2] -> y: output[classes](softmax) }"
    spec, fixed = nndsl.parse(text).spec, nndsl.parse(text, params={"classes": 4}).spec
    assert (spec.graph.layers["y"].shape, spec.undecided) == ((10,), [])
    assert fixed.unsized() is fixed
    opened = spec.unsized()
    assert opened.unsized() is opened and opened.undecided == []
    model = nndsl.Model(opened, "reference")
    model.fit(normal(6, 2), np.arange(6) % 3, epochs=1)
    model.save(tmp_path / "model.safetensors")
    assert nndsl.load_model(tmp_path / "model.safetensors", "reference")(normal(1, 2)).shape == (1, 3)


@pytest.mark.parametrize("shape", ["2 * classes", "classes, 2"])
def test_an_auto_size_takes_no_part_in_other_sizes(shape):
    spec = nndsl.parse(f"network N(classes=auto(10)) {{ x: input[2] -> y: output[{shape}] }}").spec
    with pytest.raises(nndsl.ZooError, match="comes from the training data"):
        nndsl.Model(spec.unsized(), "reference")
