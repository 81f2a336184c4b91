"""Turns a sum of `Take`s that fill different places into one `Concatenate`.

Lowering joins the groups of a convolution by padding each to the full width and adding, which is quadratic in groups.
"""

from collections.abc import Mapping

from nndsl.passes.primitives import Concatenate
from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import Map
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten


def concatenate_takes(program: Program) -> Program:
    filled: dict[Tensor, Array] = {}

    def places(tensor: Tensor) -> Array | None:
        if type(tensor.primitive) is Take and tensor.operands[0].operands:
            return tensor.primitive.index.values >= 0
        return filled.get(tensor)

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor.primitive != Map("add"):
            return None
        first, second = (new[operand] for operand in tensor.operands)
        if first.type != second.type or not (isinstance(first.primitive, Take) and type(second.primitive) is Take):
            return None
        before, added = places(first), places(second)
        if before is None or added is None or (before & added).any():
            return None
        others = first.primitive.others if isinstance(first.primitive, Concatenate) else ()
        join = build.apply(
            Concatenate(first.primitive.index, (*others, second.primitive.index)), *first.operands, *second.operands
        )
        filled[join] = before | added
        return join

    adds = (x for x in program.tensors if x.primitive == Map("add"))
    has_any = any(all(isinstance(operand.primitive, Take) for operand in x.operands) for x in adds)
    return rewritten(program, rule) if has_any else program
