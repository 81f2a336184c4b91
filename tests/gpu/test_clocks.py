"""Networks with clocks give on `cuda` what they give on the reference."""

from clocked import NETWORKS, compiled, examples
from gpu.sampling import cases
from numerics import assert_close, assert_same_gradients


@cases("name", list(NETWORKS), ["arrow"])
def test_outputs_and_gradients(name):
    model, reference = compiled(name, "cuda"), compiled(name)
    x, y, lengths = examples(model, [3, 1], [1, 2])
    assert_close(model(x, lengths), reference(x, lengths))
    assert_same_gradients(model.gradients(x, y, lengths)[1], reference.gradients(x, y, lengths)[1])
