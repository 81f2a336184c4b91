"""Leaves a caller's image of a few channels in CHW order, where only convolutions read it.

The GEMM broadcasts its left operand value by value through offset tables, so a transpose to HWC would gain nothing.
"""

from collections.abc import Mapping

import numpy as np

from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Take, Unfold, Window
from nndsl.tensor.program import Program, Tensor, users_of
from nndsl.tensor.rewriting import rewritten


def keep_input_planar(program: Program, lanes: int) -> Program:
    users = users_of(program.tensors)

    def fits(tensor: Tensor) -> bool:
        if not (isinstance(tensor.primitive, Unfold) and type((image := tensor.operands[0]).primitive) is Take):
            return False
        is_left = all(type(x.primitive) in (Product, Outer) and x.operands[1] is not tensor for x in users[tensor])
        is_input = isinstance(image.operands[0].primitive, Input) and len(users[image]) == 1
        return is_left and is_input and 1 < image.type.channels < lanes

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        """What is to stand for `tensor`, or None to keep it. `new` has what stands for each earlier one."""
        if not fits(tensor):
            return None
        assert isinstance(tensor.primitive, Unfold)
        window = tensor.primitive.window
        (image,) = tensor.operands
        places = np.arange(image.type.size).reshape(window.positions, -1)
        taps = np.add.outer(window.taps, np.arange(image.type.channels) * window.positions).ravel()
        planes = build.take(new[image], places.T.reshape(-1, 1))
        return build.apply(Unfold(Window(window.origins, taps, places.size)), planes)

    return rewritten(program, rule) if any(map(fits, program.tensors)) else program
