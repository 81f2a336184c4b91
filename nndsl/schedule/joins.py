"""Turns a sum of `Take`s that fill different places, as the groups of a convolution do, into one pass for each."""

from collections.abc import Mapping
from dataclasses import dataclass

from nndsl.tensor.builder import Builder
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Table
from nndsl.tensor.movement import Take
from nndsl.tensor.program import Array, Program, Tensor
from nndsl.tensor.rewriting import rewritten


@dataclass(frozen=True)
class Join(Take):
    """The `Take` of its first operand, with the places of each of the `others` filled from a further operand.

    The builder would take it for a plain `Take`, so no rewriting that makes those may follow.
    """

    others: tuple[Table, ...]


def joined(program: Program) -> Program:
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
        others = first.primitive.others if isinstance(first.primitive, Join) else ()
        join = build.apply(
            Join(first.primitive.index, (*others, second.primitive.index)), *first.operands, *second.operands
        )
        filled[join] = before | added
        return join

    adds = (x for x in program.tensors if x.primitive == Map("add"))
    has_any = any(all(isinstance(operand.primitive, Take) for operand in x.operands) for x in adds)
    return rewritten(program, rule) if has_any else program
