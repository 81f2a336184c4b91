"""The verifier refuses each kind of bad program, and names the rule."""

from dataclasses import replace

import numpy as np
import pytest

from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.leaves import ConstantTable, Input, Variable
from nndsl.tensor.movement import Delay, Take
from nndsl.tensor.program import InvalidProgram, Output, Type, matrix
from nndsl.tensor.reductions import Sum
from nndsl.tensor.verifier import verify

STEPS = Type(True, True, 1, 3)


def giving(tensor):
    return tensor.builder.program({"y": Output(tensor, (tensor.type.size,))})


def looped(x, through):
    past = x.builder.delay_of_later(1, x.type)
    past.operands = (through(past) + x,)
    return giving(past)


def retyped(x, w):
    y = x.map("tanh")
    y.type = STEPS.sized(channels=4)
    return giving(y)


def reordered(x, w):
    program = giving(x.map("tanh"))
    return replace(program, tensors=program.tensors[::-1])


BAD = {
    "an operand is not defined before it": reordered,
    "its type is wrong": retyped,
    "a delay was never given its operand": lambda x, w: giving(x.builder.delay_of_later(1, STEPS)),
    "it has time but no batch": lambda x, w: giving(x.builder.apply(Input("t", Type(True, False, 1, 1)))),
    "the output y is not defined": lambda x, w: replace(giving(x), outputs={"y": Output(x + 1, (3,))}),
    "the output y has the wrong shape": lambda x, w: x.builder.program({"y": Output(x, (4,))}),
    "the update of w does not fit": lambda x, w: x.builder.program({}, {"w": x.builder.transpose(w)}),
    "the update of v does not fit": lambda x, w: x.builder.program({}, {"v": w}),
    "a cycle looks both ways": lambda x, w: looped(x, lambda past: x.builder.apply(Delay(-1), past)),
    "through a sum over time": lambda x, w: looped(x, lambda past: x.builder.apply(Sum(True, False, False), past)),
}
ILL_TYPED = {
    "cannot multiply": lambda x, w: x.builder.apply(Product(), x, x.builder.transpose(w)),
    "does not broadcast": lambda x, w: x + w,
    "tanh has the wrong operands": lambda x, w: x.map("tanh", x),
    "a delay needs time": lambda x, w: x.builder.apply(Delay(1), w),
    "an index is out of range": lambda x, w: x.builder.apply(Take(ConstantTable(np.array([[3]]))), x),
    "runs over time too": lambda x, w: x.builder.apply(Sum(False, True, False), x),
}


@pytest.fixture
def leaves():
    builder = Builder()
    return builder.apply(Input("x", STEPS)), builder.apply(Variable("w", matrix(3, 2)))


@pytest.mark.parametrize("rule", BAD)
def test_a_bad_program_is_refused(leaves, rule):
    program = BAD[rule](*leaves)
    with pytest.raises(InvalidProgram, match=rule):
        verify(program)


@pytest.mark.parametrize("rule", ILL_TYPED)
def test_an_ill_typed_tensor_cannot_be_made(leaves, rule):
    with pytest.raises(InvalidProgram, match=rule):
        ILL_TYPED[rule](*leaves)
