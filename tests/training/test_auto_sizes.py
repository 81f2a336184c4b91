"""No shipped spec fixes a number of classes that the data could give."""

import numpy as np
import pytest

import nndsl
from nndsl.api import shipped_specs

IMAGES = np.random.default_rng(0).random((52, 1, 28, 28), np.float32)


@pytest.mark.parametrize("name", sorted(shipped_specs()))
def test_no_shipped_spec_fixes_its_classes(name):
    graph = nndsl.load(name).spec.unsized().graph
    chosen = [x for x in graph.outputs if x.cell.final_function in ("softmax", "step")]
    assert [x.name for x in (*chosen, *(x for x in graph.inputs if x.cell.encoding == "tokens")) if x.shape] == []


@pytest.mark.parametrize("classes", [3, 26])
def test_the_first_fit_gives_the_size_and_a_later_one_keeps_it(classes):
    model = nndsl.load("lenet").compile("reference")
    assert model(IMAGES[:1]).shape == (1, 10)
    model.fit(IMAGES, np.arange(52) % classes, epochs=1)
    model.fit(IMAGES[:4], np.arange(4) % 2, epochs=1)
    assert model(IMAGES[:1]).shape == (1, classes)


def test_tokens_give_their_number():
    model = nndsl.load("deconvolutional", {"width": 2}).compile("reference")
    model.fit(np.arange(12), IMAGES[:12])
    assert model.spec.graph.layers["class"].shape == (12,)


def test_a_perceptron_has_one_unit_for_two_classes_and_else_one_for_each():
    corners = np.eye(3)
    for labels, wanted in ([0, 1, 1], [[0], [1], [1]]), ([0, 1, 2], corners):
        model = nndsl.load("perceptron").compile("reference")
        model.fit(corners, np.array(labels))
        np.testing.assert_array_equal(model(corners), wanted)


def test_assigned_weights_and_batches_keep_the_size():
    assigned, batched = (nndsl.load("lenet").compile("reference") for _ in range(2))
    assigned.weights["digit.bias"] = np.arange(10)
    assigned.fit(IMAGES[:4], np.arange(4), epochs=1)
    np.testing.assert_allclose(assigned.weights["digit.bias"], np.arange(10), atol=0.01)
    batched.fit([(IMAGES[:4], np.arange(4)), (IMAGES[4:8], np.arange(6, 10))], epochs=1)
    assert batched(IMAGES[:1]).shape == (1, 10)


def test_a_refused_fit_leaves_the_model_as_it_was():
    model = nndsl.load("lenet").compile("reference")
    before = model(IMAGES[:1])
    with pytest.raises(nndsl.ZooError):
        model.fit(IMAGES[:4], np.arange(3))
    np.testing.assert_array_equal(model(IMAGES[:1]), before)
