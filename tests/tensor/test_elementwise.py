"""Each elementwise gradient against central differences, and at the points where it is a convention."""

import numpy as np
import pytest

from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import FUNCTIONS
from nndsl.tensor.gradient import gradients
from nndsl.tensor.interpreter import Interpreter
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import SCALAR, Extents, Output, matrix

# Central differences err by STEP ** 2 from the curve and by 1e-16 / STEP from rounding.
STEP, TOLERANCE = 1e-6, 1e-8
POSITIVE = ("log", "sqrt", "power")
BY_CONVENTION = ("spike", "stop_gradient", "hash")


def values_and_slopes(function, *operands, cotangent=1.0):
    builder, arrays = Builder(), {str(n): np.array([values], float) for n, values in enumerate(operands)}
    variables = [builder.apply(Variable(name, matrix(*array.shape))) for name, array in arrays.items()]
    result = builder.map(function, *variables)
    tensors = [result, *gradients(builder.sum_to(result * cotangent, SCALAR), variables)]
    program = builder.program({str(n): Output(tensor, (tensor.type.size,)) for n, tensor in enumerate(tensors)})
    return Interpreter(program).run({}, arrays, Extents(1, 1))


@pytest.mark.parametrize("function", [name for name in FUNCTIONS if name not in BY_CONVENTION])
def test_gradients_are_slopes(function):
    random = np.random.default_rng(0)
    operands = random.uniform(0.2, 2, (len(FUNCTIONS[function].rules), 40)) * random.choice([-1, 1], 40)
    if function in POSITIVE:
        operands[0] = abs(operands[0])
    if function == "where":
        operands[0] = operands[0] > 0
    _, *slopes = values_and_slopes(function, *operands, cotangent=-1.5)
    for index in range(function == "where", len(operands)):
        step = STEP * np.eye(len(operands))[:, [index]]
        above, below = (values_and_slopes(function, *operands + sign * step)[0] for sign in (1, -1))
        np.testing.assert_allclose(slopes[index], -1.5 * (above - below) / (2 * STEP), TOLERANCE, TOLERANCE)


@pytest.mark.parametrize(
    ("function", "operands", "value", "slopes"),
    [
        ("relu", [0], 0, [0]),
        ("abs", [0], 0, [0]),
        ("maximum", [2, 2], 2, [0.5, 0.5]),
        ("minimum", [2, 2], 2, [0.5, 0.5]),
        ("power", [0, 2], 0, [0, 0]),
        ("power", [0, 0], 1, [0, 0]),
        ("spike", [0], 0, [1]),
        ("spike", [1 / np.pi], 1, [0.5]),
        ("stop_gradient", [3], 3, [0]),
        ("sigmoid", [-1000], 0, [0]),
        ("softplus", [1000], 1000, [1]),
        ("where", [0, np.nan, 5], 5, [0, 0, 1]),
    ],
)
def test_corners(function, operands, value, slopes):
    found = values_and_slopes(function, *([operand] for operand in operands))
    assert [each.item() for each in found] == pytest.approx([value, *slopes], abs=1e-15)


def test_a_broadcast_operand_gathers_its_gradient():
    _, wide, narrow = values_and_slopes("multiply", [1, 2, 4], [3])
    assert (wide.tolist(), narrow.tolist()) == ([3, 3, 3], [7])
