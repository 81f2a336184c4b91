"""Networks with clocks give on `cuda` what they give on the reference."""

from clocked import NETWORKS, compiled, examples
from numerics import assert_close, assert_same_gradients
from runtime.test_context import check_stream
from runtime.test_stream_state import check_state
from sampling import cases


@cases("name", list(NETWORKS), ["arrow"])
def test_outputs_and_gradients(name):
    model, reference = compiled(name, "cuda"), compiled(name)
    x, y, lengths = examples(model, [3, 1], [1, 2])
    assert_close(model(x, lengths), reference(x, lengths))
    assert_same_gradients(model.gradients(x, y, lengths)[1], reference.gradients(x, y, lengths)[1])


@cases("name", ["arrow", "rotary", "cycle", "blocks", "caption"], ["arrow"])
def test_a_stream_with_a_context(name):
    check_stream(name, "cuda", [3, 1], steps=3)


def test_the_state_of_a_stream():
    check_state("cuda")
