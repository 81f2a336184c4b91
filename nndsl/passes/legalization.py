"""Brings a program into the form that kernels can run.

The caller's arrays have no padding, so inputs are copied in and outputs copied out. A view that a kernel cannot read
through is materialized. A small sum over the batch becomes partial sums by chunks, which need no barrier.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nndsl.passes.layout import CACHE_SET_PERIOD
from nndsl.passes.primitives import Batched, CopyOut, PartialSum, StoreOut, SumOfPartials, Update
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import GroupedOuter, Outer, Product, transposed_groups
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import ConstantTable, Input
from nndsl.tensor.movement import Delay, Take, Transpose, Unfold
from nndsl.tensor.program import Output, Primitive, Program, Tensor, Type
from nndsl.tensor.reductions import Final, Sum
from nndsl.tensor.rewriting import copies
from nndsl.tensor.stencils import DepthwiseProduct

LARGEST_PARTIAL_SUM = 2**16
"""Each chunk has its own copy of so many values, which should stay in L2."""


def legalize(program: Program, fuses_outputs: bool = False) -> Program:
    """With `fuses_outputs`, the back end's epilogues can write the caller's arrays."""
    build = Builder()

    def copied(tensor: Tensor) -> Tensor:
        return build.apply(Broadcast(tensor.type), tensor)

    def computed(tensor: Tensor) -> Tensor:
        return tensor if tensor.operands else copied(tensor)

    @cache
    def materialized(tensor: Tensor) -> Tensor:
        """An input or an unfolded image, as one copy for all its users."""
        if not isinstance(unfold := tensor.primitive, Unfold):
            return build.apply(Take(_in_order(tensor.type)), tensor)
        places = _in_order(tensor.operands[0].type).values[unfold.window.covered]
        return build.apply(Take(ConstantTable(places.reshape(tensor.type.positions, -1))), *tensor.operands)

    def readable(tensor: Tensor, by: Primitive, index: int = 0) -> Tensor:
        """The operand, in a form that this user's kernel can read."""
        match tensor.primitive:
            case Input() if isinstance(by, Product) and not program.updates and tensor.type.channels % CACHE_SET_PERIOD:
                return tensor  # it is read value by value, and only training picks rows out of it
            case Input() if not isinstance(by, Take) and (tensor.type.batch or not isinstance(by, Map | Broadcast)):
                return materialized(tensor)
            case Unfold() if index or not isinstance(by, Product | Outer):
                return materialized(tensor)
            case Delay() if isinstance(by, Delay | Final | TimeBanded):
                return copied(tensor)
        return tensor

    def applied(primitive: Primitive, *operands: Tensor) -> Tensor:
        type_ = primitive.type(*(operand.type for operand in operands))
        if isinstance(primitive, Transpose) and 1 in (type_.positions, type_.channels):
            primitive = Take(_in_order(type_))  # a single row is not padded to the squares that are transposed
        operands = tuple(readable(operand, primitive, index) for index, operand in enumerate(operands))
        if _sums_by_chunk(primitive, type_, operands):
            return build.apply(SumOfPartials(), build.apply(PartialSum(primitive), *operands))
        return build.apply(primitive, *operands)

    def rule(_: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor:
        primitive = tensor.primitive
        operands = [new[operand] for operand in tensor.operands]
        if not (isinstance(primitive, Outer) and isinstance(operands[1].primitive, Unfold)):
            return applied(primitive, *operands)
        turned = applied(primitive, *reversed(operands))  # only its left may have a window
        if isinstance(primitive, GroupedOuter):
            return applied(Take(ConstantTable(transposed_groups(turned.type, primitive.groups))), turned)
        return applied(Transpose(), turned)

    new = copies(build, program, rule)
    for delay in (new[tensor] for tensor in program.tensors if isinstance(tensor.primitive, Delay)):
        delay.operands = (computed(readable(delay.operands[0], delay.primitive)),)
    outputs = {}
    for name, output in program.outputs.items():
        source = new[output.tensor]
        is_row = source.type.batch and source.type.positions == 1
        if type(source.primitive) is Take:
            export: Primitive = CopyOut(source.primitive.index, name)
            source = source.operands[0]
        elif fuses_outputs and is_row and isinstance(source.primitive, Map | Product):
            export = StoreOut(source.type, name)
        else:
            export = CopyOut(_in_order(source.type), name)
        outputs[name] = Output(build.apply(export, readable(source, export)), output.shape)
    updates = {
        name: build.apply(Update(value.type, name), computed(new[value])) for name, value in program.updates.items()
    }
    return replace(build.program(outputs, updates), prologue=program.prologue and legalize(program.prologue))


def _in_order(type_: Type) -> ConstantTable:
    return ConstantTable(np.arange(type_.size).reshape(type_.positions, type_.channels))


def _sums_by_chunk(primitive: Primitive, type_: Type, operands: Sequence[Tensor]) -> bool:
    """Worth it where each example adds many rows to a small result."""
    if not isinstance(primitive, Outer | Sum | DepthwiseProduct | Batched) or type_.batch:
        return False
    rows = operands[-1].type
    most = LARGEST_PARTIAL_SUM
    if isinstance(primitive, Batched):  # otherwise its operands would be stored for the whole batch, for it alone
        most = max(most, 2 * sum(operand.type.size for operand in operands))
    return type_.size <= most and rows.batch and (rows.time or rows.positions > 1)
