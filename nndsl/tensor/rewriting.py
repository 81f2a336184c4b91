"""Copies a program, putting other tensors in the place of some."""

from collections.abc import Callable, Mapping

from nndsl.tensor.builder import Builder
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Program, Tensor, Type

Rewrite = Callable[[Builder, Tensor, Mapping[Tensor, Tensor]], Tensor | None]
"""Takes an old tensor and the copies of those before it. Gives what is to stand for it, or None to keep it."""


def rewritten(program: Program, rule: Rewrite) -> Program:
    build = Builder()
    return copied_program(build, program, copies(build, program, rule))


def copied_program(build: Builder, program: Program, new: Mapping[Tensor, Tensor]) -> Program:
    """With the same outputs and updates, made by the tensors that stand for the old ones."""
    outputs = {name: output._replace(tensor=new[output.tensor]) for name, output in program.outputs.items()}
    return build.program(outputs, {name: new[value] for name, value in program.updates.items()})


def copies(
    build: Builder, program: Program, rule: Rewrite, types: Mapping[Tensor, Type] | None = None
) -> dict[Tensor, Tensor]:
    """What stands for each tensor. A `Delay` is never put to the rule, since its operand may come after it.

    `types` has the new type of any delay whose operand gets another.
    """
    new: dict[Tensor, Tensor] = {}
    for tensor in program.tensors:
        build.differentiating = tensor.is_derivative
        if isinstance(tensor.primitive, Delay):
            new[tensor] = build.delay_of_later(tensor.primitive.steps, (types or {}).get(tensor, tensor.type))
        else:
            new[tensor] = rule(build, tensor, new) or build.apply(tensor.primitive, *(new[x] for x in tensor.operands))
    for tensor in program.tensors:
        if isinstance(tensor.primitive, Delay):
            new[tensor].operands = (new[tensor.operands[0]],)
    return new
