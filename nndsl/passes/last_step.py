"""Picks a sequence's last step as early as can be, so that what only `last` reads runs for that one step.

In a transformer that classifies by one token, that is all of the last block after its attention.
"""

from collections.abc import Mapping

from nndsl.tensor.builder import Builder, scalar_value
from nndsl.tensor.contractions import Product
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.leaves import Extent, Iota, Lengths
from nndsl.tensor.movement import Take, Unfold
from nndsl.tensor.program import Program, Tensor, users_of
from nndsl.tensor.reductions import SUM_OF_STEPS, AcrossChannels
from nndsl.tensor.rewriting import rewritten

WITHIN_A_STEP = (Map, Broadcast, Product, AcrossChannels, Einsum, Take)
WEIGHTS_WORTH_A_VALUE = 8
"""Picking a step reads each value of all steps, which costs as much as about so many multiply-adds."""


def pick_last_early(program: Program) -> Program:
    """A gradient reads all steps of the forward pass, and so leaves nothing to move."""
    picks = [x for x in program.tensors if _is_last(x)]
    regions = {x: region for x in picks if (region := _only_for(x, program))}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor not in regions:
            return None
        chosen, result, _ = tensor.operands[0].operands
        moved: dict[Tensor, Tensor] = {}

        def picked(x: Tensor) -> Tensor:
            return moved.get(x) or (
                build.apply(SUM_OF_STEPS, new[chosen].where(new[x], 0.0)) if x.type.time else new[x]
            )

        for x in regions[tensor]:
            primitive = Broadcast(x.type._replace(time=False)) if isinstance(x.primitive, Broadcast) else x.primitive
            moved[x] = build.apply(primitive, *map(picked, x.operands))
        return moved[result]

    return rewritten(program, rule) if regions else program


def _is_last(tensor: Tensor) -> bool:
    """Whether it is a sum over exactly one step, as `TimeAxis.last` writes it."""
    if tensor.primitive != SUM_OF_STEPS or tensor.operands[0].primitive != Map("where"):
        return False
    chosen, _, otherwise = tensor.operands[0].operands
    if chosen.primitive != Map("equal") or chosen.operands[0].primitive != Iota("time") or scalar_value(otherwise) != 0:
        return False
    step = chosen.operands[1]
    is_end = step.primitive == Map("subtract") and isinstance(step.operands[0].primitive, Lengths | Extent)
    return scalar_value(step) == 0 or (is_end and scalar_value(step.operands[1]) == 1)


def _only_for(pick: Tensor, program: Program) -> list[Tensor]:
    """The tensors that nothing else needs, in order. Empty unless they have products that are worth the move."""
    users = users_of(program.tensors)
    (selection,) = pick.operands
    kept = {selection.operands[0], *(output.tensor for output in program.outputs.values())}
    inside = {pick}
    for x in reversed(program.tensors):
        fits = type(x.primitive) in WITHIN_A_STEP and not any(isinstance(y.primitive, Unfold) for y in x.operands)
        if fits and x.type.time and x not in kept and inside.issuperset(users[x]):
            inside.add(x)
    region = [x for x in program.tensors if x in inside and x not in (pick, selection)]
    entering = {y for x in region for y in x.operands if y.type.time and y not in inside}
    work = sum(x.type.positions * x.operands[1].type.size for x in region if isinstance(x.primitive, Product))
    return region if work > WEIGHTS_WORTH_A_VALUE * sum(x.type.size for x in entering) else []
